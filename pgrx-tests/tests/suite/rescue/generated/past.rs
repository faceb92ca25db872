//! `as_of`, against the copy that was taken at the moment.

use walgate_tests::migrations::{Allows, Column, FieldId, Oid, Snapshot, Table, TableCopy};

use super::{REFUSED, Trial, compare};

const FIRST_USER_OID: Oid = 16384;

impl Trial<'_> {
    /// Checks every table at an earlier step. Most steps are recent, since those are seldom refused.
    pub(super) fn check_past(&mut self) {
        let last = self.generator.steps().len() - 1;
        let recent = last.saturating_sub(self.rng.usize(1..=4));
        for table in self.present_tables() {
            let step = if self.rng.u32(..4) == 0 { self.rng.usize(..=last) } else { recent };
            self.check_as_of(table, step);
        }
    }

    /// Checks every table at moments all through the run.
    pub(super) fn check_whole_past(&mut self) {
        for step in (0..self.generator.steps().len()).rev().step_by(10) {
            for table in self.present_tables() {
                self.check_as_of(table, step);
            }
        }
    }

    fn present_tables(&self) -> Vec<Oid> {
        self.generator.snapshot().whole.keys().copied().collect()
    }

    fn check_as_of(&mut self, table: Oid, step: usize) {
        let steps = self.generator.steps();
        // Until the next step commits, the tables are as this one left them.
        let later = steps.get(step + 1).and_then(|next| next.before_commit.as_ref());
        let moment = later.filter(|_| self.rng.bool()).unwrap_or(&steps[step].snapshot.moment);
        let name = &self.generator.snapshot().catalog.table(table).unwrap().name;
        let call = format!("walgate.as_of({}NULL::{name}, '{moment}')", self.setup.slot_argument);
        match self.judge_as_of(&call, table, step) {
            Ok(outcome) => self.count(outcome),
            Err(failure) => self.fail(format!("{call}, which is step {step}, {failure}")),
        }
    }

    fn judge_as_of(&self, call: &str, table: Oid, step: usize) -> Result<&'static str, String> {
        let now = self.generator.snapshot();
        let then = &self.generator.steps()[step].snapshot;
        let definition = now.catalog.table(table).unwrap();
        // A value from before a conversion comes in the present type.
        let as_it_was = |column: &Column| {
            let mut earlier = then.catalog.table(table).into_iter().flat_map(|it| &it.columns);
            let old = earlier.find(|it| it.number == column.number && it.type_oid < FIRST_USER_OID);
            format!(
                "{0}{1} AS {0}",
                column.name,
                old.map_or(String::new(), |it| format!("::{}", it.type_name))
            )
        };
        let columns = Vec::from_iter(definition.columns.iter().map(as_it_was)).join(", ");
        let source = format!("(SELECT {columns} FROM {call})");
        let found = match TableCopy::read(self.generator.db(), &now.catalog, definition, &source) {
            Ok(found) => found,
            Err(error) if error.code == REFUSED && self.as_of_may_refuse(table, step) => {
                return Ok("as_of refused");
            }
            Err(error) => {
                return Err(format!("raised {}: {} {}", error.code, error.message, error.detail));
            }
        };
        let Some(copy) = then.whole.get(&table) else {
            return judge_predecessor(then, definition, &found);
        };
        let shared = Vec::from_iter(found.fields.iter().map(|it| it.id).filter(|id| copy.has(*id)));
        let expected = copy.project(&shared);
        compare(&expected, &found.project(&shared)).map_err(|how| format!("is wrong: {how}"))?;
        let has_changed = expected != now.whole[&table].project(&shared);
        Ok(if has_changed { "as_of exact, of changed rows" } else { "as_of exact" })
    }

    fn as_of_may_refuse(&self, table: Oid, step: usize) -> bool {
        let now = &self.generator.snapshot().catalog;
        let then = &self.generator.steps()[step].snapshot.catalog;
        let members = [then.members(table), now.members(table)].concat();
        let mut labels = self.generator.labels_after(step);
        then.table(table).is_none()
            || now.is_any_unlogged(&members)
            || labels.any(|label| label.allows != Allows::AsOfAndRescue && label.concerns(&members))
    }
}

/// A table that is newer than the moment shows the one that had its name, by the columns' names.
fn judge_predecessor(
    then: &Snapshot,
    table: &Table,
    found: &TableCopy,
) -> Result<&'static str, String> {
    let has_name = |it: &&Table| (&it.schema, &it.bare_name) == (&table.schema, &table.bare_name);
    let old = then.catalog.tables.iter().find(has_name);
    let old = old.ok_or("gave rows of a table that did not exist")?;
    let field = |column: &Column| FieldId { column: column.number, attribute: None };
    let pairs = table.columns.iter().filter_map(|column| {
        let is_same = |it: &&Column| (&it.name, &it.type_name) == (&column.name, &column.type_name);
        Some((field(old.columns.iter().find(is_same)?), field(column)))
    });
    let (before, after): (Vec<_>, Vec<_>) = pairs.unzip();
    compare(&then.whole[&old.oid].project(&before), &found.project(&after))
        .map_err(|how| format!("is wrong: {how}"))?;
    Ok("as_of exact, of a predecessor")
}
