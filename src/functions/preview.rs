//! The rows of `walgate.preview`.

use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::schema::TableSchema;
use walgate_core::spelling::escape::json_string;
use walgate_core::user_text;

use super::undo::{Arguments, relation_name};
use crate::format::value::write_json;
use crate::pg::call::{Call, Field};
use crate::pg::datum::lender::Lender;
use crate::pg::internals::fast::{self, jsonb_object::JsonbObject};
use crate::undo::preview::{self, Item, Shown, Subject};

pub fn preview(call: &Call) -> Result<()> {
    let arguments = Arguments::of(call)?;
    let (mut rows, mut lender) = (call.rows()?, Lender::new(call.catalog()));
    let is_fast = fast::is_enabled();
    let mut documents = <[Document; 4]>::default();
    let mut last = Table::default();
    preview::preview(call.catalog(), arguments.request(), &mut |item| {
        let Item { subject, action, conflict, rival } = item;
        let (name, state);
        let mut images = [Field::Null; 4];
        let relation = match subject {
            Subject::Transaction => Field::Null,
            Subject::Object(object) => {
                name = relation_name(object)?;
                Field::Bytes(&name)
            }
            Subject::Sequence(sequence, value) => {
                state = format!("{{\"last_value\":{value}}}");
                images[1] = Field::Literal(state.as_bytes());
                name = user_text::to_bytes(sequence);
                Field::Bytes(&name)
            }
            Subject::Row(table, shown) => {
                if last.oid != table.oid {
                    last = Table::of(table)?;
                }
                for ((field, document), row) in images.iter_mut().zip(&mut documents).zip(shown) {
                    *field = match row {
                        None => continue,
                        Some(row) if is_fast => {
                            document.as_object(&mut lender, table, &last.order, row)?
                        }
                        Some(row) => document.as_text(&mut lender, table, row)?,
                    };
                }
                Field::Bytes(&last.name)
            }
        };
        let [key, old, new, now] = images;
        let conflict = conflict.map(user_text::to_bytes);
        let conflict = conflict.as_deref().map_or(Field::Null, Field::Bytes);
        let rival = rival.map_or(Field::Null, Field::Xid);
        rows.push(&[relation, Field::Bytes(action.as_bytes()), key, old, new, now, conflict, rival])
    })
}

#[derive(Default)]
struct Table {
    oid: Oid,
    name: Vec<u8>,
    /// The positions of its columns, as `jsonb` orders their names.
    order: Vec<usize>,
}

impl Table {
    fn of(schema: &TableSchema) -> Result<Self> {
        let mut order = Vec::from_iter(schema.stored_columns());
        order.sort_by_key(|&at| JsonbObject::rank(&schema.columns[at].name));
        Ok(Self { oid: schema.oid, name: relation_name(&schema.name)?, order })
    }
}

#[derive(Default)]
struct Document {
    text: Buffer,
    object: JsonbObject,
}

impl Document {
    fn as_object(
        &mut self,
        lender: &mut Lender,
        table: &TableSchema,
        order: &[usize],
        row: Shown,
    ) -> Result<Field<'_>> {
        let positions = order.iter().copied().filter(|&at| row.columns.contains(at));
        self.object.begin(positions.clone().map(|at| &table.columns[at].name[..]));
        for position in positions {
            let (column, value) = (&table.columns[position], row.values[position].as_ref());
            if !self.object.add_plain(column.parts.base, value)
                && let Some(value) = value
            {
                self.text.clear();
                lender.with(column.ty.oid, value, |it| write_json(&mut self.text, it, false))?;
                self.object.add_text(whole(&self.text)?);
            }
        }
        Ok(Field::Jsonb(&self.object))
    }

    fn as_text(
        &mut self,
        lender: &mut Lender,
        table: &TableSchema,
        row: Shown,
    ) -> Result<Field<'_>> {
        let out = &mut self.text;
        out.clear();
        out.push(b'{');
        for (nth, position) in row.columns.iter().enumerate() {
            let column = &table.columns[position];
            out.extend(if nth == 0 { b"" } else { b"," });
            json_string(out, &column.name);
            out.push(b':');
            match &row.values[position] {
                Some(value) => {
                    lender.with(column.ty.oid, value, |it| write_json(out, it, false))?
                }
                None => out.extend(b"null"),
            }
        }
        out.push(b'}');
        whole(out).map(Field::Literal)
    }
}

fn whole(text: &Buffer) -> Result<&[u8]> {
    if text.overflowed() { Err(Error::OutOfMemory) } else { Ok(text.as_slice()) }
}
