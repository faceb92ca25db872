//! A past row as a row of the table that `history` or `as_of` was asked for.

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;
use walgate_core::schema::{Column, Difference, TableSchema};
use walgate_core::user_text::quoted_bytes;

use super::context::Past;
use super::scope::Scope;
use super::table::{ColumnName, Generation, TableHistory};
use super::values::{Row, Values};
use crate::pg::datum::cast::{Cast, Fidelity};
use crate::pg::datum::row_type::TableRow;
use crate::pg::datum::tuple::{PlainValue, StoredValue, Unpacked};

/// Where one of the root's columns gets its values.
enum Source {
    /// The column was added later.
    Constant(Option<PlainValue<'static>>),
    Stored(usize),
    /// With no cast, only a null can be shown.
    Converted(usize, Option<Cast>),
}

pub struct Projection<'t> {
    root: &'t TableSchema,
    sources: Vec<Source>,
}

impl<'t> Projection<'t> {
    /// For an era of the root or of a descendant, which has the root's columns by name.
    pub fn of_member(
        past: &Past,
        root: &'t TableSchema,
        table: &TableHistory,
        era: &TableHistory,
    ) -> Result<Self> {
        let own = &table.schema;
        Self::new(root, |wanted| {
            let is_alike =
                |&at: &usize| own.columns[at].ty == wanted.ty && own.columns[at].is_stored();
            let Some(position) = own.position_of(&wanted.name).filter(is_alike) else {
                let column = quoted_bytes(&wanted.name);
                let reason = format!("table {} no longer has its column {column}", own.name);
                return Err(past.refuse(reason, None));
            };
            let has_ended = era.until != Lsn(u64::MAX);
            let since = era.generations.first().map_or(Lsn(0), |it| it.from);
            let is_converted = has_ended && table.is_converted(position, since..Lsn(u64::MAX));
            match era.schema.columns.get(position) {
                None if is_converted => Ok(Source::Constant(None)),
                None => Source::missing(table, position),
                Some(old) if has_ended && (is_converted || old.ty != wanted.ty) => {
                    Source::converted(past, era, position, wanted)
                }
                Some(_) => require_undropped(past, era, position, wanted)
                    .map(|()| Source::Stored(position)),
            }
        })
    }

    /// For an era of a dropped table whose name the root has taken. A column that it lacks is null.
    pub fn of_predecessor(past: &Past, root: &'t TableSchema, era: &TableHistory) -> Result<Self> {
        let scope = &past.period.scope;
        let is_as_of = matches!(scope, Scope::Table { is_as_of: true, .. });
        let is_older =
            |it: &&ColumnName| it.commit.is_none_or(|it| !it.is_own() && !scope.is_subject(it));
        Self::new(root, |wanted| {
            let has_name = |it: &&ColumnName| it.name.as_ref() == Some(&wanted.name);
            let named = era.origins.iter().enumerate().filter_map(|(position, origin)| {
                let name = match is_as_of {
                    true => origin.names.iter().rfind(is_older).filter(has_name),
                    false => origin.names.iter().rfind(has_name),
                };
                Some((name?.lsn, position))
            });
            named.max().map_or(Ok(Source::Constant(None)), |(_, position)| {
                Source::converted(past, era, position, wanted)
            })
        })
    }

    fn new(root: &'t TableSchema, source: impl Fn(&Column) -> Result<Source>) -> Result<Self> {
        let source = |wanted: &Column| match wanted.is_stored() {
            true => source(wanted),
            false => Ok(Source::Constant(None)),
        };
        Ok(Self { root, sources: root.columns.iter().map(source).collect::<Result<_>>()? })
    }

    /// A column that a later rewrite added is null.
    pub fn of<'a>(&mut self, values: &mut Values, row: &Row<'a>) -> Result<TableRow<'a>> {
        let past = values.past;
        let mut get = |at: usize| if row.knows(at) { values.get(row, at) } else { Ok(None) };
        let value = |(source, wanted): (&mut Source, &Column)| match source {
            Source::Constant(value) => Ok(value.clone()),
            Source::Stored(position) => get(*position),
            Source::Converted(position, cast) => {
                let Some(value) = get(*position)? else { return Ok(None) };
                let refuse = |why: String| misfit(past, wanted, why);
                match cast
                    .as_mut()
                    .ok_or_else(|| refuse(Cast::LACK.into()))?
                    .apply(&value, |error| refuse(format!("The cast failed: {error}.")))?
                {
                    (_, Fidelity::Lossy) => Err(refuse("The cast would lose a part of it.".into())),
                    (value, _) => Ok(value),
                }
            }
        };
        let values = self.sources.iter_mut().zip(&self.root.columns).map(value);
        Ok(TableRow { table: row.table.schema.oid, values: values.collect::<Result<_>>()? })
    }
}

impl Source {
    fn missing(table: &TableHistory, position: usize) -> Result<Self> {
        let origin = &table.origins[position];
        let stored = StoredValue::missing(&origin.column).filter(|_| !origin.is_computed);
        Ok(Self::Constant(match stored.map(StoredValue::unpack).transpose()? {
            Some(Unpacked::Value(value)) => Some(value.into_owned()),
            _ => None,
        }))
    }

    fn converted(
        past: &Past,
        era: &TableHistory,
        position: usize,
        wanted: &Column,
    ) -> Result<Self> {
        let old = &era.schema.columns[position];
        if old.is_virtual {
            return Err(misfit(past, wanted, "The column was virtual then.".into()));
        } else if old.ty.oid == 0 {
            return Ok(Self::Constant(None));
        }
        require_undropped(past, era, position, wanted)?;
        Ok(Self::Converted(position, Cast::new(past.period.catalog, old, wanted.ty)))
    }
}

/// `as_of` takes rows from the era's last file, and a copy leaves out the values of a dropped column.
fn require_undropped(
    past: &Past,
    era: &TableHistory,
    position: usize,
    wanted: &Column,
) -> Result<()> {
    let is_as_of = matches!(past.period.scope, Scope::Table { is_as_of: true, .. });
    let is_lost = |it: &Generation| {
        era.dropped_at(position, it.from).is_some_and(|lsn| lsn > Lsn(0))
            && era.beginning(it).iter().any(|it| it.difference == Difference::Copied)
    };
    if is_as_of && era.generations.iter().any(is_lost) {
        let reason = format!("the values of column {} are lost", quoted_bytes(&wanted.name));
        return Err(
            past.refuse(reason, Some("The table was rewritten after the column's drop.".into()))
        );
    }
    Ok(())
}

fn misfit(past: &Past, wanted: &Column, why: String) -> Error {
    let column = quoted_bytes(&wanted.name);
    past.refuse(format!("an old value of column {column} does not fit its present type"), Some(why))
}
