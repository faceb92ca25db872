//! How records are spelled. What to send has been decided before a format is called.

mod event;
mod json;
mod pgoutput;
mod text;
pub mod value;
mod wal2json;

use walgate_core::options::{FormatName, Options};

pub use self::event::{
    Authorship, Change, ColumnShape, Fill, Format, Load, Origin, SchemaChange, Shape, Step,
    Transaction, Truncate,
};
pub use self::json::{Json, heartbeat};
pub use self::pgoutput::{Pgoutput, Relay};

/// `None` for pgoutput, which spells the server's own structures in place of plain events.
pub fn open(name: FormatName, options: &Options, skips_empty: bool) -> Option<Box<dyn Format>> {
    Some(match name {
        FormatName::Text => Box::new(text::Text::new(options, skips_empty)),
        FormatName::Json => Box::new(json::Json::new(options)),
        FormatName::Wal2json => wal2json::open(options, skips_empty),
        FormatName::Pgoutput => return None,
    })
}
