//! The nodes that each transaction has passed.
//!
//! The inbox stores a path as the first change of the transaction that it arrives with, so it is known
//! before BEGIN is written. It is a row, because any role could forge a logical message.

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, COPIED, Hop, NodeFilter, Restatement};
use walgate_core::model::{Action, OriginId, OriginNames, Xid};
use walgate_core::note::Note;
use walgate_core::user_text;

use crate::pg::backend::{note, setting};
use crate::pg::decode::change::RawChange;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::{historic, record};
use crate::pg::slot::wal;
use crate::pg::xlog::cluster;

/// The server forgets some streamed transactions without a callback.
const SWEEP_ABOVE: usize = 256;

#[derive(Default)]
pub struct Paths {
    /// This node's name, if the filter needs it.
    pub node: String,
    stored: FxHashMap<Xid, Vec<Hop>>,
    /// What the next change to its table is.
    pub restatement: Option<Restatement>,
    /// Whether the current transaction is sent only for the restatements in it that return.
    pub is_revived: bool,
}

impl Paths {
    pub fn new(node: String) -> Self {
        Self { node, ..Self::default() }
    }

    /// For the first change of a transaction that has an origin. Returns whether that is its path.
    pub fn take(&mut self, context: Context, xid: Xid, raw: RawChange) -> Result<bool> {
        let name = raw.relation().name();
        let is_path = raw.action() == Action::Insert
            && mesh::is_own_table(&name)
            && name.table == mesh::PATHS.as_bytes();
        let Some(json) = raw.tuples()[1].filter(|_| is_path).and_then(|it| it.last_json()) else {
            return Ok(false);
        };
        if self.stored.len() > SWEEP_ABOVE {
            self.stored.retain(|&xid, _| record::is_open(context, xid));
        }
        let path = serde_json::from_str(&user_text::from_bytes(json))
            .map_err(|_| Error::UnreadableParcel)?;
        self.stored.insert(xid, path);
        Ok(true)
    }

    #[inline]
    pub fn forget(&mut self, xid: Xid) {
        (self.restatement, self.is_revived) = (None, false);
        if !self.stored.is_empty() {
            self.stored.remove(&xid);
        }
    }

    pub fn stored(&self, xid: Xid) -> Option<&[Hop]> {
        self.stored.get(&xid).map(Vec::as_slice)
    }

    pub fn is_kept(
        &self,
        context: Context,
        filter: &NodeFilter,
        (xid, origin): (Xid, OriginId),
    ) -> bool {
        if let Some(path) = self.stored(xid).filter(|_| origin != 0) {
            return filter.keeps(&Vec::from_iter(path.iter().map(|hop| &*hop.node)), &self.node);
        }
        let subscription = historic::origin_names(context, origin)
            .subscription
            .map(|it| user_text::from_bytes(&it));
        filter.keeps(subscription.as_deref().as_slice(), &self.node)
    }
}

/// A promoted standby can be behind what a link's subscriber has applied. The server would then pass
/// over every transaction up to there, and nothing would show the new timeline.
pub fn require_reached(context: Context) -> Result<()> {
    if !context.starts_beyond(wal::end()) {
        return Ok(());
    }
    // A standby that let the link wait here could be promoted meanwhile.
    let (detail, hint) = match wal::is_standby() {
        true => ("This standby has yet to replay that far.", "The subscription will try again."),
        false => (
            "This server has failed over or been restored.",
            "On the subscriber, call walgate_mesh.mend for the subscription.",
        ),
    };
    Err(Error::mesh(
        format!(
            "the subscriber of slot \"{}\" has applied more WAL than this server has",
            context.slot_name()
        ),
        Some(detail.into()),
        hint,
    ))
}

/// Only a transaction can tell a link's subscriber of a failover, and a promoted server may have no writers.
/// So a link that starts there gives itself an empty one.
pub fn announce_timeline() {
    if cluster::timeline() > 1 && !wal::is_standby() {
        // A synchronous standby may be gone, or be this very subscriber.
        setting::set_for_session(c"synchronous_commit", c"local");
        // The server decodes no transaction that has written nothing. This note names no table.
        note::write(&Note::Shared(0));
    }
}

/// What an entry of the table `restatements` says, if the change inserts one.
#[inline]
pub fn restatement(raw: RawChange) -> Result<Option<Restatement>> {
    let is_entry = raw.relation().is_named(mesh::RESTATEMENTS)
        && raw.action() == Action::Insert
        && mesh::is_own_table(&raw.relation().name());
    let json = || raw.tuples()[1].and_then(|it| it.last_json()).unwrap_or_default();
    is_entry.then(|| Restatement::parse(json())).transpose()
}

/// The path of a transaction that a subscription has brought from a server with no mesh. Any other
/// origin is this server's own affair, and gives none.
pub fn from_subscription(txn: Txn, names: &OriginNames) -> Vec<Hop> {
    let hop = |name: &Vec<u8>| Hop {
        node: user_text::from_bytes(name),
        lsn: txn.origin_lsn(),
        // Only a table's first copy is committed with no position.
        time: if txn.origin_lsn().0 == 0 { COPIED } else { txn.reported_time() },
    };
    names.subscription.iter().map(hop).collect()
}
