//! The decoding backend's peak memory, for huge transactions and for many dropped tables.

use super::Bench;
use crate::fixture::Fixture;
use crate::measure::{Contest, Route, Series};
use crate::reader::{FLOOR, OUR_JSON, OUR_TEXT, OUR_WAL2JSON_2, Reader};
use crate::report::{Table, count, verdict};

const READERS: &[Reader] = &[OUR_TEXT, OUR_JSON, OUR_WAL2JSON_2, FLOOR];
const ROUTES: [(Route, &str); 2] = [(Route::Discarded, "streaming"), (Route::Sql, "SQL")];

/// The larger case counts as taking no more memory up to this many times the smaller one's.
const FLAT: f64 = 1.1;

/// Less than the smallest of the transactions takes, so that the server spills every one.
const SMALL_WORK_MEM: &str = "4MB";

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let readers = settings.readers(READERS);
    let peaks = |contest: &Contest| ROUTES.map(|(route, _)| contest.run(route, 1));
    let megabytes = [400, 1200].map(|size| settings.scaled(size));
    let tables = [10_000, 100_000].map(|tables| settings.scaled(tables));
    let transactions = [("Compressed rows", "EXTENDED"), ("Uncompressed rows", "EXTERNAL")].map(
        |(title, storage)| {
            let [(small, small_spilled), (large, large_spilled)] = megabytes.map(|size| {
                let contest = Contest::new(one_transaction(size, storage), &readers);
                let case = || (format!("{} MB", count(size)), peaks(&contest));
                let by_default = case();
                contest.fixture.cluster.set("logical_decoding_work_mem", SMALL_WORK_MEM);
                (by_default, case())
            });
            let spilled = format!("{title}, `logical_decoding_work_mem={SMALL_WORK_MEM}`");
            limits(title, [small, large], 80.0)
                + &limits(&spilled, [small_spilled, large_spilled], 80.0)
        },
    );
    let dropped = limits(
        "Dropped tables",
        tables.map(|tables| {
            (
                format!("{} tables", count(tables)),
                peaks(&Contest::new(dropped_tables(tables), &readers)),
            )
        }),
        50.0,
    );
    transactions.concat() + &dropped
}

/// `megabytes` is the size of the values. Compressed, they take an eightieth of that in the WAL.
fn one_transaction(megabytes: u32, storage: &str) -> Fixture {
    Fixture::build(
        1.0,
        &format!(
            "CREATE TABLE big (id int PRIMARY KEY, body text);
             ALTER TABLE big ALTER body SET STORAGE {storage}"
        ),
        &format!(
            "INSERT INTO big
             SELECT g, repeat(md5(g::text), 100000 / 32) FROM generate_series(1, {megabytes} * 10) g"
        ),
    )
}

fn dropped_tables(tables: u32) -> Fixture {
    let workload = format!(
        "DO $$ BEGIN FOR t IN 1..{tables} LOOP
           EXECUTE format('CREATE TABLE t%s (id int); INSERT INTO t%1$s VALUES (1); DROP TABLE t%1$s', t);
           COMMIT;
         END LOOP; END $$"
    );
    Fixture::build(1.0, "", &workload)
}

fn limits(title: &str, cases: [(String, [Vec<Series>; 2]); 2], limit: f64) -> String {
    let [(small_name, small), (large_name, large)] = cases;
    let under = format!("Under {limit} MB");
    let mut table = Table::new(2, &[title, "Route", &small_name, &under, &large_name, "Flat"]);
    for (route, (_, route_name)) in ROUTES.iter().enumerate() {
        for (small, large) in small[route].iter().zip(&large[route]) {
            let (low, high) = (small.peak_megabytes(), large.peak_megabytes());
            let judge = |met| if small.reader == FLOOR.name { String::new() } else { verdict(met) };
            table.row(&[
                small.reader.clone(),
                route_name.to_string(),
                format!("{low:.0} MB"),
                judge(low < limit),
                format!("{high:.0} MB"),
                judge(high <= low * FLAT),
            ]);
        }
    }
    table.finish()
}
