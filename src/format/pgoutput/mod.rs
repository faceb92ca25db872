//! `format=pgoutput`: the server's own plugin decides, and its messages become walgate's records.

mod direct;
mod stream;

pub use self::stream::Pgoutput;
