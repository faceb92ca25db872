//! `changes`: the changed rows of any table, as JSON.

use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};
use walgate_core::filter::tables::TableList;
use walgate_core::options::Literals;
use walgate_core::spelling::escape::json_string;
use walgate_core::user_text;

use super::arguments::times_arguments;
use super::history::op;
use crate::format::value::write_json;
use crate::past::{self, Row, Values};
use crate::pg::call::{Call, Field};
use crate::pg::datum::lender::Lender;
use crate::pg::datum::literals::ServerLiterals;

pub fn changes(call: &Call) -> Result<()> {
    let catalog = call.catalog();
    let times = times_arguments(call, 0)?;
    let list = call.is_given(2).then(|| tables_argument(call)).transpose()?;
    let mut rows = call.rows()?;
    let past = past::of_tables(catalog, times.after, |name| {
        list.as_ref().is_none_or(|list| list.0.iter().any(|it| it.matches(name)))
    })?;
    for table in &past.tables {
        match table.is_dropped {
            // Its privileges went with it.
            true if !catalog.is_superuser() => {
                return Err(Error::Denied(format!("for dropped table {}", table.schema.name)));
            }
            false if table.first_change.is_some() => catalog.require_select(table.schema.oid)?,
            _ => {}
        }
    }
    let mut lender = Lender::new(catalog);
    catalog.with_portable_settings(|| {
        past::changes::for_each(&past, &|_, _| true, &mut |values, change| {
            if change.commit.time > times.until {
                return Ok(());
            }
            let [old, new] =
                change.rows.map(|row| row.map(|it| json(&mut lender, values, &it)).transpose());
            let documents = [old?, new?];
            let [old, new] = documents
                .each_ref()
                .map(|it| it.as_ref().map_or(Field::Null, |it| Field::Literal(it.as_slice())));
            rows.push(&[
                Field::Xid(change.commit.xid),
                Field::Time(change.commit.time),
                Field::Table(&past.tables[change.table].schema.name),
                Field::Bytes(op(change.action)),
                old,
                new,
            ])
        })
    })
}

/// The third argument, here and in `log`.
pub fn tables_argument(call: &Call) -> Result<TableList> {
    let value = call.text(2, "tables")?;
    let list =
        TableList::parse(&user_text::to_bytes(&value), &|it| ServerLiterals.identifier_length(it));
    list.ok().filter(|list| !list.0.is_empty()).ok_or(Error::InvalidArgument {
        name: "tables",
        value,
        hint: "Give a comma-separated list of [schema.]table, quoted as in SQL, in which * is a wildcard.",
    })
}

/// The columns that the row had, and that its table has now or had last.
fn json(lender: &mut Lender, values: &mut Values, row: &Row) -> Result<Buffer> {
    let mut out = Buffer::default();
    out.push(b'{');
    let schema = &row.table.schema;
    for (nth, position) in schema.stored_columns().filter(|&at| row.has(at)).enumerate() {
        let column = &schema.columns[position];
        out.extend(if nth == 0 { b"" } else { b"," });
        json_string(&mut out, &column.name);
        out.push(b':');
        let Some(value) = values.get(row, position)? else {
            out.extend(b"null");
            continue;
        };
        // A dropped table's column does not keep its type from being altered or dropped.
        let is_readable = !row.table.is_dropped || lender.is_unalterable(column.ty.oid);
        if is_readable {
            lender.with(column.ty.oid, &value, |value| write_json(&mut out, value, false))?;
        } else {
            out.extend(format!("{{\"stored\":\"{}\"}}", hex::encode(value.bytes())).as_bytes());
        }
    }
    out.push(b'}');
    Ok(out)
}
