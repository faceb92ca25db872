//! `history` and `as_of`: a table's past, as rows of its own type.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Oid};
use walgate_core::user_text;

use super::arguments::slot_argument;
use crate::past::history;
use crate::pg::call::{Call, Field};
use crate::pg::datum::row_type::RowType;

pub fn history(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let (table, row_type) = table_argument(call)?;
    let mut rows = call.rows()?;
    history::changes(call.catalog(), &slot, table, &mut |commit, action, versions| {
        let op = match action {
            Action::Insert => "insert",
            Action::Update => "update",
            Action::Delete => "delete",
            Action::Truncate => "truncate",
        };
        let [old, new] = versions
            .each_ref()
            .map(|row| row.as_ref().map_or(Field::Null, |row| Field::Row(&row_type, row)));
        rows.push(&[
            Field::Xid(commit.xid),
            Field::Lsn(commit.lsn),
            Field::Time(commit.time),
            Field::Bytes(op.as_bytes()),
            old,
            new,
        ])
    })
}

pub fn as_of(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let (table, row_type) = table_argument(call)?;
    let moment = call.timestamp(2, "moment")?;
    let mut rows = call.rows()?;
    history::rows_at(call.catalog(), &slot, table, moment, |row| rows.push_row(&row_type, &row))
}

/// Locks the table, so that its row type stays as it is.
fn table_argument(call: &Call) -> Result<(Oid, RowType)> {
    let (catalog, ty) = (call.catalog(), call.argument_type(1)?);
    let table = catalog.relation_of_type(ty).inspect(|&table| catalog.lock_for_reading(table));
    let table = table
        .filter(|&table| catalog.class(table).is_some_and(|it| it.table_kind().is_some()))
        .ok_or_else(|| Error::InvalidArgument {
            name: "row_type",
            value: format!("NULL::{}", user_text::from_bytes(&catalog.type_name(ty))),
            hint: "Give a null of one of your tables' row types, such as NULL::orders.",
        })?;
    Ok((table, RowType::of_table(catalog, table)))
}
