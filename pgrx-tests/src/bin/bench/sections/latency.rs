//! The time from a commit to its arrival at a client: under a steady load, a quiet one and a delay.

use std::collections::HashMap;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant, SystemTime};

use walgate_tests::{Cluster, Lsn, Rng};

use super::Bench;
use crate::fixture::{START_SLOT, start_cluster};
use crate::reader::{OUR_JSON, OUR_PGOUTPUT, OUR_TEXT, OUR_WAL2JSON_2, PGOUTPUT, Reader};
use crate::report::{Table, count, verdict};
use crate::stats::Sample;

/// Transactions a second.
const STEADY_RATE: u32 = 500;
/// About a third of these follow a lull so long that the reader looks at the stored state again.
const QUIET_RATE: u32 = 100;
/// A new reader first catches up with the commits that it missed while it connected.
const SETTLING: Duration = Duration::from_millis(300);
const LISTENING: Duration = Duration::from_secs(1);

const GATED: Reader =
    Reader { name: "walgate-text, `delay=1s`", options: &["delay=1s"], ..OUR_TEXT };
const DELAY: Duration = Duration::from_secs(1);
const LATENESS_AIM_MS: f64 = 10.0;

/// When the first record at each position arrived, in seconds since 1970.
type Arrivals = HashMap<Lsn, f64>;

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let mut readers = vec![PGOUTPUT];
    readers.extend(settings.readers(&[OUR_TEXT, OUR_JSON, OUR_WAL2JSON_2, OUR_PGOUTPUT]));

    let cluster = start_cluster();
    let initialised = cluster.client("pgbench").args(["-i", "-q"]).output().unwrap();
    assert!(initialised.status.success(), "{}", String::from_utf8_lossy(&initialised.stderr));
    cluster.connect().create_slot_with(START_SLOT, "test_decoding");
    let measure = |readers, rate| take_turns(&cluster, readers, rate, 2 * settings.repeats);
    let compare = |rate| beside_pgoutput(&readers, rate, &measure(&readers, rate));
    compare(STEADY_RATE) + &compare(QUIET_RATE) + &lateness(&measure(&[GATED], STEADY_RATE)[0])
}

/// Gives each reader a turn in each round, in a shuffled order.
fn take_turns(cluster: &Cluster, readers: &[Reader], rate: u32, rounds: usize) -> Vec<Latencies> {
    let mut heard: Vec<Vec<Arrivals>> = vec![Vec::new(); readers.len()];
    let mut order: Vec<_> = (0..readers.len()).collect();
    let mut rng = Rng::with_seed(1);
    let load = Load::start(cluster, rate);
    for _ in 0..rounds {
        rng.shuffle(&mut order);
        for &index in &order {
            heard[index].push(listen(cluster, &readers[index]));
        }
    }
    drop(load);
    let commits = commit_times(cluster);
    heard.iter().map(|rounds| Latencies::new(rounds, &commits)).collect()
}

/// A running pgbench.
struct Load(Child);

impl Load {
    fn start(cluster: &Cluster, rate: u32) -> Self {
        let mut pgbench = cluster.client("pgbench");
        pgbench.args(["-n", "-M", "prepared", "-T", "86400", "-R", &rate.to_string()]);
        Self(pgbench.stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn listen(cluster: &Cluster, reader: &Reader) -> Arrivals {
    let session = cluster.connect();
    session.create_slot_with("live", reader.plugin);
    let mut client = cluster.stream("live", reader.options);
    let mut arrivals = Arrivals::new();
    client.data();
    let start = Instant::now();
    while start.elapsed() < SETTLING + LISTENING {
        let lsn = client.data().lsn;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        // The next transaction's first records can have a commit's position too, but come later.
        arrivals.entry(lsn).or_insert(if start.elapsed() < SETTLING { f64::NAN } else { now });
    }
    drop(client);
    session.drop_slot("live");
    arrivals.retain(|_, time| !time.is_nan());
    arrivals
}

/// The commit timestamps since the last call, by the position at which every plugin sends a commit.
fn commit_times(cluster: &Cluster) -> HashMap<Lsn, f64> {
    let rows = cluster.connect().rows(&format!(
        r"SELECT lsn, extract(epoch FROM substring(data FROM '\(at (.*)\)')::timestamptz)
          FROM pg_logical_slot_get_changes('{START_SLOT}', NULL, NULL, 'include-timestamp', 'on')
          WHERE data LIKE 'COMMIT %'"
    ));
    rows.iter().map(|row| (row[0].parse().unwrap(), row[1].parse().unwrap())).collect()
}

/// Milliseconds from commit to arrival, for each round of one reader.
struct Latencies(Vec<Vec<f64>>);

impl Latencies {
    fn new(rounds: &[Arrivals], commits: &HashMap<Lsn, f64>) -> Self {
        let latency = |(lsn, arrival): (&Lsn, &f64)| Some((arrival - commits.get(lsn)?) * 1e3);
        Self(rounds.iter().map(|round| round.iter().filter_map(latency).collect()).collect())
    }

    fn all(&self) -> Sample {
        self.0.iter().flatten().copied().collect()
    }

    /// A quantile of each round, whose scatter shows the noise.
    fn by_round(&self, fraction: f64) -> Sample {
        let quantile =
            |round: &Vec<f64>| round.iter().copied().collect::<Sample>().quantile(fraction);
        self.0.iter().map(quantile).collect()
    }
}

fn beside_pgoutput(readers: &[Reader], rate: u32, latencies: &[Latencies]) -> String {
    let headings = [
        &format!("Commit to client, {rate} a second"),
        "Commits",
        "Median, ms",
        "Noise",
        "99th percentile, ms",
        "Noise",
        "Within a tenth of pgoutput",
    ];
    let mut table = Table::new(1, &headings);
    for (reader, measured) in readers.iter().zip(latencies) {
        let if_ours = |cell| if reader.is_ours() { cell } else { String::new() };
        let mut cells = vec![reader.name.into(), count(measured.all().count() as u64)];
        let mut verdicts = vec![];
        for fraction in [0.5, 0.99] {
            let (own, peer) = (measured.by_round(fraction), latencies[0].by_round(fraction));
            cells.push(format!("{:.3}", own.median()));
            cells.push(if_ours(format!("{:.3}", own.allowance(&peer))));
            verdicts.push(own.is_no_worse_than(&peer));
        }
        let is_missed = verdicts.contains(&Some(false));
        let is_clear = is_missed || !verdicts.contains(&None);
        cells.push(if_ours(if is_clear {
            verdict(!is_missed)
        } else {
            "too noisy to tell".into()
        }));
        table.row(&cells);
    }
    table.finish()
}

fn lateness(gated: &Latencies) -> String {
    let all = gated.all();
    let late = |fraction| all.quantile(fraction) - DELAY.as_secs_f64() * 1e3;
    assert!(late(0.0) >= 0.0, "the gate released a transaction early");
    let aim = format!("Median under {LATENESS_AIM_MS} ms");
    let headings =
        ["Lateness of the gate", "Commits", "Least, ms", "Median, ms", "99th percentile, ms", &aim];
    let mut table = Table::new(1, &headings);
    let mut cells = vec![GATED.name.into(), count(all.count() as u64)];
    cells.extend([0.0, 0.5, 0.99].map(|fraction| format!("{:.2}", late(fraction))));
    cells.push(verdict(late(0.5) < LATENESS_AIM_MS));
    table.row(&cells);
    table.finish()
}
