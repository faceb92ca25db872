//! A stream's options: the client's, overlaid with those stored for the slot.

mod declared;
mod durations;
mod expressions;
mod input;
mod parsed;
mod setting;
mod spec;
mod table;
mod wal2json;

pub use self::declared::Declared;
pub use self::input::Literals;
pub use self::parsed::{FormatName, Options, Version, Wal2jsonOptions};
pub use self::setting::{Setting, check_format, in_force};
