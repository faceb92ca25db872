//! Timed runs of a client, and the check of what each carried.

use std::fs;
use std::process::Command;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use walgate_tests::{Cluster, Rng, option_arguments, wait_for};

use crate::fixture::Fixture;
use crate::reader::{Reader, Shape};
use crate::stats::Sample;

/// The way from the slot to the client.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// `pg_recvlogical` over a Unix socket, into a file.
    File,
    /// Likewise, and the client syncs the file to the disk.
    Synced,
    /// Likewise, into `/dev/null`.
    Discarded,
    /// As `File`, over the loopback interface.
    Tcp,
    /// `bench/client.py` over a Unix socket.
    Python,
    Sql,
}

/// What a reader gets from a fixture.
#[derive(Clone, Copy)]
pub struct Census {
    pub changes: u64,
    /// With a newline after each record, as `pg_recvlogical` writes them.
    pub bytes: u64,
}

/// What one client's run cost.
pub struct Run {
    pub seconds: f64,
    pub client_cpu_seconds: f64,
    pub backend_cpu_seconds: f64,
    pub backend_peak_megabytes: f64,
    pub spilled_megabytes: f64,
}

/// The runs of one reader on one fixture.
pub struct Series {
    pub reader: String,
    pub census: Census,
    pub runs: Vec<Run>,
}

impl Series {
    pub fn seconds(&self) -> Sample {
        self.runs.iter().map(|run| run.seconds).collect()
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.runs.iter().map(|run| run.backend_cpu_seconds).collect::<Sample>().median()
    }

    pub fn client_cpu_seconds(&self) -> f64 {
        self.runs.iter().map(|run| run.client_cpu_seconds).collect::<Sample>().median()
    }

    pub fn peak_megabytes(&self) -> f64 {
        self.runs.iter().map(|run| run.backend_peak_megabytes).collect::<Sample>().greatest()
    }
}

pub fn series_of<'a>(all: &'a [Series], reader: &Reader) -> Option<&'a Series> {
    all.iter().find(|series| series.reader == reader.name)
}

/// Readers that have been seen to get the same number of changes from a fixture.
pub struct Contest<'a> {
    pub fixture: Fixture,
    entrants: Vec<(Reader<'a>, Census)>,
    /// Every reader that has ever entered.
    known: Vec<(Reader<'a>, Census)>,
}

impl<'a> Contest<'a> {
    pub fn new(fixture: Fixture, readers: &[Reader<'a>]) -> Self {
        let mut contest = Self { fixture, entrants: vec![], known: vec![] };
        contest.enter(readers);
        contest
    }

    /// Replaces the readers. Each new one decodes the fixture once, which also warms the caches.
    pub fn enter(&mut self, readers: &[Reader<'a>]) {
        for reader in readers {
            if self.known.iter().all(|(known, _)| known != reader) {
                self.known.push((*reader, take_census(&self.fixture, reader)));
            }
        }
        let entry = |reader| *self.known.iter().find(|(known, _)| known == reader).unwrap();
        self.entrants = readers.iter().map(entry).collect();
        let writers = self.known.iter().filter(|(reader, _)| reader.shape != Shape::Nothing);
        let counts: Vec<_> =
            writers.map(|(reader, census)| (reader.name, census.changes)).collect();
        assert!(
            counts.iter().all(|(_, changes)| *changes > 0 && *changes == counts[0].1),
            "the readers carried different numbers of changes: {counts:?}"
        );
    }

    /// Runs rounds in which each reader has a turn, in a shuffled order.
    pub fn run(&self, route: Route, rounds: usize) -> Vec<Series> {
        let series = |(reader, census): &(Reader, Census)| Series {
            reader: reader.name.into(),
            census: *census,
            runs: Vec::new(),
        };
        let mut all: Vec<_> = self.entrants.iter().map(series).collect();
        let mut order: Vec<_> = (0..all.len()).collect();
        let mut rng = Rng::with_seed(1);
        for _ in 0..rounds {
            rng.shuffle(&mut order);
            for &index in &order {
                let (reader, census) = &self.entrants[index];
                let (run, bytes) = drain(&self.fixture, reader, route);
                assert_eq!(bytes, census.bytes, "{} carried other output than before", reader.name);
                all[index].runs.push(run);
            }
        }
        all
    }
}

fn take_census(fixture: &Fixture, reader: &Reader) -> Census {
    let row = fixture.with_slot(reader.plugin, |slot| {
        fixture.cluster.connect().rows(&format!(
            "{AS_RECVLOGICAL}; SELECT coalesce(sum({}), 0), {BYTES}
             FROM pg_logical_slot_peek_binary_changes('{slot}', NULL, NULL{})",
            reader.shape.changes_in_record(),
            option_arguments(reader.options)
        ))
    });
    Census { changes: row[0][0].parse().unwrap(), bytes: row[0][1].parse().unwrap() }
}

/// `pg_recvlogical` sets this, and it changes how types are named.
const AS_RECVLOGICAL: &str = "SET search_path = ''";
const BYTES: &str = "coalesce(sum(octet_length(data) + 1), 0)";

/// A query that consumes the slot, and gives the number of bytes that came out.
pub fn sql_to_drain(reader: &Reader, slot: &str) -> String {
    let binary = if reader.shape == Shape::Pgoutput { "_binary" } else { "" };
    format!(
        "{AS_RECVLOGICAL}; SELECT {BYTES}
         FROM pg_logical_slot_get{binary}_changes('{slot}', NULL, NULL{})",
        option_arguments(reader.options)
    )
}

/// Consumes the whole workload, and gives the number of bytes that came out.
pub fn drain(fixture: &Fixture, reader: &Reader, route: Route) -> (Run, u64) {
    let Fixture { cluster, session, end, .. } = fixture;
    let fast_paths = format!("walgate.fast_paths={}", reader.fast_paths);
    let counted = |(run, bytes): (Run, String)| (run, bytes.trim().parse().unwrap());
    fixture.with_slot(reader.plugin, |slot| {
        let (mut run, bytes) = match route {
            Route::Sql => counted(query(
                cluster,
                &format!("SET {fast_paths}; {}", sql_to_drain(reader, slot)),
            )),
            Route::Python => {
                let python = std::env::var("WALGATE_PYTHON").expect("run this by make bench");
                let mut client = Command::new(python);
                client.args(["bench/client.py", &cluster.conninfo(), slot]);
                client.arg(fixture.last_commit().to_string()).args(reader.options);
                counted(time_client(cluster, &mut client))
            }
            Route::File | Route::Synced | Route::Discarded | Route::Tcp => {
                let path = if route == Route::Discarded {
                    "/dev/null".into()
                } else {
                    cluster.dir().join("out")
                };
                let mut client = cluster.recvlogical_command(slot, reader.options);
                client.arg(format!("--endpos={end}")).env("PGOPTIONS", format!("-c {fast_paths}"));
                client.arg("-f").arg(&path);
                if route != Route::Synced {
                    client.arg("--fsync-interval=0");
                }
                if route == Route::Tcp {
                    client.env("PGHOST", "127.0.0.1");
                }
                let before = bytes_written();
                let (run, _) = time_client(cluster, &mut client);
                let bytes = bytes_written() - before;
                if route != Route::Discarded {
                    fs::remove_file(path).unwrap();
                }
                (run, bytes)
            }
        };
        let spilled = format!(
            "SELECT spill_bytes / 2 ^ 20 FROM pg_stat_replication_slots WHERE slot_name = '{slot}'"
        );
        run.spilled_megabytes = session.value(&spilled).parse().unwrap();
        (run, bytes)
    })
}

/// Times a query on a connection of its own, and gives its output.
pub fn query(cluster: &Cluster, sql: &str) -> (Run, String) {
    time_client(cluster, cluster.client("psql").args(["-XAtq", "-c", sql]))
}

fn time_client(cluster: &Cluster, client: &mut Command) -> (Run, String) {
    client.env("PGAPPNAME", "timed");
    let logged = cluster.log().len();
    let cpu_before = cpu_seconds_of_children();
    let start = Instant::now();
    let output = client.output().unwrap();
    let seconds = start.elapsed().as_secs_f64();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (microseconds, kilobytes) =
        wait_for("the backend's usage", || usage(&cluster.log()[logged..]));
    let run = Run {
        seconds,
        client_cpu_seconds: cpu_seconds_of_children() - cpu_before,
        backend_cpu_seconds: microseconds / 1e6,
        backend_peak_megabytes: kilobytes / 1024.0,
        spilled_megabytes: 0.0,
    };
    (run, String::from_utf8(output.stdout).unwrap())
}

/// Of those that have finished. The server is no child of this process.
fn cpu_seconds_of_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

/// Reads the line that `bench/usage.c` logs.
fn usage(log: &str) -> Option<(f64, f64)> {
    let (_, line) = log.split_once("backend usage: ")?;
    let (microseconds, kilobytes) = line.split_once(" kB")?.0.split_once(" us, ")?;
    Some((microseconds.parse().ok()?, kilobytes.parse().ok()?))
}

/// What this process and its finished children have passed to `write()`; `send()` does not count.
/// So a client's output is measured even if it is discarded.
fn bytes_written() -> u64 {
    let counters = fs::read_to_string("/proc/self/io").expect("no I/O accounting in this kernel");
    counters.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap()
}
