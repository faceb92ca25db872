//! Takes the rows of a table through a `TRUNCATE` that is to be undone, or that an earlier undo has undone.

use walgate_core::error::Result;
use walgate_core::model::{Action, Tid};
use walgate_core::scratch::SparseArray;
use zerocopy::FromZeros;

use super::{Entry, Lineage};
use crate::past::period::scratch;
use crate::past::truncations::{Removed, Truncation};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::datum::kept_file::KeptFile;
use crate::pg::datum::tuple_store::TupleId;

/// A word and a bit in it. A page has fewer than 2,048 line pointers.
fn bit(tid: Tid) -> (u64, u64) {
    (u64::from(tid.block) * 32 + u64::from(tid.offset / 64), 1 << (tid.offset % 64))
}

impl Lineage<'_, '_> {
    /// The table's rows are in the generation that the truncation ended.
    pub(super) fn truncate(&mut self, truncation: Truncation) -> Result<()> {
        let past = self.values.past;
        let Truncation { table, commit, rows, .. } = truncation;
        let is_subject =
            past.period.scope.is_subject(commit) && self.may_choose(table, Action::Truncate);
        if is_subject {
            truncation.require_kept(past)?;
        }
        let undos = self.undos_of(table, commit);
        self.graves.note_reach(&undos, &past.tables[table]);
        self.values.read_kept_toast(&past.tables[table])?;
        let mut followed = SparseArray::<u64>::new(scratch(past.period.catalog));
        let mut located = self.tables[table].located.cursor();
        while let Some(number) = located.next(&mut self.others)? {
            check_for_interrupts();
            let entry = self.entry(number)?;
            if entry.is_gone == 0 && entry.is_carried == 0 {
                let (word, bit) = bit(Tid::new(entry.block, entry.offset));
                let bits = followed.get(word)? | bit;
                followed.set(word, &bits)?;
                self.bury(&undos, number, &entry, entry.latest)?;
                let latest = if is_subject { self.values.load(entry.latest)? } else { None };
                if let Some(latest) = latest
                    && self.is_chosen_truncated(table, latest.tuple.as_stored(), latest.seen_by)?
                {
                    self.remove(truncation, number, entry, entry.latest)?;
                }
            }
        }
        let Removed::Kept(file) = rows else { return Ok(()) };
        let mut file = KeptFile::open(past.period.catalog, file);
        let blocks = file.blocks().into();
        file.for_each_live(|row| {
            let (word, bit) = bit(row.tid);
            if followed.get(word)? & bit != 0 {
                return Ok(());
            }
            past.period.progress.note("reading the truncated rows", row.tid.block.into(), blocks);
            let is_subject =
                is_subject && self.is_chosen_truncated(table, row.tuple, commit.xid)?;
            if !is_subject && undos.is_empty() {
                return Ok(());
            }
            let (number, entry) = match self.take_carried(table, row.tuple, commit.xid)? {
                Some(number) => (number, self.entry(number)?),
                None if is_subject => self.new_entry(table)?,
                None => (0, Entry { table: table as u32, ..Entry::new_zeroed() }),
            };
            let old = past.period.tuples.borrow_mut().add(row.tuple, commit.xid)?;
            self.bury(&undos, number, &entry, old)?;
            if is_subject { self.remove(truncation, number, entry, old) } else { Ok(()) }
        })
    }

    #[inline]
    fn remove(
        &mut self,
        by: Truncation,
        number: u32,
        mut entry: Entry,
        old: TupleId,
    ) -> Result<()> {
        if self.tables[by.table].has_later_changes
            && let Some(version) = self.values.load(old)?
        {
            self.count_copy(by.table, version.tuple.as_stored(), version.seen_by, None)?;
        }
        self.add_step(&mut entry, by.commit, old, TupleId::default())?;
        (entry.is_interrupted, entry.is_carried, entry.is_gone) = (0, 0, 1);
        self.save(number, &entry)
    }
}
