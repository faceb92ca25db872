//! Makes an accident happen to the victim, and labels it.

use super::statements::{
    ACCIDENTAL_WRITES, ACCOMPANYING_DDL, COMMON_LOSSES, DROP_EVERYTHING, Draw, Loss, REFUSABLE_DDL,
};
use super::targets::Targets;
use super::twins::{SCHEMA, Twins};
use crate::Rng;

/// How often a statement is drawn again if the server rejects it.
const ATTEMPTS: usize = 20;

/// The files that hold rows or a sequence's value.
const FILES: &str = "SELECT relfilenode FROM pg_class WHERE relkind IN ('r', 'm', 'S') ORDER BY 1";

const DROPPED_COLUMNS: &str = "SELECT count(*) FROM pg_attribute WHERE attisdropped";

/// An accident, and what its rescue may or must say to what has happened since.
#[derive(Default)]
pub struct Accident {
    pub xids: Vec<u32>,
    /// Whether the rescue may refuse for good.
    pub may_be_refused: bool,
    /// Transactions that the rescue may ask for. It must ask for any that the twin would reject.
    pub may_be_asked_for: Vec<u32>,
    /// The SQL of those that the twin has yet to run, if they are not undone.
    pub later_ddl: Vec<(u32, String)>,
    /// Whether rows have been written to a table that the rescue removes, so that it must ask first.
    pub needs_overwrite: bool,
    /// Whether values have been written to a column that the rescue removes.
    pub may_need_overwrite: bool,
    /// Deletes a later row that the twin rejected. The rescue must fail until then.
    pub remedy: Option<String>,
    /// Whether it has dropped or converted a column, whose values a later rewrite would discard.
    pub(super) has_lost_values: bool,
}

pub struct Generator {
    pub twins: Twins,
    pub(super) draw: Draw,
    /// Whether the server keeps dropped files.
    keeps_files: bool,
}

impl Generator {
    pub fn new(twins: Twins, seed: u64, keeps_files: bool) -> Self {
        let targets = Targets::read(&twins.twin);
        let draw = Draw { rng: Rng::with_seed(seed), targets, counter: 0, focus: String::new() };
        Self { twins, draw, keeps_files }
    }

    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.draw.rng.u32(..count) == 0
    }

    pub fn common_loss(&mut self) -> Loss {
        *self.draw.rng.choice(COMMON_LOSSES).unwrap()
    }

    /// An accident with each of these losses that the server takes, in one transaction or several,
    /// among writes and other DDL. Gives nothing if the server takes none.
    pub fn accident(&mut self, losses: &[Loss]) -> Option<Accident> {
        self.refill_unlogged_table();
        self.draw.move_focus();
        let files = self.twins.victim.column(FILES);
        let dropped_columns = self.twins.victim.value(DROPPED_COLUMNS);
        let mut accident = Accident::default();
        match losses[0] {
            Loss::Reset if self.keeps_files => self.reset(&mut accident),
            Loss::DropIndexConcurrently => self.drop_concurrently(&mut accident),
            _ => self.mix(losses, &files, &mut accident)?,
        }
        accident.may_be_refused |= !self.keeps_files && !self.has_same(&files);
        accident.has_lost_values |= self.twins.victim.value(DROPPED_COLUMNS) != dropped_columns;
        Some(accident)
    }

    /// An accident that is this loss and nothing else.
    pub fn plain_accident(&mut self, loss: Loss) -> Option<Accident> {
        if matches!(loss, Loss::Reset | Loss::DropIndexConcurrently) {
            return self.accident(&[loss]);
        }
        let mut accident = Accident::default();
        self.draw.move_focus();
        self.twins.exec("BEGIN");
        let is_taken = self.with_preface(None, loss, &[]);
        self.commit(&mut accident);
        is_taken.then_some(accident)
    }

    /// A crash empties it.
    fn refill_unlogged_table(&self) {
        let sql = "INSERT INTO scratch SELECT n, 's' || n FROM generate_series(1, 24) n ON CONFLICT DO NOTHING";
        self.twins.victim.exec(sql);
        self.twins.twin.exec(sql);
    }

    fn has_same(&self, files: &[String]) -> bool {
        self.twins.victim.column(FILES) == files
    }

    fn mix(&mut self, losses: &[Loss], files: &[String], accident: &mut Accident) -> Option<()> {
        // Without kept files there is only a refusal to check, so that is rare.
        let files = if self.keeps_files || self.one_in(12) { &[] } else { files };
        let mut has_loss = false;
        let mut undoes_ddl = false;
        self.twins.exec("BEGIN");
        for &loss in losses {
            if matches!(loss, Loss::Reset | Loss::DropIndexConcurrently) {
                continue;
            }
            self.accompany(undoes_ddl, files, accident);
            if has_loss && self.one_in(3) {
                self.commit(accident);
                self.twins.exec("BEGIN");
            }
            let is_truncate = matches!(loss, Loss::Truncate(_));
            let preface =
                (!is_truncate && self.one_in(3)).then(|| self.draw.one_of(ACCOMPANYING_DDL));
            if self.with_preface(preface, loss, files) {
                has_loss = true;
                undoes_ddl |= !is_truncate;
                accident.has_lost_values |= matches!(loss, Loss::Convert(..));
            }
        }
        if !has_loss {
            self.twins.exec("ROLLBACK");
            return None;
        }
        self.accompany(undoes_ddl, files, accident);
        self.commit(accident);
        Some(())
    }

    /// Runs a loss after other DDL, or neither, since that DDL would not be taken back on its own.
    fn with_preface(&mut self, preface: Option<String>, loss: Loss, files: &[String]) -> bool {
        if let Some(preface) = preface {
            let sql = format!("{preface};\n{}", self.draw.loss(loss));
            if self.under_savepoint(&sql, files) {
                return true;
            }
        }
        (0..ATTEMPTS).any(|_| {
            let sql = self.draw.loss(loss);
            let is_taken = self.under_savepoint(&sql, files);
            if !is_taken {
                self.draw.move_focus();
            }
            is_taken
        })
    }

    fn accompany(&mut self, undoes_ddl: bool, files: &[String], accident: &mut Accident) {
        while self.one_in(2) {
            match self.draw.rng.u32(..40) {
                0 if undoes_ddl => {
                    let sql = self.draw.one_of(REFUSABLE_DDL);
                    accident.may_be_refused |= self.under_savepoint(&sql, files);
                }
                1..5 => {
                    let loss = self.common_loss();
                    let sql = self.draw.loss(loss);
                    self.twins.exec("SAVEPOINT regretted");
                    self.twins.attempt(&sql);
                    self.twins.exec("ROLLBACK TO regretted");
                }
                5..22 if undoes_ddl => {
                    let sql = self.draw.one_of(ACCOMPANYING_DDL);
                    self.under_savepoint(&sql, files);
                }
                _ => {
                    let sql = self.draw.one_of(ACCIDENTAL_WRITES);
                    self.under_savepoint(&format!("{sql}; SET CONSTRAINTS ALL IMMEDIATE"), files);
                }
            }
        }
    }

    /// Runs a statement, unless the server rejects it or it would add to or remove from `files`.
    fn under_savepoint(&self, sql: &str, files: &[String]) -> bool {
        self.twins.victim.exec("SAVEPOINT one");
        let is_taken = self.twins.attempt(sql);
        let stays = is_taken && (files.is_empty() || self.has_same(files));
        if is_taken && !stays {
            self.twins.note("that was rolled back");
        }
        self.twins.victim.exec(if stays { "RELEASE one" } else { "ROLLBACK TO one; RELEASE one" });
        stays
    }

    fn commit(&mut self, accident: &mut Accident) {
        let xid = self.twins.victim.value("SELECT pg_current_xact_id()::xid");
        // The rule on typed notifies, after which a transaction cannot be prepared.
        let can_prepare = "SELECT count(*) = 0 FROM pg_locks WHERE pid = pg_backend_pid() AND relation = to_regclass('typed')";
        if self.one_in(10) && self.twins.victim.value(can_prepare) == "t" {
            self.twins.exec("PREPARE TRANSACTION 'accident'");
            if self.one_in(3) {
                self.twins.crash();
            }
            self.twins.exec("COMMIT PREPARED 'accident'");
        } else {
            self.twins.exec("COMMIT");
        }
        self.twins.note(&format!("that was transaction {xid}"));
        accident.xids.push(xid.parse().unwrap());
    }

    fn reset(&mut self, accident: &mut Accident) {
        let drops = DROP_EVERYTHING.iter().map(|sql| (sql.to_string(), sql.to_string()));
        let creations = SCHEMA.split("\n\n").enumerate().map(|(index, paragraph)| {
            (
                format!("-- paragraph {index} of schema.sql"),
                format!("SET LOCAL ROLE app; {paragraph}"),
            )
        });
        self.twins.exec("BEGIN");
        for (index, (summary, sql)) in drops.chain(creations).enumerate() {
            if index > 0 && self.one_in(2) {
                self.commit(accident);
                self.twins.exec("BEGIN");
            }
            self.twins.record(&summary);
            self.twins.victim.exec(&format!("{sql}\n; RESET ROLE"));
        }
        self.commit(accident);
    }

    /// The statement takes several transactions, of which the last is the one that drops.
    fn drop_concurrently(&mut self, accident: &mut Accident) {
        let next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::xid";
        let first: u32 = self.twins.victim.value(next_xid).parse().unwrap();
        let is_dropped = (0..ATTEMPTS).any(|_| {
            let sql = self.draw.loss(Loss::DropIndexConcurrently);
            self.twins.attempt(&sql)
        });
        assert!(is_dropped, "no index can be dropped");
        let listed = self.twins.victim.column(&format!(
            "SELECT xid FROM walgate.log() WHERE ddl = 'drop' AND xid::text::bigint >= {first}"
        ));
        let last: u32 = listed.last().expect("walgate.log has no drop").parse().unwrap();
        self.twins.note(&format!("that ended with transaction {last}"));
        accident.xids = vec![last];
        accident.may_be_asked_for = (first..last).collect();
    }
}
