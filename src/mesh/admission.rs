//! Changes to a table that the subscription has not been told of. An apply worker would drop those.

use walgate_core::error::{Error, Result};
use walgate_core::mesh;
use walgate_core::model::{Oid, TableName};
use walgate_core::user_text;

use crate::pg::backend::strings::quote_identifier;
use crate::pg::catalog::Catalog;
use crate::pg::mesh::membership::Membership;
use crate::pg::mesh::subscription;

/// Returns once the subscription has the table. A partition of a shared table joins by itself, since
/// each node makes its own and none is copied. So does a table that `is_new` on both nodes.
/// Any other table may need a copy, which is the user's to say.
pub fn admit(
    catalog: Catalog,
    table: Oid,
    name: &TableName,
    is_new: impl FnOnce() -> bool,
) -> Result<()> {
    let Some(tables) = Membership::of_worker(catalog) else { return Ok(()) };
    if mesh::is_own_table(name) || tables.has(table) {
        return Ok(());
    }
    if (catalog.is_partition(table) || is_new())
        && catalog.trigger_writer(table, mesh::SHARED_TRIGGER).is_some()
    {
        tables.add(table);
        return Ok(());
    }
    let subscription = subscription::name(catalog).unwrap_or_default();
    Err(Error::mesh(
        format!(
            "subscription {} does not have table {name}, and would drop its changes",
            user_text::quoted_bytes(&subscription)
        ),
        None,
        &format!(
            "Run ALTER SUBSCRIPTION {} REFRESH PUBLICATION WITH (copy_data = false), or with true if the table has older rows that this node lacks. \
             If the sender no longer publishes it, run INSERT INTO pg_subscription_rel VALUES ({}, {table}, 'r').",
            user_text::from_bytes(&quote_identifier(&subscription)),
            tables.subscription
        ),
    ))
}
