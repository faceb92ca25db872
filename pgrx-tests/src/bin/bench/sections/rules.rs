//! What a filter costs, as a ratio to the same stream with none.

use std::time::Instant;

use super::Bench;
use crate::fixture::{Fixture, WORKLOADS};
use crate::report::{DETAILS, Table, verdict};
use crate::stats::Sample;

const SETUP: &str = "CREATE FUNCTION keeps(id bigint) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN id >= 0; END'";

/// Each with the most that it may take.
const FILTERS: [(&str, Option<f64>); 6] = [
    ("format=json", None),
    ("where=orders: id >= 0", Some(1.3)),
    ("where=orders: id % 10 = 0", Some(1.0)),
    ("shard=1/4", None),
    ("replace=orders.id: -id", None),
    ("where=orders: keeps(id)", None),
];

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let workload = WORKLOADS.iter().find(|it| it.name == "orders").unwrap();
    let fixture = Fixture::build(settings.scale, SETUP, workload.sql);
    let time = |(option, _): (&str, _)| {
        fixture.with_slot("walgate", |slot| {
            let mut client = fixture.cluster.client("pg_recvlogical");
            client.args([
                "-d",
                "postgres",
                "-S",
                slot,
                "--start",
                "--no-loop",
                "-F",
                "0",
                "-f",
                "/dev/null",
            ]);
            client.args(["-E", &fixture.end.to_string(), "-o", "format=json", "-o", option]);
            let start = Instant::now();
            assert!(client.status().unwrap().success());
            start.elapsed().as_secs_f64()
        })
    };
    let rounds: Vec<_> = (0..3 * settings.repeats).map(|_| FILTERS.map(time)).collect();
    let mut table = Table::new(1, &["Option", "Time, against no filter", "At most", "Result"]);
    for (at, (option, most)) in FILTERS.into_iter().enumerate().skip(1) {
        let ratio = Sample::from_iter(rounds.iter().map(|it| it[at] / it[0])).median();
        let (target, result) =
            most.map(|most| (most.to_string(), verdict(ratio <= most))).unwrap_or_default();
        table.row(&[format!("`{option}`"), format!("{ratio:.2}"), target, result]);
    }
    let mut details = Table::new(1, &["Option", "Seconds"]);
    for (at, (option, _)) in FILTERS.into_iter().enumerate() {
        let seconds = Sample::from_iter(rounds.iter().map(|it| it[at])).median();
        details.row(&[format!("`{option}`"), format!("{seconds:.3}")]);
    }
    table.finish() + DETAILS + &details.finish()
}
