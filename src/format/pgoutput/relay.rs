//! `relay-to`: rows for the subscriber's inbox, added to pgoutput's messages.
//!
//! A subscription ignores logical messages, but hands a row to its table's trigger. So a transaction
//! starts with a row that has its path, and the changes to shared tables travel inside such rows.

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::buffer::Buffer;
use walgate_core::error::{Culprit, Error, Result};
use walgate_core::mesh::{self, Header, Hop, Parcel, Restatement};
use walgate_core::model::Oid;
use walgate_core::protocol::{self, Reader};

use crate::format::event::Transaction;
use crate::output::Output;
use crate::pg::backend::encoding;
use crate::pg::catalog::oids::BYTEAOID;
use crate::pg::datum::relation::Relation;
use crate::pg::mesh::promotion;
use crate::pg::xlog::cluster;

/// What the stream calls the inbox. No table has this oid, and a subscriber goes by the name.
const INBOX_ID: Oid = 1;
/// The subscriber sets itself up once for each parcel, which costs little beside this much.
const FULL_PARCEL: usize = 64 << 10;

pub struct Relay {
    node: String,
    /// For the current transaction.
    header: Header,
    is_path_sent: bool,
    /// Whether the server has been promoted, and none of its own transactions has said so in this stream.
    is_timeline_untold: bool,
    /// The tables that are shared upstream, as far as the current transaction has said.
    shared_upstream: FxHashSet<Oid>,
    /// For each table that is not shared, each first node and the period in which the subscriber was last told of it.
    announced: FxHashMap<Oid, Vec<(String, i64)>>,
    parcel: Buffer,
    /// Each relation's last Relation message, and those that the parcel has.
    relations: FxHashMap<Oid, Vec<u8>>,
    in_parcel: Vec<Oid>,
    is_inbox_described: bool,
    /// The message that says which restatement the current change is.
    restatement: Option<Vec<u8>>,
    /// The message for each shared table of which the publications have left out a change in this transaction.
    withheld: FxHashMap<Oid, Vec<u8>>,
    /// For each table that is not shared, how many updates of this transaction name their row by its old values.
    updates: FxHashMap<Oid, u64>,
    /// The table of the update that was told along with the path.
    told_update: Option<Oid>,
}

impl Relay {
    pub fn new(node: String, to: String, slot: String) -> Result<Self> {
        if mesh::is_same_node(&node, &to) {
            return Err(Error::InvalidOption {
                name: "relay-to".into(),
                value: to,
                detail: Some("That is this server's own walgate.node.".into()),
                hint: "Give each server a walgate.node of its own, and name the subscriber's here."
                    .into(),
            });
        }
        Ok(Self {
            node,
            header: Header { path: vec![], to, slot, xid: 0, timeline: None, promoted_at: None },
            is_path_sent: false,
            is_timeline_untold: false,
            shared_upstream: FxHashSet::default(),
            announced: FxHashMap::default(),
            parcel: Buffer::default(),
            relations: FxHashMap::default(),
            in_parcel: vec![],
            is_inbox_described: false,
            restatement: None,
            withheld: FxHashMap::default(),
            updates: FxHashMap::default(),
            told_update: None,
        })
    }

    pub fn begin(&mut self, txn: Transaction) {
        let (mut path, given_time) = txn.origin.map_or((vec![], None), |it| (it.path, it.time));
        // The first time must be the one that this server keeps as the commit's timestamp.
        let time = given_time.filter(|_| path.is_empty()).unwrap_or(txn.local_time);
        path.push(Hop { node: self.node.clone(), lsn: txn.commit_lsn, time });
        self.header.path = path;
        self.header.xid = txn.xid;
        let timeline = cluster::timeline();
        if self.header.timeline.replace(timeline) != Some(timeline) {
            self.header.promoted_at = promotion::time_of(timeline);
            self.is_timeline_untold = timeline > 1;
        }
        self.is_path_sent = false;
    }

    pub fn note_shared(&mut self, table: Oid) {
        self.shared_upstream.insert(table);
    }

    #[inline]
    pub fn is_shared(&self, relation: Relation) -> bool {
        relation.has_trigger(mesh::SHARED_TRIGGER) || self.shared_upstream.contains(&relation.oid())
    }

    pub fn note_relation(&mut self, id: Oid, message: &[u8]) {
        self.relations.insert(id, message.into());
        self.in_parcel.retain(|&known| known != id);
    }

    /// Takes an Insert, Update or Delete message in place of sending it.
    #[inline]
    pub fn take_row(&mut self, out: &mut Output, table: Relation, message: &[u8]) -> Result<()> {
        self.start_parcel();
        if let Some(id) = Reader(&message[1..]).oid() {
            // A partition may be sent as its root.
            let shape =
                || table.trigger_argument(mesh::SHAPE_TRIGGER).filter(|_| id == table.oid());
            self.describe(id, || shape().map(encoding::for_client));
        }
        if let Some(restatement) = self.restatement.take() {
            Parcel::add(&mut self.parcel, &restatement);
        }
        Parcel::add(&mut self.parcel, message);
        if self.parcel.len() >= FULL_PARCEL { self.flush(out) } else { Ok(()) }
    }

    /// For each change, before it is sent or left out.
    #[inline]
    pub fn note_restatement(&mut self, restatement: Option<&Restatement>) {
        self.restatement = restatement.map(|it| [vec![mesh::RESTATED], it.encode()].concat());
    }

    /// For a change that the publications have left out or altered. The subscriber stops if it shares the table.
    #[inline]
    pub fn note_withheld(&mut self, table: Relation) {
        if self.is_shared(table) {
            self.withheld.entry(table.oid()).or_insert_with(|| {
                let name = table.name();
                let [schema, name] = [name.schema, name.table].map(encoding::for_client);
                [vec![mesh::WITHHELD], schema, vec![0], name].concat()
            });
        }
    }

    /// Whether the transaction is sent even if it has no change.
    pub fn has_news(&self) -> bool {
        !self.withheld.is_empty() || self.tells_timeline()
    }

    /// Another node's transaction does not, as its subscriber would take it to have arrived.
    fn tells_timeline(&self) -> bool {
        self.is_timeline_untold && self.header.path.len() == 1
    }

    /// The subscriber refuses it if one of the tables is shared there.
    pub fn announce_truncation(&mut self, message: &[u8]) {
        self.add(message, protocol::truncated_relations(&message[1..]));
    }

    /// For a row of a table that is not shared here. The subscriber refuses it if it is shared there.
    #[inline]
    pub fn announce_unshared(&mut self, id: Oid) {
        let first = &self.header.path[0];
        let period = first.period();
        let told = self.announced.entry(id).or_default();
        if !told.iter().any(|it| it.1 == period && it.0 == first.node)
            && self.relations.contains_key(&id)
        {
            told.retain(|it| it.0 != first.node);
            told.push((first.node.clone(), period));
            self.add(&[&[mesh::UNSHARED], &id.to_be_bytes()[..]].concat(), [id]);
        }
    }

    /// For an update of a table that is not shared, if it has an old row. A subscription drops one
    /// whose row has changed there, so the subscriber is told how many to expect by the commit.
    #[inline]
    pub fn count_update(&mut self, id: Oid) {
        *self.updates.entry(id).or_default() += 1;
        // A transaction of one update then needs no second parcel.
        if !self.is_path_sent {
            self.told_update = Some(id);
            self.tell_updates(id, 1);
        }
    }

    fn tell_updates(&mut self, id: Oid, count: u64) {
        if self.relations.contains_key(&id) {
            let message = [&[mesh::UNSHARED], &id.to_be_bytes()[..], &count.to_be_bytes()[..]];
            self.add(&message.concat(), [id]);
        }
    }

    /// For a change that is about to be sent as it is.
    #[inline]
    pub fn make_way(&mut self, out: &mut Output) -> Result<()> {
        if !self.is_path_sent && self.parcel.is_empty() {
            Parcel::start(&mut self.parcel, &self.header);
        }
        self.flush(out)
    }

    pub fn commit(&mut self, out: &mut Output) -> Result<()> {
        self.shared_upstream.clear();
        std::mem::take(&mut self.withheld).values().for_each(|message| self.add(message, []));
        let told = self.told_update.take();
        for (id, count) in std::mem::take(&mut self.updates) {
            if (Some(id), count) != (told, 1) {
                self.tell_updates(id, count);
            }
        }
        if self.tells_timeline() {
            self.is_timeline_untold = false;
            return self.make_way(out);
        }
        self.flush(out)
    }

    pub fn retract(&mut self) {
        self.updates.clear();
        self.told_update = None;
        self.is_inbox_described = false;
        self.announced.clear();
        self.withheld.clear();
        self.parcel.clear();
        self.shared_upstream.clear();
    }

    #[inline]
    fn add(&mut self, message: &[u8], relations: impl IntoIterator<Item = Oid>) {
        self.start_parcel();
        relations.into_iter().for_each(|id| self.describe(id, || None));
        Parcel::add(&mut self.parcel, message);
    }

    #[inline]
    fn start_parcel(&mut self) {
        if self.parcel.is_empty() {
            Parcel::start(&mut self.parcel, &self.header);
            self.in_parcel.clear();
        }
    }

    #[inline]
    fn describe(&mut self, id: Oid, shape: impl FnOnce() -> Option<Vec<u8>>) {
        if !self.in_parcel.contains(&id)
            && let Some(description) = self.relations.get(&id)
        {
            Parcel::add(
                &mut self.parcel,
                &[&description[..], &shape().unwrap_or_default()].concat(),
            );
            self.in_parcel.push(id);
        }
    }

    #[inline]
    fn flush(&mut self, out: &mut Output) -> Result<()> {
        if self.parcel.overflowed() {
            return Err(Error::RecordTooLarge(Culprit::default()));
        } else if self.parcel.is_empty() {
            return Ok(());
        } else if !std::mem::replace(&mut self.is_inbox_described, true) {
            describe_inbox(out.start_partial());
            out.send()?;
        }
        // A subscriber takes a binary value whether or not it has asked for those.
        let record = out.start_partial();
        record.push(b'I');
        record.extend(&INBOX_ID.to_be_bytes());
        record.extend(b"N\0\x01b");
        Parcel::add(record, self.parcel.as_slice());
        self.parcel.clear();
        self.parcel.shrink();
        self.is_path_sent = true;
        out.send()
    }
}

/// A table with no replica identity and one column, which has no type modifier.
fn describe_inbox(record: &mut Buffer) {
    record.push(b'R');
    record.extend(&INBOX_ID.to_be_bytes());
    record.extend(format!("{}\0{}\0n\0\x01\0parcel\0", mesh::SCHEMA, mesh::INBOX).as_bytes());
    record.extend(&BYTEAOID.to_be_bytes());
    record.extend(&(-1_i32).to_be_bytes());
}
