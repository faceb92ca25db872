//! A table that the inbox writes to, through the executor's functions for apply workers.
//!
//! So its constraints, indexes, generated columns and replica triggers work as under a subscription.

use std::ffi::CStr;
use std::ptr;
use std::rc::Rc;

use pgrx::pg_sys::{self, TupleTableSlot};
use walgate_core::error::{Error, Result};
use walgate_core::mesh::{Gap, SHARED_TRIGGER};
use walgate_core::model::{Oid, Xid};
use walgate_core::protocol::ColumnValue;
use walgate_core::user_text::quoted_bytes;

use super::constraints::{Checks, Rules};
use super::gaps::GapColumn;
use super::key::{Key, PrimaryKey};
use super::membership;
use super::values::{self, SentColumn, UnsentColumn};
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::name_bytes;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::writers;
use crate::pg::datum::relation::Relation;
use crate::pg::executor::{compat, slot};

/// The rows that a target holds at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Row {
    Old,
    New,
    /// The table's own, which [`Target::lock_row`] has found.
    Found,
}

pub struct Target<'a> {
    relation: Relation<'a>,
    key: Rc<PrimaryKey>,
    /// In the publisher's order. `None` for one that is generated here.
    sent: Vec<Option<SentColumn>>,
    /// The columns that the publisher lacks, and those that are generated here.
    unsent: Vec<UnsentColumn>,
    /// Those of the sent columns whose values may only stand in for real ones.
    gaps: Vec<GapColumn>,
    is_shared: bool,
    saves_versions: bool,
    /// None on a node that only reads the table, as under any subscription.
    rules: Rules,
    state: *mut pg_sys::EState,
    result: *mut pg_sys::ResultRelInfo,
    recheck: *mut pg_sys::EPQState,
    /// By [`Row`]. Each always has a row of the table, if only one of nulls.
    slots: [*mut TupleTableSlot; 3],
    is_found: bool,
    has_inserted: bool,
    /// For the values of one change.
    memory: MemoryContext,
}

impl<'a> Target<'a> {
    /// `table` is locked for writing, and `columns` are the names that the publisher sends. Without
    /// [`Self::close`], the transaction must abort.
    pub fn open(catalog: Catalog<'a>, table: Oid, columns: &[Vec<u8>]) -> Result<Self> {
        // SAFETY: this follows `create_edata_for_relation` of the server's apply worker. All that is
        // allocated lives in the executor's memory, until `close`.
        unsafe {
            let relation = Relation::new(pg_sys::table_open(table.into(), pg_sys::NoLock as i32));
            if (*(*relation.raw).rd_rel).relkind as u8 != b'r' {
                let hint = "Partition it alike on every node, and publish it without publish_via_partition_root.";
                return Err(Error::mesh(
                    format!(
                        "the rows of shared table {} cannot be routed to its partitions",
                        relation.name()
                    ),
                    None,
                    hint,
                ));
            }
            let key = PrimaryKey::of(relation)?;
            let descriptor = (*relation.raw).rd_att;
            let identity = pg_sys::RelationGetReplicaIndex(relation.raw);
            if identity != pg_sys::InvalidOid && identity != key.index {
                let message = format!(
                    "the replica identity of shared table {} is not its primary key",
                    relation.name()
                );
                return Err(Error::mesh(message, None, "Give it REPLICA IDENTITY FULL."));
            }
            let is_shared = relation.has_trigger(SHARED_TRIGGER);
            let mut attributes: Vec<_> = pgrx::PgTupleDesc::from_pg_unchecked(descriptor)
                .iter()
                .filter(|it| !it.attisdropped)
                .copied()
                .collect();
            let mismatch = |problem: &str, name: &[u8]| {
                let message = format!(
                    "column {} of shared table {} {problem}",
                    quoted_bytes(name),
                    relation.name()
                );
                Error::mesh(
                    message,
                    None,
                    "Give the table the same columns and key on every node, and publish them all.",
                )
            };
            let state = pg_sys::CreateExecutorState();
            let outer = (&raw mut pg_sys::CurrentMemoryContext).replace((*state).es_query_cxt);
            let mut sent = vec![];
            let mut unsent = vec![];
            for name in columns {
                let at = attributes.iter().position(|it| name_bytes(&it.attname) == name);
                let at = at.ok_or_else(|| mismatch("does not exist here", name))?;
                let is_read = attributes[at].attgenerated == 0 || key.has(attributes[at].attnum);
                sent.push(is_read.then(|| SentColumn::new(attributes.swap_remove(at))));
            }
            let mut updated = Vec::from_iter(sent.iter().flatten().map(|it| it.attribute.attnum));
            for attribute in attributes {
                if key.has(attribute.attnum) {
                    return Err(mismatch(
                        "is in its primary key, but is not sent",
                        name_bytes(&attribute.attname),
                    ));
                }
                // The sender gives such a column its default once it adds it, so the nodes stay equal.
                let is_reset = is_shared && attribute.attgenerated == 0;
                updated.extend(is_reset.then_some(attribute.attnum));
                unsent.push(UnsentColumn::new(relation.raw, attribute, is_reset));
            }
            let result = compat::open_result_relation(state, relation.raw, updated);
            // The inbox does that trigger's work itself. This is the executor's own copy of the triggers.
            if let Some(all) = (*result).ri_TrigDesc.as_ref() {
                for trigger in
                    std::slice::from_raw_parts_mut(all.triggers, all.numtriggers as usize)
                {
                    if CStr::from_ptr(trigger.tgname) == SHARED_TRIGGER {
                        trigger.tgenabled = pg_sys::TRIGGER_DISABLED as _;
                    }
                }
            }
            let recheck = pg_sys::palloc0(size_of::<pg_sys::EPQState>()).cast();
            compat::start_recheck(recheck, state);
            let virtual_slot = || {
                pg_sys::ExecStoreAllNullTuple(pg_sys::ExecInitExtraTupleSlot(
                    state,
                    descriptor,
                    &raw const pg_sys::TTSOpsVirtual,
                ))
            };
            let slots = [
                virtual_slot(),
                virtual_slot(),
                pg_sys::table_slot_create(relation.raw, &raw mut (*state).es_tupleTable),
            ];
            pg_sys::MakePerTupleExprContext(state);
            pg_sys::CurrentMemoryContext = outer;
            let memory = MemoryContext::new(c"walgate inbox");
            Ok(Self {
                relation,
                key,
                sent,
                unsent,
                gaps: vec![],
                is_shared,
                saves_versions: !is_shared && membership::has_several_subscriptions(catalog, table),
                rules: if is_shared { Rules::of(relation) } else { Rules::NONE },
                state,
                result,
                recheck,
                slots,
                is_found: false,
                has_inserted: false,
                memory,
            })
        }
    }

    pub fn set_gaps(&mut self, gaps: &[(Vec<u8>, Gap)]) {
        let column = |(name, gap): &(Vec<u8>, Gap)| {
            GapColumn::new(self.sent.iter().flatten().find(|it| it.name() == name)?.attribute, gap)
        };
        self.gaps = gaps.iter().filter_map(column).collect();
    }

    /// Before [`Self::write`]. Returns whether the new row has got a value that its sender will not have.
    #[inline]
    pub fn fill_gaps(&mut self) -> bool {
        let new = self.slot(Row::New);
        let found = self.is_found.then(|| self.slot(Row::Found));
        let mut is_completed = false;
        for gap in &mut self.gaps {
            // SAFETY: the slots have rows of the table.
            is_completed |= unsafe { gap.fill(self.relation.raw, self.state, new, found) };
        }
        is_completed
    }

    pub fn close(self) {
        // SAFETY: as the apply worker's `finish_edata`. The lock stays until the transaction ends.
        unsafe {
            pg_sys::ExecCloseIndices(self.result);
            pg_sys::EvalPlanQualEnd(self.recheck);
            pg_sys::ExecResetTupleTable((*self.state).es_tupleTable, false);
            pg_sys::FreeExecutorState(self.state);
            pg_sys::table_close(self.relation.raw, pg_sys::NoLock as i32);
        }
    }

    pub fn relation(&self) -> Relation<'a> {
        self.relation
    }

    /// Whether this node shares the table. One that does not only reads it.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// A node that only reads the table loses a row's version to its own update or rewrite. One sender's
    /// writes come in their order all the same, but those of several do not.
    pub fn saves_versions(&self) -> bool {
        self.saves_versions
    }

    /// Runs `f` for one change, with a snapshot that shows the earlier ones, and frees what it has allocated.
    #[inline]
    pub fn for_change(&mut self, f: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        // SAFETY: the slots are emptied before the memory that they point into. After an error,
        // the transaction's abort makes another context current, and drops the snapshot.
        unsafe {
            let outer = (&raw mut pg_sys::CurrentMemoryContext).replace(self.memory.as_ptr());
            struct Restore(pg_sys::MemoryContext);
            impl Drop for Restore {
                fn drop(&mut self) {
                    // SAFETY: a backend has one thread, and this context was current before.
                    unsafe { pg_sys::CurrentMemoryContext = self.0 };
                }
            }
            let restore = Restore(outer);
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            f(self)?;
            pg_sys::PopActiveSnapshot();
            drop(restore);
            self.is_found = false;
            pg_sys::ExecStoreAllNullTuple(self.slots[Row::Old as usize]);
            pg_sys::ExecStoreAllNullTuple(self.slots[Row::New as usize]);
            pg_sys::MemoryContextReset(
                (*(*self.state).es_per_tuple_exprcontext).ecxt_per_tuple_memory,
            );
        }
        self.memory.reset();
        Ok(())
    }

    /// The places of the key's columns among those that are sent.
    pub fn key_fields(&self) -> impl Iterator<Item = usize> {
        let is_key = |(_, it): &(usize, &Option<SentColumn>)| {
            it.as_ref().is_some_and(|it| self.key.has(it.attribute.attnum))
        };
        self.sent.iter().enumerate().filter(is_key).map(|(at, _)| at)
    }

    /// Fills the old or the new row, within [`Self::for_change`].
    #[inline]
    pub fn load(&mut self, row: Row, fields: &[ColumnValue]) -> Result<()> {
        if fields.len() != self.sent.len() || row == Row::Found {
            return Err(Error::UnreadableParcel);
        }
        // SAFETY: the slot is a virtual one, and each value has its column's type.
        let (values, nulls) = unsafe { slot::fresh_row(self.slots[row as usize]) };
        for (column, &field) in self.sent.iter_mut().zip(fields) {
            let Some(column) = column else { continue };
            if field == ColumnValue::Unchanged {
                let message =
                    format!("the value of column {} was not sent", quoted_bytes(column.name()));
                return Err(Error::mesh(
                    message,
                    None,
                    "Give the table REPLICA IDENTITY FULL on every node.",
                ));
            } else if let Some(value) = column.read(field)? {
                values[column.position] = value;
                nulls[column.position] = false;
            }
        }
        Ok(())
    }

    fn slot(&self, row: Row) -> *mut TupleTableSlot {
        assert!(row != Row::Found || self.is_found, "no row has been found");
        self.slots[row as usize]
    }

    #[inline]
    pub fn key(&self, row: Row) -> Result<Key<'_>> {
        // SAFETY: the slot changes only through `&mut self`.
        unsafe { self.key.in_slot(self.slot(row)) }.ok_or_else(|| {
            Error::mesh(
                "a part of the primary key was not sent".into(),
                None,
                "Give the table the same key and REPLICA IDENTITY FULL on every node.",
            )
        })
    }

    /// Locks the table's row that has the key of `row`, and returns the transaction that wrote it. It
    /// waits for any that is writing that key.
    #[inline]
    pub fn lock_row(&mut self, row: Row) -> Result<Option<Xid>> {
        self.key(row)?;
        let found = self.slots[Row::Found as usize];
        let mode = pg_sys::LockTupleMode::LockTupleExclusive;
        // SAFETY: the index is the table's, and the slots have its descriptor.
        unsafe {
            self.is_found = pg_sys::RelationFindReplTupleByIndex(
                self.relation.raw,
                self.key.index,
                mode,
                self.slot(row),
                found,
            );
            Ok(self.is_found.then(|| {
                writers(&*pg_sys::ExecFetchSlotHeapTuple(found, false, ptr::null_mut()))[0]
            }))
        }
    }

    /// Whether `VACUUM` has frozen the row that was found.
    pub fn is_found_frozen(&self) -> bool {
        // SAFETY: the slot has a stored row.
        let flags = unsafe {
            let tuple =
                pg_sys::ExecFetchSlotHeapTuple(self.slot(Row::Found), false, ptr::null_mut());
            u32::from((*(*tuple).t_data).t_infomask)
        };
        flags & pg_sys::HEAP_XMIN_FROZEN == pg_sys::HEAP_XMIN_FROZEN
    }

    /// Whether the table has a foreign key's end or a deferrable constraint.
    #[inline]
    pub fn needs_checks(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Adds what the last [`Self::write`] or [`Self::delete`] may have broken.
    pub fn note_checks(&self, has_written: bool, checks: &mut Checks) {
        let old = self.is_found.then(|| self.slot(Row::Found));
        let new = has_written.then(|| self.slot(Row::New));
        // SAFETY: the rules are this table's, and the slots still have the rows of that write.
        unsafe { self.rules.note(self.relation, [old, new], checks) };
    }

    /// Whether the row that was found has the old row's values, in each column that a write sets.
    pub fn is_found_as_old(&self) -> bool {
        // SAFETY: both slots have a row of the table, and a default has its column's type.
        unsafe {
            let [(old, old_nulls), (found, found_nulls)] =
                [Row::Old, Row::Found].map(|row| slot::values(self.slot(row)));
            let sent = self
                .sent
                .iter()
                .flatten()
                .filter(|it| !self.gaps.iter().any(|gap| gap.hides(it.attribute.attnum)))
                .map(|it| (&it.attribute, (old[it.position], old_nulls[it.position])));
            let reset = self
                .unsent
                .iter()
                .filter(|it| it.is_reset)
                .map(|it| (&it.attribute, it.default(self.state)));
            sent.chain(reset).all(|(attribute, (value, is_null))| {
                let at = attribute.attnum as usize - 1;
                is_null == found_nulls[at]
                    && (is_null
                        || values::are_identical(
                            value,
                            found[at],
                            attribute.attbyval,
                            attribute.attlen,
                        ))
            })
        }
    }

    pub fn as_json(&self, row: Row) -> Vec<u8> {
        // SAFETY: the slot has a row of the table.
        unsafe { values::as_json(self.slot(row)) }
    }

    /// The key's columns of a row, as a JSON object.
    pub fn key_as_json(&self, row: Row) -> Vec<u8> {
        // SAFETY: the new row type has the types of the values that it is given.
        unsafe {
            let descriptor = pg_sys::CreateTemplateTupleDesc(self.key.columns.len() as i32);
            let (from, from_nulls) = slot::values(self.slot(row));
            for (number, column) in (1..).zip(&self.key.columns) {
                pg_sys::TupleDescCopyEntry(
                    descriptor,
                    number,
                    (*self.relation.raw).rd_att,
                    column.position as i16 + 1,
                );
            }
            let slot = pg_sys::MakeSingleTupleTableSlot(
                pg_sys::BlessTupleDesc(descriptor),
                &raw const pg_sys::TTSOpsVirtual,
            );
            let (values, nulls) = slot::fresh_row(slot);
            for (at, column) in self.key.columns.iter().enumerate() {
                values[at] = from[column.position];
                nulls[at] = from_nulls[column.position];
            }
            let json = values::as_json(slot);
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            json
        }
    }

    /// Writes the new row: over the one that was found, or else as a new one.
    #[inline]
    pub fn write(&mut self) {
        let new = self.slot(Row::New);
        // SAFETY: the slots have the table's descriptor, and a default has its column's type.
        unsafe {
            let (values, nulls) = slot::values(new);
            for column in &self.unsent {
                let at = column.attribute.attnum as usize - 1;
                (values[at], nulls[at]) = if self.is_found && !column.is_reset {
                    let (found, found_nulls) = slot::values(self.slot(Row::Found));
                    (found[at], found_nulls[at])
                } else {
                    column.default(self.state)
                };
            }
            if !self.is_found && !std::mem::replace(&mut self.has_inserted, true) {
                compat::prepare_for_insert(self.result);
            }
            (*self.recheck).origslot = new;
            self.as_command(|| match self.is_found {
                true => pg_sys::ExecSimpleRelationUpdate(
                    self.result,
                    self.state,
                    self.recheck,
                    self.slot(Row::Found),
                    new,
                ),
                false => pg_sys::ExecSimpleRelationInsert(self.result, self.state, new),
            });
        }
    }

    /// Deletes the row that was found. With none, the WAL still gets the old row's deletion, which
    /// the next node needs: it is written with no index entry, unseen by decoding, and deleted at once.
    pub fn delete(&mut self) {
        // SAFETY: the slots have the table's descriptor. No snapshot ever shows the passing row.
        unsafe {
            if self.is_found {
                (*self.recheck).origslot = self.slot(Row::Found);
                return self.as_command(|| {
                    pg_sys::ExecSimpleRelationDelete(
                        self.result,
                        self.state,
                        self.recheck,
                        self.slot(Row::Found),
                    )
                });
            }
            let tuple = pg_sys::ExecFetchSlotHeapTuple(self.slot(Row::Old), false, ptr::null_mut());
            let options = pg_sys::TABLE_INSERT_NO_LOGICAL as i32;
            pg_sys::heap_insert(
                self.relation.raw,
                tuple,
                pg_sys::GetCurrentCommandId(true),
                options,
                ptr::null_mut(),
            );
            pg_sys::CommandCounterIncrement();
            pg_sys::simple_heap_delete(self.relation.raw, &raw mut (*tuple).t_self);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Runs one write with its triggers, and shows its effect to the next.
    #[inline]
    fn as_command(&self, write: impl FnOnce()) {
        // SAFETY: the calls are paired, and after an error the transaction's abort ends the query.
        unsafe {
            (*self.state).es_output_cid = pg_sys::GetCurrentCommandId(true);
            pg_sys::AfterTriggerBeginQuery();
            write();
            pg_sys::AfterTriggerEndQuery(self.state);
            pg_sys::CommandCounterIncrement();
        }
    }
}
