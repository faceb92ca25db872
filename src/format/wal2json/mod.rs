//! `format=wal2json`: byte for byte what wal2json writes, except where that is invalid or wrong.

mod column;
mod config;
mod message;
mod syntax;
mod v1;
mod v2;

use walgate_core::options::{Options, Wal2jsonVersion};

use self::config::Config;
use super::event::Format;

pub fn open(options: &Options, skips_empty: bool) -> Box<dyn Format> {
    let config = Config::new(options, skips_empty);
    match config.own.version {
        Wal2jsonVersion::One => Box::new(v1::Version1::new(config)),
        Wal2jsonVersion::Two => Box::new(v2::Version2::new(config)),
    }
}
