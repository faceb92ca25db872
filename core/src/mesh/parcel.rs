//! The value of a row of the inbox: a format version, a header, and any number of pgoutput's messages.
//!
//! The header and each message follow their length. A parcel describes each relation that it uses, and
//! a shared table's description is followed, within that message, by its shape.

use serde::{Deserialize, Serialize};

use super::path::Hop;
use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::model::{Timestamp, Xid};
use crate::protocol::Reader;

const FORMAT_VERSION: u8 = 1;

/// The kind of a message that pgoutput does not have. Its body is the id of a relation that is not
/// shared on the sender, and whose changes follow outside the parcel. The id can be followed by
/// 8 bytes: the least number of its rows that the transaction will have updated by its commit.
pub const UNSHARED: u8 = b'u';
/// Another such. Its body is the [`super::Restatement`] that the next change is.
pub const RESTATED: u8 = b'v';
/// Another such. Its body is the schema and the name of a shared table, with a zero byte between them.
/// The sender's publications have left out a change to it.
pub const WITHHELD: u8 = b'w';

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// From the first node to the sender. It is never empty.
    pub path: Vec<Hop>,
    /// The node that the sender takes the subscriber for.
    pub to: String,
    /// What the sender's `walgate.skip` would be given for this transaction.
    pub slot: String,
    pub xid: Xid,
    /// The sender's. A failover changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<u32>,
    /// When that timeline began, or later. `None` for the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promoted_at: Option<Timestamp>,
}

pub struct Parcel<'a> {
    pub header: Header,
    messages: Reader<'a>,
}

impl<'a> Parcel<'a> {
    pub fn start(parcel: &mut Buffer, header: &Header) {
        parcel.push(FORMAT_VERSION);
        Self::add(parcel, &serde_json::to_vec(header).unwrap_or_default());
    }

    #[inline]
    pub fn add(parcel: &mut Buffer, message: &[u8]) {
        parcel.extend(&(message.len() as u32).to_be_bytes());
        parcel.extend(message);
    }

    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let mut messages = Reader(bytes);
        let header =
            messages.byte().filter(|&it| it == FORMAT_VERSION).and_then(|_| messages.counted());
        let header = header.and_then(|it| serde_json::from_slice::<Header>(it).ok());
        Ok(Self {
            header: header.filter(|it| !it.path.is_empty()).ok_or(Error::UnreadableParcel)?,
            messages,
        })
    }

    /// The next message's kind and body.
    pub fn next_message(&mut self) -> Result<Option<(u8, &'a [u8])>> {
        if self.messages.0.is_empty() {
            return Ok(None);
        }
        let (&kind, body) =
            self.messages.counted().and_then(<[u8]>::split_first).ok_or(Error::UnreadableParcel)?;
        Ok(Some((kind, body)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Lsn;

    const VERSION_1: &[u8] = b"\x01\0\0\0\x44{\"path\":[{\"node\":\"a\",\"lsn\":1,\"time\":2}],\"to\":\"b\",\"slot\":\"s\",\"xid\":3}\0\0\0\x02Ix";

    #[test]
    fn format_version_1_is_written_and_opens_and_no_part_of_it_does() {
        let path = vec![Hop { node: "a".into(), lsn: Lsn(1), time: Timestamp(2) }];
        let (header, mut written) = (
            Header {
                path,
                to: "b".into(),
                slot: "s".into(),
                xid: 3,
                timeline: None,
                promoted_at: None,
            },
            Buffer::default(),
        );
        Parcel::start(&mut written, &header);
        Parcel::add(&mut written, b"Ix");
        assert_eq!(
            written.as_slice().escape_ascii().to_string(),
            VERSION_1.escape_ascii().to_string()
        );
        let mut parcel = Parcel::open(VERSION_1).unwrap();
        assert_eq!(
            (parcel.next_message().unwrap(), &parcel.header),
            (Some((b'I', &b"x"[..])), &header)
        );
        for length in 0..VERSION_1.len() {
            assert!(!matches!(
                Parcel::open(&VERSION_1[..length]).and_then(|mut it| it.next_message()),
                Ok(Some(_))
            ));
        }
    }
}
