//! `format=pgoutput`: the server's own plugin decides, and its messages become walgate's records.

mod direct;
mod relay;
mod stream;

pub use self::relay::Relay;
pub use self::stream::Pgoutput;
