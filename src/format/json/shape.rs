//! A table's definition, in a `relation` record and on both sides of a `schema` record.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::escape::json_string;

use super::layout::write_name;
use super::syntax::{write_flag, write_list, write_text_or_null};
use crate::format::event::{Fill, SchemaChange, Shape};
use crate::pg::datum::table::{Identity, ReplicaIdentity};

/// The fields of a `relation` record, with no comma before the first.
pub fn write_shape(record: &mut Buffer, shape: &Shape, fills: &[Fill]) {
    write_name(record, &shape.name);
    record.extend(b",\"replica_identity\":");
    record.extend(match shape.replica_identity {
        ReplicaIdentity::Default => b"\"default\"",
        ReplicaIdentity::Index => b"\"index\"",
        ReplicaIdentity::Full => b"\"full\"",
        ReplicaIdentity::Nothing => b"\"nothing\"",
    });
    record.extend(b",\"columns\":");
    write_list(record, &shape.columns, |record, column| {
        record.extend(b"{\"name\":");
        json_string(record, &column.name);
        record.extend(b",\"type\":");
        json_string(record, &column.type_name);
        write_flag(record, b",\"nullable\":", column.is_nullable);
        write_flag(record, b",\"key\":", column.is_key);
        write_flag(record, b",\"generated\":", column.is_generated);
        record.extend(b",\"identity\":");
        record.extend(match column.identity {
            Some(Identity::Always) => b"\"always\"",
            Some(Identity::ByDefault) => b"\"by_default\"",
            None => b"null",
        });
        record.extend(b",\"id\":");
        record.integer(column.id);
        write_text_or_null(record, b",\"default\":", column.default.as_deref());
        if let Some((_, fill)) = fills.iter().find(|(id, _)| *id == column.id) {
            record.extend(b",\"fill\":");
            record.extend(fill.as_deref().unwrap_or(b"null"));
            if fill.as_ref().is_some_and(|json| json.trim_ascii() == b"null") {
                record.extend(b",\"fill_is_json_null\":true");
            }
        }
        record.push(b'}');
    });
    record.extend(b",\"id\":");
    record.integer(shape.id);
}

/// The fields of a `schema` record, each after a comma.
pub fn write_change(record: &mut Buffer, change: &SchemaChange) {
    let (kind, shape): (&[u8], _) = match (&change.before, &change.after) {
        (None, Some(after)) => (b"create", after),
        (Some(_), Some(after)) => (b"alter", after),
        (Some(before), None) => (b"drop", before),
        (None, None) => return,
    };
    write_text_or_null(record, b",\"change\":", Some(kind));
    record.extend(b",\"id\":");
    record.integer(shape.id);
    record.push(b',');
    write_name(record, &shape.name);
    write_flag(record, b",\"stale\":", change.is_stale);
    for (label, side, fills) in [
        (&b",\"before\":"[..], &change.before, &[][..]),
        (b",\"after\":", &change.after, &change.fills),
    ] {
        record.extend(label);
        match side {
            Some(shape) => {
                record.push(b'{');
                write_shape(record, shape, fills);
                record.push(b'}');
            }
            None => record.extend(b"null"),
        }
    }
}
