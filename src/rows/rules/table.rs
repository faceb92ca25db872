//! `where`, `shard`, `replace` and `changed-columns`, compiled for one table.

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::filter::Filter;
use walgate_core::filter::pins::Formulas;
use walgate_core::filter::shard::Shard;
use walgate_core::model::Action;
use walgate_core::user_text::quoted_bytes;

use super::compiled::{self, Compiled};
use super::images::Images;
use super::keys::{lost_key, unsteady_key};
use crate::format::value::write_portable_text;
use crate::pg::datum::relation::Relation;
use crate::pg::datum::row::{Memory, RowBuffer, Tuple};
use crate::pg::datum::table::{Column, ReplicaIdentity, Table};
use crate::pg::datum::types::Types;
use crate::pg::datum::value::Cell;
use crate::pg::expression::Side;

/// What becomes of a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Dropped,
    /// It belongs to another share.
    Elsewhere,
    SentAs(Action),
}

/// Room that is reused from each change to the next.
#[derive(Default)]
pub struct Buffers {
    pub inputs: [RowBuffer; 2],
    pub originals: [RowBuffer; 2],
    pub key: Buffer,
}

pub struct TableRules {
    /// With the columns that the rules read, and the key, whatever the stream leaves out.
    pub inputs: Table,
    /// With the columns that are sent, each as it is stored.
    pub original: Table,
    pub(super) conditions: Vec<Compiled>,
    shard: Option<Shard>,
    /// For each column that is sent. Empty if none is replaced.
    pub(super) replacements: Vec<Option<Compiled>>,
    pub sends_only_changes: bool,
}

impl TableRules {
    /// Gives the replaced columns of `table` their new types. `None` if no rule applies.
    pub fn compile(
        relation: Relation,
        table: &mut Table,
        formulas: &Formulas,
        filter: &Filter,
        types: &mut Types,
    ) -> Result<Option<Self>> {
        let sends_only_changes =
            filter.changed_columns && table.replica_identity == ReplicaIdentity::Full;
        if formulas.is_empty() && filter.shard.is_none() && !sends_only_changes {
            return Ok(None);
        }
        let (catalog, lineage) = (relation.catalog(), table.lineage.clone());
        let compile = |formula, column| {
            Compiled::require(catalog, formula, (relation.oid(), &lineage), column)
        };
        let conditions =
            formulas.conditions.iter().map(|it| compile(it, None)).collect::<Result<Vec<_>>>()?;
        let (mut inputs, mut original) = (relation.describe(), relation.describe());
        relation.add_columns(&mut inputs, types, &[]);
        original.columns = table.columns.clone();
        if filter.whole_rows {
            [&mut inputs, &mut original].into_iter().for_each(Table::assume_full_identity);
        }

        let mut replacements = vec![];
        for column in original.columns.iter().filter(|_| !formulas.replacements.is_empty()) {
            let formula = formulas.replacement(&column.name);
            let compiled = formula
                .map(|it| compile(it, Some((&column.name, column.declared().oid))))
                .transpose()?;
            if let Some(reason) = compiled.as_ref().and_then(|it| unsteady_key(&inputs, column, it))
            {
                return Err(compiled::failure("replace", &table.own_name, "42P17", reason));
            }
            replacements.push(compiled);
        }
        let replaced = original.columns.iter().zip(&replacements);
        let replaced =
            Vec::from_iter(replaced.filter_map(|(column, it)| Some((column, it.as_ref()?))));
        if let Some(reason) = lost_key(&inputs, &replaced) {
            return Err(compiled::failure("replace", &table.own_name, "42P17", reason));
        }
        for (column, compiled) in table.columns.iter_mut().zip(&replacements) {
            compiled.iter().for_each(|it| column.replace(types.get(catalog, it.expression.ty())));
        }

        let all = conditions.iter().chain(replacements.iter().flatten());
        let read = Vec::from_iter(all.flat_map(|it| it.expression.columns()));
        inputs
            .columns
            .retain(|it| it.in_identity_index || it.in_primary_key || read.contains(&it.number()));
        Ok(Some(Self {
            inputs,
            original,
            conditions,
            shard: filter.shard,
            replacements,
            sends_only_changes,
        }))
    }

    pub fn replaces(&self) -> bool {
        !self.replacements.is_empty()
    }

    /// An update that enters the stream's rows is an insert, and one that leaves them a delete.
    #[inline]
    pub fn fate<'a>(
        &self,
        images: &Images<'a>,
        memory: Memory<'a>,
        key: &mut Buffer,
    ) -> Result<Fate> {
        let action = images.action;
        let before = if action == Action::Insert {
            Some(false)
        } else {
            self.matches(images, Side::Old, memory)?
        };
        let after = if action == Action::Delete {
            Some(false)
        } else {
            self.matches(images, Side::New, memory)?
        };
        let after = after.ok_or_else(|| {
            compiled::missing_value("where", &self.inputs.name, "the condition reads it")
        })?;
        let before = before.ok_or_else(|| compiled::missing_old_row("where", &self.inputs.name))?;
        if !(before || after) {
            return Ok(Fate::Dropped);
        }
        let was_here = before && self.is_in_share(images, Side::Old, key)?;
        Ok(match (was_here, after && self.is_in_share(images, Side::New, key)?) {
            (true, true) => Fate::SentAs(Action::Update),
            (true, false) => Fate::SentAs(Action::Delete),
            (false, true) => Fate::SentAs(Action::Insert),
            (false, false) => Fate::Elsewhere,
        })
    }

    /// `None` if the WAL lacks a value that would decide it.
    #[inline]
    fn matches<'a>(
        &self,
        images: &Images<'a>,
        side: Side,
        memory: Memory<'a>,
    ) -> Result<Option<bool>> {
        let mut outcome = Some(true);
        for condition in &self.conditions {
            let is_true = condition
                .expression
                .is_true(memory, images.action, |_, number| images.cell(side, number));
            match is_true.map_err(|error| condition.failure(&self.inputs.name, error))? {
                Some(false) => return Ok(Some(false)),
                is_true => outcome = outcome.and(is_true),
            }
        }
        Ok(outcome)
    }

    #[inline]
    fn is_in_share(&self, images: &Images, side: Side, key: &mut Buffer) -> Result<bool> {
        let Some(shard) = self.shard else { return Ok(true) };
        key.clear();
        for (position, _) in
            self.inputs.columns.iter().enumerate().filter(|(_, it)| self.inputs.is_key(it))
        {
            match images.cell_at(side, position) {
                Cell::Present(value) => write_portable_text(key, value),
                Cell::Null => {}
                _ => {
                    return Err(compiled::missing_value(
                        "shard",
                        &self.inputs.name,
                        "it is part of the key",
                    ));
                }
            }
            key.push(0);
        }
        Ok(if key.is_empty() { shard.is_first() } else { shard.has(key.as_slice()) })
    }

    /// The values of the old and the new row of a change that is sent as `action`. `table` is the one
    /// that was given to [`Self::compile`].
    pub fn cells<'a>(
        &'a self,
        table: &'a Table,
        action: Action,
        (inputs, originals): (&Images<'a>, &'a mut [RowBuffer; 2]),
        tuples: [Option<Tuple<'a>>; 2],
        memory: Memory<'a>,
    ) -> Result<[Option<Vec<Cell<'a>>>; 2]> {
        let original = Images::read(originals, &self.original, inputs.action, tuples);
        let columns = || table.columns.iter().enumerate();
        let replaced = |side, position: usize| -> Option<Result<Cell<'a>>> {
            let compiled = self.replacements.get(position)?.as_ref()?;
            Some(self.replace(compiled, &table.columns[position], (inputs, side), memory))
        };
        // Of a row that leaves, only the key is sent: the rest is of the version that does not match.
        let old_cell = |(position, column): (usize, &Column)| match original.is_old_whole
            || column.in_identity_index
        {
            true => replaced(Side::Old, position)
                .unwrap_or_else(|| Ok(original.cell_at(Side::Old, position))),
            false => Ok(Cell::Null),
        };
        let new_cell = |(position, column): (usize, &Column)| {
            let stored = || {
                if action == Action::Insert {
                    original.cell_at(Side::New, position)
                } else {
                    original.logged(position)
                }
            };
            match replaced(Side::New, position).unwrap_or_else(|| Ok(stored()))? {
                Cell::Unchanged if action != inputs.action => {
                    let need = format!(
                        "the row has to be sent as an insert, with column {}",
                        quoted_bytes(&column.name)
                    );
                    Err(compiled::missing_value(
                        if self.conditions.is_empty() { "shard" } else { "where" },
                        &self.inputs.name,
                        &need,
                    ))
                }
                cell => Ok(cell),
            }
        };
        let has_old = match action {
            Action::Insert => false,
            _ => tuples[0].is_some() || (action != inputs.action && table.has_identity_index),
        };
        let old = has_old.then(|| columns().map(old_cell).collect()).transpose()?;
        let new =
            (action != Action::Delete).then(|| columns().map(new_cell).collect()).transpose()?;
        Ok([old, new])
    }

    fn replace<'a>(
        &self,
        compiled: &'a Compiled,
        column: &'a Column,
        (inputs, side): (&Images<'a>, Side),
        memory: Memory<'a>,
    ) -> Result<Cell<'a>> {
        let (expression, table) = (&compiled.expression, &self.inputs.name);
        let value = expression.value(memory, column.ty(), |number| inputs.cell(side, number));
        match value.map_err(|error| compiled.failure(table, error))? {
            Some(Cell::Null) if self.inputs.is_key(column) => {
                let name = quoted_bytes(&column.name);
                let detail =
                    format!("The rule for column {name} gave null, and that is part of the key.");
                Err(compiled::failure("replace", table, "22004", detail))
            }
            Some(cell) => Ok(cell),
            // If nothing that it reads has changed, neither has its value.
            None if expression
                .columns()
                .all(|number| matches!(inputs.cell(side, number), Cell::Unchanged)) =>
            {
                Ok(Cell::Unchanged)
            }
            None => Err(compiled::missing_value(
                "replace",
                table,
                &format!("the rule for column {} reads it", quoted_bytes(&column.name)),
            )),
        }
    }
}
