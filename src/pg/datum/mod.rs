//! Tables, rows and values, wherever the rows come from.

pub mod array;
pub mod cast;
pub mod counter;
pub mod data;
pub(super) mod evaluate;
pub mod filling;
pub mod heap;
pub mod kept_file;
pub mod labels;
pub mod lender;
pub mod literals;
pub mod printer;
pub mod relation;
pub mod row;
pub mod row_type;
pub mod stored;
pub mod table;
pub mod tuple;
pub mod tuple_store;
pub mod types;
pub mod value;
pub mod varlena;
pub mod versions;
pub mod zone;
