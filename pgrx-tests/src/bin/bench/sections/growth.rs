//! How the time grows with the rows, the tables and the length of a table list.

use super::Bench;
use crate::fixture::{Fixture, ORDERS};
use crate::measure::{Contest, Route, Series, series_of};
use crate::reader::{FLOOR, OUR_JSON, OUR_PGOUTPUT, OUR_TEXT, OUR_WAL2JSON_2, PGOUTPUT, Reader};
use crate::report::{Table, count, details, verdict};
use crate::settings::Settings;
use crate::stats::Sample;

const READERS: &[Reader] = &[OUR_TEXT, OUR_JSON, OUR_WAL2JSON_2, OUR_PGOUTPUT, PGOUTPUT, FLOOR];

/// Ten times the work counts as linear up to this many times the time.
pub const LINEAR: f64 = 12.0;

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let readers = settings.readers(READERS);
    let time = |fixture| Contest::new(fixture, &readers).run(Route::Discarded, settings.repeats);
    let rows =
        [1.0, 10.0].map(|times| time(Fixture::build(times * settings.scale, "", ORDERS.sql)));
    let table_counts = [1000, 10_000].map(|tables| settings.scaled(tables));
    let tables = table_counts.map(|tables| time(many_tables(tables)));
    let [few, many] = table_counts.map(|tables| format!("{} tables", count(tables)));
    let (list_table, lists) = table_lists(settings);

    let mut markdown = tenfold(["Ten times the rows", "orders", "orders × 10"], &rows);
    markdown += &tenfold(["Ten times the tables", &few, &many], &tables);
    markdown += &list_table;
    let names = ["orders", "orders × 10", &few, &many, "list, few rows", "list, many rows"];
    let measured = rows.iter().chain(&tables).chain(&lists);
    markdown + &details(names.into_iter().zip(measured.map(Vec::as_slice)))
}

/// Twenty rows for each table, in two passes: one meets it for the first time and one does not.
fn many_tables(tables: u32) -> Fixture {
    let setup = format!(
        "DO $$ BEGIN FOR t IN 1..{tables} LOOP
           EXECUTE format('CREATE TABLE t%s (id int, n bigint, at date)', t);
           COMMIT;
         END LOOP; END $$"
    );
    let workload = format!(
        "DO $$ BEGIN FOR pass IN 1..2 LOOP FOR t IN 1..{tables} LOOP
           EXECUTE format('INSERT INTO t%s SELECT g, g, current_date FROM generate_series(1, 10) g', t);
           COMMIT;
         END LOOP; END LOOP; END $$"
    );
    Fixture::build(1.0, &setup, &workload)
}

fn tenfold([title, small, large]: [&str; 3], [before, after]: &[Vec<Series>; 2]) -> String {
    let (small, large) = (format!("{small}, s"), format!("{large}, s"));
    let target = format!("At most {LINEAR}");
    let mut table = Table::new(1, &[title, &small, &large, "Times as long", &target]);
    for reader in READERS {
        let (Some(before), Some(after)) = (series_of(before, reader), series_of(after, reader))
        else {
            continue;
        };
        let (short, long) = (before.seconds().median(), after.seconds().median());
        table.row(&[
            before.reader.clone(),
            format!("{short:.3}"),
            format!("{long:.3}"),
            format!("{:.1}", long / short),
            if reader.is_ours() { verdict(long / short <= LINEAR) } else { String::new() },
        ]);
    }
    table.finish()
}

/// Both lists name the one table that is written. A run with few rows gives the cost of starting,
/// which is taken off to leave the cost of a row.
fn table_lists(settings: &Settings) -> (String, [Vec<Series>; 2]) {
    let length = settings.scaled(5000);
    let names: Vec<_> = (1..=length).map(|table| format!("t{table}")).collect();
    let (short, long) = (format!("tables=t{length}"), format!("tables={}", names.join(",")));
    let long_name = format!("{} names", count(length));
    let (short, long) = ([short.as_str()], [long.as_str()]);
    let readers = [
        Reader { name: "1 name", options: &short, ..OUR_TEXT },
        Reader { name: &long_name, options: &long, ..OUR_TEXT },
    ];
    let setup = format!(
        "DO $$ BEGIN FOR t IN 1..{length} LOOP
           EXECUTE format('CREATE TABLE t%s (id int, n int)', t);
           COMMIT;
         END LOOP; END $$"
    );
    let [start, whole] = [1, settings.scaled(1000) + 1].map(|transactions| {
        let workload = format!(
            "DO $$ BEGIN FOR t IN 1..{transactions} LOOP
               INSERT INTO t{length} SELECT g, t FROM generate_series(1, 1000) g;
               COMMIT;
             END LOOP; END $$"
        );
        let contest = Contest::new(Fixture::build(1.0, &setup, &workload), &readers);
        contest.run(Route::Discarded, settings.repeats)
    });
    let per_row = |index: usize| -> Sample {
        let rows = (whole[index].census.changes - start[index].census.changes) as f64;
        let starting = start[index].seconds().median();
        whole[index].runs.iter().map(|run| (run.seconds - starting) * 1e9 / rows).collect()
    };
    let mut table =
        Table::new(1, &["`tables` list", "To start, ms", "Per row, ns", "No more per row"]);
    for (index, reader) in readers.iter().enumerate() {
        let result = per_row(index)
            .is_no_worse_than(&per_row(0))
            .map_or("too noisy to tell".into(), verdict);
        table.row(&[
            reader.name.into(),
            format!("{:.0}", start[index].seconds().median() * 1e3),
            format!("{:.0}", per_row(index).median()),
            if index == 0 { String::new() } else { result },
        ]);
    }
    (table.finish(), [start, whole])
}
