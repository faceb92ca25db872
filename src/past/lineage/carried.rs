//! A rewrite moves every row. Those that are being followed are *carried*, and are found again by content.

use walgate_core::error::Result;
use walgate_core::model::Xid;
use walgate_core::scratch::Digest;

use super::{Lineage, TableState};
use crate::past::scope::Scope;
use crate::past::values::{Row, unless_lost};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::datum::tuple::StoredTuple;
use crate::pg::datum::tuple_store::TupleId;

impl Lineage<'_, '_> {
    /// Notes that the table's rows are in this generation.
    #[inline]
    pub(super) fn advance(&mut self, table: usize, generation: usize) -> Result<()> {
        while generation > self.tables[table].generation {
            let TableState { generation: present, truncations, .. } = &self.tables[table];
            match truncations.iter().find(|it| (*present..generation).contains(&it.generation)) {
                Some(&truncation) if truncation.generation == *present => {
                    self.truncate(truncation)?;
                    self.carry(table, truncation.generation + 1)?;
                }
                next => self.carry(table, next.map_or(generation, |it| it.generation))?,
            }
        }
        Ok(())
    }

    fn carry(&mut self, table: usize, generation: usize) -> Result<()> {
        let history = &self.values.past.tables[table];
        let last = std::mem::replace(&mut self.tables[table].generation, generation);
        let passed = &history.generations[last + 1..=generation];
        let emptied = passed.iter().find(|it| it.is_emptied);
        let is_emptied = emptied.is_some();
        let is_doubtful = passed.iter().any(|it| !it.is_logged);
        let is_last = generation + 1 == history.generations.len();
        let mut located = std::mem::take(&mut self.tables[table].located).cursor();
        while let Some(number) = located.next(&mut self.others)? {
            check_for_interrupts();
            let mut entry = self.entry(number)?;
            if entry.is_gone != 0 {
                continue;
            }
            if let Some(truncator) = emptied.and_then(|it| it.maker) {
                self.note_other(&mut entry, truncator.xid, TupleId::default())?;
            }
            entry.is_interrupted = 1;
            entry.is_doubtful |= u8::from(is_doubtful);
            entry.is_gone = is_emptied.into();
            if !is_emptied && !is_last {
                self.tables[table].located.push(&mut self.others, &number)?;
            }
            if !is_emptied
                && std::mem::replace(&mut entry.is_carried, 1) == 0
                && let Some(version) = self.values.load(entry.latest)?
                && let Some(digest) = self.identity(&Row::of(history, &version)?)?
            {
                let next = self.carried.with(digest, |it| std::mem::replace(it, number.into()))?;
                entry.next = next as u32;
                self.tables[table].carried += 1;
            }
            self.save(number, &entry)?;
        }
        Ok(())
    }

    /// A carried row with this content. Rows that are alike can stand for each other.
    pub(super) fn take_carried(
        &mut self,
        table: usize,
        tuple: StoredTuple,
        seen_by: Xid,
    ) -> Result<Option<u32>> {
        if self.tables[table].carried == 0 {
            return Ok(None);
        }
        let row = Row::new(&self.values.past.tables[table], tuple, seen_by)?;
        let Some(digest) = self.identity(&row)? else { return Ok(None) };
        while let Some(first @ 1..) = self.carried.if_present(digest, |first| *first as u32)? {
            let entry = self.entry(first)?;
            self.carried.with(digest, |first| *first = entry.next.into())?;
            self.tables[table].carried -= 1;
            if entry.is_gone == 0 {
                return Ok(Some(first));
            }
        }
        Ok(None)
    }

    /// What tells a table's rows apart on both sides of a rewrite. `None` if a value is lost, which an
    /// undo can bear: it then does not find the row, and has a conflict.
    fn identity(&mut self, row: &Row) -> Result<Option<Digest>> {
        let table = row.table;
        let digest = match table.key().filter(|_| table.has_same_key) {
            Some(key) => self.values.digest(row, key.iter().copied()),
            None => {
                let known =
                    table.schema.stored_columns().filter(|&at| !table.origins[at].is_computed);
                self.values.digest(row, known)
            }
        };
        match self.values.past.period.scope {
            Scope::Transactions(_) => unless_lost(digest),
            _ => digest.map(Some),
        }
    }
}
