//! After generated drops, truncates and conversions, a rescue makes the database the same as a twin
//! in which they never happened. It refuses only where the accident's label allows that.

use walgate_tests::objects::{Accident, Generator, Loss, Twins, losses};
use walgate_tests::{Cluster, Dump, Report, Rng, integrity, seeded, wait_until};

use super::{REFUSED, rounds};

struct Setup {
    settings: &'static [(&'static str, &'static str)],
    keeps_files: bool,
    has_standby: bool,
}

const REPLICA: Setup = Setup {
    settings: &[
        ("wal_level", "replica"),
        ("shared_preload_libraries", "walgate"),
        ("walgate.keep", "1 day"),
    ],
    keeps_files: true,
    has_standby: true,
};

const LOGICAL: Setup = Setup {
    settings: &[("shared_preload_libraries", "walgate"), ("walgate.keep", "1 day")],
    keeps_files: true,
    has_standby: false,
};

const UNPREPARED: Setup = Setup {
    settings: &[("wal_level", "replica"), ("wal_keep_size", "1GB"), ("wal_compression", "on")],
    keeps_files: false,
    has_standby: false,
};

/// How many accidents one trial has.
const ACCIDENTS: usize = 6;

enum Outcome {
    Exact,
    Refused,
}

struct Trial {
    setup: &'static Setup,
    generator: Generator,
    /// The checks have random numbers of their own, so that changing them changes no accident.
    rng: Rng,
    exact: usize,
    failures: usize,
}

impl Trial {
    fn new(setup: &'static Setup, seed: u64) -> Self {
        let cluster = Cluster::with(setup.settings);
        let twins = Twins::new(cluster);
        if setup.keeps_files {
            twins
                .twin
                .wait_until("SELECT protected FROM walgate.protection WHERE database = 'victim'");
        }
        let generator = Generator::new(twins, seed, setup.keeps_files);
        Self { setup, generator, rng: Rng::with_seed(!seed), exact: 0, failures: 0 }
    }

    fn twins(&self) -> &Twins {
        &self.generator.twins
    }

    fn run(&mut self) {
        for _ in 0..ACCIDENTS {
            if self.setup.has_standby && self.twins().standby.is_none() {
                self.generator.twins.start_standby();
            }
            let mut accident = self.have_accident();
            self.generator.live_on(&mut accident);
            let outcome = self.check(accident);
            let log = self.twins().take_log();
            // The trial goes on, since one run then shows every kind of failure that it meets.
            match &outcome {
                Ok(Outcome::Exact) => self.exact += 1,
                Ok(Outcome::Refused) => {}
                Err(failure) => {
                    println!("{log}\nFAILED: {failure}\n");
                    self.failures += 1;
                }
            }
            if !matches!(outcome, Ok(Outcome::Exact)) {
                self.generator.twins.copy_again();
            }
        }
        self.assert_no_file_is_left();
    }

    fn have_accident(&mut self) -> Accident {
        loop {
            let losses = self.draw_losses();
            if let Some(accident) = self.generator.accident(&losses) {
                return accident;
            }
        }
    }

    fn draw_losses(&mut self) -> Vec<Loss> {
        let count = self.rng.choice([1, 1, 2, 3, 5]).unwrap();
        if let Ok(only) = std::env::var("ONLY") {
            let l: Vec<_> = losses()
                .into_iter()
                .filter(|l| only.split(',').any(|o| format!("{l:?}").contains(o)))
                .collect();
            return (0..count).map(|_| *self.rng.choice(&l).unwrap()).collect();
        } // TEMP
        let draw = |_| match self.rng.u32(..25) {
            0 => Loss::Reset,
            1..12 => self.generator.common_loss(),
            _ => self.rng.choice(losses()).unwrap(),
        };
        (0..count).map(draw).collect()
    }

    fn check(&mut self, mut accident: Accident) -> Result<Outcome, String> {
        let undoes_rescue = self.rng.u32(..3) == 0;
        let Some((rescue, before)) = self.rescue_as_told(&mut accident, undoes_rescue)? else {
            return Ok(Outcome::Refused);
        };
        for (_, sql) in accident.later_ddl.iter().filter(|(xid, _)| !accident.xids.contains(xid)) {
            let outcome = self.twins().twin.try_rows(sql);
            outcome.map_err(|error| format!("no conflict with {sql}: {}", error.message))?;
        }
        if let Some(before) = before.filter(|_| undoes_rescue) {
            self.undo_and_redo(rescue, before)?;
        }
        if self.rng.u32(..8) == 0 {
            self.generator.twins.crash();
        }
        self.twins().compare().map_err(|difference| format!("unlike the twin: {difference}"))?;
        integrity::check(&self.twins().victim_database())?;
        Ok(Outcome::Exact)
    }

    /// Calls `rescue` until it works, doing what its errors say. Gives its xid and the dump from before
    /// it, or nothing after a refusal that is allowed.
    fn rescue_as_told(
        &mut self,
        accident: &mut Accident,
        wants_dump: bool,
    ) -> Result<Option<(u32, Option<Dump>)>, String> {
        let mut on_conflict = "fail";
        loop {
            let must_fail =
                accident.remedy.is_some() || accident.needs_overwrite && on_conflict == "fail";
            let rehearses = self.rng.u32(..5) == 0;
            let may_fail = must_fail || accident.may_be_refused || !accident.later_ddl.is_empty();
            let before =
                (wants_dump || rehearses || may_fail).then(|| self.twins().dump()).transpose()?;
            if rehearses {
                let _ = self.rescue(&accident.xids, on_conflict, "ROLLBACK");
                self.expect_dump(before.as_ref(), "a rescue that rolled back")?;
            }
            let error = match self.rescue(&accident.xids, on_conflict, "COMMIT") {
                Ok(_) if must_fail => return Err("the rescue ignored a later row".into()),
                Ok(xid) => return Ok(Some((xid, before))),
                Err(error) => error,
            };
            self.expect_dump(before.as_ref(), "a refusal")?;
            if error.code != REFUSED
                && !error.code.starts_with("23")
                && !error.code.starts_with("22")
            {
                return Err(format!("{error:?}"));
            }
            let may_overwrite = accident.needs_overwrite || accident.may_need_overwrite;
            if let Some(xids) = hinted_array(&error, accident) {
                accident.xids = xids;
            } else if let Some(remedy) = accident.remedy.take() {
                self.twins().exec(&remedy);
            } else if may_overwrite && on_conflict == "fail" {
                on_conflict = "overwrite";
            } else if accident.may_be_refused && error.code == REFUSED {
                return Ok(None);
            } else {
                return Err(format!("{error:?}"));
            }
        }
    }

    fn undo_and_redo(&mut self, rescue: u32, before: Dump) -> Result<(), String> {
        self.generator.upkeep();
        let undo = self.rescue(&[rescue], "fail", "COMMIT");
        let undo = undo.map_err(|error| format!("undoing the rescue: {error:?}"))?;
        // No undo moves a sequence back.
        let found = self.twins().dump()?.without_sequence_values();
        let outcome = before.without_sequence_values().compare(&found);
        outcome.map_err(|difference| format!("after undoing the rescue: {difference}"))?;
        let redo = self.rescue(&[undo], "fail", "COMMIT");
        redo.map(drop).map_err(|error| format!("undoing the undo of the rescue: {error:?}"))
    }

    fn rescue(&self, xids: &[u32], on_conflict: &str, ending: &str) -> Result<u32, Report> {
        let db = &self.twins().victim;
        let call = format!("SELECT walgate.rescue(ARRAY{xids:?}, '{on_conflict}'); {ending}");
        let xid = db.value("BEGIN; SELECT pg_current_xact_id()::xid");
        self.twins().note(&format!("as transaction {xid}: {call}"));
        db.try_rows(&call).map(|_| xid.parse().unwrap()).inspect_err(|error| {
            self.twins().note(&format!("{}: {}", error.code, error.message));
            db.exec("ROLLBACK");
        })
    }

    fn expect_dump(&self, expected: Option<&Dump>, after: &str) -> Result<(), String> {
        let Some(expected) = expected else { return Ok(()) };
        let found = self.twins().dump();
        found
            .and_then(|found| expected.compare(&found))
            .map_err(|it| format!("after {after}: {it}"))
    }

    fn assert_no_file_is_left(&self) {
        let Twins { cluster, standby, .. } = self.twins();
        let servers = Vec::from_iter(standby.iter().chain([cluster]));
        if self.setup.keeps_files {
            servers.iter().for_each(|server| server.set("walgate.keep", "off"));
        }
        for server in servers {
            let mut last_seen = Vec::new();
            wait_until("the dropped files to go", || {
                server.exec("CHECKPOINT");
                let strays =
                    ["victim", "twin"].map(|name| integrity::stray_files(server, name)).concat();
                if strays != last_seen {
                    println!("{} files of no relation: {:.100}", strays.len(), strays.join(" "));
                }
                last_seen = strays;
                last_seen.is_empty()
            });
        }
        // No file that is in use has gone with them.
        self.twins().compare().unwrap_or_else(|difference| panic!("{difference}"));
    }
}

/// The array in the hint, if it adds transactions, and only those that it may.
fn hinted_array(error: &Report, accident: &Accident) -> Option<Vec<u32>> {
    let (list, _) = error.hint.split_once("'{")?.1.split_once("}'")?;
    let xids: Vec<u32> = list.split(',').map(|xid| xid.trim().parse().unwrap()).collect();
    let is_allowed = |xid| accident.xids.contains(xid) || accident.may_be_asked_for.contains(xid);
    (xids.len() > accident.xids.len() && xids.iter().all(is_allowed)).then_some(xids)
}

fn run(setup: &'static Setup, seed: u64) {
    let first = seeded(seed).get_seed();
    let mut exact = 0;
    let mut failures = 0;
    for seed in first..first + rounds() {
        println!("WALGATE_SEED={seed}");
        let mut trial = Trial::new(setup, seed);
        trial.run();
        exact += trial.exact;
        failures += trial.failures;
    }
    println!("{exact} rescues were exact");
    assert_eq!(failures, 0, "some checks failed");
    assert!(exact >= rounds() as usize * ACCIDENTS / 2, "too few rescues were exact");
}

#[test]
fn ddl_is_undone_exactly_at_wal_level_replica_with_failovers() {
    run(&REPLICA, 6_000_000);
}

#[test]
fn ddl_is_undone_exactly_at_wal_level_logical() {
    run(&LOGICAL, 7_000_000);
}

#[test]
fn ddl_is_undone_exactly_or_refused_on_an_unprepared_server() {
    run(&UNPREPARED, 8_000_000);
}

/// A difference from the twin stays, so one comparison serves for all.
#[test]
fn ddl_is_undone_for_every_kind_of_loss() {
    let first = seeded(9_000_000).get_seed();
    for seed in first..first + rounds() {
        println!("WALGATE_SEED={seed}");
        let mut trial = Trial::new(&LOGICAL, seed);
        for loss in losses() {
            let accident = trial.generator.plain_accident(loss);
            let mut accident = accident.unwrap_or_else(|| panic!("the server never took {loss:?}"));
            while let Err(error) = trial.rescue(&accident.xids, "fail", "COMMIT") {
                accident.xids =
                    hinted_array(&error, &accident).unwrap_or_else(|| panic!("{error:?}"));
            }
        }
        integrity::check(&trial.twins().victim_database()).unwrap();
        trial.assert_no_file_is_left();
    }
}
