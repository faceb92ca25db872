//! What the rewrites in a detour did to each column.
//!
//! The catalog does not show whether `USING` was given. But a rewrite was a plain cast if the rows that it
//! wrote are the casts of those that it read. Each side is summed as digests, so their order does not
//! matter. The rows that it wrote are those at its era's end, less the changes in that era.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid};
use walgate_core::scratch::Digest;

use crate::past::{Hasher, LastRows, Past, Returns, Row, TableHistory, Values, unless_lost};
use crate::pg::backend::transaction;
use crate::pg::datum::cast::{Fidelity, base_type, is_zero};
use crate::pg::datum::labels::{Conversion, Enums};
use crate::pg::datum::tuple::PlainValue;

/// What has been done to a column's values since the table left its older file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// They may be in other units.
    Unknown,
    /// They were cast, and some lost a part.
    Lossy,
    /// Each of them stands for what it did.
    None,
}

/// For each of the past's tables, by column.
pub fn effects(returns: &Returns, enums: &Enums, values: &mut Values) -> Result<Vec<Vec<Effect>>> {
    let past = &returns.past;
    let mut rewrites = Vec::from_iter(past.tables.iter().map(|_| None));
    for table in &returns.tables {
        for era in table.eras.clone() {
            rewrites[era] =
                Rewrite::of(&past.tables[table.home], &past.tables[era - 1], &past.tables[era]);
        }
    }
    if rewrites.iter().any(Option::is_some) {
        returns.for_each_write(|write| {
            let (era, Some(rewrite)) = (&past.tables[write.era], &mut rewrites[write.era]) else {
                return Ok(());
            };
            // A rescue's rows are like the earlier ones only once it has carried the later writes over.
            let first = era.generations[0];
            if !(first.is_return && first.maker == Some(write.commit)) {
                for (tuple, is_added) in write.tuples.into_iter().zip([true, false]) {
                    let Some(tuple) = tuple else { continue };
                    let row = Row::new(era, tuple, write.writer)?;
                    let added = rewrite.add(is_added, |at| values.get(&row, at));
                    rewrite.is_known &= unless_lost(added)?.is_some();
                }
            }
            Ok(())
        })?;
    }
    let mut effects = Vec::from_iter(past.tables.iter().map(|_| vec![]));
    for table in &returns.tables {
        effects[table.home] = vec![Effect::None; past.tables[table.home].schema.columns.len()];
        for era in table.eras.clone() {
            let mut known = effects[era - 1].clone();
            // A cast may fail, as it will where `USING` was needed.
            let judge =
                |it: Rewrite| transaction::attempt(|| it.judge(returns, enums, values, era));
            let found = rewrites[era]
                .take()
                .map(judge)
                .transpose()?
                .and_then(Result::ok)
                .unwrap_or_default();
            for (position, known) in known.iter_mut().enumerate() {
                if is_converted(&past.tables[era], position) {
                    let effect = found.iter().find(|(at, _)| *at == position);
                    *known = effect.map_or(Effect::Unknown, |(_, effect)| *effect).min(*known);
                }
            }
            effects[era] = known;
        }
    }
    Ok(effects)
}

fn is_converted(era: &TableHistory, position: usize) -> bool {
    let from = era.generations[0].from;
    era.is_converted(position, from..Lsn(from.0 + 1))
}

struct Rewrite {
    /// The columns that tell the rows apart, so that a value counts only in its own row.
    anchor: Vec<usize>,
    /// The converted columns, each with its sum.
    sums: Vec<(usize, Digest)>,
    /// Whether the anchor alone shows that the rows have kept their keys.
    is_anchored: bool,
    is_known: bool,
}

/// How one column's old values become those that a plain cast would have written.
struct Caster {
    /// The old one, without its domains.
    ty: Oid,
    /// `None` if it has kept its type.
    cast: Option<Conversion>,
    fidelity: Fidelity,
    /// Whether it has had a value that other units would have changed.
    has_value: bool,
}

impl Rewrite {
    /// `None` if the write that began `era` converted no column that matters.
    fn of(home: &TableHistory, before: &TableHistory, era: &TableHistory) -> Option<Self> {
        let is_shared = |&at: &usize| {
            at < before.layouts.len().min(era.layouts.len())
                && !home.schema.columns[at].is_generated
                && home.dropped_at(at, era.generations[0].from).is_none()
                && !(home.origins[at].is_computed
                    && home.origins[at].added_at > before.generations[0].from)
        };
        let shared = Vec::from_iter(home.schema.stored_columns().filter(is_shared));
        let (converted, others): (Vec<_>, Vec<_>) =
            shared.iter().partition(|&&at| is_converted(era, at));
        let key = home.schema.primary_key.as_ref().map(|it| &it.positions[..]);
        let anchor = match key.filter(|key| key.iter().all(|at| shared.contains(at))) {
            Some(key) if key.iter().all(|at| others.contains(at)) => key.to_vec(),
            None if others.is_empty() => shared.clone(),
            key => Vec::from_iter(
                shared
                    .iter()
                    .copied()
                    .filter(|at| others.contains(at) || key.is_some_and(|it| it.contains(at))),
            ),
        };
        let is_anchored = !others.is_empty() || anchor == shared;
        let sums = Vec::from_iter(converted.into_iter().map(|at| (at, 0)));
        (!sums.is_empty()).then_some(Self { anchor, sums, is_anchored, is_known: true })
    }

    fn add<'v>(
        &mut self,
        is_added: bool,
        mut value: impl FnMut(usize) -> Result<Option<PlainValue<'v>>>,
    ) -> Result<()> {
        let mut anchor = Hasher::new(0);
        for &position in &self.anchor {
            anchor.add(value(position)?.as_ref());
        }
        for (position, sum) in &mut self.sums {
            let mut hasher = anchor.clone();
            if !self.anchor.contains(position) {
                hasher.add(value(*position)?.as_ref());
            }
            let digest = hasher.finish();
            *sum = if is_added { sum.wrapping_add(digest) } else { sum.wrapping_sub(digest) };
        }
        Ok(())
    }

    /// The columns that were plainly cast. The sums have the era's changes already.
    fn judge(
        mut self,
        returns: &Returns,
        enums: &Enums,
        values: &mut Values,
        place: usize,
    ) -> Result<Vec<(usize, Effect)>> {
        let past = &returns.past;
        let [before, era] = [place - 1, place].map(|it| &past.tables[it]);
        let [read, written] = [before, era].map(|it| LastRows::of(past, it, &returns.kept));
        let (Some(read), Some(written), Some(mut casters), true) =
            (read, written, self.casters(past, enums, before, era), self.is_known)
        else {
            return Ok(vec![]);
        };
        written.for_each(past, era, |last| {
            let row = Row::new(era, last.tuple, 0)?;
            self.add(true, |at| values.get(&row, at))
        })?;
        read.for_each(past, before, |last| {
            let row = Row::new(before, last.tuple, 0)?;
            self.add(false, |at| match (values.get(&row, at)?, &mut casters[at]) {
                (Some(value), Some(caster)) => caster.apply(past, value),
                (value, _) => Ok(value),
            })
        })?;
        let effect = |&(position, sum): &(usize, Digest)| {
            let caster = casters[position].as_ref().filter(|_| sum == 0)?;
            // With no value to go by, only a string is taken to have kept its meaning.
            let is_shown = caster.has_value
                || caster.cast.as_ref().is_some_and(Conversion::is_between_strings);
            let effect =
                if caster.fidelity == Fidelity::Exact { Effect::None } else { Effect::Lossy };
            is_shown.then_some((position, effect))
        };
        let found = Vec::from_iter(self.sums.iter().filter_map(effect));
        let is_confirmed =
            self.is_anchored || found.iter().any(|(at, _)| !self.anchor.contains(at));
        Ok(if is_confirmed { found } else { vec![] })
    }

    /// By column. A column that cannot be cast has none, and is no longer compared.
    fn casters(
        &mut self,
        past: &Past,
        enums: &Enums,
        before: &TableHistory,
        era: &TableHistory,
    ) -> Option<Vec<Option<Caster>>> {
        let mut casters = Vec::from_iter(before.layouts.iter().map(|_| None));
        for &(position, _) in &self.sums {
            let (old, new) = (&before.schema.columns[position], &era.schema.columns[position]);
            let cast = (old.ty != new.ty)
                .then(|| Conversion::new(past.period.catalog, enums, old, new.ty));
            if matches!(cast, Some(None)) && self.anchor.contains(&position) {
                return None;
            } else if !matches!(cast, Some(None)) {
                let cast = cast.flatten();
                casters[position] = Some(Caster {
                    ty: base_type(past.period.catalog, old.ty),
                    cast,
                    fidelity: Fidelity::Exact,
                    has_value: false,
                });
            }
        }
        self.sums.retain(|(position, _)| casters[*position].is_some());
        Some(casters)
    }
}

impl Caster {
    fn apply<'v>(&mut self, past: &Past, value: PlainValue<'v>) -> Result<Option<PlainValue<'v>>> {
        let Some(cast) = &mut self.cast else {
            self.has_value |= !is_zero(self.ty, &value);
            return Ok(Some(value));
        };
        let found = cast.apply(&value, |error| past.refuse(error, None))?;
        let (new, fidelity) =
            found.ok_or_else(|| past.refuse("a label has been replaced", None))?;
        self.has_value |= !is_zero(self.ty, &value);
        self.fidelity = self.fidelity.min(fidelity);
        Ok(new)
    }
}
