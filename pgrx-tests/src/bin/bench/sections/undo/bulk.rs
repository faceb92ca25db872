//! The rescue of a large transaction, against writing its rows with plain SQL, and its preview.
//!
//! Nothing is tended in between, so the rescue's time includes indexing the accident's WAL.

use walgate_tests::Cluster;

use super::{Comparison, Run, protect, start, time_sql};
use crate::report::count;
use crate::settings::Settings;

const ROWS: u32 = 1_000_000;
const TRANSACTIONS: u32 = 80_000;

/// Each round fills the table anew, which takes too long for more.
const MOST_ROUNDS: usize = 3;

const REFILL: &str = "INSERT INTO account SELECT * FROM source";
const UPDATE: &str = "UPDATE account SET balance = balance + 1";

pub fn compare(settings: &Settings) -> Vec<Comparison> {
    let rows = settings.scaled(ROWS);
    let rounds = settings.repeats.min(MOST_ROUNDS);
    let cluster = start();
    cluster.exec(&format!(
        "CREATE TABLE source AS
         SELECT g AS id, 'owner ' || g AS owner, (g / 100.0)::numeric(12,2) AS balance,
                timestamptz '2026-01-01' + g * interval '1 s' AS opened
         FROM generate_series(1, {rows}) g"
    ));
    let rows = count(rows);

    let mut comparisons = Vec::new();
    for (has_key, label) in [(true, "a primary key"), (false, "no key")] {
        let delete_all = || {
            reset(&cluster, has_key);
            cluster.connect().transaction("DELETE FROM account")
        };
        let insert = || {
            delete_all();
            time_sql(&cluster, REFILL)
        };
        let name = format!("Rescue of a `DELETE` of {rows} rows, with {label}");
        let comparison = Comparison::new(&name, "`INSERT … SELECT` of them");
        comparisons.push(comparison.interleave(rounds, || rescue(&cluster, delete_all()), insert));
    }

    let mut update =
        Comparison::new(&format!("Rescue of an `UPDATE` of {rows} rows"), "That `UPDATE`");
    for _ in 0..rounds {
        reset(&cluster, true);
        update.yardstick_runs.push(time_sql(&cluster, UPDATE));
        let xid = cluster.value("SELECT xmin FROM account WHERE id = 1");
        update.runs.push(rescue(&cluster, xid.parse().unwrap()));
    }
    comparisons.push(update);

    for (what, accident) in [("a `DELETE`", "DELETE FROM account"), ("an `UPDATE`", UPDATE)] {
        let happen = || {
            reset(&cluster, true);
            cluster.connect().transaction(accident)
        };
        let preview = || {
            time_sql(
                &cluster,
                &format!("SELECT count(*) FROM walgate.preview('safety', {})", happen()),
            )
        };
        let comparison =
            Comparison::new(&format!("Preview of {what} of {rows} rows"), "Its rescue");
        comparisons.push(comparison.interleave(rounds, preview, || rescue(&cluster, happen())));
    }
    comparisons.push(small_transactions(&cluster, settings.scaled(TRANSACTIONS), rounds));
    comparisons
}

/// One column is chosen of each, by a condition. The time should grow with their number and no faster.
fn small_transactions(cluster: &Cluster, transactions: u32, rounds: usize) -> Comparison {
    let run = |transactions: u32| {
        reset(cluster, true);
        let session = cluster.connect();
        session.exec("SET synchronous_commit = off");
        session.exec(&format!(
            "DO $$ BEGIN FOR i IN 1..{transactions} LOOP UPDATE account SET owner = 'anon' WHERE id = i; COMMIT; END LOOP; END $$"
        ));
        let xids = session.value("SELECT array_agg(xmin) FROM account WHERE owner = 'anon'");
        let choice = "columns => 'account.owner', condition => $$account: new.owner = 'anon'$$";
        let run = time_sql(cluster, &format!("SELECT * FROM walgate.rescue('{xids}', {choice})"));
        require_restored(cluster);
        run
    };
    let name = format!("Rescue of one column in {} transactions", count(transactions));
    let comparison = Comparison::new(&name, &format!("In {}", count(transactions / 4)));
    comparison.interleave(rounds, || run(transactions), || run(transactions / 4))
}

/// Gives every run the same full table, and a slot with no WAL behind it.
fn reset(cluster: &Cluster, has_key: bool) {
    cluster.exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    cluster.exec("DROP TABLE IF EXISTS account; CREATE TABLE account AS TABLE source");
    if has_key {
        cluster.exec("ALTER TABLE account ADD PRIMARY KEY (id)");
    }
    protect(cluster);
}

fn rescue(cluster: &Cluster, xid: u32) -> Run {
    let run = time_sql(cluster, &format!("SELECT * FROM walgate.rescue('safety', {xid})"));
    require_restored(cluster);
    run
}

fn require_restored(cluster: &Cluster) {
    let content = |table: &str| {
        cluster.value(&format!("SELECT (count(*), sum(hash_record(r))) FROM {table} r"))
    };
    assert_eq!(content("account"), content("source"), "the rescue did not restore the table");
}
