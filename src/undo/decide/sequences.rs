//! The sequences that feed restored columns, and how far each must move so as not to give such a value again.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::user_text;

use super::foreign_keys::name_in_sql;
use crate::pg::backend::setting;
use crate::pg::backend::strings::quote_identifier;
use crate::pg::catalog::Catalog;
use crate::pg::datum::counter::integer;
use crate::undo::plan::{Loaded, TablePlan};

const FEEDS: &str = include_str!("sequences.sql");

/// As `sequences.sql` gives it.
#[derive(Deserialize)]
struct Feed {
    table: Oid,
    column: String,
    number: i16,
    sequence: Sequence,
}

#[derive(Clone, Deserialize)]
pub struct Sequence {
    pub oid: Oid,
    pub name: String,
    pub is_own: bool,
    increment: i64,
    bounds: [i64; 2],
    /// The value that it would give next.
    #[serde(skip)]
    next: i128,
    /// The furthest restored value that it would give.
    #[serde(skip)]
    furthest: Option<i64>,
}

#[derive(Default)]
pub struct Feeds {
    sequences: Vec<Sequence>,
    /// For each of the plan's tables, the position of each column that is fed, with its sequence.
    columns: Vec<Vec<(usize, usize)>>,
}

impl Feeds {
    pub fn read(catalog: Catalog, tables: &[TablePlan]) -> Result<Self> {
        let mut found = Self { sequences: vec![], columns: vec![vec![]; tables.len()] };
        let mut places: FxHashMap<Oid, Vec<usize>> = FxHashMap::default();
        for (place, table) in tables.iter().enumerate() {
            let schema = &table.schema;
            let may_be_fed = |at: usize| {
                let column = &schema.columns[at];
                (column.has_default || column.identity != 0 || schema.is_partition)
                    && (!table.inserts.is_empty()
                        || table.updated.contains(at)
                        || schema.is_partition)
            };
            if schema.stored_columns().any(may_be_fed) {
                let family = BTreeSet::from([schema.oid, schema.root]);
                family.into_iter().for_each(|oid| places.entry(oid).or_default().push(place));
            }
        }
        found.load(catalog, places.keys().copied(), |found, feed, sequence| {
            let name = user_text::to_bytes(&feed.column);
            for &place in &places[&feed.table] {
                let position = tables[place].schema.position_of(&name);
                found.columns[place].extend(position.map(|at| (at, sequence)));
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// For columns, each as its table and its number, that have got their sequence back. Rows may have been given
    /// their values by hand meanwhile.
    pub fn of_present_rows(catalog: Catalog, columns: &BTreeSet<(Oid, i16)>) -> Result<Self> {
        let mut found = Self::default();
        found.load(catalog, columns.iter().map(|it| it.0), |found, feed, sequence| {
            if !columns.contains(&(feed.table, feed.number)) {
                return Ok(());
            }
            let sequence = &mut found.sequences[sequence];
            let Sequence { next, increment, bounds: [least, most], .. } = *sequence;
            let column =
                user_text::from_bytes(&quote_identifier(&user_text::to_bytes(&feed.column)));
            let query = format!(
                "SELECT {}({column}) FROM {} WHERE {column} BETWEEN {least} AND {most} \
                 AND ({column}::numeric - ({next})) % ({increment}) = 0",
                if increment > 0 { "max" } else { "min" },
                name_in_sql(catalog, feed.table)?
            );
            let furthest = catalog.execute(&user_text::to_bytes(&query))?.concat().concat();
            user_text::from_bytes(&furthest)
                .parse()
                .into_iter()
                .for_each(|value| sequence.note(value));
            Ok(())
        })?;
        Ok(found)
    }

    /// Adds the tables' sequences, and visits each column that is fed with the place of its sequence.
    fn load(
        &mut self,
        catalog: Catalog,
        tables: impl Iterator<Item = Oid>,
        mut visit: impl FnMut(&mut Self, &Feed, usize) -> Result<()>,
    ) -> Result<()> {
        let list = Vec::from_iter(tables.map(|oid| oid.to_string())).join(",");
        if list.is_empty() {
            return Ok(());
        }
        let query = FEEDS.replace("$TABLES", &format!("'{{{list}}}'::oid[]"));
        let settings = [(c"search_path", c"pg_catalog, pg_temp"), (c"jit", c"off")];
        setting::with(&settings, || {
            for row in catalog.execute(query.as_bytes())? {
                let feed: Feed = serde_json::from_str(&user_text::from_bytes(&row.concat()))
                    .or(Err(Error::MismatchedDeclaration))?;
                // The rows come in the order of the sequences.
                if self.sequences.last().is_none_or(|it| it.oid != feed.sequence.oid) {
                    self.sequences.push(feed.sequence.clone().with_state(catalog)?);
                }
                let sequence = self.sequences.len() - 1;
                visit(self, &feed, sequence)?;
            }
            Ok(())
        })
    }

    /// For the values that are written to one of the plan's tables.
    #[inline]
    pub fn note(&mut self, place: usize, row: &Loaded) {
        for &(position, sequence) in &self.columns[place] {
            if let Some(value) = &row.values[position] {
                self.sequences[sequence].note(integer(value));
            }
        }
    }

    /// Those that must move, each with its new last value.
    pub fn advances(&self) -> impl Iterator<Item = (&Sequence, i64)> {
        self.sequences.iter().filter_map(|it| Some((it, it.furthest?)))
    }
}

impl Sequence {
    fn with_state(self, catalog: Catalog) -> Result<Self> {
        let Self { name, increment, .. } = &self;
        let query = format!(
            "SELECT last_value::numeric + is_called::int * ({increment})::numeric FROM {name}"
        );
        let next = catalog.execute(&user_text::to_bytes(&query))?.concat().concat();
        let next = user_text::from_bytes(&next).parse().or(Err(Error::MismatchedDeclaration))?;
        Ok(Self { next, ..self })
    }

    #[inline]
    fn note(&mut self, value: i64) {
        let (ahead, increment) = (i128::from(value) - self.next, i128::from(self.increment));
        if ahead.signum() != -increment.signum()
            && ahead.checked_rem(increment) == Some(0)
            && (self.bounds[0]..=self.bounds[1]).contains(&value)
        {
            self.furthest = Some(value);
            self.next = i128::from(value) + increment;
        }
    }
}
