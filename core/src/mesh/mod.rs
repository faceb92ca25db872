//! What the nodes of a mesh agree on: paths, the order of writes, and the rows of the inbox.

mod mapping;
mod nodes;
mod parcel;
mod path;
mod restatement;
mod shape;

pub use self::mapping::{Gap, Mapping, Mismatch};
pub use self::nodes::{NodeFilter, NodeList, is_same_node};
pub use self::parcel::{Header, Parcel, RESTATED, UNSHARED, WITHHELD};
pub use self::path::{COPIED, Hop, WriteVersion};
pub use self::restatement::Restatement;
pub use self::shape::Shape;
use crate::model::TableName;

pub const SCHEMA: &str = "walgate_mesh";
pub const INBOX: &str = "inbox";
pub const PATHS: &str = "paths";
pub const TOMBSTONES: &str = "tombstones";
pub const CONFLICTS: &str = "conflicts";
pub const HORIZON: &str = "horizon";
pub const RESTATEMENTS: &str = "restatements";
pub const VERSIONS: &str = "versions";
pub const ARRIVALS: &str = "arrivals";
pub const CONTINUITY: &str = "continuity";
pub const INSTALLATION: &str = "installation";

/// A table is shared if it has a trigger of this name. The catalog is all that a decoder can consult.
pub const SHARED_TRIGGER: &std::ffi::CStr = c"walgate_mesh_shared";

/// Its first argument is the table's [`Shape`].
pub const SHAPE_TRIGGER: &std::ffi::CStr = c"walgate_mesh_shape";

/// A table that is linked both ways but not shared has this trigger.
pub const LINKED_TRIGGER: &std::ffi::CStr = c"walgate_mesh_linked";

/// No link carries the rows of a table that has this trigger.
pub const LOCAL_TRIGGER: &std::ffi::CStr = c"walgate_mesh_local";

/// These describe one server, so no stream carries them.
pub fn is_own_table(name: &TableName) -> bool {
    name.schema == SCHEMA.as_bytes()
        && [INBOX, PATHS, TOMBSTONES, CONFLICTS, HORIZON, VERSIONS, CONTINUITY, INSTALLATION]
            .iter()
            .chain(&[RESTATEMENTS, ARRIVALS, "schemas", "dropped"])
            .any(|it| it.as_bytes() == name.table)
}
