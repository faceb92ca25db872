//! The rescue of a dropped table against restoring its dump, and of a dropped schema against creating it.

use std::time::Instant;

use walgate_tests::Cluster;

use super::{Comparison, Run, start, time_sql};
use crate::report::count;
use crate::settings::Settings;

const ROWS: u32 = 10_000_000;
const TABLES: u32 = 1_000;

/// Each round of the large table restores it from its dump, which takes too long for more.
const MOST_ROUNDS: usize = 3;

pub fn compare(settings: &Settings) -> [Comparison; 2] {
    [compare_table(settings), compare_schema(settings)]
}

/// Dropped files are kept only where the library is preloaded.
fn start_protected() -> Cluster {
    let cluster = start();
    cluster.configure("shared_preload_libraries", "walgate");
    cluster.configure("walgate.keep", "1 day");
    cluster.configure("max_locks_per_transaction", "256");
    cluster.restart();
    cluster
        .connect()
        .wait_until("SELECT protected FROM walgate.protection WHERE database = 'postgres'");
    cluster
}

fn compare_table(settings: &Settings) -> Comparison {
    let rows = settings.scaled(ROWS);
    let cluster = start_protected();
    cluster.exec(&format!(
        "CREATE TABLE account AS
         SELECT g AS id, 'owner ' || g AS owner, (g / 100.0)::numeric(12,2) AS balance,
                timestamptz '2026-01-01' + g * interval '1 s' AS opened
         FROM generate_series(1, {rows}) g;
         ALTER TABLE account ADD PRIMARY KEY (id)"
    ));
    let content = || cluster.value("SELECT (count(*), sum(hash_record(a))) FROM account a");
    let expected = content();
    let dump = cluster.dir().join("account.dump");
    let mut pg_dump = cluster.client("pg_dump");
    pg_dump.args(["--format=custom", "--compress=0", "--table=account", "--file"]).arg(&dump);
    assert!(pg_dump.status().unwrap().success());

    let rescue = || {
        let run = drop_and_rescue(&cluster, "DROP TABLE account");
        assert_eq!(content(), expected, "the rescue did not restore the table");
        run
    };
    let restore = || {
        cluster.exec("DROP TABLE account");
        let mut pg_restore = cluster.client("pg_restore");
        pg_restore.args(["--dbname", cluster.name()]).arg(&dump);
        let start = Instant::now();
        assert!(pg_restore.status().unwrap().success());
        Run::of_seconds(start.elapsed().as_secs_f64())
    };
    let name = format!("Rescue of a dropped table of {} rows, with a primary key", count(rows));
    let comparison = Comparison::new(&name, "`pg_restore` of its dump");
    comparison.interleave(settings.repeats.min(MOST_ROUNDS), rescue, restore)
}

fn compare_schema(settings: &Settings) -> Comparison {
    let tables = settings.scaled(TABLES);
    let cluster = start_protected();
    let name = format!("Rescue of a dropped schema of {} empty tables", count(tables));
    let mut comparison = Comparison::new(&name, "Creating them");
    for round in 0..settings.repeats {
        let schema = format!("shop_{round}");
        let table = |n| format!("CREATE TABLE {schema}.t{n} (id int PRIMARY KEY, note text);");
        let create =
            format!("CREATE SCHEMA {schema}; {}", String::from_iter((0..tables).map(table)));
        comparison.yardstick_runs.push(time_sql(&cluster, &create));
        comparison.runs.push(drop_and_rescue(&cluster, &format!("DROP SCHEMA {schema} CASCADE")));
        let found =
            cluster.value(&format!("SELECT count(*) FROM pg_tables WHERE schemaname = '{schema}'"));
        assert_eq!(found, tables.to_string(), "the rescue did not restore the schema");
    }
    comparison
}

/// The objects are old by the time of the accident: a checkpoint has passed, and their WAL is indexed.
fn drop_and_rescue(cluster: &Cluster, drop: &str) -> Run {
    cluster.psql("CHECKPOINT; SELECT walgate.tend()");
    let xid = cluster.connect().transaction(drop);
    time_sql(cluster, &format!("SELECT * FROM walgate.rescue({xid})"))
}
