//! The detail and the hint of each error.

use super::kinds::Error;
use crate::model::{HOW_TO_STAND_IN, STOOD_IN_FOR};
use crate::user_text::quoted;

impl Error {
    pub fn detail(&self) -> Option<String> {
        Some(match self {
            Self::Server(error) | Self::Mesh(error) => return error.detail.clone(),
            Self::Rule(error) => error.detail.clone(),
            Self::SlotOptions { detail, .. } => detail.clone(),
            Self::InvalidOption { detail, .. } => return detail.clone(),
            Self::HeldWithNoEnd { release, .. } => format!("Nothing was consumed. {release}"),
            Self::SynchronousStandby { .. } => {
                "Every commit on this server would wait for the gate.".into()
            }
            Self::DamagedState { path, reason, .. } => format!("File \"{path}\": {reason}."),
            Self::UnconfiguredSlot { .. } => {
                "Stored options, such as a delay or a mask, do not follow a slot to another server.".into()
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
                "A transaction is pending from its commit until the slot's client confirms it, or keep lets it go."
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
            Self::Server(error) | Self::Mesh(error) => return error.hint.clone(),
            Self::NoNodeName => "Set walgate.node to a name that no other server has.".into(),
            Self::UnreadableParcel => "Install the publisher's release of walgate here.".into(),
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
            Self::UnconfiguredSlot { slot, had_masks: true, .. } => format!(
                "It had masks. Store them with walgate.configure, naming the copies that walgate.mask had \
                 covered too, or run SELECT walgate.reset('{slot}') if it needs no more than is declared."
            ),
            Self::UnconfiguredSlot { slot, .. } => format!(
                "Store its options with walgate.configure, name it in walgate.slot_options, or run \
                 SELECT walgate.reset('{slot}') if it needs none."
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
            Self::NotWalgateSlot { plugin: Some(plugin), .. } if STOOD_IN_FOR.contains(&&**plugin) => {
                format!("To have walgate answer to that name: {HOW_TO_STAND_IN}")
            }
            Self::NoSuchSlot(_) | Self::SlotDropped(_) | Self::NotWalgateSlot { .. } => {
                "The view walgate.slots lists walgate's slots.".into()
            }
            Self::SlotOfOtherDatabase(_) => "Connect to the slot's database.".into(),
            Self::InvalidatedSlot(_) => {
                "Create the slot again. If it has a client, give that a new copy of the data.".into()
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
            Self::Inexact { hint, .. } | Self::SlotOptions { hint, .. } => hint.clone(),
            Self::ReplacedPgoutput => {
                "Restore it from the server's package, and use dynamic_library_path instead.".into()
            }
            Self::InvalidArgument { hint, .. } => (*hint).into(),
            Self::BackfillRunning(_) => "Wait for that call, or cancel it and call again.".into(),
            Self::DecodingAfterRewrite(_) => {
                "Commit that first, or empty the table with DELETE. The slot has not moved.".into()
            }
            Self::AtomicCall => "It commits as it goes. Send the CALL by itself.".into(),
            Self::AlteredSinceSnapshot(_) => "Start the load again, or load this table with walgate.backfill.".into(),
            Self::RescueIsolation => "Start with BEGIN ISOLATION LEVEL READ COMMITTED.".into(),
            Self::KeptSlot(slot) => format!(
                "Look at it with walgate.peek_changes, or give a consumer a slot of its own. To end \
                 the protection, take keep out of walgate.slot_options or run SELECT walgate.reset('{slot}', 'keep');"
            ),
            Self::KeepDeclaredForConsumer(_) => {
                "Take keep out of its entry. If nobody will read it again, store keep with walgate.configure.".into()
            }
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
