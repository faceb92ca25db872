//! Names the value that a record failed on, so that the user knows what to leave out.

use walgate_core::buffer::Buffer;
use walgate_core::error::{Culprit, Error};
use walgate_core::model::Xid;
use walgate_core::user_text::quoted_bytes;

use crate::format::Change;
use crate::format::value::write_text;
use crate::output::Records;
use crate::pg::datum::table::Column;
use crate::pg::datum::value::{Cell, Value};
use crate::pg::decode::change::Message;

#[cold]
pub fn change(error: Error, xid: Xid, change: &Change, records: &Records) -> Error {
    let rows = [&change.new, &change.old].into_iter().flatten();
    let mut values = rows.flat_map(|row| row.cells()).filter_map(|(column, cell)| match cell {
        Cell::Present(value) => Some((column, value)),
        Cell::Null | Cell::Unchanged | Cell::Omitted => None,
    });
    let culprit = |found: Option<(&Column, Value)>| {
        let table = &change.table.name;
        let place = match found {
            Some((column, _)) => format!("column {} of table {table}", quoted_bytes(&column.name)),
            None => format!("table {table}"),
        };
        Culprit { place: Some(place), xid: Some(xid) }
    };
    match error {
        Error::NotUtf8(_) => {
            Error::NotUtf8(culprit(values.find(|&(_, value)| !is_text(value, records))))
        }
        error if is_about_size(&error) => {
            Error::RecordTooLarge(culprit(values.max_by_key(|(_, value)| value.size())))
        }
        error => error,
    }
}

#[cold]
pub fn message(error: Error, xid: Option<Xid>, message: &Message) -> Error {
    let place = format!("the message with prefix {}", quoted_bytes(message.prefix.to_bytes()));
    with_culprit(error, Culprit { place: Some(place), xid })
}

#[cold]
pub fn transaction(error: Error, xid: Xid) -> Error {
    with_culprit(error, Culprit { place: None, xid: Some(xid) })
}

fn with_culprit(error: Error, culprit: Culprit) -> Error {
    match error {
        Error::RecordTooLarge(_) => Error::RecordTooLarge(culprit),
        Error::NotUtf8(_) => Error::NotUtf8(culprit),
        Error::Rule(mut error) => {
            error.culprit.xid = culprit.xid;
            Error::Rule(error)
        }
        error => error,
    }
}

pub fn is_about_a_value(error: &Error) -> bool {
    matches!(error, Error::NotUtf8(_)) || is_about_size(error)
}

fn is_text(value: Value, records: &Records) -> bool {
    let mut text = Buffer::default();
    write_text(&mut text, value);
    records.is_text(text.as_slice())
}

/// An output function that passes 1 GB fails in one of the server's two allocators.
fn is_about_size(error: &Error) -> bool {
    match error {
        Error::RecordTooLarge(_) => true,
        Error::Server(error) => {
            error.sqlstate == "54000"
                || error.message.starts_with("invalid memory alloc request size")
        }
        _ => false,
    }
}
