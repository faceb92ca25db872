//! A table's columns in its detour, and as they are again.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Xid};
use walgate_core::schema::Column;
use walgate_core::scratch::Digest;
use walgate_core::user_text::quoted_bytes;

use super::rewrites::Effect;
use crate::past::{Hasher, Past, Return, Row, TableHistory, Values, who};
use crate::pg::datum::cast::{Cast, Fidelity};
use crate::pg::datum::labels::{Conversion, Enums};
use crate::pg::datum::tuple::PlainValue;

pub struct Columns<'p> {
    pub home: &'p TableHistory,
    /// Its place among the past's tables.
    first: usize,
    /// For the table as it is and then for each era, by column.
    ways: Vec<Vec<Way>>,
    /// The columns that tell the rows apart: the key, or else all that the detour left alone.
    pub identity: Vec<usize>,
    pub is_keyed: bool,
    /// Whether the detour left every column alone.
    pub are_all_intact: bool,
    /// Those that the subjects added, and that the rescue has dropped.
    pub withdrawn: Vec<usize>,
}

struct Way {
    effect: Effect,
    /// `None` if it has had one type throughout, and `Some(None)` if there is no cast.
    cast: Option<Option<Conversion>>,
}

/// A value in the type that its column has again.
pub struct Carried {
    pub value: Option<PlainValue<'static>>,
    /// Whether it is known to stand for what the later one did.
    pub is_exact: bool,
    /// If not, the enum has no such label, and `value` is the later one as it was.
    fits: bool,
}

impl Carried {
    fn exact(value: Option<PlainValue>) -> Self {
        Self { value: value.map(PlainValue::into_owned), is_exact: true, fits: true }
    }

    /// `None` if the column cannot be given it.
    pub fn given(self) -> Option<Option<PlainValue<'static>>> {
        self.fits.then_some(self.value)
    }
}

impl<'p> Columns<'p> {
    pub fn new(past: &'p Past, enums: &Enums, table: &Return, effects: &[Vec<Effect>]) -> Self {
        let (home, eras) = (&past.tables[table.home], &past.tables[table.eras.clone()]);
        let ways_of = |place: usize| {
            let columns = past.tables[place].schema.columns.iter().zip(&home.schema.columns);
            let way = |(position, (later, present)): (usize, (_, &Column))| {
                let is_same = |era: &TableHistory| {
                    era.schema.columns.get(position).is_none_or(|it| it.ty == present.ty)
                };
                let needs_cast =
                    place != table.home && present.is_stored() && !eras.iter().all(is_same);
                let cast = needs_cast
                    .then(|| Conversion::new(past.period.catalog, enums, later, present.ty));
                Way { effect: effects[place][position], cast }
            };
            Vec::from_iter(columns.enumerate().map(way))
        };
        let ways = Vec::from_iter((table.home..table.eras.end).map(ways_of));
        let start = eras[0].generations[0].from;
        let is_intact = |&at: &usize| {
            let is_kept = |ways: &Vec<Way>| {
                ways.get(at)
                    .is_some_and(|it| it.effect == Effect::None && !matches!(it.cast, Some(None)))
            };
            let mut names = home.origins[at].names.iter().filter(|it| it.lsn > start);
            ways.iter().all(is_kept)
                && home.origins[at].added_at < start
                && home.dropped_at(at, start).is_none()
                && names.all(|it| it.name.is_some())
        };
        let key = home.schema.primary_key.as_ref().map(|it| &it.positions);
        let key = key.filter(|key| key.iter().all(is_intact));
        let content =
            || home.schema.stored_columns().filter(|&at| !home.schema.columns[at].is_generated);
        Self {
            home,
            first: table.home,
            identity: key.cloned().unwrap_or_else(|| content().filter(is_intact).collect()),
            is_keyed: key.is_some(),
            are_all_intact: content().all(|at| is_intact(&at)),
            withdrawn: table.withdrawn.clone(),
            ways,
        }
    }

    /// Whether a transaction could write the column at `lsn`.
    pub fn is_live(&self, row: &Row, position: usize, lsn: Lsn) -> bool {
        row.table.schema.columns.get(position).is_some_and(|it| !it.is_generated)
            && self.home.origins[position].added_at < lsn
            && self.home.dropped_at(position, lsn).is_none()
    }

    /// What a row that was written at `lsn` has in a column which was added after that.
    pub fn added_value(
        &self,
        values: &mut Values,
        position: usize,
        lsn: Lsn,
    ) -> Result<Option<Carried>> {
        if self.home.origins[position].added_at < lsn || self.home.origins[position].is_computed {
            return Ok(None);
        }
        Ok(Some(Carried::exact(values.get(&Row::empty(self.home), position)?)))
    }

    /// Whether a change at `lsn` has set a withdrawn column, and if so whether to a value that is lost.
    /// What a rewrite computed for the older rows is taken to be the default of a new one.
    pub fn loses(
        &self,
        values: &mut Values,
        (old, new): (Option<&Row>, &Row),
        position: usize,
        lsn: Lsn,
    ) -> Result<Option<bool>> {
        let is_set = self.is_live(new, position, lsn)
            && !old.map_or(Ok(false), |old| values.is_same(old, new, position))?;
        let is_computed = old.is_none() && self.home.origins[position].is_computed;
        Ok(is_set.then(|| !is_computed && !new.is_null_or_missing(position)))
    }

    /// Whether the rewrites up to an era may have changed a value of the column.
    pub fn is_converted(&self, era: usize, position: usize) -> bool {
        self.ways[era - self.first][position].effect != Effect::None
    }

    /// `era` is the place of the row's table in the past.
    pub fn carry(
        &mut self,
        values: &mut Values,
        era: usize,
        row: &Row,
        writer: Xid,
        position: usize,
    ) -> Result<Carried> {
        let way = &mut self.ways[era - self.first][position];
        let Some(value) = values.get(row, position)? else {
            return Ok(Carried::exact(None));
        };
        let refuse = |detail: String| {
            let schema = &self.home.schema;
            let column = quoted_bytes(&schema.columns[position].name);
            let reason = format!(
                "a later value of column {column} of table {} does not fit its old type",
                schema.name
            );
            let top = values.past.period.commit_of(writer).ok().flatten();
            let writer = top.map_or_else(|| format!("Transaction {writer}"), who);
            values.past.period.scope.refuse_with_hint(
                &reason,
                Some(format!("{detail} {writer} wrote the row.")),
                "Nothing was changed. Update or delete that row, and try again.".into(),
            )
        };
        let (value, fidelity) = match &mut way.cast {
            None => (Some(value.into_owned()), Fidelity::Exact),
            Some(Some(cast)) => {
                match cast.apply(&value, |error| refuse(format!("The cast failed: {error}.")))? {
                    Some(found) => found,
                    None => {
                        return Ok(Carried {
                            value: Some(value.into_owned()),
                            is_exact: false,
                            fits: false,
                        });
                    }
                }
            }
            Some(None) => return Err(refuse(Cast::LACK.into())),
        };
        Ok(Carried {
            value,
            is_exact: way.effect != Effect::Unknown && fidelity != Fidelity::Lossy,
            fits: true,
        })
    }

    /// A value for each of the table's columns, of which only those of its identity are not null.
    pub fn identity_of(
        &mut self,
        values: &mut Values,
        era: usize,
        row: &Row,
        writer: Xid,
    ) -> Result<Vec<Option<PlainValue<'static>>>> {
        let mut found = vec![None; self.home.layouts.len()];
        for nth in 0..self.identity.len() {
            let position = self.identity[nth];
            found[position] = self.carry(values, era, row, writer, position)?.value;
        }
        Ok(found)
    }

    pub fn digest(&self, identity: &[Option<PlainValue>]) -> Digest {
        let mut hasher = Hasher::new(self.home.schema.oid);
        self.identity.iter().for_each(|&position| hasher.add(identity[position].as_ref()));
        hasher.finish()
    }
}
