//! What the nodes of a mesh agree on: paths, the order of writes, and the rows of the inbox.

mod nodes;
mod parcel;
mod path;

pub use self::nodes::{NodeFilter, NodeList, is_same_node};
pub use self::parcel::{Header, Parcel, UNSHARED};
pub use self::path::{COPIED, Hop, WriteVersion};
use crate::model::TableName;

pub const SCHEMA: &str = "walgate_mesh";
pub const INBOX: &str = "inbox";
pub const PATHS: &str = "paths";
pub const TOMBSTONES: &str = "tombstones";
pub const CONFLICTS: &str = "conflicts";
pub const HORIZON: &str = "horizon";
pub const VERSIONS: &str = "versions";
pub const CONTINUITY: &str = "continuity";
pub const INSTALLATION: &str = "installation";

/// A table is shared if it has a trigger of this name. The catalog is all that a decoder can consult.
pub const SHARED_TRIGGER: &std::ffi::CStr = c"walgate_mesh_shared";

/// These describe one server, so no stream carries them.
pub fn is_own_table(name: &TableName) -> bool {
    name.schema == SCHEMA.as_bytes()
        && [INBOX, PATHS, TOMBSTONES, CONFLICTS, HORIZON, VERSIONS, CONTINUITY, INSTALLATION]
            .iter()
            .any(|it| it.as_bytes() == name.table)
}
