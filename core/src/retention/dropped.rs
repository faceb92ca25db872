//! The entries of the ledger of dropped files, and how they are spelled as security labels.

use serde::{Deserialize, Serialize};

use super::cap::Bound;
use crate::model::{Lsn, Oid, RelFileNode, Timestamp};

/// So many keep a row below the size at which the server would TOAST it.
const FILES_PER_LABEL: usize = 40;

/// Stands for `CREATE DATABASE`, which can copy its template's kept files.
pub const COPIES: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File {
    /// Its tablespace is 0 for the database's default, which can change.
    pub node: RelFileNode,
    /// 0 for a truncated file that had no pages, and is gone.
    pub bytes: u64,
}

impl File {
    pub fn is_on_disk(&self) -> bool {
        self.bytes > 0
    }
}

/// Why files went before their time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    Cap(Bound),
    /// They were in the way of `DROP TABLESPACE` or `ALTER DATABASE … SET TABLESPACE`.
    Tablespace,
}

impl Loss {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Cap(bound) => bound.name(),
            Self::Tablespace => "a change of tablespaces",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Cap(Bound::KeepSize) => "To keep more, raise walgate.keep_size.",
            Self::Cap(_) => {
                "To keep more, make room on the disk, or set a larger walgate.keep_size."
            }
            Self::Tablespace => "Only a backup has them now.",
        }
    }
}

/// What one transaction has dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub database: Oid,
    /// [`COPIES`] if no transaction of this database dropped them.
    pub xid: u64,
    /// Both are from just before the commit, or before `PREPARE TRANSACTION`.
    pub time: Timestamp,
    pub lsn: Lsn,
    pub was_prepared: bool,
    pub loss: Option<Loss>,
    pub files: Vec<File>,
}

type Label = (i64, u64, bool, Option<Loss>, Vec<(Oid, Oid, u64)>);

impl Entry {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    pub fn on_disk(&self) -> impl Iterator<Item = RelFileNode> {
        self.files.iter().filter(|file| file.is_on_disk()).map(|file| file.node)
    }

    /// The provider and the label of each of its rows. An entry with nothing to tell has none.
    pub fn labels(&self) -> Vec<(String, String)> {
        let only_loss = (self.files.is_empty() && self.loss.is_some()).then_some(&[][..]);
        let parts = self.files.chunks(FILES_PER_LABEL).chain(only_loss).enumerate();
        Vec::from_iter(parts.map(|(part, files)| {
            let files = files.iter().map(|it| (it.node.tablespace, it.node.number, it.bytes));
            let label: Label =
                (self.time.0, self.lsn.0, self.was_prepared, self.loss, files.collect());
            let provider = format!("walgate {} {} {part}", self.database, self.xid);
            (provider, serde_json::to_string(&label).unwrap_or_default())
        }))
    }

    /// The part of an entry that one row has. `None` for another provider's label.
    pub fn from_label(provider: &[u8], label: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(provider).ok()?.strip_prefix("walgate ")?.split(' ');
        let (database, xid) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let (time, lsn, was_prepared, loss, files): Label = serde_json::from_slice(label).ok()?;
        let files = Vec::from_iter(files.into_iter().map(|(tablespace, number, bytes)| File {
            node: RelFileNode { tablespace, number },
            bytes,
        }));
        let (time, lsn) = (Timestamp(time), Lsn(lsn));
        Some(Self { database, xid, time, lsn, was_prepared, loss, files })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_labels_are_not_toasted_and_read_back() {
        let node = RelFileNode { tablespace: Oid::MAX, number: Oid::MAX };
        let entry = Entry {
            database: Oid::MAX,
            xid: u64::MAX,
            time: Timestamp(i64::MAX),
            lsn: Lsn(u64::MAX),
            was_prepared: false,
            loss: Some(Loss::Cap(Bound::KeepSize)),
            files: vec![File { node, bytes: 1 << 47 }; 100],
        };
        let mut files = vec![];
        for (provider, label) in entry.labels() {
            assert!(provider.len() + label.len() < 1900);
            let part = Entry::from_label(provider.as_bytes(), label.as_bytes()).unwrap();
            files.extend(&part.files);
            assert_eq!(Entry { files: entry.files.clone(), ..part }, entry);
        }
        assert_eq!(entry.files, files);
        assert_eq!(Entry::from_label(b"selinux", b"[1,2,false,null,[]]"), None);
    }
}
