//! Takes each change in the WAL's order, and adds it to the entry of its row.

use walgate_core::error::Result;
use walgate_core::model::RelFileNode;

use super::{Entry, Lineage};
use crate::past::commits::Commit;
use crate::past::replay::{Change, Tag, Visitor};
use crate::past::scope::Scope;
use crate::pg::datum::tuple_store::TupleId;
use crate::wal::WalRecord;

impl Visitor for Lineage<'_, '_> {
    #[inline]
    fn commit_of(&mut self, file: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        let past = self.values.past;
        if past.owner(file, wal.lsn).is_none() {
            return Ok(None);
        }
        // Only an undo sees the caller's own changes.
        let is_undo = matches!(past.period.scope, Scope::Transactions(_));
        Ok(past.period.commit_of(wal.xid)?.filter(|commit| is_undo || !commit.is_own()))
    }

    #[inline]
    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        let past = self.values.past;
        let period = &past.period;
        let Some((table, generation)) = past.owner(change.file, change.lsn) else {
            return Ok(None);
        };
        let history = &past.tables[table];
        let is_subject = period.scope.is_subject(change.commit);
        let has_revivals = !self.tables[table].revivals.is_empty();
        // The table's present columns may not fit a row from before the subjects.
        if history.first_change.is_none_or(|(first, _)| change.lsn < first && !has_revivals) {
            return Ok(None);
        }
        self.advance(table, generation)?;
        if is_subject {
            self.values.note(history, change)?;
        }
        let is_subject = is_subject && self.is_chosen(table, change)?;
        if self.tables[table].is_counted {
            self.count_copies(table, change, is_subject)?;
        }
        let mut known = match change.tag {
            Some(tag) => Some((tag.number, self.entry(tag.number)?)),
            None => None,
        };
        // A tag outlives a TRUNCATE that keeps the file.
        known.take_if(|(_, entry)| entry.generation != generation as u32);
        if let (None, Some(old)) = (known, change.old.and_then(|old| old.tuple))
            && let Some(number) = self.take_carried(table, old, change.writer)?
        {
            known = Some((number, self.entry(number)?));
        }
        let is_dropped = self.tables[table].lacks_at(change.lsn);
        if is_dropped && change.heap.is_partition_move() {
            let (name, xid) = (&history.schema.name, change.commit.xid);
            let reason = format!("a row of table {name} was moved after a column was dropped");
            let detail = format!("Transaction {xid} moved it to another partition.");
            return Err(past.refuse(reason, Some(detail)));
        }
        if is_dropped && change.new.is_none() {
            self.carried_over(table, change)?;
        }
        let lacks_columns = is_dropped && change.new.is_some();
        let undos = self.undos_of(table, change.commit);
        let (number, mut entry) = match known {
            Some(known) => known,
            None if !is_subject && !lacks_columns && undos.is_empty() => return Ok(None),
            None => {
                let (number, entry) = self.new_entry(table)?;
                if generation + 1 < history.generations.len() {
                    self.tables[table].located.push(&mut self.others, &number)?;
                }
                (number, entry)
            }
        };
        let store = |version| {
            let tuple =
                change.require(period, version, || format!("table {}", history.schema.name))?;
            period.tuples.borrow_mut().add(tuple, change.writer)
        };
        let needs_old = (is_subject && self.starts_run(&entry, change.new.is_none()))
            || !undos.is_empty()
            || (lacks_columns
                && self.donors.epoch(number)? != self.tables[table].epoch(change.lsn));
        // The versions are stored in their order, which tells whether one is in a run that lacks a column.
        let old = change.old.filter(|_| needs_old).map_or(Ok(TupleId::default()), store)?;
        let new = change.new.map_or(Ok(TupleId::default()), store)?;
        if has_revivals {
            self.bury(&undos, number, &entry, old)?;
            entry.undo = undos.first().map_or(0, |&undo| undo as u32 + 1);
            if !undos.is_empty() && !is_subject {
                self.note_stale(table, &undos, change)?;
            }
            if change.new.is_some() {
                self.note_version(table, number, change, [old, new])?;
            }
        }
        if is_subject {
            self.add_step(&mut entry, change.commit, old, new)?;
        } else {
            self.note_other(&mut entry, change.commit.xid, new)?;
        }
        entry.is_interrupted = (!is_subject).into();
        entry.is_carried = 0;
        entry.generation = generation as u32;
        self.follow_move(change, number, &mut entry)?;
        match change.new {
            Some(version) => {
                entry.latest = new;
                entry.writer = change.writer;
                entry.block = version.tid.block;
                entry.offset = version.tid.offset;
            }
            None => entry.is_gone = 1,
        }
        self.save(number, &entry)?;
        Ok(change.new.map(|_| Tag { number, tuple: new }))
    }
}

impl Lineage<'_, '_> {
    /// Links the delete and the insert that make up a move.
    fn follow_move(&mut self, change: &Change, number: u32, entry: &mut Entry) -> Result<()> {
        let past = self.values.past;
        let root = past.tables[entry.table as usize].schema.root;
        if change.heap.is_partition_move() && entry.is_interrupted != 0 {
            entry.has_left = 1;
        } else if change.heap.is_partition_move() {
            self.moving.insert(change.writer, (number, root));
        } else if change.old.is_none()
            && let Some(&(origin, _)) = self.moving.get(&change.writer).filter(|it| it.1 == root)
        {
            self.moving.remove(&change.writer);
            let moved = Entry { successor: number, ..self.entry(origin)? };
            self.save(origin, &moved)?;
            entry.has_arrived = 1;
        }
        Ok(())
    }
}
