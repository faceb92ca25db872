//! Reads transactions out of each format, in a form that can be compared across formats.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;

use serde_json::Value;
use walgate_tests::Lsn;

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Text,
    Json,
    Wal2json1,
    Wal2json2,
    Pgoutput,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// `I`, `U`, `D` or `T`.
    pub action: u8,
    pub id: String,
    /// Of all the marks in the record.
    digest: u64,
}

impl Change {
    fn new(action: u8, record: &str) -> Self {
        let marks = record.split("mark:").skip(1);
        let marks: BTreeSet<_> =
            marks.map(|rest| rest.split_once(';').expect("a cut value").0).collect();
        let mut hasher = DefaultHasher::new();
        marks.hash(&mut hasher);
        let id = marks.first().copied().unwrap_or_default().into();
        Self { action: action.to_ascii_uppercase(), id, digest: hasher.finish() }
    }
}

pub struct Transaction {
    pub xid: u32,
    pub end: Lsn,
    pub changes: Vec<Change>,
}

/// Gathers one connection's records into transactions.
pub struct Assembler {
    spelling: Spelling,
    open: Option<u32>,
    changes: Vec<Change>,
    /// The blocks of transactions in progress, each change with its subtransaction.
    streamed: HashMap<u32, Vec<(u32, Change)>>,
    block: Option<u32>,
    /// A client keeps these across connections, as they are not sent again.
    prepared: HashMap<u32, Vec<Change>>,
}

impl Assembler {
    pub fn new(spelling: Spelling) -> Self {
        let (streamed, prepared) = Default::default();
        Self { spelling, open: None, changes: vec![], streamed, block: None, prepared }
    }

    pub fn reconnect(&mut self) {
        *self = Self { prepared: take(&mut self.prepared), ..Self::new(self.spelling) };
    }

    pub fn is_in_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// Returns the transaction that this record completes. A PREPARE completes an empty one.
    pub fn feed(&mut self, lsn: Lsn, data: &[u8]) -> Option<Transaction> {
        let text = &*String::from_utf8_lossy(data);
        let json = || serde_json::from_slice::<Value>(data).expect(text);
        match self.spelling {
            Spelling::Text => match text.split_once(' ').expect(text) {
                ("BEGIN", xid) => self.begin(xid.parse().unwrap()),
                ("COMMIT", _) => self.commit(lsn),
                (_, rest) => self.change(rest.split_once(": ").expect(text).1.as_bytes()[0], text),
            },
            Spelling::Json => self.feed_json(&json(), text),
            Spelling::Wal2json1 => {
                let record = json();
                self.begin(xid(&record, "xid"));
                for change in record["change"].as_array().unwrap() {
                    self.change(initial(change, "kind"), &change.to_string());
                }
                self.commit(position(&record, "nextlsn"))
            }
            Spelling::Wal2json2 => match initial(&json(), "action") {
                b'B' => self.begin(xid(&json(), "xid")),
                b'C' => self.commit(lsn),
                action => self.change(action, text),
            },
            Spelling::Pgoutput => match data[0] {
                b'B' => self.begin(u32::from_be_bytes(*data.last_chunk().unwrap())),
                b'C' => self.commit(lsn),
                b'R' => None,
                action => self.change(action, text),
            },
        }
    }

    fn feed_json(&mut self, record: &Value, text: &str) -> Option<Transaction> {
        match (record["op"].as_str().unwrap(), self.block) {
            ("begin" | "begin_prepare", _) => return self.begin(xid(record, "xid")),
            ("commit", _) => return self.commit(position(record, "end_lsn")),
            ("prepare", _) => {
                self.prepared.insert(xid(record, "xid"), take(&mut self.changes));
                return self.commit(position(record, "end_lsn"));
            }
            (outcome @ ("commit_prepared" | "rollback_prepared"), _) => {
                self.begin(xid(record, "xid"));
                let changes = self.prepared.remove(&xid(record, "xid")).expect(text);
                self.changes.extend(changes.into_iter().filter(|_| outcome == "commit_prepared"));
                return self.commit(position(record, "end_lsn"));
            }
            ("stream_start", _) => self.block = Some(xid(record, "xid")),
            ("stream_stop", _) => self.block = None,
            ("stream_abort", _) => {
                let (top, aborted) = (xid(record, "top_xid"), xid(record, "xid"));
                let changes = self.streamed.entry(top).or_default();
                changes.retain(|&(xid, _)| xid != aborted && top != aborted);
            }
            ("stream_commit", _) => {
                let changes = self.streamed.remove(&xid(record, "xid")).unwrap_or_default();
                self.begin(xid(record, "xid"));
                self.changes.extend(changes.into_iter().map(|(_, change)| change));
                return self.commit(position(record, "end_lsn"));
            }
            (_, Some(top)) => {
                let change = Change::new(initial(record, "op"), text);
                self.streamed.entry(top).or_default().push((xid(record, "xid"), change));
            }
            (_, None) => return self.change(initial(record, "op"), text),
        }
        None
    }

    fn begin(&mut self, xid: u32) -> Option<Transaction> {
        assert_eq!(self.open.replace(xid), None, "transaction {xid} begins inside another");
        None
    }

    fn change(&mut self, action: u8, record: &str) -> Option<Transaction> {
        assert!(self.open.is_some(), "a change outside a transaction: {record}");
        self.changes.push(Change::new(action, record));
        None
    }

    fn commit(&mut self, end: Lsn) -> Option<Transaction> {
        let xid = self.open.take().expect("a commit without a begin");
        Some(Transaction { xid, end, changes: take(&mut self.changes) })
    }
}

fn xid(record: &Value, key: &str) -> u32 {
    record[key].as_u64().unwrap_or_else(|| panic!("no {key} in {record}")) as u32
}

fn position(record: &Value, key: &str) -> Lsn {
    record[key].as_str().unwrap().parse().unwrap()
}

fn initial(record: &Value, key: &str) -> u8 {
    record[key].as_str().unwrap().as_bytes()[0]
}
