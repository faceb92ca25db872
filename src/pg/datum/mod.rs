//! Tables, rows and values, wherever the rows come from.

pub mod array;
pub mod data;
pub mod heap;
pub mod literals;
pub mod relation;
pub mod row;
pub mod snapshot;
pub mod stored;
pub mod table;
pub mod text;
pub mod types;
pub mod value;
pub mod varlena;
pub mod zone;
