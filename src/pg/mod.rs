//! All that touches the server.

pub mod array;
pub mod float;
pub mod memory;
pub mod settings;
pub mod types;
pub mod value;
pub mod varlena;
pub mod zone;
