//! What looking ahead costs beside `pg_waldump --stats`, and what recording authors costs `pgbench`.

use std::process::Command;
use std::time::Instant;

use walgate_tests::{Cluster, Session};

use super::Bench;
use crate::fixture::{Fixture, START_SLOT, WORKLOADS, start_cluster};
use crate::report::{DETAILS, Table};
use crate::settings::Settings;
use crate::stats::Sample;

const LIMITS: &str = "'hold-deletes', '100000', 'hold-updates', '1000000', 'hold-window', '1 hour'";

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let mut summary = Table::new(1, &["Figure", "Measured"]);
    let mut details = Table::new(
        1,
        &["Workload", "`pg_waldump`, s", "A check, s", "Idle `alerts`, ms", "Idle `metrics`, ms"],
    );
    let (mut speeds, mut idle) = (vec![], vec![]);
    for workload in WORKLOADS.iter().filter(|it| settings.has_workload(it.name)) {
        let fixture = Fixture::build(settings.scale, "CREATE EXTENSION walgate", workload.sql);
        let rounds: Vec<_> = (0..settings.repeats).map(|_| look_ahead(&fixture)).collect();
        let [dump, check, alerts, metrics] =
            [0, 1, 2, 3].map(|at| Sample::from_iter(rounds.iter().map(|it| it[at])).median());
        let figures =
            [dump, check, alerts * 1e3, metrics * 1e3].map(|figure| format!("{figure:.3}"));
        details.row(&[&[workload.name.into()], &figures[..]].concat());
        speeds.push(dump / check);
        idle.extend([alerts * 1e3, metrics * 1e3]);
    }
    let (slowest, idle, cost) = (
        Sample::from_iter(speeds).least(),
        Sample::from_iter(idle).greatest(),
        authors_cost(settings),
    );
    let keep_cost = keep_cost(settings);
    let percent = |cost: &Sample| {
        let spread = (cost.quantile(0.75) - cost.quantile(0.25)) / 2.0;
        format!("{:.1}% ± {spread:.1}", cost.median())
    };
    for (name, figure) in [
        (
            "A check's speed against `pg_waldump --stats`, on its worst workload",
            format!("{slowest:.2}"),
        ),
        ("A view with nothing new, at worst", format!("{idle:.1} ms")),
        ("`pgbench`'s extra time with `record_authors = 100`", percent(&cost)),
        (
            "`pgbench`'s extra time with `walgate.keep`, against a server without walgate",
            percent(&keep_cost),
        ),
    ] {
        summary.row(&[name.into(), figure]);
    }
    summary.finish() + DETAILS + &details.finish()
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn time_program(command: &mut Command) -> f64 {
    seconds(|| {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    })
}

/// The times of `pg_waldump`, of a first check, and of each view with nothing new.
fn look_ahead(fixture @ Fixture { session, .. }: &Fixture) -> [f64; 4] {
    session.exec(&format!(
        "SELECT pg_copy_logical_replication_slot('{START_SLOT}', 'copy', false, 'walgate')"
    ));
    session.exec(&format!("SELECT walgate.configure('copy', {LIMITS})"));
    let view = |name| seconds(|| session.exec(&format!("TABLE walgate.{name}")));
    let (dump, check, _) = (fixture.time_waldump(), view("alerts"), view("metrics"));
    let times = [dump, check, view("alerts"), view("metrics")];
    session.drop_slot("copy");
    times
}

fn pgbench_cluster(settings: &[(&str, &str)]) -> Cluster {
    let cluster = start_cluster();
    cluster.exec("DROP PUBLICATION everything");
    settings.iter().for_each(|(name, value)| cluster.configure(name, value));
    cluster.restart();
    time_program(cluster.client("pgbench").args(["-i", "-q"]));
    cluster
}

fn authors_cost(settings: &Settings) -> Sample {
    let cluster = pgbench_cluster(&[]);
    let recording = cluster.connect();
    recording.exec("LOAD 'walgate'; SET walgate.record_authors = 100");
    extra_time(settings, &cluster.connect(), &recording)
}

fn keep_cost(settings: &Settings) -> Sample {
    let plain = pgbench_cluster(&[("shared_preload_libraries", "")]);
    let kept =
        pgbench_cluster(&[("shared_preload_libraries", "walgate"), ("walgate.keep", "24 hours")]);
    extra_time(settings, &plain.connect(), &kept.connect())
}

/// The tables of `pgbench` at scale 1 get its default transaction, in prepared statements.
const PREPARE: &str = "
    PREPARE account(int, int) AS UPDATE pgbench_accounts SET abalance = abalance + $2 WHERE aid = $1;
    PREPARE balance(int) AS SELECT abalance FROM pgbench_accounts WHERE aid = $1;
    PREPARE teller(int, int) AS UPDATE pgbench_tellers SET tbalance = tbalance + $2 WHERE tid = $1;
    PREPARE branch(int) AS UPDATE pgbench_branches SET bbalance = bbalance + $1 WHERE bid = 1;
    PREPARE history(int, int, int) AS INSERT INTO pgbench_history VALUES ($1, 1, $2, $3, now())";

fn time_transaction(session: &Session, number: u32) -> f64 {
    let (account, teller, delta) =
        (1 + number % 100_000 * 7919 % 100_000, 1 + number % 10, number % 100);
    let statements = [
        "BEGIN".into(),
        format!("EXECUTE account({account}, {delta})"),
        format!("EXECUTE balance({account})"),
        format!("EXECUTE teller({teller}, {delta})"),
        format!("EXECUTE branch({delta})"),
        format!("EXECUTE history({teller}, {account}, {delta})"),
        "END".into(),
    ];
    seconds(|| statements.iter().for_each(|statement| session.exec(statement)))
}

/// In percent, for each of many rounds. The machine's speed drifts by more than that within one run of
/// `pgbench`, so the two sessions take turns with its transaction, and a round is the median of many turns.
fn extra_time(settings: &Settings, without: &Session, with: &Session) -> Sample {
    [without, with].iter().for_each(|session| session.exec(PREPARE));
    let mut numbers = 0..;
    let round = |_| {
        let turn = |_| {
            let [a, b, c, d] = [without, with, with, without]
                .map(|session| time_transaction(session, numbers.next().unwrap()));
            (b + c) / (a + d)
        };
        (Sample::from_iter((0..settings.scaled(500)).map(turn)).median() - 1.0) * 100.0
    };
    (0..12 * settings.repeats).map(round).collect()
}
