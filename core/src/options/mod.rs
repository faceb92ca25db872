//! A stream's options: the client's, overlaid with those that are declared or stored for the slot.

mod choice;
mod declared;
mod durations;
mod expressions;
mod in_force;
mod input;
mod masks;
mod parsed;
mod setting;
mod spec;
mod table;
mod wal2json;

pub use self::choice::Choice;
pub use self::declared::Declared;
pub use self::in_force::{KEEP, OptionsInForce, Source};
pub use self::input::Literals;
pub use self::masks::Masks;
pub use self::parsed::{FormatName, Options, Wal2jsonOptions, Wal2jsonVersion};
pub use self::setting::{Setting, check_format};
