//! Which transactions and boundaries a format has. Each follows the plugin that it replaces.

use walgate_core::options::{FormatName, Options};

use crate::pg::decode::compat::{PGOUTPUT_SENDS_PREPARES, TEST_DECODING_BEGINS_FOR_MESSAGES};

#[derive(Clone, Copy, Default)]
pub struct Conventions {
    pub prepares: Prepares,
    /// Whether a transaction with nothing in it is left out.
    pub skips_empty: bool,
    /// Whether a transactional message makes its transaction begin, as a change does.
    pub message_begins: bool,
    /// Whether a transaction's records have the name of its origin.
    pub names_origins: bool,
    pub lone_outcomes: LoneOutcomes,
}

/// When a prepared transaction is sent.
#[derive(Clone, Copy, Default)]
pub enum Prepares {
    /// Whole at its commit, as the format has no record for PREPARE.
    #[default]
    AtCommit,
    AtPrepare,
    /// At its PREPARE, unless its identifier has `_nodecode`, as in `test_decoding`.
    UnlessNodecode,
}

/// When COMMIT PREPARED or ROLLBACK PREPARED is sent although the PREPARE had nothing to send.
#[derive(Clone, Copy, Default)]
pub enum LoneOutcomes {
    #[default]
    Never,
    /// While walgate filters nothing.
    Unfiltered,
    /// While it filters nothing, or by `only-local` alone.
    UnlessFilteredByName,
}

impl Conventions {
    pub fn of(format: FormatName, options: &Options) -> Self {
        let skips_empty = options.skip_empty_xacts.unwrap_or(format == FormatName::Json);
        let common = Self { skips_empty, message_begins: true, ..Self::default() };
        match format {
            FormatName::Text => Self {
                prepares: Prepares::UnlessNodecode,
                message_begins: TEST_DECODING_BEGINS_FOR_MESSAGES,
                lone_outcomes: LoneOutcomes::UnlessFilteredByName,
                ..common
            },
            // With no record to say that it is only prepared, a change must wait for its commit.
            FormatName::Json if options.include_transaction == Some(false) => {
                Self { names_origins: true, ..common }
            }
            FormatName::Json => {
                Self { prepares: Prepares::AtPrepare, names_origins: true, ..common }
            }
            FormatName::Wal2json => common,
            // The mesh orders writes by commit time, which a transaction in progress does not have yet.
            FormatName::Pgoutput if options.filter.nodes.relay_to.is_some() => {
                Self { names_origins: true, ..common }
            }
            FormatName::Pgoutput if !PGOUTPUT_SENDS_PREPARES => common,
            FormatName::Pgoutput => Self {
                prepares: Prepares::AtPrepare,
                lone_outcomes: LoneOutcomes::Unfiltered,
                ..common
            },
        }
    }

    pub fn decodes_at_commit(self, gid: &[u8]) -> bool {
        match self.prepares {
            Prepares::AtCommit => true,
            Prepares::AtPrepare => false,
            Prepares::UnlessNodecode => memchr::memmem::find(gid, b"_nodecode").is_some(),
        }
    }
}
