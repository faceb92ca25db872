//! What keeping the files adds to `DROP` and `TRUNCATE`. The target is a ratio of at most 1.1.

use std::time::Instant;

use walgate_tests::{Cluster, wait_until};

use super::{Comparison, Run};
use crate::fixture::start_cluster;
use crate::report::count;
use crate::settings::Settings;

const TABLES: u32 = 1000;
const ROWS: u32 = 1_000_000;

fn start(is_protected: bool) -> Cluster {
    let cluster = start_cluster();
    cluster.configure("max_locks_per_transaction", "1024");
    if is_protected {
        cluster.configure("shared_preload_libraries", "bench_usage, walgate");
        cluster.configure("walgate.keep", "1 day");
    }
    cluster.restart();
    let has_slot = || cluster.value("SELECT count(*) FROM pg_replication_slots") == "1";
    wait_until("the slot", || has_slot() == is_protected);
    cluster
}

/// Times the statements, each as a transaction, on a schema of new tables.
fn time(cluster: &Cluster, tables: u32, rows: u32, statements: &[String]) -> Run {
    cluster.exec("DROP SCHEMA IF EXISTS app CASCADE; CREATE SCHEMA app");
    cluster.exec(&format!(
        "DO $$BEGIN FOR i IN 1..{tables} LOOP
             EXECUTE format('CREATE TABLE app.t%s (id int PRIMARY KEY, body text)', i);
             EXECUTE format('INSERT INTO app.t%s SELECT generate_series(1, {rows})', i);
         END LOOP; END$$"
    ));
    cluster.exec("CHECKPOINT");
    let session = cluster.connect();
    let start = Instant::now();
    statements.iter().for_each(|statement| session.exec(statement));
    Run::of_seconds(start.elapsed().as_secs_f64())
}

pub fn compare(settings: &Settings) -> Vec<Comparison> {
    let (tables, rows) = (settings.scaled(TABLES), settings.scaled(ROWS));
    let (many, large) = (count(tables), count(rows));
    let each = |verb, tables| Vec::from_iter((1..=tables).map(|n| format!("{verb} app.t{n}")));
    let schema = vec!["DROP SCHEMA app CASCADE".into()];
    let cases = [
        (format!("`DROP TABLE` of {large} rows"), 1, rows, each("DROP TABLE", 1)),
        (format!("`TRUNCATE` of {large} rows"), 1, rows, each("TRUNCATE", 1)),
        (format!("`DROP SCHEMA` of {many} tables"), tables, 1, schema),
        (format!("{many} `DROP`s of a small table"), tables, 1, each("DROP TABLE", tables)),
        (format!("{many} `TRUNCATE`s of an empty table"), tables, 0, each("TRUNCATE", tables)),
    ];
    let (protected, plain) = (start(true), start(false));
    Vec::from_iter(cases.map(|(name, tables, rows, statements)| {
        let run = |cluster| time(cluster, tables, rows, &statements);
        Comparison::new(&format!("{name}, under `walgate.keep`"), "Without walgate").interleave(
            settings.repeats,
            || run(&protected),
            || run(&plain),
        )
    }))
}
