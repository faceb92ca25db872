//! The time and memory that `walgate.rescue` takes to undo a large DELETE.

use std::fs;
use std::time::{Duration, Instant};

use walgate_tests::Session;

use super::Bench;
use super::growth::LINEAR;
use crate::fixture::Fixture;
use crate::report::{DETAILS, Table, count, verdict};

const CONTENT: &str = "SELECT count(*), sum(hashtext(account::text)) FROM account";

/// Rows of another table, whose WAL the undo must read past.
const OTHER_WRITES: u32 = 400_000;

struct Run {
    seconds: f64,
    private_megabytes: f64,
}

#[derive(Clone, Copy)]
struct Case {
    key: &'static str,
    identity: &'static str,
    rows: u32,
    other_writes: u32,
}

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let headings = ["Key", "Replica identity", "Rows", "WAL, MB", "Time, s", "Private memory, MB"];
    let (mut figures, mut targets) = (
        Table::new(2, &headings),
        Table::new(2, &["Key", "Figure", "Measured", "At most", "Result"]),
    );
    for key in ["PRIMARY KEY", ""] {
        let label = if key.is_empty() { "none" } else { "primary" };
        let mut measure = |case: Case| {
            let (run, wal_bytes) = undo(case);
            figures.row(&[
                label.into(),
                case.identity.into(),
                count(case.rows),
                count(wal_bytes >> 20),
                format!("{:.2}", run.seconds),
                format!("{:.0}", run.private_megabytes),
            ]);
            run
        };
        let large =
            Case { key, identity: "DEFAULT", rows: settings.scaled(1_000_000), other_writes: 0 };
        let small = Case {
            rows: large.rows.div_ceil(100),
            other_writes: settings.scaled(OTHER_WRITES),
            ..large
        };
        let [whole, full, tenth, little_wal, much_wal] = [
            large,
            Case { identity: "FULL", ..large },
            Case { rows: large.rows.div_ceil(10), ..large },
            small,
            Case { other_writes: small.other_writes * 10, ..small },
        ]
        .map(&mut measure);
        for (name, figure, limit) in [
            ("Time, against REPLICA IDENTITY FULL", whole.seconds / full.seconds, 3.0),
            ("Time, for ten times the rows", whole.seconds / tenth.seconds, LINEAR),
            ("Time, for ten times the WAL", much_wal.seconds / little_wal.seconds, LINEAR),
            ("Private memory, MB", whole.private_megabytes, 100.0),
        ] {
            targets.row(&[
                label.into(),
                name.into(),
                format!("{figure:.2}"),
                limit.to_string(),
                verdict(figure <= limit),
            ]);
        }
    }
    targets.finish() + DETAILS + &figures.finish()
}

/// Also returns how much WAL was pending.
fn undo(Case { key, identity, rows, other_writes }: Case) -> (Run, u64) {
    let setup = format!(
        "DROP PUBLICATION everything; CREATE EXTENSION walgate; CREATE TABLE other (id int, note text);
         CREATE TABLE account (id int {key}, owner text, balance numeric(12,2), opened timestamptz);
         ALTER TABLE account REPLICA IDENTITY {identity};
         INSERT INTO account
         SELECT g, 'owner ' || g, g / 100.0, timestamptz '2026-01-01' + g * interval '1 s'
         FROM generate_series(1, {rows}) g"
    );
    let fixture = Fixture::build(1.0, &setup, "");
    let (db, content) = (&fixture.session, fixture.session.rows(CONTENT));
    let others = format!(
        "INSERT INTO other SELECT g, 'note' FROM generate_series(1, {}) g",
        other_writes / 2
    );
    db.exec(&others);
    let xid = db.transaction("DELETE FROM account");
    db.exec(&others);
    let wal_bytes = db.flush_lsn().0 - fixture.end.0;
    let run = fixture.with_slot("walgate", |slot| {
        watch(&fixture.cluster.connect(), &format!("SELECT * FROM walgate.rescue('{slot}', {xid})"))
    });
    assert_eq!(db.rows(CONTENT), content, "the undo did not restore the table");
    (run, wal_bytes)
}

/// Runs a query, and samples its backend's private memory meanwhile.
fn watch(session: &Session, sql: &str) -> Run {
    let (status, start) = (format!("/proc/{}/status", session.pid()), Instant::now());
    std::thread::scope(|threads| {
        let query = threads.spawn(|| {
            session.exec(sql);
            start.elapsed().as_secs_f64()
        });
        let mut private_megabytes = 0f64;
        while !query.is_finished() {
            let status = fs::read_to_string(&status).unwrap();
            let kilobytes =
                status.split("RssAnon:").nth(1).and_then(|rest| rest.split_whitespace().next());
            private_megabytes =
                private_megabytes.max(kilobytes.unwrap().parse::<f64>().unwrap() / 1024.0);
            std::thread::sleep(Duration::from_millis(10));
        }
        Run { seconds: query.join().unwrap(), private_megabytes }
    })
}
