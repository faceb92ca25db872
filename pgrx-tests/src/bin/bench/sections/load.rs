//! `walgate.snapshot` beside `to_json`, and the rate of `walgate.backfill`.

use super::Bench;
use crate::fixture::{Fixture, WORKLOADS};
use crate::measure::{Run, query};
use crate::report::{DETAILS, Table, count};
use crate::stats::Sample;

const LARGEST_TABLE: &str = "SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND oid >= 16384 ORDER BY pg_table_size(oid) DESC LIMIT 1";

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let mut summary = Table::new(
        1,
        &[
            "Workload",
            "`snapshot`, times as fast as `COPY` of `to_json`",
            "`snapshot`, s",
            "`backfill`, rows a second",
        ],
    );
    let mut details = Table::new(
        1,
        &[
            "Workload",
            "Rows",
            "`to_json`, s",
            "`snapshot`, s",
            "Its peak memory, MB",
            "`backfill`, s",
        ],
    );
    for workload in WORKLOADS.iter().filter(|it| ["orders", "wide"].contains(&it.name)) {
        let fixture = Fixture::build(settings.scale, "CREATE EXTENSION walgate", workload.sql);
        let table = fixture.session.value(LARGEST_TABLE);
        fixture.session.exec("VACUUM");
        let rows: u32 =
            fixture.session.value(&format!("SELECT count(*) FROM {table}")).parse().unwrap();
        let round = |_| {
            fixture.with_slot("walgate", |slot| {
                [
                    format!("COPY (SELECT to_json(t) FROM {table} t) TO '/dev/null'"),
                    format!(
                        "COPY (SELECT * FROM walgate.snapshot('{slot}', '{table}')) TO '/dev/null'"
                    ),
                    format!("CALL walgate.backfill('{slot}', '{table}')"),
                ]
                .map(|sql| query(&fixture.cluster, &sql).0)
            })
        };
        let rounds: Vec<[Run; 3]> = (0..settings.repeats).map(round).collect();
        let [to_json, snapshot, backfill] =
            [0, 1, 2].map(|at| Sample::from_iter(rounds.iter().map(|it| it[at].seconds)).median());
        let (ratio, rate) = (to_json / snapshot, (f64::from(rows) / backfill) as u64);
        summary.row(&[
            workload.name.into(),
            format!("{ratio:.2}"),
            format!("{snapshot:.2}"),
            count(rate),
        ]);
        let memory = rounds[0][1].backend_peak_megabytes;
        let figures = [to_json, snapshot, memory, backfill].map(|figure| format!("{figure:.2}"));
        details.row(&[&[workload.name.into(), count(rows)], &figures[..]].concat());
    }
    summary.finish() + DETAILS + &details.finish()
}
