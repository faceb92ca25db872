//! Refuses what would leave a consumer with a key that does not find its row.

use walgate_core::error::Result;
use walgate_core::user_text::quoted_bytes;

use super::compiled::{self, Compiled};
use crate::pg::datum::table::{Column, ReplicaIdentity, Table};

/// The WAL of a delete has only the key, so that must be enough to work out what replaces the key.
/// `table` has all its columns.
pub(super) fn unsteady_key(
    table: &Table,
    column: &Column,
    replacement: &Compiled,
) -> Option<String> {
    let is_read =
        |other: &&Column| replacement.expression.columns().any(|number| number == other.number());
    let other = table
        .columns
        .iter()
        .filter(is_read)
        .find(|other| column.in_identity_index && !other.in_identity_index)?;
    let [column, other] = [column, other].map(|it| quoted_bytes(&it.name));
    Some(format!(
        "Column {column} is part of the key, so its rule cannot read column {other}, which is not."
    ))
}

/// Rows would share a key if a column of it were replaced, and no rule for the key read that column.
pub(super) fn lost_key(table: &Table, replaced: &[(&Column, &Compiled)]) -> Option<String> {
    let key = || replaced.iter().filter(|it| table.is_key(it.0));
    let is_read =
        |column: &Column| key().any(|it| it.1.expression.columns().any(|it| it == column.number()));
    let (column, _) = key().find(|it| !is_read(it.0))?;
    Some(format!(
        "Column {} is part of the key, so its rule must read it, or rows could not be told apart.",
        quoted_bytes(&column.name)
    ))
}

/// For a table with an ambiguous key, in a format that must give each update and delete an identity.
#[cold]
pub fn require_whole_identity(table: &Table) -> Result<()> {
    if table.replica_identity == ReplicaIdentity::Full {
        return Ok(());
    }
    let detail = format!(
        "Its key lacks a column that table {} is partitioned by, so it can match other partitions' rows too. \
         A key on that table, or REPLICA IDENTITY FULL, prevents this for later changes.",
        table.name
    );
    Err(compiled::failure("partition-root", &table.own_name, "55000", detail))
}
