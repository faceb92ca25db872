//! How a stream is spelled. What to send has been decided before a format is called.

pub mod escape;
mod json;
mod text;
pub mod value;
mod wal2json;

use crate::error::Result;
use crate::model::{Action, Lsn, OriginId, Table, Timestamp};
use crate::options::{FormatName, Options};
use crate::pg::change::{Change, Message, Truncate};
use crate::pg::context::Context;
use crate::pg::output::Output;
use crate::pg::pgoutput::Pgoutput;
use crate::pg::txn::Txn;

pub fn open(name: FormatName, options: &Options, context: Context) -> Result<Box<dyn Format>> {
    Ok(match name {
        FormatName::Text => Box::new(text::Text::new(options)),
        FormatName::Json => json::open(options)?,
        FormatName::Wal2json => wal2json::open(options)?,
        FormatName::Pgoutput => Box::new(Pgoutput::load(context, &options.pgoutput)?),
    })
}

/// Writes records. Changes arrive between an opening and a closing [`Boundary`].
///
/// The catalog can be read in `change`, `truncate` and `Begin`. The other opening boundaries can
/// come late, when the server has found the transaction aborted and has left its own.
pub trait Format {
    fn traits(&self) -> Traits;

    fn boundary(&mut self, out: &mut Output, txn: Txn, boundary: Boundary) -> Result<()>;

    fn change(&mut self, out: &mut Output, txn: Txn, change: &Change) -> Result<()>;

    fn truncate(&mut self, out: &mut Output, txn: Txn, truncate: &Truncate) -> Result<()>;

    /// A message that is not transactional stands outside any boundaries, even if it has a `txn`.
    fn message(&mut self, out: &mut Output, txn: Option<Txn>, message: &Message) -> Result<()>;

    /// Whether the format carries this action on this table. Asked before the transaction opens.
    fn wants(&mut self, _table: &Table, _action: Action) -> bool {
        true
    }

    /// What the last change was written as, if it was written, for the gate's row limits.
    fn carried(&mut self, action: Action) -> Option<Action> {
        Some(action)
    }

    /// All that was written since the last opening boundary has been discarded unsent.
    fn retract(&mut self) {}

    /// Whether the format's own options drop the WAL records of this origin, which is not 0.
    fn drops_origin(&self, _origin: OriginId) -> bool {
        false
    }

    /// Whether the prepared transaction with this identifier is to be decoded at its commit.
    fn decodes_at_commit(&self, _gid: &[u8]) -> bool {
        false
    }

    /// The stream has ended without an error.
    fn shut_down(&mut self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    Begin,
    Commit,
    BeginPrepare,
    Prepare,
    CommitPrepared,
    RollbackPrepared { prepare_end_lsn: Lsn, prepare_time: Timestamp },
    StreamStart { is_first: bool },
    StreamStop,
    StreamAbort { lsn: Lsn },
    StreamCommit,
    StreamPrepare,
}

/// What a format needs of the server and of the decoder.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    pub is_binary: bool,
    /// Records are converted to UTF-8 on their way out.
    pub is_json: bool,
    /// Whether the client may be a subscription, which replies only when it is asked or idle.
    pub has_subscribers: bool,
    /// Whether changes come with their rows, and tables with their columns.
    pub reads_rows: bool,
    /// Whether it has records for PREPARE and its outcome.
    pub two_phase: bool,
    /// Whether it takes large transactions while they are in progress.
    pub streams: bool,
    pub wants_rewrites: bool,
    /// Whether a transaction with nothing in it is left out.
    pub skips_empty: bool,
    /// Whether a transactional message opens its transaction, as a change does.
    pub message_opens: bool,
    /// Whether the opening record has the name of the transaction's origin.
    pub names_origins: bool,
    pub orphans: Orphans,
}

/// When to send the outcome of a prepared transaction that had nothing to send.
#[derive(Clone, Copy, Default)]
pub enum Orphans {
    #[default]
    Never,
    /// While walgate filters nothing.
    Unfiltered,
    /// While it filters nothing, or by `only-local` alone.
    UnlessFilteredByName,
}
