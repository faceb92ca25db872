//! How long the past is kept.

pub mod cap;
pub mod dead_rows;
pub mod dropped;
pub mod keep;
pub mod protection;
pub mod server;
pub mod window;
