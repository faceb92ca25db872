//! Names the value that a record failed on, so that the user knows what to leave out.

use crate::buffer::Buffer;
use crate::error::{Culprit, Error};
use crate::format::value::write_text;
use crate::model::Column;
use crate::pg::change::{Change, Message};
use crate::pg::encoding;
use crate::pg::txn::Txn;
use crate::pg::value::{Cell, Value};
use crate::user_text::quoted_bytes;

#[cold]
pub fn change(error: Error, txn: Txn, change: &Change) -> Error {
    let rows = [&change.new, &change.old].into_iter().flatten();
    let mut values = rows.flat_map(|row| row.cells()).filter_map(|(column, cell)| match cell {
        Cell::Present(value) => Some((column, value)),
        Cell::Null | Cell::Unchanged => None,
    });
    let culprit = |found: Option<(&Column, Value)>| {
        let table = &change.table.name;
        let place = match found {
            Some((column, _)) => format!("column {} of table {table}", quoted_bytes(&column.name)),
            None => format!("table {table}"),
        };
        Culprit { place: Some(place), xid: Some(txn.xid()) }
    };
    match error {
        Error::NotUtf8(_) => Error::NotUtf8(culprit(values.find(|&(_, value)| !is_text(value)))),
        error if is_about_size(&error) => {
            Error::RecordTooLarge(culprit(values.max_by_key(|(_, value)| value.size())))
        }
        error => error,
    }
}

#[cold]
pub fn message(error: Error, txn: Option<Txn>, message: &Message) -> Error {
    let place = format!("the message with prefix {}", quoted_bytes(message.prefix.to_bytes()));
    with_culprit(error, Culprit { place: Some(place), xid: txn.map(|txn| txn.xid()) })
}

#[cold]
pub fn transaction(error: Error, txn: Txn) -> Error {
    with_culprit(error, Culprit { place: None, xid: Some(txn.xid()) })
}

fn with_culprit(error: Error, culprit: Culprit) -> Error {
    match error {
        Error::RecordTooLarge(_) => Error::RecordTooLarge(culprit),
        Error::NotUtf8(_) => Error::NotUtf8(culprit),
        error => error,
    }
}

pub fn is_about_a_value(error: &Error) -> bool {
    matches!(error, Error::NotUtf8(_)) || is_about_size(error)
}

fn is_text(value: Value) -> bool {
    let mut text = Buffer::default();
    write_text(&mut text, value);
    encoding::is_text(text.as_slice())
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
