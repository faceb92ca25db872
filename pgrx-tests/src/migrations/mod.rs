//! A seeded generator of migrations and writes, which copies the tables after each step.
//!
//! It keeps no model of the schema. It reads the catalog before each statement, runs the statement
//! under a savepoint, and drops it if the server rejects it. Each statement that stays has a
//! [`Label`], which says what must still work after it.
//!
//! A row's lane is its key modulo [`LANES`], and no write moves a row to another lane. An accident
//! writes to one lane, which is then reserved so that later writes leave its rows alone.

mod catalog;
mod columns;
mod draw;
mod families;
mod label;
mod snapshot;
mod tables;
mod types;
mod upkeep;
mod values;
mod writes;

use std::collections::BTreeSet;

pub use catalog::{Catalog, Column, Oid, Table};
use draw::{Draw, Kind, Statement};
pub use label::{Allows, Label};
use label::{Effect, label_all};
pub use snapshot::{Field, FieldId, Row, Snapshot, TableCopy};

use crate::{Cluster, Rng, Session};

pub const LANES: u32 = 4;

const MIGRATIONS: &[&[Kind]] = &[columns::KINDS, tables::KINDS, types::KINDS, families::KINDS];
const WRITES: &[&[Kind]] = &[writes::INSERTS, writes::CHANGES, writes::DELETES];

fn all_kinds() -> impl Iterator<Item = &'static Kind> {
    let lists = MIGRATIONS.iter().chain(WRITES).chain([&upkeep::KINDS]);
    lists.flat_map(|list| list.iter()).filter(|kind| kind.is_available())
}

/// One transaction, or one event between transactions.
pub struct Step {
    /// The transaction, if the step was a generated one that committed.
    pub xid: Option<u32>,
    /// One for each statement that took effect.
    pub labels: Vec<Label>,
    /// The SQL of those that do more than write rows.
    pub migrations: Vec<String>,
    /// A time at which the step had run its statements, and had not yet committed.
    pub before_commit: Option<String>,
    /// The tables as the step left them.
    pub snapshot: Snapshot,
}

/// What a transaction is made of.
#[derive(Clone, Copy, PartialEq)]
enum Mix {
    Writes,
    Deletes,
    MigrationsAndWrites,
}

/// A statement that the server took.
struct Applied {
    statement: Statement,
    /// Whether one of its tables got a new file.
    rewrote: bool,
}

/// It prints its seed and its SQL if it is dropped by a failing test.
pub struct Generator<'a> {
    cluster: &'a Cluster,
    db: Session,
    seed: u64,
    rng: Rng,
    /// The source of new names and keys.
    counter: u32,
    /// The lanes that writes may touch.
    lanes: Vec<u32>,
    /// The table that most statements go to, so that they meet each other.
    focus: Option<Oid>,
    steps: Vec<Step>,
    log: Vec<String>,
    /// The kinds of statement that the server has taken.
    accepted: BTreeSet<&'static str>,
}

impl<'a> Generator<'a> {
    /// Creates and fills the tables. The first step is their state when `prepare` has run, which is
    /// the place to create slots or publications.
    pub fn new(cluster: &'a Cluster, seed: u64, prepare: &str) -> Self {
        cluster.create_tablespace("spare");
        let mut generator = Self {
            cluster,
            db: cluster.connect(),
            seed,
            rng: Rng::with_seed(seed),
            counter: 0,
            lanes: (0..LANES).collect(),
            focus: None,
            steps: Vec::new(),
            log: Vec::new(),
            accepted: BTreeSet::new(),
        };
        generator.exec(include_str!("schema.sql"));
        generator.exec("BEGIN");
        for table in Catalog::read(&generator.db).tables {
            generator.focus = Some(table.oid);
            for _ in 0..5 {
                generator.attempt(&[writes::INSERTS], true);
            }
        }
        generator.exec("COMMIT");
        generator.log.push(prepare.into());
        cluster.psql(prepare);
        generator.record_step();
        generator
    }

    /// The present connection. A crash or a promotion replaces it.
    pub fn db(&self) -> &Session {
        &self.db
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The tables as they are now.
    pub fn snapshot(&self) -> &Snapshot {
        &self.steps.last().unwrap().snapshot
    }

    /// The labels of everything that came after a step.
    pub fn labels_after(&self, step: usize) -> impl Iterator<Item = &Label> {
        self.steps[step + 1..].iter().flat_map(|step| &step.labels)
    }

    /// The kinds of statement that the server has never taken, among those that its major has.
    pub fn unused_kinds(&self) -> Vec<&'static str> {
        all_kinds().map(|kind| kind.name).filter(|name| !self.accepted.contains(name)).collect()
    }

    /// Takes a step with one statement of the named kind, or with none if the schema has no place for it.
    pub fn step_of_kind(&mut self, name: &str) {
        let kind = all_kinds().find(|kind| kind.name == name).expect("there is no such kind");
        self.move_focus();
        let applied = self.attempt(&[std::slice::from_ref(kind)], false);
        self.finish_step(None, applied.as_slice(), None);
    }

    /// The names of the kinds of migration that this major has.
    pub fn kinds_of_migration() -> Vec<&'static str> {
        let kinds = MIGRATIONS.iter().flat_map(|list| list.iter());
        kinds.filter(|kind| kind.is_available()).map(|kind| kind.name).collect()
    }

    /// SQL of the named kind that the server would take, for a test that runs it itself and then records a step.
    pub fn propose(&mut self, name: &str) -> Option<String> {
        let kind = all_kinds().find(|kind| kind.name == name).expect("there is no such kind");
        self.move_focus();
        self.exec("BEGIN");
        let applied = (0..3).find_map(|_| self.attempt(&[std::slice::from_ref(kind)], true));
        self.exec("ROLLBACK");
        applied.map(|it| it.statement.sql)
    }

    /// Takes one step of any kind.
    pub fn step(&mut self) {
        let has_accident = self.lanes.len() < LANES as usize;
        if !has_accident || self.rng.u32(..4) == 0 {
            self.move_focus();
        }
        match self.rng.u32(..100) {
            0..55 => self.transaction(Mix::MigrationsAndWrites),
            55..73 => self.transaction(Mix::Writes),
            73..95 => self.upkeep(),
            95..98 => self.interrupt("a crash", Cluster::crash),
            _ => self.interrupt("a promotion", Cluster::restart_and_promote),
        }
    }

    /// Takes a step that only writes, and only to one lane. Returns that lane, which no later step
    /// writes to until [`Self::release_lanes`].
    pub fn accident(&mut self) -> u32 {
        self.set_all_logged();
        self.move_focus();
        let lane = self.rng.u32(..LANES);
        let mix = if self.rng.u32(..4) == 0 { Mix::Deletes } else { Mix::Writes };
        self.lanes = vec![lane];
        self.transaction(mix);
        self.lanes = (0..LANES).filter(|other| *other != lane).collect();
        lane
    }

    pub fn release_lanes(&mut self) {
        self.lanes = (0..LANES).collect();
    }

    /// Adds a line to the log, for what the test itself has done.
    pub fn note(&mut self, text: &str) {
        self.log.push(format!("-- {text}"));
    }

    /// Records a step that needs no label, such as a write that the test itself has made.
    pub fn record_step(&mut self) {
        self.finish_step(None, &[], None);
    }

    fn finish_step(&mut self, xid: Option<u32>, applied: &[Applied], time: Option<String>) {
        let snapshot = Snapshot::take(&self.db);
        self.note(&format!("step {} ends at {}", self.steps.len(), snapshot.moment));
        let labels = label_all(applied);
        let migrations = applied.iter().zip(&labels).filter(|(_, label)| label.is_migration);
        let migrations = migrations.map(|(it, _)| it.statement.sql.clone()).collect();
        self.steps.push(Step { xid, labels, migrations, before_commit: time, snapshot });
    }

    fn exec(&mut self, sql: &str) {
        self.log.push(format!("{sql};"));
        self.db.exec(sql);
    }

    fn move_focus(&mut self) {
        self.focus =
            self.rng.choice(&self.steps.last().unwrap().snapshot.catalog.tables).map(|it| it.oid);
    }

    fn transaction(&mut self, mix: Mix) {
        self.exec("BEGIN");
        let mut applied = Vec::new();
        for _ in 0..self.rng.u32(1..=6) {
            match self.rng.u32(..10) {
                0 => applied.extend(self.savepoint(mix)),
                _ => applied.extend(self.statement(mix)),
            }
        }
        let xid = self.db.value("SELECT pg_current_xact_id()::xid").parse().unwrap();
        let commits = self.rng.u32(..12) != 0;
        let mut ending = String::from(if commits { "COMMIT" } else { "ROLLBACK" });
        if self.rng.u32(..8) == 0 {
            self.prepare(mix);
            ending += " PREPARED 'generated'";
        }
        let time = self.db.value("SELECT clock_timestamp()");
        self.exec(&ending);
        if commits {
            self.note(&format!("that was transaction {xid}"));
            self.finish_step(Some(xid), &applied, Some(time));
        } else {
            self.record_step();
        }
    }

    fn prepare(&mut self, mix: Mix) {
        self.exec("PREPARE TRANSACTION 'generated'");
        if self.rng.bool() {
            self.exec("CHECKPOINT");
        }
        // A crash empties unlogged tables, and no label would account for that.
        let is_all_logged = mix != Mix::MigrationsAndWrites && self.unlogged_tables().is_empty();
        if is_all_logged && self.rng.u32(..3) == 0 {
            self.note("a crash");
            self.cluster.crash();
            self.db = self.cluster.connect();
        }
    }

    /// Runs a few statements under a savepoint, and returns those that it did not roll back.
    fn savepoint(&mut self, mix: Mix) -> Vec<Applied> {
        self.exec("SAVEPOINT several");
        let count = self.rng.u32(1..=3);
        let applied = (0..count).filter_map(|_| self.statement(mix)).collect();
        if self.rng.u32(..3) == 0 {
            return applied;
        }
        self.exec("ROLLBACK TO several");
        Vec::new()
    }

    fn statement(&mut self, mix: Mix) -> Option<Applied> {
        let kinds = match mix {
            Mix::MigrationsAndWrites if self.rng.u32(..3) != 0 => MIGRATIONS,
            Mix::Deletes => &[writes::DELETES],
            _ => WRITES,
        };
        (0..3).find_map(|_| self.attempt(kinds, true))
    }

    fn upkeep(&mut self) {
        let applied = (0..3).find_map(|_| self.attempt(&[upkeep::KINDS], false));
        self.finish_step(None, applied.as_slice(), None);
    }

    /// Takes a step in which `interrupt` ends the connections.
    pub fn interrupt(&mut self, what: &str, interrupt: fn(&Cluster)) {
        self.set_all_logged();
        self.note(what);
        interrupt(self.cluster);
        self.db = self.cluster.connect();
        self.record_step();
    }

    /// Takes a step after which a standby that has been promoted is the server.
    pub fn move_to(&mut self, promoted: &'a Cluster) {
        self.note("a failover");
        (self.cluster, self.db) = (promoted, promoted.connect());
        self.record_step();
    }

    fn unlogged_tables(&self) -> Vec<Table> {
        self.snapshot().catalog.tables.iter().filter(|table| table.is_unlogged).cloned().collect()
    }

    fn set_all_logged(&mut self) {
        for table in self.unlogged_tables() {
            let statement = tables::set_persistence(&table, "LOGGED");
            self.exec(&statement.sql);
            self.finish_step(None, &[Applied { statement, rewrote: true }], None);
        }
    }

    /// Draws one statement and runs it. Gives nothing if it does not fit the schema.
    fn attempt(&mut self, kinds: &[&[Kind]], in_transaction: bool) -> Option<Applied> {
        let catalog = Catalog::read(&self.db);
        let mut draw = Draw {
            rng: &mut self.rng,
            catalog: &catalog,
            counter: &mut self.counter,
            lanes: &self.lanes,
            focus: self.focus,
            folder: self.cluster.dir(),
        };
        let kind = draw.kind(kinds);
        let statement = (kind.make)(&mut draw)?;
        if !self.try_statement(&statement.sql, in_transaction) {
            return None;
        }
        self.accepted.insert(kind.name);
        let may_rewrite = matches!(statement.effect, Effect::AddColumn | Effect::ChangeType);
        let rewrote = may_rewrite && catalog.has_other_files_now(&self.db);
        Some(Applied { statement, rewrote })
    }

    fn try_statement(&mut self, sql: &str, in_transaction: bool) -> bool {
        let guarded = format!("SAVEPOINT one; {sql}; RELEASE one");
        let Err(error) = self.db.try_rows(if in_transaction { &guarded } else { sql }) else {
            self.log.push(format!("{sql};"));
            return true;
        };
        // A lost connection, a syntax error or an internal error is a fault, and not a rejection.
        assert!(!["", "42601", "XX000"].contains(&error.code.as_str()), "{sql}\n{error:#?}");
        self.note(&format!("rejected ({}): {sql}", error.message));
        if in_transaction {
            self.db.exec("ROLLBACK TO one; RELEASE one");
        }
        false
    }
}

impl Drop for Generator<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the generated SQL, in which each statement ran under a savepoint");
            eprintln!("{}", self.log.join("\n"));
            eprintln!("--- WALGATE_SEED={} repeats it", self.seed);
        }
    }
}
