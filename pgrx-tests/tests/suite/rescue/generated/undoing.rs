//! `rescue` and a saved script, against the copy from before the accident.

use walgate_tests::Report;
use walgate_tests::migrations::{Allows, FieldId, Label, Oid, Row, Snapshot};

use super::{REFUSED, Trial, compare, without};

const CONFLICT: &str = "is not as the transaction left it";

pub(super) struct Accident {
    xid: u32,
    step: usize,
    lane: u32,
    /// The tables that its statements could reach, and those that they are partitions of.
    tables: Vec<Oid>,
    /// The tables whose rows it changed.
    changed: Vec<Oid>,
    /// The script from just after it, if that is the way in which it will be undone.
    script: Option<String>,
}

impl Trial<'_> {
    /// Draws accidents until one commits and changes a row.
    pub(super) fn have_accident(&mut self) -> Accident {
        loop {
            let lane = self.generator.accident();
            let [.., before, after] = self.generator.steps() else { unreachable!() };
            let is_changed =
                |oid: &Oid| before.snapshot.own[oid].rows != after.snapshot.own[oid].rows;
            let changed = Vec::from_iter(after.snapshot.own.keys().copied().filter(is_changed));
            let Some(xid) = after.xid.filter(|_| !changed.is_empty()) else { continue };
            let reached = after.labels.iter().flat_map(|label| label.tables.iter().copied());
            let catalog = &after.snapshot.catalog;
            let tables = reached.flat_map(|oid| [oid, catalog.partition_root(oid)]).collect();
            let step = self.generator.steps().len() - 1;
            self.generator.note(&format!("that was an accident, in lane {lane}"));
            let script = if self.rng.bool() { self.save_script(xid) } else { None };
            return Accident { xid, step, lane, tables, changed, script };
        }
    }

    fn save_script(&mut self, xid: u32) -> Option<String> {
        let call = format!("SELECT walgate.undo({}{xid})", self.setup.slot_argument);
        match self.generator.db().try_rows(&call) {
            Ok(rows) => Some(Vec::from_iter(rows.into_iter().flatten().flatten()).join("\n")),
            Err(error) => {
                self.fail(format!(
                    "{call} raised {}: {} {}",
                    error.code, error.message, error.detail
                ));
                None
            }
        }
    }

    /// Rescues in a transaction that rolls back, so that more migrations can follow.
    pub(super) fn rehearse_rescue(&mut self, accident: &Accident) {
        self.check_rescue(accident, "ROLLBACK");
    }

    pub(super) fn undo_for_good(&mut self, accident: &Accident) {
        match &accident.script {
            Some(script) => self.check_script(accident, script),
            None => self.check_rescue(accident, "COMMIT"),
        }
        self.generator.record_step();
    }

    fn check_rescue(&mut self, accident: &Accident, ending: &str) {
        let call =
            format!("SELECT * FROM walgate.rescue({}{})", self.setup.slot_argument, accident.xid);
        self.generator.note(&format!("BEGIN; {call}; {ending};"));
        let db = self.generator.db();
        db.exec("BEGIN");
        let result = db.try_rows(&call).map(|_| Snapshot::take(db));
        db.exec(ending);
        match self.judge(accident, result) {
            Ok(true) => self.count("rescue exact"),
            Ok(false) => self.count("rescue refused"),
            Err(failure) => self.fail(format!("{call}, of step {}, {failure}", accident.step)),
        }
    }

    fn check_script(&mut self, accident: &Accident, script: &str) {
        self.generator.note(&format!("the script that was saved for {} runs", accident.xid));
        let output = self.cluster.try_psql(format!("\\set VERBOSITY verbose\n{script}"));
        let result = match output.status.success() {
            true => Ok(Snapshot::take(self.generator.db())),
            false => Err(psql_error(&String::from_utf8_lossy(&output.stderr))),
        };
        match self.judge(accident, result) {
            Ok(true) => self.count("script exact"),
            Ok(false) => self.count("script refused"),
            Err(failure) => self.fail(format!("the script of step {} {failure}", accident.step)),
        }
    }

    /// Returns whether the accident was undone, or else was rightly refused.
    fn judge(&self, accident: &Accident, result: Result<Snapshot, Report>) -> Result<bool, String> {
        let error = match result {
            Ok(undone) => return self.compare_undone(accident, &undone).map(|()| true),
            Err(error) => error,
        };
        let raised = format!("raised {}: {} {}", error.code, error.message, error.detail);
        if !Snapshot::take(self.generator.db()).has_same_rows(self.generator.snapshot()) {
            return Err(format!("changed rows, and {raised}"));
        }
        if self.may_raise(accident, &error) { Ok(false) } else { Err(raised) }
    }

    fn may_raise(&self, accident: &Accident, error: &Report) -> bool {
        let since = |test: &dyn Fn(&Label) -> bool| {
            let mut labels = self.generator.labels_after(accident.step);
            labels.any(|label| label.concerns(&accident.tables) && test(label))
        };
        let own_labels = &self.generator.steps()[accident.step].labels;
        let wrote =
            |tables: &[Oid]| own_labels.iter().any(|it| it.writes_rows && it.concerns(tables));
        let lost_its_rows = since(&|label| label.truncates && wrote(&label.tables));
        let is_harmed = since(&|label| label.allows == Allows::Neither)
            || self.generator.snapshot().catalog.is_any_unlogged(&accident.tables);
        // A row with no key is found by its content, and a rewrite takes away the TOASTed part of that.
        let lost_content = error.detail.contains("It was TOASTed as value")
            && since(&|label| label.allows == Allows::RescueOnly);
        // A script has only the text of its values, and cannot consult the WAL about what has happened since.
        let is_outdated = error.message.contains("altered since the script was made")
            && self.generator.labels_after(accident.step).any(|label| label.is_migration);
        if error.code == REFUSED || error.message.contains(CONFLICT) {
            return is_harmed || lost_its_rows || lost_content || is_outdated;
        }
        let breaks_constraint = error.code.starts_with("23");
        breaks_constraint && since(&|label| label.constrains)
    }

    fn compare_undone(&self, accident: &Accident, undone: &Snapshot) -> Result<(), String> {
        let now = self.generator.snapshot();
        if accident.changed.iter().any(|oid| !now.own.contains_key(oid)) {
            return Err("succeeded, though one of its tables has been dropped".into());
        }
        for table in &now.catalog.tables {
            let root = now.catalog.partition_root(table.oid);
            let is_undone =
                accident.changed.iter().any(|oid| now.catalog.partition_root(*oid) == root);
            let bystanders = |snapshot: &Snapshot| {
                let rows = snapshot.own[&table.oid].rows.iter().cloned();
                Vec::from_iter(rows.filter(|row| !is_undone || row.lane != accident.lane))
            };
            compare(&bystanders(now), &bystanders(undone))
                .map_err(|how| format!("changed other rows of {}: {how}", table.name))?;
            if is_undone && root == table.oid {
                self.compare_lane(accident, undone, root)
                    .map_err(|how| format!("left {} wrong: {how}", table.name))?;
            }
        }
        Ok(())
    }

    /// Partitions are compared together, since a row of the default one may belong to another now.
    fn compare_lane(
        &self,
        accident: &Accident,
        undone: &Snapshot,
        root: Oid,
    ) -> Result<(), String> {
        let now = self.generator.snapshot();
        let before = &self.generator.steps()[accident.step - 1].snapshot;
        let after = &self.generator.steps()[accident.step].snapshot;
        let members =
            Vec::from_iter(now.own.keys().filter(|oid| now.catalog.partition_root(**oid) == root));
        let id_in = |oid: &Oid, name: &str| {
            now.own[oid].fields.iter().find(|field| field.name == name).unwrap().id
        };
        let was_there = |name: &&str| {
            let mut changed = members.iter().filter(|oid| accident.changed.contains(oid));
            changed.all(|oid| before.own[oid].has(id_in(oid, name)))
        };
        let names = now.own[&root].fields.iter().map(|field| field.name.as_str());
        let names = Vec::from_iter(names.filter(was_there));

        let mut expected = Vec::new();
        let mut found = Vec::new();
        for oid in &members {
            let ids: Vec<FieldId> = names.iter().map(|name| id_in(oid, name)).collect();
            let lane = |snapshot: &Snapshot| -> Vec<Row> {
                let rows = snapshot.own[oid].project(&ids).into_iter();
                rows.filter(|row| row.lane == accident.lane).collect()
            };
            let mut labels = self.generator.labels_after(accident.step);
            let is_truncated = labels.any(|label| label.truncates && label.concerns(&[**oid]));
            found.extend(lane(undone));
            if !accident.changed.contains(oid) {
                expected.extend(lane(now));
            } else if !is_truncated {
                expected.extend(lane(before));
            } else if without(&lane(after), &lane(before)).is_empty() {
                expected.extend(without(&lane(before), &lane(after)));
            } else {
                return Err("rows that it wrote have been truncated, which is a conflict".into());
            }
        }
        compare(&expected, &found)
    }
}

/// The first error in what psql prints with `VERBOSITY` set to `verbose`.
fn psql_error(errors: &str) -> Report {
    let line = errors.lines().find_map(|line| line.split_once("ERROR:  "));
    let (code, message) = line.and_then(|(_, rest)| rest.split_once(": ")).unwrap_or(("", errors));
    Report { code: code.into(), message: message.into(), ..Report::default() }
}
