//! What a filter costs, as a ratio to the same stream with none.

use std::time::Instant;

use super::Bench;
use crate::fixture::{Fixture, WORKLOADS};
use crate::report::Table;
use crate::stats::Sample;

const SETUP: &str = "CREATE FUNCTION keeps(id bigint) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN id >= 0; END'";

const FILTERS: [&str; 6] = [
    "format=json",
    "where=orders: id >= 0",
    "where=orders: id % 10 = 0",
    "shard=1/4",
    "replace=orders.id: -id",
    "where=orders: keeps(id)",
];

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let workload = WORKLOADS.iter().find(|it| it.name == "orders").unwrap();
    let fixture = Fixture::build(settings.scale, SETUP, workload.sql);
    let time = |option: &str| {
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
    let mut table = Table::new(1, &["Option", "Seconds", "Against no filter"]);
    for (at, option) in FILTERS.into_iter().enumerate() {
        let seconds = Sample::from_iter(rounds.iter().map(|it| it[at])).median();
        let ratio = Sample::from_iter(rounds.iter().map(|it| it[at] / it[0])).median();
        table.row(&[format!("`{option}`"), format!("{seconds:.2}"), format!("{ratio:.2}")]);
    }
    table.finish()
}
