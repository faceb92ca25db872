//! The tables that a call is about, with all that is needed to read their past rows.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, RelFileNode, Timestamp, Xid};
use walgate_core::schema::Difference;

use super::commits::Commit;
use super::demand::Demand;
use super::period::Period;
use super::scope::Scope;
use super::table::{Incident, TableHistory};
use super::undos::Undo;
use crate::pg::backend::strings::sql_name;
use crate::pg::backend::time;

pub struct Past<'a> {
    pub period: Period<'a>,
    pub tables: Vec<TableHistory>,
    /// The subjects' changes to those tables and to their TOAST tables.
    pub(super) demand: RefCell<Demand>,
    /// The tables that have had each file.
    files: FxHashMap<RelFileNode, Vec<usize>>,
}

impl<'a> Past<'a> {
    pub(super) fn new(period: Period<'a>, tables: Vec<TableHistory>, demand: Demand) -> Self {
        let mut files: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (position, table) in tables.iter().enumerate() {
            for generation in &table.generations {
                let holders = files.entry(generation.file).or_default();
                holders.extend((holders.last() != Some(&position)).then_some(position));
            }
        }
        Self { period, tables, demand: RefCell::new(demand), files }
    }

    pub(super) fn has_file(&self, file: RelFileNode) -> bool {
        self.files.contains_key(&file)
    }

    /// The table and the generation that a change to `file` at `lsn` belongs to.
    #[inline]
    pub(super) fn owner(&self, file: RelFileNode, lsn: Lsn) -> Option<(usize, usize)> {
        let generation =
            |&table: &usize| Some((table, self.tables[table].generation_at(file, lsn)?));
        self.files.get(&file)?.iter().find_map(generation)
    }

    pub fn refuse(&self, reason: impl AsRef<str>, detail: Option<String>) -> Error {
        self.period.scope.refuse(reason, detail)
    }

    pub fn is_subject(&self, incident: &Incident) -> bool {
        self.period.scope.is_subject(incident.commit)
    }

    /// Fails if a subject has changed rows that a rescue has since converted back.
    pub fn require_no_detour(&self, table: &TableHistory) -> Result<()> {
        let Some(detour) = table.changed_detour else { return Ok(()) };
        let reason = format!("table {} was altered", table.schema.name);
        let detour = &table.detours[detour];
        let detail =
            format!("{} undid a rewrite, which can change every value.", who(detour.rescue));
        let rewrite = detour.generations[0].maker.filter(|it| !it.is_own());
        let (Some(rewrite), Scope::Transactions(_)) = (rewrite, &self.period.scope) else {
            return Err(self.refuse(reason, Some(detail)));
        };
        let hint = format!(
            "Copy the rows back from before that rewrite: SELECT * FROM walgate.as_of(NULL::{}, '{}');",
            sql_name(&table.schema.name),
            time::iso(Timestamp(rewrite.time.0 - 1))
        );
        Err(self.period.scope.refuse_with_hint(&reason, Some(detail), hint))
    }

    /// The call that undoes the subjects with some other transactions, and with the undos of those.
    pub fn hint_to_undo(&self, others: impl IntoIterator<Item = Xid>) -> Result<String> {
        let mut all = BTreeSet::from_iter(others);
        let none = BTreeSet::new();
        let subjects =
            if let Scope::Transactions(xids) = &self.period.scope { xids } else { &none };
        all.retain(|xid| !subjects.contains(xid));
        Undo::complete(&self.period, &mut all)?;
        all.extend(subjects);
        if all.contains(&Commit::OWN.xid) {
            return Ok("Roll it back, and try again.".into());
        }
        let list = Vec::from_iter(all.iter().map(Xid::to_string)).join(",");
        Ok(format!(
            "Nothing was changed. To undo them all as one: SELECT * FROM walgate.rescue('{{{list}}}');"
        ))
    }

    pub fn refuse_incident(&self, table: &TableHistory, incident: &Incident) -> Error {
        self.period.scope.refuse_incident(table, incident)
    }
}

impl Scope {
    /// The refusal for a migration that the caller cannot bear.
    pub fn refuse_incident(&self, table: &TableHistory, incident: &Incident) -> Error {
        let is_return = table.generations.iter().any(|it| it.is_return && it.from == incident.lsn);
        let (what, how) = match incident.difference {
            Difference::Converted(_) | Difference::Rewritten if is_return => {
                ("altered", "undid a rewrite, which can change every value")
            }
            Difference::Dropped => ("dropped", "dropped it, which puts no rows in the WAL"),
            Difference::Truncated => ("truncated", "truncated it, which puts no rows in the WAL"),
            Difference::Converted(_) => {
                ("altered", "altered a column in a way that can change every value")
            }
            Difference::ColumnFilled(_) => ("altered", "rewrote it to add a column"),
            Difference::ColumnDropped(_) => {
                ("altered", "dropped a column, whose values are not in the WAL")
            }
            Difference::Reparented => ("altered", "attached or detached it"),
            Difference::Persistence => ("altered", "made it logged or unlogged"),
            _ => ("altered", "changed it in a way that is not known to keep its rows"),
        };
        let name = &table.schema.name;
        let is_undone = matches!(self, Self::Transactions(_)) && self.is_subject(incident.commit);
        let reason = match incident.difference {
            Difference::Truncated if is_undone => format!("it truncated table {name}"),
            _ => format!("table {name} was {what}"),
        };
        self.refuse(reason, Some(format!("{} {how}.", who(incident.commit))))
    }
}

pub fn who(commit: Commit) -> String {
    match commit.is_own() {
        true => "The calling transaction".into(),
        false => format!("Transaction {}", commit.xid),
    }
}
