//! What the mesh needs of the server, on the side that writes: triggers, commits, and tables.

pub mod as_owner;
pub mod commit;
pub mod constraints;
mod gaps;
pub mod key;
pub mod membership;
pub mod own_table;
pub mod promotion;
pub mod subscription;
pub mod target;
pub mod trigger;
mod values;
pub mod whole_table;
pub mod worker_errors;
