//! The transactional logical messages that walgate writes for its own stream to read.
//!
//! Any role can write such a message, so its content is untrusted.

use std::fmt::Write;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::model::{Lsn, Oid};

pub const PREFIX: &std::ffi::CStr = c"walgate.note";

/// A statement or a reason is cut to this many bytes.
pub const LONGEST_TEXT: usize = 1024;

/// More than any note of walgate's own has.
const LONGEST_NOTE: usize = 16 * LONGEST_TEXT;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Note {
    /// As 0.2.0 wrote `walgate.expect`. It counts only in a transaction from before the update.
    Expect(String),
    /// Likewise for an author.
    Author(Author),
    /// The mark of `walgate.expect` starts here.
    ExpectAt(Lsn),
    /// The mark of a statement's author starts here. Other plugins are sent this, so it says no more.
    AuthorAt(Lsn),
    /// On decoding this, a slot sends the backfill's part file that the message's LSN names, if it has one.
    Backfill,
    /// The inbox has written to this table, which is shared upstream and not here. It counts only in a
    /// transaction that has a path.
    Shared(Oid),
}

/// Who ran a statement or a transaction. The text is in the form of [`crate::user_text`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub role: String,
    pub application_name: String,
    /// `None` for a Unix socket.
    pub client_addr: Option<IpAddr>,
    /// Empty if only the session is known.
    pub statement: String,
}

impl Note {
    /// JSON in ASCII, because other plugins pass a message on as text in the database's encoding.
    pub fn encode(&self) -> String {
        ascii_json(self)
    }

    /// `None` for content that is no note. Any role can write one in the forms of 0.2.0, so those count
    /// only in a transaction that `ran_under_0_2_0`.
    pub fn parse(content: &[u8], ran_under_0_2_0: impl FnOnce() -> bool) -> Option<Self> {
        let note = serde_json::from_slice(content.get(..LONGEST_NOTE).unwrap_or(content)).ok()?;
        (!matches!(note, Self::Expect(_) | Self::Author(_)) || ran_under_0_2_0()).then_some(note)
    }
}

/// JSON that is valid text in every encoding.
pub fn ascii_json(value: &impl Serialize) -> String {
    let mut ascii = String::new();
    for unit in serde_json::to_string(value).unwrap_or_default().encode_utf16() {
        match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => ascii.push(byte.into()),
            None => _ = write!(ascii, "\\u{unit:04x}"),
        }
    }
    ascii
}
