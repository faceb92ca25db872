//! What looking into the past costs, each time beside a yardstick from the same run.

mod bulk;
mod dropped;
mod drops;
mod retained;
mod truncates;

use std::fs;
use std::time::{Duration, Instant};

use walgate_tests::{Cluster, Session};

use super::Bench;
use crate::fixture::start_cluster;
use crate::report::{DETAILS, Table};
use crate::stats::Sample;

struct Run {
    seconds: f64,
    /// The backend's peak, if it was watched.
    private_megabytes: Option<f64>,
}

impl Run {
    fn of_seconds(seconds: f64) -> Self {
        Self { seconds, private_megabytes: None }
    }
}

/// The runs of one thing and of its yardstick.
struct Comparison {
    name: String,
    yardstick_name: String,
    runs: Vec<Run>,
    yardstick_runs: Vec<Run>,
}

impl Comparison {
    fn new(name: &str, yardstick_name: &str) -> Self {
        Self {
            name: name.into(),
            yardstick_name: yardstick_name.into(),
            runs: vec![],
            yardstick_runs: vec![],
        }
    }

    /// The two take turns at going first, so that neither always finds the caches warm.
    fn interleave(
        mut self,
        rounds: usize,
        run: impl Fn() -> Run,
        yardstick: impl Fn() -> Run,
    ) -> Self {
        for round in 0..rounds {
            if round % 2 == 0 {
                self.yardstick_runs.push(yardstick());
                self.runs.push(run());
            } else {
                self.runs.push(run());
                self.yardstick_runs.push(yardstick());
            }
        }
        self
    }
}

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let mut comparisons = bulk::compare(settings);
    let (with_more_wal, sizes) = retained::compare(settings);
    comparisons.extend(with_more_wal);
    comparisons.push(truncates::compare(settings));
    comparisons.extend(drops::compare(settings));
    comparisons.extend(dropped::compare(settings));
    summary(&comparisons) + &sizes + DETAILS + &details(&comparisons)
}

fn seconds(runs: &[Run]) -> Sample {
    runs.iter().map(|run| run.seconds).collect()
}

fn summary(comparisons: &[Comparison]) -> String {
    let headings = ["What", "Against", "Time, s", "Against, s", "Ratio", "Private memory, MB"];
    let mut table = Table::new(2, &headings);
    for comparison in comparisons {
        let time = seconds(&comparison.runs).median();
        let yardstick = seconds(&comparison.yardstick_runs).median();
        let peak = comparison.runs.iter().filter_map(|run| run.private_megabytes).reduce(f64::max);
        table.row(&[
            comparison.name.clone(),
            comparison.yardstick_name.clone(),
            format!("{time:.3}"),
            format!("{yardstick:.3}"),
            format!("{:.2}", time / yardstick),
            peak.map_or_else(String::new, |megabytes| format!("{megabytes:.0}")),
        ]);
    }
    table.finish()
}

fn details(comparisons: &[Comparison]) -> String {
    let mut table = Table::new(1, &["What", "Runs", "Best, s", "Median, s", "Spread"]);
    for Comparison { name, yardstick_name, runs, yardstick_runs } in comparisons {
        for (label, runs) in
            [(name.clone(), runs), (format!("against: {yardstick_name}"), yardstick_runs)]
        {
            let seconds = seconds(runs);
            table.row(&[
                label,
                seconds.count().to_string(),
                format!("{:.3}", seconds.least()),
                format!("{:.3}", seconds.median()),
                format!("{:.0}%", seconds.spread() * 100.0),
            ]);
        }
    }
    table.finish()
}

/// A server with the extension. It has no background worker, so nothing runs beside what is timed.
fn start() -> Cluster {
    let cluster = start_cluster();
    cluster.exec("DROP PUBLICATION everything; CREATE EXTENSION walgate");
    cluster
}

/// Creates the slot `safety`.
fn protect(cluster: &Cluster) {
    cluster.psql(
        "SELECT pg_create_logical_replication_slot('safety', 'walgate');
         SELECT walgate.configure('safety', 'keep', '1 day');
         CHECKPOINT",
    );
}

/// A rescue that rolls back, and so can be repeated.
fn rehearsal(xid: u32) -> String {
    format!("BEGIN; SELECT * FROM walgate.rescue({xid}); ROLLBACK")
}

fn time_sql(cluster: &Cluster, sql: &str) -> Run {
    watch(cluster, |session| session.exec(sql))
}

/// Times some work on a new connection, and samples its backend's private memory meanwhile.
fn watch(cluster: &Cluster, work: impl FnOnce(&Session) + Send) -> Run {
    let session = cluster.connect();
    let status = format!("/proc/{}/status", session.pid());
    std::thread::scope(|threads| {
        let worker = threads.spawn(|| {
            let start = Instant::now();
            work(&session);
            start.elapsed().as_secs_f64()
        });
        let mut peak = 0f64;
        while !worker.is_finished() {
            std::thread::sleep(Duration::from_millis(5));
            peak = peak.max(private_megabytes(&status));
        }
        Run { seconds: worker.join().unwrap(), private_megabytes: Some(peak) }
    })
}

fn private_megabytes(status_file: &str) -> f64 {
    let status = fs::read_to_string(status_file).unwrap();
    let (_, rest) = status.split_once("RssAnon:").unwrap();
    let kilobytes: f64 = rest.split_whitespace().next().unwrap().parse().unwrap();
    kilobytes / 1024.0
}
