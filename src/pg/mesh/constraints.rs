//! Foreign keys and deferrable constraints, which the server leaves to triggers that no subscription fires.
//!
//! Each is checked by the server's own function, once the whole transaction has been applied. No
//! cascade runs: the sender's has come as changes of its own.

use std::ffi::c_char;
use std::{ptr, slice};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ItemPointerData, TupleTableSlot};
use rustc_hash::FxHashMap;
use walgate_core::model::Oid;

use crate::pg::backend::latch;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;
use crate::pg::datum::relation::Relation;

unsafe extern "C-unwind" {
    fn GetSubscriptionRelState(subscription: Oid, table: Oid, lsn: *mut u64) -> c_char;
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// A new row must have its parent.
    Referencing,
    /// No row may refer to an old one.
    Referenced,
    /// A new row must not clash with another in a deferrable index.
    Unique,
}

/// One constraint, as one table's trigger for it describes it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Rule {
    kind: Kind,
    table: Oid,
    constraint: Oid,
    other_table: Oid,
    index: Oid,
}

/// The constraints of one table.
pub struct Rules(Vec<Rule>);

/// The row versions that are yet to be checked.
#[derive(Default)]
pub struct Checks(FxHashMap<Rule, Vec<ItemPointerData>>);

impl Rules {
    pub const NONE: Self = Self(Vec::new());

    pub fn of(relation: Relation) -> Self {
        // SAFETY: the relation is open, and nothing here reads the catalog, which could free its triggers.
        let triggers = unsafe {
            let Some(all) = (*relation.raw).trigdesc.as_ref() else { return Self::NONE };
            slice::from_raw_parts(all.triggers, all.numtriggers as usize)
        };
        let rule = |trigger: &pg_sys::Trigger| {
            let kind = match trigger.tgfoid.to_u32() {
                _ if trigger.tgenabled as u8 == pg_sys::TRIGGER_DISABLED => return None,
                pg_sys::F_RI_FKEY_CHECK_INS => Kind::Referencing,
                pg_sys::F_RI_FKEY_NOACTION_DEL
                | pg_sys::F_RI_FKEY_RESTRICT_DEL
                | pg_sys::F_RI_FKEY_CASCADE_DEL
                | pg_sys::F_RI_FKEY_SETNULL_DEL
                | pg_sys::F_RI_FKEY_SETDEFAULT_DEL => Kind::Referenced,
                pg_sys::F_UNIQUE_KEY_RECHECK => Kind::Unique,
                _ => return None,
            };
            trigger.tgisinternal.then(|| Rule {
                kind,
                table: relation.oid(),
                constraint: trigger.tgconstraint.to_u32(),
                other_table: trigger.tgconstrrelid.to_u32(),
                index: trigger.tgconstrindid.to_u32(),
            })
        };
        Self(triggers.iter().filter_map(rule).collect())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds what a write may have broken.
    ///
    /// # Safety
    /// The rules are `relation`'s. `old` has the stored row that was replaced, and `new` the one that was written.
    pub(super) unsafe fn note(
        &self,
        relation: Relation,
        [old, new]: [Option<*mut TupleTableSlot>; 2],
        checks: &mut Checks,
    ) {
        for rule in &self.0 {
            let mut trigger = rule.as_trigger();
            // SAFETY: the caller's promise.
            unsafe {
                let is_changed = match (rule.kind, old.zip(new)) {
                    (Kind::Unique, _) | (_, None) => true,
                    (Kind::Referencing, Some((old, new))) => {
                        pg_sys::RI_FKey_fk_upd_check_required(&mut trigger, relation.raw, old, new)
                    }
                    (Kind::Referenced, Some((old, new))) => {
                        pg_sys::RI_FKey_pk_upd_check_required(&mut trigger, relation.raw, old, new)
                    }
                };
                let slot = if rule.kind == Kind::Referenced { old } else { new };
                // A row has no position if a trigger has skipped its write.
                let tid = slot.map(|it| (*it).tts_tid).filter(|it| is_changed && it.ip_posid != 0);
                if let Some(tid) = tid {
                    checks.0.entry(*rule).or_default().push(tid);
                }
            }
        }
    }
}

impl Checks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Raises the server's error for the first constraint that is broken. A foreign key is left out
    /// while `subscription` still copies its other table, which is then at another point of the stream.
    pub fn run(self, catalog: Catalog, subscription: Option<Oid>) {
        for (rule, rows) in self.0 {
            if !subscription.is_some_and(|it| rule.awaits_copy(catalog, it)) {
                rule.check(catalog, rows);
            }
        }
    }
}

impl Rule {
    /// With all that the server's functions read of it.
    fn as_trigger(&self) -> pg_sys::Trigger {
        pg_sys::Trigger {
            tgname: c"walgate_mesh".as_ptr().cast_mut(),
            tgconstraint: self.constraint.into(),
            tgconstrrelid: self.other_table.into(),
            tgconstrindid: self.index.into(),
            ..Default::default()
        }
    }

    fn awaits_copy(&self, catalog: Catalog, subscription: Oid) -> bool {
        let is_copying = |table: Oid| {
            // SAFETY: a lookup by oids. It gives 0 for a table that the subscription lacks.
            let state = unsafe {
                pg_guard_ffi_boundary(|| GetSubscriptionRelState(subscription, table, &mut 0))
            };
            ![0, b'r'].contains(&(state as u8))
        };
        // SAFETY: a lookup by oid.
        let kind = unsafe { pg_sys::get_rel_relkind(self.other_table.into()) } as u8;
        match kind {
            b'p' => catalog.descendants(self.other_table).into_iter().any(is_copying),
            _ => self.kind != Kind::Unique && is_copying(self.other_table),
        }
    }

    fn check(&self, _: Catalog, rows: Vec<ItemPointerData>) {
        let mut trigger = self.as_trigger();
        let mut memory = MemoryContext::new(c"walgate constraint");
        // SAFETY: this follows the server's `AfterTriggerExecute`. The transaction has locked the table,
        // and its own row versions are not pruned. After an error, its abort restores the user and frees the rest.
        unsafe {
            let table = pg_sys::table_open(self.table.into(), pg_sys::NoLock as i32);
            let slot = pg_sys::table_slot_create(table, ptr::null_mut());
            let operation = match self.kind {
                Kind::Referenced => pg_sys::TRIGGER_EVENT_DELETE,
                Kind::Referencing | Kind::Unique => pg_sys::TRIGGER_EVENT_INSERT,
            };
            let mut data = pg_sys::TriggerData {
                type_: pg_sys::NodeTag::T_TriggerData,
                tg_event: operation | pg_sys::TRIGGER_EVENT_ROW,
                tg_relation: table,
                tg_trigger: &mut trigger,
                tg_trigslot: slot,
                ..Default::default()
            };
            let mut call = pg_sys::FunctionCallInfoBaseData {
                context: (&raw mut data).cast(),
                ..Default::default()
            };
            // An index's expressions are its owner's code.
            let (mut user, mut context) = (pg_sys::InvalidOid, 0);
            pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
            let restricted = context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32;
            pg_sys::SetUserIdAndSecContext((*(*table).rd_rel).relowner, restricted);
            let level = pg_sys::NewGUCNestLevel();
            pg_sys::CommandCounterIncrement();
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let fetch = (*(*table).rd_tableam).tuple_fetch_row_version;
            for mut tid in rows {
                latch::check_for_interrupts();
                let any = &raw mut pg_sys::SnapshotAnyData;
                if fetch.is_some_and(|fetch| {
                    pg_guard_ffi_boundary(|| fetch(table, &mut tid, any, slot))
                }) {
                    memory.run(|| match self.kind {
                        Kind::Referencing => pg_sys::RI_FKey_check_ins(&mut call),
                        Kind::Referenced => pg_sys::RI_FKey_noaction_del(&mut call),
                        Kind::Unique => pg_sys::unique_key_recheck(&mut call),
                    });
                    memory.reset();
                }
            }
            pg_sys::PopActiveSnapshot();
            pg_sys::AtEOXact_GUC(false, level);
            pg_sys::SetUserIdAndSecContext(user, context);
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            pg_sys::table_close(table, pg_sys::NoLock as i32);
        }
    }
}
