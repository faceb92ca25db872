//! What goes wrong around a stream, and what must hold all the same.

mod consumer_mark;
mod errors;
mod files;
mod leaks;
mod storm;

pub use self::errors::stream_to_error;
