//! Small calls on two servers, of which one retains ten times the WAL, and the index of that WAL.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use walgate_tests::{Cluster, Lsn, compile_library, program};

use super::{Comparison, Run, protect, rehearsal, start, time_sql, watch};
use crate::report::{Table, count};
use crate::settings::Settings;

/// The transactions on the smaller server. Each writes about 9 kB of WAL.
const TRANSACTIONS: u32 = 5000;

/// The transactions in the last minute. The clock is moved on first, so the others are an hour old.
const LAST_MINUTE: u32 = 600;

/// A server with two one-row accidents in the middle of its WAL.
struct Server {
    cluster: Cluster,
    keyed_accident: u32,
    keyless_accident: u32,
    /// A transaction from the same time, which rolled back.
    wrong_xid: u32,
    /// A moment with one small transaction after it.
    moment: String,
    /// A minute before the end. Both servers have the same traffic since, with one change to `account`.
    minute_ago: String,
    start: Lsn,
    /// Where the accidents are.
    middle: Lsn,
    end: Lsn,
}

impl Server {
    fn build(transactions: u32) -> Self {
        let mut cluster = start();
        let db = cluster.connect();
        db.exec(
            "CREATE TABLE account (id int PRIMARY KEY, balance int);
             INSERT INTO account SELECT g, 0 FROM generate_series(0, 10000) g;
             CREATE TABLE journal AS TABLE account;
             CREATE TABLE other (id int, note text)",
        );
        protect(&cluster);
        let start = db.flush_lsn();
        write_traffic(&cluster, transactions.div_ceil(2));
        let middle = db.flush_lsn();
        let keyed_accident = db.transaction("DELETE FROM account WHERE id = 0");
        let keyless_accident = db.transaction("DELETE FROM journal WHERE id = 0");
        let wrong_xid = db.value("BEGIN; INSERT INTO other VALUES (0) RETURNING xmin; ROLLBACK");
        write_traffic(&cluster, transactions.div_ceil(2));
        let clock = cluster.dir().join("later_clock.so");
        compile_library(include_str!("../../../../../../bench/later_clock.c"), &clock);
        cluster.restart_with("LD_PRELOAD", clock);
        let db = cluster.connect();
        for _ in 0..LAST_MINUTE {
            db.exec(
                "INSERT INTO other SELECT g, 'a note on row ' || g FROM generate_series(1, 100) g",
            );
        }
        let minute_ago = db.value("SELECT clock_timestamp() - interval '1 minute'");
        let moment = db.value("SELECT clock_timestamp()");
        db.exec("UPDATE account SET balance = -1 WHERE id = 1");
        db.exec("SELECT walgate.tend()");
        let end = db.flush_lsn();
        let wrong_xid = wrong_xid.parse().unwrap();
        Self {
            cluster,
            keyed_accident,
            keyless_accident,
            wrong_xid,
            moment,
            minute_ago,
            start,
            middle,
            end,
        }
    }

    fn wal_bytes(&self) -> u64 {
        self.end.0 - self.start.0
    }

    fn rescue(&self) -> Run {
        time_sql(&self.cluster, &rehearsal(self.keyed_accident))
    }

    fn as_of(&self) -> Run {
        let call = format!("walgate.as_of(NULL::account, '{}')", self.moment);
        time_sql(&self.cluster, &format!("SELECT count(*) FROM {call}"))
    }

    fn log(&self) -> Run {
        time_sql(&self.cluster, &format!("SELECT count(*) FROM walgate.log('{}')", self.minute_ago))
    }

    fn history(&self) -> Run {
        let call = format!("walgate.history(NULL::account, '{}')", self.minute_ago);
        time_sql(&self.cluster, &format!("SELECT count(*) FROM {call}"))
    }

    fn refuse(&self) -> Run {
        watch(&self.cluster, |session| {
            session.error(&format!("SELECT * FROM walgate.rescue({})", self.wrong_xid));
        })
    }

    /// The longest that one insert into the keyless table takes, while a row of it is rescued.
    fn longest_wait(&self) -> Run {
        let writer = self.cluster.connect();
        let rescuer = self.cluster.connect();
        std::thread::scope(|threads| {
            let rescue = threads.spawn(|| rescuer.exec(&rehearsal(self.keyless_accident)));
            let mut longest = 0f64;
            while !rescue.is_finished() {
                let start = Instant::now();
                writer.exec("INSERT INTO journal VALUES (-1, 0)");
                longest = longest.max(start.elapsed().as_secs_f64());
            }
            Run::of_seconds(longest)
        })
    }

    fn index_folder(&self) -> PathBuf {
        self.cluster.data_dir().join("walgate/index")
    }

    fn time_with_no_index(&self, sql: &str) -> Run {
        if self.index_folder().exists() {
            fs::remove_dir_all(self.index_folder()).unwrap();
        }
        time_sql(&self.cluster, sql)
    }

    fn dump_wal(&self, from: Lsn) -> Run {
        let mut command = program("pg_waldump");
        command.arg("--stats").arg("--path").arg(self.cluster.data_dir().join("pg_wal"));
        command.arg(format!("--start={from}")).arg(format!("--end={}", self.end));
        let start = Instant::now();
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Run::of_seconds(start.elapsed().as_secs_f64())
    }
}

/// Most of it goes to another table, but every transaction also writes to those of the accidents.
/// Checkpoints come at the same distance on both servers.
fn write_traffic(cluster: &Cluster, transactions: u32) {
    for first in (0..transactions).step_by(TRANSACTIONS as usize / 2) {
        let last = transactions.min(first + TRANSACTIONS / 2) - 1;
        cluster.exec("CHECKPOINT");
        cluster.exec(&format!(
            "DO $$BEGIN FOR i IN {first}..{last} LOOP
                 INSERT INTO other SELECT g, 'a note on row ' || g FROM generate_series(1, 100) g;
                 UPDATE account SET balance = balance + 1 WHERE id = 1 + i % 10000;
                 INSERT INTO journal VALUES (1 + i, i);
                 COMMIT;
             END LOOP; END$$"
        ));
    }
}

fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| bytes_under(&entry.unwrap().path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

/// Also returns a table of the index's size.
pub fn compare(settings: &Settings) -> (Vec<Comparison>, String) {
    let transactions = settings.scaled(TRANSACTIONS);
    let little = Server::build(transactions);
    let much = Server::build(transactions * 10);
    let megabytes = |server: &Server| count(server.wal_bytes() >> 20);

    let mut sizes = Table::new(0, &["WAL, MB", "Its index, kB", "Ratio"]);
    for server in [&little, &much] {
        let bytes = bytes_under(&server.index_folder());
        let ratio = bytes as f64 / server.wal_bytes() as f64;
        sizes.row(&[megabytes(server), count(bytes >> 10), format!("{ratio:.4}")]);
    }

    let with_both = |name: &str, measure: fn(&Server) -> Run| {
        let name = format!("{name}, with {} MB of WAL", megabytes(&much));
        let comparison = Comparison::new(&name, &format!("With {} MB", megabytes(&little)));
        comparison.interleave(settings.repeats, || measure(&much), || measure(&little))
    };
    let index = Comparison::new(
        &format!("Indexing {} MB of WAL", megabytes(&much)),
        "`pg_waldump --stats`",
    );
    let comparisons = vec![
        with_both("Rescue of one row", Server::rescue),
        with_both("`as_of` a moment ago", Server::as_of),
        with_both("Refusing a wrong xid", Server::refuse),
        with_both("`log` of the last minute", Server::log),
        with_both("One-row `history` of the last minute", Server::history),
        Comparison::new("Rescue of one row with no index", "`pg_waldump --stats` from there on")
            .interleave(
                settings.repeats,
                || much.time_with_no_index(&rehearsal(much.keyed_accident)),
                || much.dump_wal(much.middle),
            ),
        index.interleave(
            settings.repeats,
            || much.time_with_no_index("SELECT walgate.tend()"),
            || much.dump_wal(much.start),
        ),
        // This comes last, because its writer adds WAL.
        with_both("A writer's longest wait in a one-row rescue with no key", Server::longest_wait),
    ];
    (comparisons, sizes.finish())
}
