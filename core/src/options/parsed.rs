//! The options of a stream, once they have been read.

use crate::filter::Filter;
use crate::model::Span;
use crate::policy::Conditions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatName {
    Text,
    Json,
    Wal2json,
    Pgoutput,
}

impl FormatName {
    pub const ALL: [Self; 4] = [Self::Text, Self::Json, Self::Wal2json, Self::Pgoutput];

    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Wal2json)
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
            Self::Wal2json => "wal2json",
            Self::Pgoutput => "pgoutput",
        }
    }
}

/// Parsed options. One whose default depends on the format is an `Option`.
#[derive(Default)]
pub struct Options {
    pub format: Option<FormatName>,
    pub gate: Conditions,
    pub keep: Option<Span>,
    pub filter: Filter,
    pub include_xids: Option<bool>,
    pub include_timestamp: bool,
    pub include_transaction: Option<bool>,
    pub skip_empty_xacts: Option<bool>,
    pub stream_changes: bool,
    pub force_binary: bool,
    pub include_rewrites: bool,
    pub numbers_as_strings: bool,
    pub include_relations: bool,
    pub include_authors: bool,
    pub include_schema_changes: bool,
    pub heartbeat: Option<Span>,
    pub message_size: Option<usize>,
    pub wal2json: Wal2jsonOptions,
    /// The options that pgoutput reads itself, in its own spelling.
    pub pgoutput: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wal2jsonVersion {
    /// One record for each transaction.
    One,
    /// One record for each change.
    Two,
}

#[derive(Clone)]
pub struct Wal2jsonOptions {
    pub version: Wal2jsonVersion,
    pub include_lsn: bool,
    pub include_origin: bool,
    pub include_schemas: bool,
    pub include_types: bool,
    pub include_typmod: bool,
    pub include_type_oids: bool,
    pub include_domain_data_type: bool,
    pub include_column_positions: bool,
    pub include_not_null: bool,
    pub include_default: bool,
    pub include_pk: bool,
    pub pretty_print: bool,
    pub write_in_chunks: bool,
}

impl Default for Wal2jsonOptions {
    fn default() -> Self {
        Self {
            version: Wal2jsonVersion::One,
            include_lsn: false,
            include_origin: false,
            include_schemas: true,
            include_types: true,
            include_typmod: true,
            include_type_oids: false,
            include_domain_data_type: false,
            include_column_positions: false,
            include_not_null: false,
            include_default: false,
            include_pk: false,
            pretty_print: false,
            write_in_chunks: false,
        }
    }
}
