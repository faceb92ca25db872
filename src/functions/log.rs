//! The rows of `walgate.log`.

use walgate_core::error::Result;
use walgate_core::model::Xid;

use super::arguments::{times_arguments, xids_argument_at};
use super::authors::{author_texts, literal};
use super::row_changes::tables_argument;
use crate::format::Authorship;
use crate::past::log::{self, Choice, Name};
use crate::past::{Now, Period, Scope, Since};
use crate::pg::backend::strings::quote_identifier;
use crate::pg::call::{Call, Field};
use crate::pg::catalog::conversion::Utf8Conversion;

pub fn log(call: &Call) -> Result<()> {
    let times = times_arguments(call, 0)?;
    let since = times.after.map_or(Since::Default, Since::Moment);
    let (mut rows, conversion) = (call.rows()?, Utf8Conversion::look_up(call.catalog()));
    let tables = call.is_given(2).then(|| tables_argument(call)).transpose()?;
    let xids = call.is_given(3).then(|| xids_argument_at(call, 3)).transpose()?;
    let now = Now::take(call.catalog())?;
    let (period, last_commit) = match &xids {
        Some(xids) => {
            Period::of_transactions(now, None, xids).map(|(it, found)| (it, Some(found.last)))?
        }
        None => (Period::since(now, Scope::Everything, since)?, None),
    };
    let choice = Choice { until: times.until, last_commit, tables: tables.as_ref() };
    log::for_each(&period, &choice, |transaction| {
        if xids.as_ref().is_some_and(|it| {
            !it.contains(&transaction.xid)
                || times.after.is_some_and(|after| transaction.time <= after)
        }) {
            return Ok(());
        }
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
