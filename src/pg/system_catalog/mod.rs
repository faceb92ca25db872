//! The system catalogs as tables: their rows whole, and writing those.
//!
//! The server trusts these rows without any check. So a [`Row`] is made only from a tuple that the server
//! has written, and `undo/ddl` decides which of them are safe to write again.

mod description;
mod locks;
pub mod relations;
mod row;
mod write;

pub use self::description::{SystemCatalog, SystemCatalogs};
pub use self::locks::LockMode;
pub use self::row::{Address, Row};
pub use self::write::CatalogWriter;
