//! What must hold of the parsers of another server's messages on any input, besides not panicking.

use walgate_core::buffer::Buffer;
use walgate_core::error::Error;
use walgate_core::mesh::Parcel;
use walgate_core::protocol::{self, ColumnValue, Relation, RowChange};

/// A parcel is refused as unreadable, or reads the same after it has been written again.
pub fn parcel(bytes: &[u8]) {
    let read = |bytes| {
        let mut parcel = Parcel::open(bytes)?;
        let mut messages = vec![];
        while let Some((kind, body)) = parcel.next_message()? {
            messages.push([&[kind], body].concat());
        }
        Ok((parcel.header, messages))
    };
    let (header, messages) = match read(bytes) {
        Ok(content) => content,
        Err(error) => return assert!(matches!(error, Error::UnreadableParcel), "{error:?}"),
    };
    assert!(!header.path.is_empty(), "the inbox reads the first hop unchecked");
    let mut written = Buffer::default();
    Parcel::start(&mut written, &header);
    for each in &messages {
        message(each);
        Parcel::add(&mut written, each);
    }
    assert_eq!(read(written.as_slice()).unwrap(), (header, messages));
}

/// One of pgoutput's messages, starting with its kind.
pub fn message(bytes: &[u8]) {
    match bytes {
        [b'R', body @ ..] => relation(body),
        [kind @ (b'I' | b'U' | b'D'), body @ ..] => row_change(*kind, body),
        [b'T', body @ ..] => {
            // A count and the flags come before the oids.
            let room = body.len().saturating_sub(5) / size_of::<u32>();
            assert_eq!(protocol::truncated_relations(body).count(), room);
        }
        _ => {}
    }
}

/// The names account for the bytes that were read, and a message that is cut short is refused.
fn relation(body: &[u8]) {
    let Some(relation) = Relation::parse(body) else { return };
    let names = [&relation.schema, &relation.table].into_iter().chain(&relation.columns);
    assert!(names.clone().all(|name| !name.contains(&0)));
    // The oid, the replica identity and the count; then each column's flags, type and modifier.
    let fixed = 7 + 9 * relation.columns.len();
    let length = fixed + names.map(|name| name.len() + 1).sum::<usize>();
    assert!(Relation::parse(&body[..length]).is_some());
    assert!(Relation::parse(&body[..length - 1]).is_none());
}

/// No value is left unchanged if the old row has it, and a message that is cut short is refused.
fn row_change(kind: u8, body: &[u8]) {
    let Some(change) = RowChange::parse(kind, body) else { return };
    for (old, new) in change.old.iter().flatten().zip(change.new.iter().flatten()) {
        let has_value = matches!(old, ColumnValue::Text(_) | ColumnValue::Binary(_));
        assert!(!(has_value && *new == ColumnValue::Unchanged));
    }
    assert!(RowChange::parse(kind, &body[..body.len() - 1]).is_none());
}
