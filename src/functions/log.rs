//! The rows of `walgate.log`.

use walgate_core::error::Result;
use walgate_core::model::Xid;

use super::arguments::times_arguments;
use super::authors::{author_texts, literal};
use crate::format::Authorship;
use crate::past::log::{self, Name};
use crate::past::{Now, Period, Scope, Since};
use crate::pg::backend::strings::quote_identifier;
use crate::pg::call::{Call, Field};
use crate::pg::catalog::conversion::Utf8Conversion;

pub fn log(call: &Call) -> Result<()> {
    let times = times_arguments(call, 0)?;
    let since = times.after.map_or(Since::Default, Since::Moment);
    let (mut rows, conversion) = (call.rows()?, Utf8Conversion::look_up(call.catalog()));
    let period = Period::since(Now::take(call.catalog())?, Scope::Everything, since)?;
    log::for_each(&period, times.until, |transaction| {
        let undoes = transaction.undoes.map(|xids| {
            format!("{{{}}}", Vec::from_iter(xids.iter().map(Xid::to_string)).join(","))
                .into_bytes()
        });
        for entry in &transaction.entries {
            let object;
            let relation = match &entry.name {
                Name::Relation(name) => Field::Table(name),
                Name::Object(kind, schema, name) => {
                    let parts = schema.iter().chain([name]).map(|it| quote_identifier(it));
                    object = [kind.as_bytes(), b" ", &Vec::from_iter(parts).join(&b'.')].concat();
                    Field::Bytes(&object)
                }
                Name::Unknown => Field::Null,
            };
            let author = entry.author.as_ref().map(Authorship::from);
            let author = author_texts(author.as_ref(), &conversion);
            let [role, application, address, statement] = author.each_ref().map(literal);
            rows.push(&[
                Field::Xid(transaction.xid),
                Field::Time(transaction.time),
                relation,
                Field::Count(entry.counts.inserts),
                Field::Count(entry.counts.updates),
                Field::Count(entry.counts.deletes),
                entry.ddl.map_or(Field::Null, |ddl| Field::Bytes(ddl.as_str().as_bytes())),
                role,
                application,
                address,
                statement,
                literal(&undoes),
                transaction.undone_by.map_or(Field::Null, Field::Xid),
            ])?;
        }
        Ok(())
    })
}
