//! Every error that walgate raises, with its message and SQLSTATE.

use std::io;

use crate::model::{Lsn, Oid, TableName, Xid};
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

fn value_for(name: &str, value: &str) -> String {
    match may_have_secret(name) {
        true => format!("for option {}", quoted(name)),
        false => format!("{} for option {}", quoted(value), quoted(name)),
    }
}

/// Whether an option's value must stay out of messages, which reach the server's log.
pub fn may_have_secret(option: &str) -> bool {
    option.trim_ascii().eq_ignore_ascii_case("replace")
}

fn assignment(name: &str, value: &Option<String>) -> String {
    match value.as_ref().filter(|_| !may_have_secret(name)) {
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

    #[error("option {} is unknown", assignment(name, &value.clone().filter(|_| !nearest.is_some_and(may_have_secret))))]
    UnknownOption { name: String, value: Option<String>, nearest: Option<&'static str> },

    #[error("invalid value {}", value_for(name, value))]
    InvalidOption { name: String, value: String, detail: Option<String>, hint: String },

    #[error("option {} needs a value", quoted(name))]
    MissingValue { name: String, hint: String },

    #[error("option {} cannot be used with format \"{format}\"", assignment(name, value))]
    OptionNotInFormat { name: String, value: Option<String>, format: &'static str, formats: String },

    #[error("invalid options for format \"pgoutput\": {reason}")]
    PgoutputOptions { reason: String },

    #[error("the setting \"walgate.slot_options\" cannot be read")]
    SlotOptions { detail: String, hint: String },

    #[error("the server's own pgoutput library has been replaced by walgate")]
    ReplacedPgoutput,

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

    #[error("slot \"{slot}\" {origin} and has no stored options here")]
    UnconfiguredSlot { slot: String, origin: &'static str, had_masks: bool },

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

    #[error("cannot decode a slot in a transaction that has truncated or rewritten {0}")]
    DecodingAfterRewrite(TableName),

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

    #[error("slot \"{0}\" may have a consumer, so walgate.slot_options cannot give it \"keep\"")]
    KeepDeclaredForConsumer(String),

    #[error("another call is backfilling this table for slot \"{0}\"")]
    BackfillRunning(String),
    #[error("walgate.backfill cannot run inside a transaction block")]
    AtomicCall,
    #[error("table {0} has been altered since this transaction's snapshot was taken")]
    AlteredSinceSnapshot(String),
    #[error("this server has no node name")]
    NoNodeName,
    #[error("a row of walgate_mesh.inbox cannot be read")]
    UnreadableParcel,
    /// What the mesh refuses to do, since the nodes could come to differ.
    #[error("{}", .0.message)]
    Mesh(Box<ServerError>),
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

    /// For a refusal that no caller needs to tell from others.
    pub fn refusal(sqlstate: &str, message: String, hint: &str) -> Self {
        let hint = Some(hint.into());
        Self::Server(Box::new(ServerError {
            sqlstate: sqlstate.into(),
            message,
            detail: None,
            hint,
        }))
    }

    pub fn mesh(message: String, detail: Option<String>, hint: &str) -> Self {
        Self::Mesh(Box::new(ServerError {
            sqlstate: "55000".into(),
            message,
            detail,
            hint: Some(hint.into()),
        }))
    }

    pub fn sqlstate(&self) -> &str {
        match self {
            Self::Server(error) | Self::Mesh(error) => &error.sqlstate,
            Self::UnreadableParcel => "08P01",
            Self::Rule(error) => &error.sqlstate,
            Self::UnknownOption { .. }
            | Self::InvalidOption { .. }
            | Self::MissingValue { .. }
            | Self::OptionNotInFormat { .. }
            | Self::SlotOptions { .. }
            | Self::PgoutputOptions { .. } => "22023",
            Self::HeldWithNoEnd { .. }
            | Self::SynchronousStandby { .. }
            | Self::GatedWhileStreaming { .. }
            | Self::OriginChangedWhileStreaming { .. }
            | Self::NewerState { .. }
            | Self::UnconfiguredSlot { .. } => "55000",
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
            | Self::NoNodeName
            | Self::ReplacedPgoutput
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
            Self::KeepInUse(_) | Self::KeepDeclaredForConsumer(_) | Self::BackfillRunning(_) => {
                "55006"
            }
            Self::AtomicCall | Self::DecodingAfterRewrite(_) => "25001",
            Self::AlteredSinceSnapshot(_) => "40001",
            Self::RescueIsolation => "25000",
            Self::OutOfMemory => "53200",
        }
    }
}
