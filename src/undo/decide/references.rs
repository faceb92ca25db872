//! Finds the lines that a foreign key would refuse, or that would give a row another parent.
//!
//! For each foreign key, three sets collect the keys that the restored rows would refer to, would have,
//! and would give up. A key comes with its line's number.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Oid, Tid};
use walgate_core::user_text;

use super::foreign_keys::{End, ForeignKey, ForeignKeys, child_key, joined, with_plan};
use super::later::LaterWriters;
use super::run::Run;
use super::verdicts::{Deed, Need, Obstacle, Reason, Sign, Verdicts};
use super::writes::{self, Write};
use crate::past::ReusedKeys;
use crate::pg::backend::setting;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::executor::TableWriter;
use crate::pg::executor::key_set::{KeySet, Side, for_each_row};
use crate::undo::plan::{Conflict, OnConflict, TablePlan};

/// Names for a set's further columns, which no table's column can have. The second is a line's order or,
/// for a key that is given up, whether its children could pass to another row.
const LINE: &str = "ctid";
const MORE: &str = "cmin";

pub struct References(ForeignKeys);

/// One foreign key, with its sets of children, parents and keys that are given up.
struct Sets<'s> {
    key: &'s ForeignKey,
    sets: [&'s KeySet; 3],
}

impl References {
    pub fn collect<'r>(
        run: &mut Run<'r>,
        snapshot: &Snapshot<'r>,
        verdicts: &mut Verdicts,
        keys: &ForeignKeys,
    ) -> Result<Self> {
        let mut keys = keys.for_verdicts(run.catalog)?;
        let actions = [Action::Delete, Action::Update, Action::Insert];
        for (place, table) in run.tables.iter().enumerate() {
            keys.with_sets(place, |sets| match sets.is_empty() {
                true => Ok(()),
                false => TableWriter::rehearse(snapshot, &table.schema, |writer| {
                    writes::for_each(run, verdicts, place, &actions, |verdicts, write| {
                        note(writer, verdicts, table, write, sets)
                    })
                }),
            })?;
        }
        Ok(Self(keys))
    }

    fn sets(&self) -> impl Iterator<Item = Sets<'_>> {
        self.0.by_key().map(|(key, sets)| Sets { key, sets })
    }

    pub fn judge(
        &self,
        snapshot: &Snapshot,
        verdicts: &mut Verdicts,
        new_parents: &mut [(Oid, ReusedKeys)],
        later: &mut LaterWriters,
    ) -> Result<()> {
        // A PERIOD key's child may have several parents, and is left to the check after the writes.
        for sets in self.sets().filter(|it| it.key.covers.is_empty()) {
            sets.find_parentless(snapshot, verdicts)?;
            sets.find_referenced(snapshot, verdicts, later)?;
            for (_, parents) in new_parents.iter_mut().filter(|it| it.0 == sets.key.oid) {
                sets.find_adopted(snapshot, verdicts, parents)?;
            }
        }
        Ok(())
    }

    /// Makes each line need the one that restores its parent. Of several rows that have had one key, a
    /// child's parent is the first to be removed with it or after it.
    pub fn link(&self, snapshot: &Snapshot, verdicts: &mut Verdicts) -> Result<()> {
        for sets in self.sets().filter(|it| !it.sets[0].is_empty() && !it.sets[1].is_empty()) {
            let query = format!(
                "SELECT parent, child FROM (\
                   SELECT parent.{LINE} AS parent, child.{LINE} AS child, rank() OVER (\
                     PARTITION BY child.{LINE} ORDER BY parent.{MORE} < child.{MORE}, parent.{MORE}) \
                   FROM {} JOIN {} ON {}) links \
                 WHERE rank = 1",
                sets.children(),
                sets.parents("parents"),
                sets.key.matches
            );
            let reason = sets.reason(verdicts, Conflict::Orphaned, &sets.key.child);
            sets.for_each_row(snapshot, &query, |row| {
                let need = Need { needed: number(row, 0)?, line: number(row, 1)?, reason };
                verdicts.needs.push(&mut verdicts.lists, &need)
            })?;
        }
        Ok(())
    }

    pub fn close(self) {
        self.0.close();
    }
}

fn note(
    writer: &mut TableWriter,
    verdicts: &mut Verdicts,
    table: &TablePlan,
    write: Write,
    sets: &mut [KeySet],
) -> Result<()> {
    let Write { number, order, verdict, old, new, restored } = write;
    let schema = &table.schema;
    let is_applied = verdict.deed != Deed::Skip;
    let is_replaced = is_applied && verdict.is_usurped;
    let is_written =
        |at: usize| new.is_none_or(|it| it.columns.contains(at)) || schema.columns[at].is_generated;
    if !sets.iter_mut().any(|set| set.is_on(schema, is_written)) {
        return Ok(());
    }
    let old = old.and_then(|tid| writer.finder.by_tid(tid));
    if old.is_none() {
        writer.finder.forget();
    }
    let Some(row) = new else {
        for set in sets.iter_mut().filter(|set| old.is_some() && set.side() == Side::Freed) {
            let is_usurped = is_replaced || set.is_on(schema, |at| restored.contains(at));
            writer.note_found(set, [number, is_usurped.into()]);
        }
        return Ok(());
    };
    writer.stage(
        |position| row.get(position),
        |writer| {
            for set in sets.iter_mut() {
                let is_kept = !set.is_on(schema, is_written) || writer.keeps_key(set);
                match (set.side(), old.filter(|_| is_applied)) {
                    (Side::Child, _) if is_kept => {}
                    (Side::Child, old) => {
                        old.map_or(Ok(()), |tid| {
                            verdicts.leave(set.foreign_key, schema.oid, tid, number)
                        })?;
                        if number != Verdicts::LOST {
                            writer.note_staged(set, [number, order]);
                        }
                    }
                    _ if is_kept && !is_replaced => {}
                    (Side::Freed, Some(_)) => writer.note_found(set, [number, 1]),
                    (Side::Freed, None) => {}
                    _ => writer.note_staged(set, [number, order]),
                }
            }
            Ok(())
        },
    )
}

fn number<T: std::str::FromStr>(row: &[Vec<u8>], nth: usize) -> Result<T> {
    let parsed = row.get(nth).and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    parsed.ok_or(Error::MismatchedDeclaration)
}

fn tid(text: &[u8]) -> Option<Tid> {
    let (block, offset) = str::from_utf8(text).ok()?.trim_matches(['(', ')']).split_once(',')?;
    Some(Tid::new(block.parse().ok()?, offset.parse().ok()?))
}

impl Sets<'_> {
    fn children(&self) -> String {
        format!("children child({}, {LINE}, {MORE})", self.key.child.columns.join(", "))
    }

    fn parents(&self, set: &str) -> String {
        format!("{set} parent({}, {LINE}, {MORE})", self.key.parent.columns.join(", "))
    }

    /// The condition that no line restores a child's parent.
    fn has_no_line(&self) -> String {
        format!("NOT EXISTS (SELECT FROM {} WHERE {})", self.parents("parents"), self.key.matches)
    }

    fn reason(&self, verdicts: &mut Verdicts, conflict: Conflict, end: &End) -> Reason {
        Reason { conflict, columns: verdicts.name_list(end.columns.join(", ")), writer: 0 }
    }

    fn for_each_row(
        &self,
        snapshot: &Snapshot,
        query: &str,
        visit: impl FnMut(&[Vec<u8>]) -> Result<()>,
    ) -> Result<()> {
        let [children, parents, freed] = self.sets;
        let sets = [(c"children", children), (c"parents", parents), (c"freed", freed)];
        let settings = [(c"search_path", c"pg_catalog, pg_temp"), (c"enable_mergejoin", c"on")];
        let run = || for_each_row(snapshot, &sets, &user_text::to_bytes(query), visit);
        setting::with(&settings, || with_plan(false, run))
    }

    /// Objects to each line that the query gives, with its key.
    fn object(
        &self,
        snapshot: &Snapshot,
        verdicts: &mut Verdicts,
        from: &str,
        conflict: Conflict,
    ) -> Result<()> {
        let query =
            format!("SELECT child.{LINE}, {} FROM {} {from}", child_key(self.key), self.children());
        let reason = self.reason(verdicts, conflict, &self.key.child);
        let sign = if conflict == Conflict::Adopted { Sign::Taken } else { Sign::Missing };
        self.for_each_row(snapshot, &query, |row| {
            verdicts.object(number(row, 0)?, reason)?;
            verdicts.note_obstacle(|| Ok(obstacle(snapshot, &self.key.parent, &row[1..], sign)))
        })
    }

    /// The restored rows whose parent is gone, or is going to be.
    fn find_parentless(&self, snapshot: &Snapshot, verdicts: &mut Verdicts) -> Result<()> {
        let ([children, _, freed], ForeignKey { parent, matches, .. }) = (self.sets, self.key);
        // Under a NOT VALID key, the restored row may never have had a parent.
        if !children.is_empty() && self.key.is_validated {
            let is_there = format!(
                "SELECT FROM {}{} parent WHERE {matches} OFFSET 0",
                parent.only, parent.name
            );
            let from = format!("WHERE {} AND NOT EXISTS ({is_there})", self.has_no_line());
            self.object(snapshot, verdicts, &from, Conflict::Parentless)?;
        }
        if !children.is_empty() && !freed.is_empty() {
            let from =
                format!("JOIN {} ON {matches} WHERE {}", self.parents("freed"), self.has_no_line());
            self.object(snapshot, verdicts, &from, Conflict::Parentless)?;
        }
        Ok(())
    }

    /// The restored rows whose parent's key another row has taken. With `overwrite` the caller accepts that.
    fn find_adopted(
        &self,
        snapshot: &Snapshot,
        verdicts: &mut Verdicts,
        parents: &mut ReusedKeys,
    ) -> Result<()> {
        if self.sets[0].is_empty() || verdicts.on_conflict == OnConflict::Overwrite {
            return Ok(());
        }
        let table = parents.table;
        let found = parents.find_as_of(snapshot, false, |rows| {
            let from = format!(
                "{} AND {}",
                joined(snapshot.catalog, self.key, table, rows)?,
                self.has_no_line()
            );
            self.object(snapshot, verdicts, &from, Conflict::Adopted).map(|()| None::<()>)
        });
        found.map(drop)
    }

    /// The rows that would lose a key to which others still refer.
    fn find_referenced(
        &self,
        snapshot: &Snapshot,
        verdicts: &mut Verdicts,
        later: &mut LaterWriters,
    ) -> Result<()> {
        let ForeignKey { child, matches, oid, .. } = self.key;
        if self.sets[2].is_empty() {
            return Ok(());
        }
        let values = format!("child.tableoid, child.ctid, child.xmin, {}", child_key(self.key));
        let table = format!("{}{} child", child.only, child.name);
        let joined = match self.key.has_child_index {
            true => {
                format!(", LATERAL (SELECT {values} FROM {table} WHERE {matches} OFFSET 0) child")
            }
            false => format!("JOIN {table} ON {matches}"),
        };
        let query = format!(
            "SELECT parent.{LINE}, child.* FROM (\
               SELECT parent.{LINE} AS cmax, parent.{MORE} AS xmax, {values} FROM {} {joined} OFFSET 0) child \
             LEFT JOIN {} ON {matches}",
            self.parents("freed"),
            self.parents("parents")
        );
        let reason = self.reason(verdicts, Conflict::Referenced, &self.key.parent);
        self.for_each_row(snapshot, &query, |row| {
            let (line, is_usurped) = (number(row, 1)?, number::<u8>(row, 2)? != 0);
            let (table, writer) = (number(row, 3)?, number(row, 5)?);
            let reason = Reason { writer, ..reason };
            let tid = tid(&row[4]).ok_or(Error::MismatchedDeclaration)?;
            if let Some(leaver) = verdicts.leaver(*oid, table, tid)? {
                return verdicts.need(line, leaver, reason);
            }
            // An older child goes on with the row that gets the key back.
            if let Ok(heir) = number(row, 0)
                && !(is_usurped && later.of(writer)?.is_some())
            {
                return verdicts.need(line, heir, reason);
            }
            verdicts.object(line, reason)?;
            verdicts.note_obstacle(|| Ok(obstacle(snapshot, child, &row[6..], Sign::Referred)))
        })
    }
}

fn obstacle(snapshot: &Snapshot, end: &End, values: &[Vec<u8>], sign: Sign) -> Obstacle {
    let all = snapshot.catalog.columns(end.oid);
    let name = |number: &i16| Some(all.iter().find(|it| it.0 == *number)?.1.clone());
    Obstacle {
        table: end.oid,
        columns: end.numbers.iter().filter_map(name).collect(),
        values: values.into(),
        sign,
    }
}
