//! Every error that walgate raises, each with its SQLSTATE, detail and hint.

use std::io;

use crate::model::{Lsn, Oid, Xid};
use crate::user_text::quoted;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that the server raised inside a call from walgate.
#[derive(Debug)]
pub struct ServerError {
    pub sqlstate: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

/// The value that a record failed on, as far as it is known.
#[derive(Debug, Default)]
pub struct Culprit {
    /// Such as `column "c" of table "public.t"`.
    pub place: Option<String>,
    pub xid: Option<Xid>,
}

impl std::fmt::Display for Culprit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(place) = &self.place {
            write!(f, " for {place}")?;
        }
        self.xid.map_or(Ok(()), |xid| write!(f, " in transaction {xid}"))
    }
}

/// A rule of the user's that could not be applied to a row.
#[derive(Debug)]
pub struct RuleError {
    pub option: &'static str,
    pub culprit: Culprit,
    pub sqlstate: String,
    pub detail: String,
    pub hint: String,
}

fn assignment(name: &str, value: &Option<String>) -> String {
    match value {
        Some(value) => format!("{} = {}", quoted(name), quoted(value)),
        None => quoted(name),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Server(Box<ServerError>),
    #[error("option \"{}\" failed{}", .0.option, .0.culprit)]
    Rule(Box<RuleError>),

    #[error("option {} is unknown", assignment(name, value))]
    UnknownOption { name: String, value: Option<String>, nearest: Option<&'static str> },

    #[error("invalid value {} for option {}", quoted(value), quoted(name))]
    InvalidOption { name: String, value: String, detail: Option<String>, hint: String },

    #[error("option {} needs a value", quoted(name))]
    MissingValue { name: String, hint: String },

    #[error("option {} cannot be used with format \"{format}\"", assignment(name, value))]
    OptionNotInFormat { name: String, value: Option<String>, format: &'static str, formats: String },

    #[error("invalid options for format \"pgoutput\": {reason}")]
    PgoutputOptions { reason: String },

    #[error("{held} is held at the gate of slot \"{slot}\" by {reason}, with no end")]
    HeldWithNoEnd {
        slot: String,
        held: String,
        reason: &'static str,
        upto_lsn: Lsn,
        release: String,
    },

    #[error("slot \"{slot}\" is gated or paused, but its reader matches synchronous_standby_names")]
    SynchronousStandby { slot: String },

    #[error("slot \"{slot}\" was gated while transaction {xid} was being streamed")]
    GatedWhileStreaming { slot: String, xid: Xid },

    #[error("transaction {xid} changed its replication origin while it was being streamed")]
    OriginChangedWhileStreaming { xid: Xid },

    #[error("terminating the reader of an unsent transaction because the server is shutting down")]
    ServerStopping,

    #[error("the client has ended the stream")]
    ClientGone,

    #[error("the stored state of slot \"{slot}\" is damaged")]
    DamagedState { slot: String, path: String, reason: String },

    #[error("the stored state of slot \"{slot}\" has format version {version}, which is too new")]
    NewerState { slot: String, version: u32 },

    #[error("slot \"{slot}\" was synchronized from another server and has no stored options here")]
    UnconfiguredSyncedSlot { slot: String },

    #[error("could not {action} file \"{path}\": {source}")]
    File { action: &'static str, path: String, source: io::Error },

    #[error("could not {action} the spool file of a transaction: {source}")]
    Spool { action: &'static str, source: io::Error },

    #[error("the record{0} is too large to send")]
    RecordTooLarge(Culprit),

    #[error("the record{0} cannot be converted to UTF-8")]
    NotUtf8(Culprit),

    #[error("encoding {0} has no conversion to UTF-8")]
    NoConversion(String),

    #[error("cache lookup failed for relation {0}")]
    NoSuchTable(Oid),

    #[error("this server's {0} does not have the layout that walgate was built for")]
    UnknownLayout(&'static str),

    #[error("walgate was called outside its own decoding context")]
    NoStream,

    #[error("permission denied to use walgate's functions")]
    NoReplicationPrivilege,

    #[error("permission denied to read walgate's alerts and metrics")]
    NoMonitorPrivilege,
    #[error("argument \"{0}\" must not be null")]
    NullArgument(&'static str),

    #[error("argument \"{0}\" must not contain nulls")]
    NullElement(&'static str),

    #[error("option {} has no value", quoted(.0))]
    UnpairedOption(String),

    #[error("{} is not a recent transaction ID of this server", quoted(.0))]
    InvalidXid(String),

    #[error("the function's declaration does not match the walgate library")]
    MismatchedDeclaration,

    #[error("replication slot {} does not exist", quoted(.0))]
    NoSuchSlot(String),

    #[error("replication slot \"{0}\" was dropped")]
    SlotDropped(String),

    /// With no `plugin`, it is a physical slot.
    #[error("replication slot \"{slot}\" is not a walgate slot")]
    NotWalgateSlot { slot: String, plugin: Option<String> },

    #[error("replication slot \"{0}\" was not created in this database")]
    SlotOfOtherDatabase(String),

    #[error("replication slot \"{0}\" has been invalidated")]
    InvalidatedSlot(String),

    #[error("there is no spare replication slot for looking into slot \"{0}\"")]
    NoSpareSlot(String),

    #[error("slot \"{0}\" loads another copy of the walgate library than this session has")]
    OtherCopyOfLibrary(String),

    #[error("cannot decode a slot while decoding another")]
    NestedDecoding,

    #[error("could not read the WAL: {0}")]
    UnreadableWal(String),

    #[error("slot \"{0}\" gives binary output with these options, but the function returns text")]
    BinaryOutput(String),

    #[error("transaction {xid} is not pending in slot \"{slot}\"")]
    NotPending { slot: String, xid: Xid },

    #[error("transaction {xid} has already been sent from slot \"{slot}\"")]
    AlreadySent { slot: String, xid: Xid },

    #[error("the PREPARE of transaction {xid} has already been sent from slot \"{slot}\"")]
    PrepareAlreadySent { slot: String, xid: Xid },

    #[error("transaction {xid} may be being sent from slot \"{slot}\"")]
    ReaderBusy { slot: String, xid: Xid },

    #[error("transaction {xid} has already been skipped by the reader of slot \"{slot}\"")]
    AlreadySkipped { slot: String, xid: Xid },

    /// An undo, a history, a past state or a load that could not be exact.
    #[error("{message}")]
    Inexact { message: String, detail: Option<String>, hint: String },

    #[error("invalid value {} for argument \"{name}\"", quoted(.value))]
    InvalidArgument { name: &'static str, value: String, hint: &'static str },

    #[error("permission denied {0}")]
    Denied(String),

    #[error("walgate.rescue needs the isolation level READ COMMITTED")]
    RescueIsolation,

    #[error("slot \"{0}\" has the option \"keep\", so it cannot be consumed")]
    KeptSlot(String),

    #[error("slot \"{0}\" is in use, so it cannot be given the option \"keep\"")]
    KeepInUse(String),

    #[error("another call is backfilling this table for slot \"{0}\"")]
    BackfillRunning(String),
    #[error("walgate.backfill cannot run inside a transaction block")]
    AtomicCall,
    #[error("table {0} has been altered since this transaction's snapshot was taken")]
    AlteredSinceSnapshot(String),
    #[error("out of memory")]
    OutOfMemory,
}

impl Error {
    /// For an error that is raised in the server's place, from one of its hooks.
    pub fn server(sqlstate: &str, message: String) -> Self {
        Self::Server(Box::new(ServerError {
            sqlstate: sqlstate.into(),
            message,
            detail: None,
            hint: None,
        }))
    }

    pub fn sqlstate(&self) -> &str {
        match self {
            Self::Server(error) => &error.sqlstate,
            Self::Rule(error) => &error.sqlstate,
            Self::UnknownOption { .. }
            | Self::InvalidOption { .. }
            | Self::MissingValue { .. }
            | Self::OptionNotInFormat { .. }
            | Self::PgoutputOptions { .. } => "22023",
            Self::HeldWithNoEnd { .. }
            | Self::SynchronousStandby { .. }
            | Self::GatedWhileStreaming { .. }
            | Self::OriginChangedWhileStreaming { .. }
            | Self::NewerState { .. }
            | Self::UnconfiguredSyncedSlot { .. } => "55000",
            Self::ServerStopping => "57P01",
            Self::DamagedState { .. } => "XX001",
            Self::File { source, .. } | Self::Spool { source, .. } => match source.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "53100",
                io::ErrorKind::PermissionDenied => "42501",
                _ => "58030",
            },
            Self::RecordTooLarge(_) => "54000",
            Self::NotUtf8(_) => "22021",
            Self::NoConversion(_) => "42883",
            Self::NoStream | Self::NoSuchTable(_) => "XX000",
            Self::NoReplicationPrivilege | Self::NoMonitorPrivilege | Self::Denied(_) => "42501",
            Self::NullArgument(_) | Self::NullElement(_) => "22004",
            Self::UnpairedOption(_) | Self::InvalidXid(_) | Self::InvalidArgument { .. } => "22023",
            Self::ClientGone => "08006",
            Self::NoSuchSlot(_) | Self::SlotDropped(_) => "42704",
            Self::NoSpareSlot(_) => "53400",
            Self::NestedDecoding | Self::BinaryOutput(_) => "0A000",
            Self::UnreadableWal(_) => "XX001",
            Self::MismatchedDeclaration
            | Self::UnknownLayout(_)
            | Self::NotWalgateSlot { .. }
            | Self::SlotOfOtherDatabase(_)
            | Self::InvalidatedSlot(_)
            | Self::OtherCopyOfLibrary(_)
            | Self::NotPending { .. }
            | Self::AlreadySent { .. }
            | Self::PrepareAlreadySent { .. }
            | Self::ReaderBusy { .. }
            | Self::AlreadySkipped { .. }
            | Self::KeptSlot(_)
            | Self::Inexact { .. } => "55000",
            Self::KeepInUse(_) | Self::BackfillRunning(_) => "55006",
            Self::AtomicCall => "25001",
            Self::AlteredSinceSnapshot(_) => "40001",
            Self::RescueIsolation => "25000",
            Self::OutOfMemory => "53200",
        }
    }

    pub fn detail(&self) -> Option<String> {
        Some(match self {
            Self::Server(error) => return error.detail.clone(),
            Self::Rule(error) => error.detail.clone(),
            Self::InvalidOption { detail, .. } => return detail.clone(),
            Self::HeldWithNoEnd { release, .. } => format!("Nothing was consumed. {release}"),
            Self::SynchronousStandby { .. } => {
                "Every commit on this server would wait for the gate.".into()
            }
            Self::DamagedState { path, reason, .. } => format!("File \"{path}\": {reason}."),
            Self::UnconfiguredSyncedSlot { .. } => {
                "Stored options, such as a delay, do not follow a slot to another server.".into()
            }
            Self::RecordTooLarge(_) => "A record must be under 1 GB and fit in memory.".into(),
            Self::NoReplicationPrivilege => {
                "Only superusers and roles with the REPLICATION attribute may use them.".into()
            }
            Self::NoMonitorPrivilege => {
                "Only members of pg_monitor and roles with the REPLICATION attribute may read them."
                    .into()
            }
            Self::NotWalgateSlot { plugin: None, .. } => "It is a physical slot.".into(),
            Self::NotWalgateSlot { plugin: Some(plugin), .. } => {
                format!("Its plugin is {}.", quoted(plugin))
            }
            Self::InvalidatedSlot(_) => {
                "The server has removed WAL or catalog rows that the slot needs.".into()
            }
            Self::NoSpareSlot(_) => "The function reads a temporary copy of the slot.".into(),
            Self::NotPending { .. } => {
                "A transaction is pending from its commit until the slot's client confirms it."
                    .into()
            }
            Self::PrepareAlreadySent { .. } => {
                "Without its outcome, it would stay prepared at the client.".into()
            }
            Self::ReaderBusy { .. } => {
                "The slot's reader is busy with this transaction or an earlier one.".into()
            }
            Self::Inexact { detail, .. } => return detail.clone(),
            Self::RescueIsolation => {
                "Its checks must see what was committed while it waited for its locks.".into()
            }
            _ => return None,
        })
    }

    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Server(error) => return error.hint.clone(),
Self::Rule(error) => error.hint.clone(),
            Self::UnknownOption { nearest: Some(nearest), .. } => {
                format!("The nearest known option is \"{nearest}\".")
            }
            Self::UnknownOption { nearest: None, .. } => {
                "walgate's options are listed in its manual, in docs/options.md.".into()
            }
            Self::InvalidOption { hint, .. } | Self::MissingValue { hint, .. } => hint.clone(),
            Self::OptionNotInFormat { formats, .. } => {
                format!("The option applies to these formats: {formats}.")
            }
            Self::PgoutputOptions { .. } => {
                "Give proto_version and publication_names, as this server's pgoutput takes them."
                    .into()
            }
            Self::HeldWithNoEnd { upto_lsn, .. } => format!(
                "Pass upto_lsn '{upto_lsn}' to read what comes before it, or use walgate.get_changes."
            ),
            Self::SynchronousStandby { .. } => {
                "Give the client an application_name that synchronous_standby_names does not match."
                    .into()
            }
            Self::GatedWhileStreaming { .. } => {
                "Reconnect, and the transaction will be held at the gate. Nothing is lost.".into()
            }
            Self::OriginChangedWhileStreaming { .. } => {
                "Reconnect, and the transaction will be judged at its commit. Nothing is lost."
                    .into()
            }
            Self::DamagedState { slot, .. } => format!(
                "Stop the slot's reader, run SELECT walgate.reset('{slot}'), store the options \
                 again with walgate.configure, and then start the reader."
            ),
            Self::NewerState { .. } => "Install the release of walgate that stored it.".into(),
            Self::UnconfiguredSyncedSlot { slot } => format!(
                "Store its options with walgate.configure, or run SELECT walgate.reset('{slot}') \
                 if it needs none."
            ),
            Self::File { .. } | Self::Spool { .. } => {
                "Check the free space and the permissions of the data directory, then try again. \
                 No change is lost."
                    .into()
            }
            Self::RecordTooLarge(_) => {
                "Leave the value out with max-value-size (format json) or by adding its column to \
                 those in exclude-columns, or the transaction with walgate.skip. Format wal2json 1 \
                 makes one record of a whole \
                 transaction unless write-in-chunks is on."
                    .into()
            }
            Self::NotUtf8(_) => {
                "Leave the value out by adding its column to those in exclude-columns, or the \
                 transaction with walgate.skip. Format text sends bytes as they are."
                    .into()
            }
            Self::NoConversion(_) => "Use format text or pgoutput.".into(),
            Self::NullArgument("xid") => "If it comes from array_agg, no transaction has matched.".into(),
Self::NullElement(_) => "To remove a stored option, use walgate.reset.".into(),
            Self::UnpairedOption(_) => {
                "Give names and values in pairs, such as 'delay', '5min', 'only-local', 'on'."
                    .into()
            }
            Self::InvalidXid(_) => {
                "Give it as walgate.pending, the stream or pg_current_xact_id() shows it.".into()
            }
            Self::UnknownLayout(_) => {
                "Build walgate against the headers of this server's release. Until then, a stream with \
                 no gate can run with walgate.fast_paths = off."
                    .into()
            }
            Self::MismatchedDeclaration => "Run ALTER EXTENSION walgate UPDATE.".into(),
            Self::NotWalgateSlot { plugin: Some(plugin), .. } if plugin == "wal2json" => {
                "If walgate is installed under that name, restart the slot's reader, and call \
                 this from the slot's database."
                    .into()
            }
            Self::NoSuchSlot(_) | Self::SlotDropped(_) | Self::NotWalgateSlot { .. } => {
                "The view walgate.slots lists walgate's slots.".into()
            }
            Self::SlotOfOtherDatabase(_) => "Connect to the slot's database.".into(),
            Self::InvalidatedSlot(_) => {
                "Create the slot again, and give its client a new copy of the data.".into()
            }
            Self::NoSpareSlot(_) => {
                "Drop an unused slot, or increase max_replication_slots.".into()
            }
            Self::OtherCopyOfLibrary(_) => "If walgate was just upgraded, reconnect.".into(),
            Self::BinaryOutput(_) => {
                "Use walgate.get_binary_changes or walgate.peek_binary_changes.".into()
            }
            Self::NotPending { slot, .. } => {
                format!("List the pending ones with SELECT * FROM walgate.pending('{slot}').")
            }
            Self::AlreadySent { .. } | Self::PrepareAlreadySent { .. } => {
                "While it is pending, walgate.rescue can still reverse it.".into()
            }
            Self::ReaderBusy { slot, .. } => {
                format!("Run SELECT walgate.pause('{slot}'), and try again once the slot is held.")
            }
            Self::Inexact { hint, .. } => hint.clone(),
            Self::InvalidArgument { hint, .. } => (*hint).into(),
            Self::BackfillRunning(_) => "Wait for that call, or cancel it and call again.".into(),
Self::AtomicCall => "It commits as it goes. Send the CALL by itself.".into(),
Self::AlteredSinceSnapshot(_) => "Start the load again, or load this table with walgate.backfill.".into(),
Self::RescueIsolation => "Start with BEGIN ISOLATION LEVEL READ COMMITTED.".into(),
            Self::KeptSlot(slot) => format!(
                "Look at it with walgate.peek_changes, or give a consumer a slot of its own. To end \
                 the protection: SELECT walgate.reset('{slot}', 'keep');"
            ),
            Self::KeepInUse(_) => "Create another slot for it, one that nobody reads.".into(),
            Self::ServerStopping
            | Self::ClientGone
            | Self::NoStream
            | Self::NoSuchTable(_)
            | Self::NoMonitorPrivilege
| Self::NoReplicationPrivilege
            | Self::NullArgument(_)
            | Self::NestedDecoding
            | Self::UnreadableWal(_)
            | Self::Denied(_)
            | Self::OutOfMemory
            | Self::AlreadySkipped { .. } => return None,
        })
    }
}
