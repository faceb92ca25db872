//! Under generated migrations and writes, `as_of`, `rescue` and a saved script are exact or refuse,
//! and they do not refuse after migrations that are harmless.

mod drops;
mod past;
mod undoing;

use std::collections::BTreeMap;

use walgate_tests::migrations::{Generator, Row};
use walgate_tests::{Cluster, Rng, seeded};

/// How often each of these outcomes must come, for each 16 accidents. A test that only met refusals would prove nothing.
const LEAST_OUTCOMES: [(&str, usize); 4] = [
    ("as_of exact", 150),
    ("as_of exact, of changed rows", 50),
    ("rescue exact", 15),
    ("script exact", 1),
];

/// The SQLSTATE of a refusal.
const REFUSED: &str = "55000";

/// How a server is protected, and how the calls name that protection.
struct Setup {
    settings: &'static [(&'static str, &'static str)],
    /// A script that runs once the tables are filled.
    prepare: &'static str,
    /// What comes before the other arguments of each call, with its comma.
    slot_argument: &'static str,
    /// On one cluster. Each is followed by a few other steps.
    accidents: usize,
}

const KEEP_SLOT: Setup = Setup {
    settings: &[],
    prepare: "CREATE EXTENSION walgate;
              SELECT pg_create_logical_replication_slot('safety', 'walgate');
              SELECT walgate.configure('safety', 'keep', '1 day');",
    slot_argument: "'safety', ",
    accidents: 16,
};

const UNPREPARED: Setup = Setup {
    settings: &[
        ("wal_level", "replica"),
        ("wal_keep_size", "1GB"),
        ("wal_compression", "on"),
        ("wal_log_hints", "on"),
    ],
    prepare: "CREATE EXTENSION walgate",
    slot_argument: "",
    accidents: 16,
};

const PROTECTED: Setup = Setup {
    settings: &[
        ("wal_level", "replica"),
        ("shared_preload_libraries", "walgate"),
        ("walgate.keep", "1 day"),
    ],
    accidents: 8,
    ..UNPREPARED
};

const ARCHIVED: Setup = Setup {
    settings: &[
        ("wal_recycle", "off"),
        ("archive_mode", "on"),
        ("archive_command", "mkdir -p ../archive && cp %p ../archive/%f"),
        ("restore_command", "cp ../archive/%f %p"),
    ],
    accidents: 8,
    ..UNPREPARED
};

/// One generator on one cluster, and what the checks have found.
struct Trial<'a> {
    cluster: &'a Cluster,
    setup: &'a Setup,
    generator: Generator<'a>,
    /// The checks have random numbers of their own, so that changing them changes no migration.
    rng: Rng,
    tally: BTreeMap<&'static str, usize>,
    failures: Vec<String>,
}

impl Trial<'_> {
    fn count(&mut self, outcome: &'static str) {
        *self.tally.entry(outcome).or_default() += 1;
    }

    /// The trial goes on, since one run then shows every kind of failure that it meets.
    fn fail(&mut self, failure: String) {
        let step = self.generator.steps().len() - 1;
        self.generator.note(&format!("FAILED: {failure}"));
        self.failures.push(format!("after step {step}: {failure}"));
    }

    fn run(&mut self) {
        for _ in 0..self.setup.accidents {
            let accident = self.have_accident();
            for _ in 0..self.rng.u32(1..=5) {
                self.generator.step();
                self.check_past();
                self.rehearse_rescue(&accident);
            }
            self.undo_for_good(&accident);
            self.generator.release_lanes();
            self.generator.step();
            self.check_past();
        }
        self.check_whole_past();
    }

    fn assert_passed(&self) {
        println!("{:#?}", self.tally);
        let shown = &self.failures[..self.failures.len().min(20)];
        assert!(shown.is_empty(), "{} checks failed:\n{}", self.failures.len(), shown.join("\n"));
    }
}

/// The rows that `rows` has more often than `others`.
fn without(rows: &[Row], others: &[Row]) -> Vec<Row> {
    let mut rest = rows.to_vec();
    for other in others {
        if let Some(at) = rest.iter().position(|row| row == other) {
            rest.remove(at);
        }
    }
    rest
}

/// Says how two sets of rows differ, if they do.
fn compare(expected: &[Row], found: &[Row]) -> Result<(), String> {
    let show = |rows: Vec<Row>| {
        let first = Vec::from_iter(rows.iter().take(3).map(|row| row.values.join("|")));
        format!("{} {first:?}", rows.len())
    };
    let missing = without(expected, found);
    let extra = without(found, expected);
    if missing.is_empty() && extra.is_empty() {
        return Ok(());
    }
    Err(format!("missing {}, extra {}", show(missing), show(extra)))
}

/// How many trials a test runs, each with the next seed.
fn rounds() -> u64 {
    std::env::var("WALGATE_MIGRATION_ROUNDS")
        .map_or(1, |text| text.parse().expect("WALGATE_MIGRATION_ROUNDS is not a number"))
}

fn run(setup: &Setup, seed: u64) {
    let rounds = rounds();
    let first = seeded(seed).get_seed();
    let mut tally = BTreeMap::new();
    for seed in first..first + rounds {
        let cluster = Cluster::with(setup.settings);
        let mut trial = Trial {
            cluster: &cluster,
            setup,
            generator: Generator::new(&cluster, seed, setup.prepare),
            rng: Rng::with_seed(!seed),
            tally,
            failures: Vec::new(),
        };
        trial.run();
        trial.assert_passed();
        tally = trial.tally;
    }
    for (outcome, least) in LEAST_OUTCOMES {
        let count = tally.get(outcome).copied().unwrap_or_default();
        assert!(
            count >= least * rounds as usize * setup.accidents / 16,
            "only {count} checks ended as \"{outcome}\""
        );
    }
}

#[test]
fn the_past_is_exact_or_refused_on_a_logical_slot() {
    run(&KEEP_SLOT, 1_000_000);
}

#[test]
fn the_past_is_exact_or_refused_on_an_unprepared_server() {
    run(&UNPREPARED, 3_000_000);
}

#[test]
fn the_past_is_exact_or_refused_on_a_protected_server() {
    run(&PROTECTED, 2_000_000);
}

#[test]
fn the_past_is_exact_or_refused_from_the_archive() {
    run(&ARCHIVED, 5_000_000);
}

/// The generator drops what the server rejects, so a mistake in it could drop a kind for good.
#[test]
fn the_server_takes_every_kind_of_generated_statement() {
    let mut rng = seeded(4_000_000);
    let mut unused: Option<Vec<&str>> = None;
    // One kind can take away what another needs, so those that are left get a fresh schema.
    for _ in 0..8 {
        let cluster = Cluster::start();
        let mut generator = Generator::new(&cluster, rng.u64(..), "");
        let kinds = unused.get_or_insert_with(|| generator.unused_kinds());
        // These leave a table that can be attached, and a column that has no nulls.
        for kind in ["detach", "truncate"] {
            generator.step_of_kind(kind);
        }
        for _ in 0..15 {
            kinds.iter().for_each(|kind| generator.step_of_kind(kind));
            kinds.retain(|kind| generator.unused_kinds().contains(kind));
        }
        if kinds.is_empty() {
            return;
        }
    }
    panic!("the server never took: {unused:?}");
}
