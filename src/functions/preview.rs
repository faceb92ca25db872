//! The rows of `walgate.preview`.

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::schema::TableSchema;
use walgate_core::spelling::escape::json_string;
use walgate_core::user_text;

use super::undo::{Arguments, relation_name};
use crate::format::value::write_json;
use crate::pg::call::{Call, Field};
use crate::pg::datum::lender::Lender;
use crate::undo::preview::{self, Item, Shown, Subject};

pub fn preview(call: &Call) -> Result<()> {
    let arguments = Arguments::of(call)?;
    let (mut rows, mut lender) = (call.rows()?, Lender::new(call.catalog()));
    let mut documents = <[Buffer; 4]>::default();
    let mut last_table = (0, vec![]);
    preview::preview(call.catalog(), arguments.request(), &mut |item| {
        let Item { subject, action, conflict, rival } = item;
        documents.iter_mut().for_each(Buffer::clear);
        let name;
        let relation = match subject {
            Subject::Transaction => Field::Null,
            Subject::Object(object) => {
                name = relation_name(object)?;
                Field::Bytes(&name)
            }
            Subject::Sequence(sequence, value) => {
                documents[1].extend(format!("{{\"last_value\":{value}}}").as_bytes());
                name = user_text::to_bytes(sequence);
                Field::Bytes(&name)
            }
            Subject::Row(table, images) => {
                for (out, image) in documents.iter_mut().zip(images) {
                    image.map_or(Ok(()), |it| write_object(out, &mut lender, table, it))?;
                }
                if last_table.0 != table.oid {
                    last_table = (table.oid, relation_name(&table.name)?);
                }
                Field::Bytes(&last_table.1)
            }
        };
        if documents.iter().any(Buffer::overflowed) {
            return Err(walgate_core::error::Error::OutOfMemory);
        }
        let [key, old, new, now] = documents.each_ref().map(|it| match it.is_empty() {
            true => Field::Null,
            false => Field::Literal(it.as_slice()),
        });
        let conflict = conflict.map(user_text::to_bytes);
        let conflict = conflict.as_deref().map_or(Field::Null, Field::Bytes);
        let rival = rival.map_or(Field::Null, Field::Xid);
        rows.push(&[relation, Field::Bytes(action.as_bytes()), key, old, new, now, conflict, rival])
    })
}

fn write_object(
    out: &mut Buffer,
    lender: &mut Lender,
    table: &TableSchema,
    row: Shown,
) -> Result<()> {
    out.push(b'{');
    for (nth, position) in row.columns.iter().enumerate() {
        let column = &table.columns[position];
        out.extend(if nth == 0 { b"" } else { b"," });
        json_string(out, &column.name);
        out.push(b':');
        match &row.values[position] {
            Some(value) => lender.with(column.ty.oid, value, |it| write_json(out, it, false))?,
            None => out.extend(b"null"),
        }
    }
    out.push(b'}');
    Ok(())
}
