//! The transaction that a callback is about.

use std::ffi::CStr;
use std::marker::PhantomData;

use pgrx::pg_sys;
use walgate_core::model::{Lsn, Oid, OriginId, Timestamp, Xid};

use super::compat;

#[derive(Clone, Copy)]
pub struct Txn<'a> {
    pub(in crate::pg) raw: *mut pg_sys::ReorderBufferTXN,
    _callback: PhantomData<&'a ()>,
}

impl<'a> Txn<'a> {
    /// # Safety
    /// `raw` stays valid for `'a`.
    #[inline]
    pub unsafe fn new(raw: *mut pg_sys::ReorderBufferTXN) -> Self {
        Self { raw, _callback: PhantomData }
    }

    #[inline]
    fn fields(&self) -> &pg_sys::ReorderBufferTXN {
        // SAFETY: valid for `'a`, and the server does not run while a field is read.
        unsafe { &*self.raw }
    }

    /// A subtransaction's own only when its streamed changes are aborted.
    #[inline]
    pub fn xid(self) -> Xid {
        self.fields().xid.into_inner()
    }

    pub fn top_xid(self) -> Xid {
        // SAFETY: a subtransaction's parent outlives it.
        unsafe { self.fields().toptxn.as_ref() }.map_or(self.xid(), |top| top.xid.into_inner())
    }

    #[inline]
    pub fn first_lsn(self) -> Lsn {
        Lsn(self.fields().first_lsn)
    }

    /// Where its commit, PREPARE or outcome record starts. Not known while it is in progress.
    #[inline]
    pub fn commit_lsn(self) -> Lsn {
        Lsn(self.fields().final_lsn)
    }

    /// Where that record ends.
    #[inline]
    pub fn end_lsn(self) -> Lsn {
        Lsn(self.fields().end_lsn)
    }

    /// The time that the server gives plugins: the origin's, if there is one.
    #[inline]
    pub fn reported_time(self) -> Timestamp {
        Timestamp(compat::transaction_time(self.fields()))
    }

    /// The origin of its last record so far; 0 for none.
    #[inline]
    pub fn reported_origin(self) -> OriginId {
        self.fields().origin_id
    }

    /// The position at the origin that its session named; 0 for none.
    pub fn origin_lsn(self) -> Lsn {
        Lsn(self.fields().origin_lsn)
    }

    /// The identifier of a prepared transaction; empty for any other.
    pub fn gid(self) -> &'a [u8] {
        let gid = self.fields().gid;
        // SAFETY: when set, it is a string that lives as long as the transaction.
        if gid.is_null() { b"" } else { unsafe { CStr::from_ptr(gid) }.to_bytes() }
    }

    /// Whether it has been rolled back by now, wherever the reader stands.
    pub fn has_aborted(self) -> bool {
        // SAFETY: the slot's `catalog_xmin` keeps the status of every transaction that it decodes.
        unsafe { pg_sys::TransactionIdDidAbort(self.fields().xid) }
    }

    /// Whether it has changed the catalog.
    #[inline]
    pub fn has_ddl(self) -> bool {
        self.fields().ninvalidations > 0
    }

    /// The relations whose catalog entries it changes, in its subtransactions too.
    pub fn invalidated_relations(self) -> impl Iterator<Item = Oid> + use<'a> {
        invalidated_relations(self.invalidations())
    }

    /// Whether it changes a schema, a type or an enum's labels. The tables that use those are not invalidated.
    pub fn may_change_types_or_schemas(self) -> bool {
        use pg_sys::SysCacheIdentifier::{ENUMOID, NAMESPACEOID, TYPEOID};
        // SAFETY: each message starts with an id, which is a cache's number unless it is negative.
        self.invalidations()
            .iter()
            .any(|it| [ENUMOID, NAMESPACEOID, TYPEOID].contains(&(unsafe { it.id } as _)))
    }

    /// Whether it changes a function, or what a name or an operator in an expression stands for.
    pub fn may_change_functions(self) -> bool {
        use pg_sys::SysCacheIdentifier::{CASTSOURCETARGET, NAMESPACEOID, OPEROID, PROCOID};
        let caches = [CASTSOURCETARGET, NAMESPACEOID, OPEROID, PROCOID];
        // SAFETY: as above.
        self.invalidations().iter().any(|it| caches.contains(&(unsafe { it.id } as _)))
    }

    /// Whether its invalidations so far, from the one at `checked`, leave alone all by which a table is
    /// selected: publications, the schemas with these hashes and the relations that `is_related` accepts. If so,
    /// returns their count.
    #[inline]
    pub fn leaves_selection_alone(
        self,
        checked: usize,
        schemas: &[u32],
        is_related: impl Fn(Oid) -> bool,
    ) -> Option<usize> {
        use pg_sys::SysCacheIdentifier as Cache;
        const CACHES: &[Cache::Type] = &[
            Cache::PUBLICATIONOID,
            Cache::PUBLICATIONRELMAP,
            #[cfg(not(feature = "pg14"))]
            Cache::PUBLICATIONNAMESPACEMAP,
        ];
        let unchecked = self.invalidations().get(checked..)?;
        // SAFETY: as above.
        let bears_on_it = |it: &pg_sys::SharedInvalidationMessage| match unsafe { it.id } as _ {
            // SAFETY: it is a cache's message, which has the hash of the row's key.
            Cache::NAMESPACEOID => schemas.contains(&unsafe { it.cc.hashValue }),
            cache => CACHES.contains(&cache),
        };
        let is_harmless = !unchecked.iter().any(bears_on_it)
            && !invalidated_relations(unchecked).any(|oid| oid == 0 || is_related(oid));
        is_harmless.then_some(checked + unchecked.len())
    }

    /// The memory that its changes take in the reorder buffer, with those of its subtransactions.
    #[inline]
    pub fn queued_size(self) -> usize {
        self.fields().total_size
    }

    fn invalidations(self) -> &'a [pg_sys::SharedInvalidationMessage] {
        match self.fields().ninvalidations {
            0 => &[],
            // SAFETY: there are so many, and none is added during a callback.
            count => unsafe {
                std::slice::from_raw_parts(self.fields().invalidations, count as usize)
            },
        }
    }

    /// Its own xid and those of its subtransactions.
    pub fn xids(self) -> Vec<Xid> {
        let mut xids = vec![self.xid()];
        // SAFETY: the list is circular, and each node is inside a transaction that is alive.
        unsafe {
            let head = &raw mut (*self.raw).subtxns.head;
            let mut node = (*head).next;
            while !node.is_null() && node != head {
                let child = node.byte_sub(std::mem::offset_of!(pg_sys::ReorderBufferTXN, node));
                xids.push(Self::new(child.cast()).xid());
                node = (*node).next;
            }
        }
        xids
    }

    /// Whether it wrote anything that the server decodes.
    pub fn has_snapshot(self) -> bool {
        !self.fields().base_snapshot.is_null()
    }
}

fn invalidated_relations(
    messages: &[pg_sys::SharedInvalidationMessage],
) -> impl Iterator<Item = Oid> {
    // SAFETY: each message starts with an id that tells its kind.
    messages.iter().filter_map(|message| unsafe {
        (i32::from(message.id) == pg_sys::SHAREDINVALRELCACHE_ID).then(|| message.rc.relId.to_u32())
    })
}
