//! `history` and `as_of`: a table's past, as rows of its own type.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Oid};
use walgate_core::user_text;

use super::arguments::{optional_slot_argument, times_arguments};
use crate::past::history;
use crate::pg::call::{Call, Field};
use crate::pg::datum::row_type::RowType;

pub fn history(call: &Call) -> Result<()> {
    let (slot, next) = optional_slot_argument(call)?;
    let (table, row_type) = table_argument(call, next)?;
    let times = times_arguments(call, next + 1)?;
    let mut rows = call.rows()?;
    history::changes(call.catalog(), slot.as_ref(), table, times, |commit, action, versions| {
        let [old, new] = versions
            .each_ref()
            .map(|row| row.as_ref().map_or(Field::Null, |row| Field::Row(&row_type, row)));
        rows.push(&[
            Field::Xid(commit.xid),
            Field::Lsn(commit.lsn),
            Field::Time(commit.time),
            Field::Bytes(op(action)),
            old,
            new,
        ])
    })
}

pub(super) fn op(action: Action) -> &'static [u8] {
    match action {
        Action::Insert => b"insert",
        Action::Update => b"update",
        Action::Delete => b"delete",
        Action::Truncate => b"truncate",
    }
}

pub fn as_of(call: &Call) -> Result<()> {
    let (slot, next) = optional_slot_argument(call)?;
    let (table, row_type) = table_argument(call, next)?;
    let moment = call.timestamp(next + 1, "moment")?;
    let mut rows = call.rows()?;
    history::rows_at(call.catalog(), slot.as_ref(), table, moment, |row| {
        rows.push_row(&row_type, &row)
    })
}

/// Locks the table, so that its row type stays as it is.
fn table_argument(call: &Call, index: usize) -> Result<(Oid, RowType)> {
    let (catalog, ty) = (call.catalog(), call.argument_type(index)?);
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
