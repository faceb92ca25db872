//! The lines of `undo_rows`: what to do about each row, and how to find it.

use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Counts};

use super::copies::Mentioned;
use super::effect::{self, Effect, OnConflict, Picks};
use super::image::{Column, Columns};
use super::statements::Constant::{self, Bool, Integer, Null, Text};
use super::statements::Statements;
use crate::pg::backend::encoding;
use crate::pg::catalog::Catalog;
use crate::pg::datum::text::hash_text;
use crate::rescue::past::{Row, Story, TableHistory, Values, Version};

/// How much of a row with no key is given, to name it in a conflict.
const LONGEST_LABEL: usize = 200;

pub struct Lines {
    /// `None` for a table whose rows are not restored.
    pub tables: Vec<Option<Columns>>,
    on_conflict: OnConflict,
    pub rows: Statements,
    pub mentioned: Mentioned,
    pub counts: Counts,
    /// How many rows go back to another partition.
    moves: i64,
}

/// One row's versions, under the columns of one table.
struct Versions<'a> {
    /// As in [`Story`].
    steps: Vec<[Option<Row<'a>>; 2]>,
    later: Option<Row<'a>>,
}

impl<'a> Versions<'a> {
    /// A move's delete and insert become one step.
    fn of(tables: &'a [TableHistory], journey: &'a [Story], seen_in: usize) -> Result<Self> {
        let read = |story: &Story, version: &'a Option<Version>| {
            let row = version.as_ref().map(|it| Row::of(&tables[story.table], it)).transpose();
            row.map(|row| row.map(|row| row.seen_in(&tables[seen_in])))
        };
        let mut steps: Vec<[Option<Row>; 2]> = vec![];
        for story in journey.iter().rev() {
            for (nth, [old, new]) in story.steps.iter().enumerate() {
                match steps.last_mut().filter(|_| nth == 0) {
                    Some([arrived_from, _]) => *arrived_from = read(story, old)?,
                    None => steps.push([read(story, old)?, read(story, new)?]),
                }
            }
        }
        let later = journey.last().map_or(Ok(None), |story| read(story, &story.later))?;
        Ok(Self { steps, later })
    }

    /// As the undone transactions left it.
    fn left(&self) -> Option<&Row<'a>> {
        self.steps.first().and_then(|[_, new]| new.as_ref())
    }

    fn latest(&self) -> Option<&Row<'a>> {
        self.later.as_ref().or(self.left())
    }
}

impl Lines {
    pub fn new(catalog: Catalog, tables: Vec<Option<Columns>>, on_conflict: OnConflict) -> Self {
        let rows = Statements::new(catalog, "undo_rows");
        Self {
            tables,
            on_conflict,
            rows,
            mentioned: Mentioned::default(),
            counts: Counts::default(),
            moves: 0,
        }
    }

    /// `journey` is one row's story in each partition that the transactions moved it through.
    pub fn add(&mut self, values: &mut Values, journey: &[Story]) -> Result<()> {
        let (Some(first), Some(last)) = (journey.first(), journey.last()) else { return Ok(()) };
        if last.has_left && self.on_conflict == OnConflict::Overwrite {
            let name = &values.past.tables[last.table].definition.name;
            let reason = format!("a row of table {name} has since been moved to another partition");
            let detail = "It cannot be overwritten there. Skip it, or undo that transaction too.";
            return Err(values.past.scope.refuse(reason, Some(detail.into())));
        } else if first.table == last.table {
            return self.add_to_table(values, journey, first.table, None);
        }
        self.moves += 1;
        self.add_to_table(values, journey, first.table, Some(Action::Insert))?;
        self.add_to_table(values, journey, last.table, Some(Action::Delete))
    }

    /// `half` is this table's part in taking the row back to its first partition.
    fn add_to_table(
        &mut self,
        values: &mut Values,
        journey: &[Story],
        table: usize,
        half: Option<Action>,
    ) -> Result<()> {
        let (Some(story), true) = (journey.last(), self.tables[table].is_some()) else {
            return Ok(());
        };
        let versions = Versions::of(&values.past.tables, journey, table)?;
        match effect::net(values, &versions.steps)? {
            Some(effect) if half.is_none() || effect.action == Action::Update => {
                self.write(values, (table, story, half), &versions, effect)
            }
            Some(effect) if Some(effect.action) == half => {
                self.write(values, (table, story, None), &versions, effect)
            }
            _ => Ok(()),
        }
    }

    fn write<'r, 'a>(
        &mut self,
        values: &mut Values,
        (table, story, half): (usize, &Story, Option<Action>),
        versions: &'r Versions<'a>,
        mut effect: Effect<'r, 'a>,
    ) -> Result<()> {
        let Some(columns) = &mut self.tables[table] else { return Ok(()) };
        let (mut mask, pair) = (mask(columns, &effect), half.map(|_| self.moves));
        let overwrites = self.on_conflict == OnConflict::Overwrite;
        // The other columns come from the row as it is then. These are for one that is gone.
        if half == Some(Action::Insert)
            && !complete(values, columns, (&mut effect.restored, &mut mask), versions.latest())?
            && overwrites
        {
            return Err(values
                .past
                .scope
                .refuse("a value of a row that changed partitions is not in the WAL", None));
        }
        effect.action = half.unwrap_or(effect.action);
        let (is_keyless, is_insert) = (columns.is_keyless, effect.action == Action::Insert);
        let left = versions.left().filter(|_| !is_insert);
        let later = versions.later.as_ref().filter(|_| !story.is_gone);
        let moved = match (left, later) {
            (Some(left), Some(later))
                if !is_keyless && !has_same_key(values, columns, left, later)? =>
            {
                Some(later)
            }
            _ => None,
        };
        for column in &mut columns.all {
            column.is_checked |= !is_insert && effect.present[column.position].is_some();
            column.gets_default |=
                is_insert && half.is_none() && effect.restored[column.position].is_none();
        }
        // The whole row tells it from another that has taken its key, and lets it be put back.
        let has_lost_key = !is_keyless && (story.is_gone || moved.is_some());
        let is_whole = (effect.action == Action::Update || half == Some(Action::Delete))
            && (has_lost_key || (overwrites && (story.is_gone || !is_keyless)))
            && complete(values, columns, (&mut effect.restored, &mut mask), versions.latest())?;
        if is_whole && has_lost_key {
            // If the later transactions are undone first, it is as these left it.
            for version in [left, versions.latest()] {
                complete(values, columns, (&mut effect.present, &mut mask), version)?;
            }
        }

        let mut stored = Buffer::default();
        let mut image = |name, is_given: bool, pick: &dyn Fn(&Column) -> Option<&'r Row<'a>>| {
            is_given.then(|| columns.image(values, (name, &mut stored), pick)).transpose()
        };
        let images = [
            image("restored", effect.action != Action::Delete || is_whole, &|it| {
                effect.restored[it.position]
            })?,
            image("present", !is_insert, &|it| effect.present[it.position])?,
            image("key", !is_keyless && left.is_some(), &|it| left.filter(|_| it.is_locator))?,
            image("moved", moved.is_some(), &|it| moved.filter(|_| it.is_locator))?,
        ];
        if !stored.is_empty() {
            stored.push(b'}');
        }
        let (mut whole, mut digests) = (None, [None, None]);
        if is_keyless {
            let text = whole.insert(columns.locators(values, |at| left.or(effect.restored[at]))?);
            digests[0] = Some(hash_text(text.as_slice()));
            digests[1] = match later {
                _ if left.is_none() || story.is_gone => None,
                Some(later) => Some(columns.digest(values, |_| Some(later))?),
                None => digests[0],
            };
            digests.iter().flatten().for_each(|&digest| self.mentioned.insert(digest));
        }

        let (action, undone) = match effect.action {
            Action::Insert => ("insert", Action::Delete),
            Action::Delete => ("delete", Action::Insert),
            _ => ("update", Action::Update),
        };
        self.counts.add(undone);
        let last_version = story.steps.iter().flat_map(|[old, new]| [new, old]).flatten().next();
        let left_at = last_version.filter(|_| is_keyless).map(|it| it.seen_at.0.cast_signed());
        let place = story
            .place
            .filter(|_| is_keyless && !is_insert)
            .map(|((block, offset), _)| format!("({block},{offset})"));
        let writer = story.place.filter(|_| moved.is_some()).map(|(_, writer)| writer.to_string());
        let label = whole.as_ref().filter(|_| effect.action == Action::Update);
        let [restored, present, key, moved] =
            images.each_ref().map(|it| text(it.as_ref().map(Buffer::as_slice)));
        let mut line = vec![
            Integer(table as i64 + 1),
            Text(action.as_bytes()),
            Text(&mask),
            restored,
            present,
            key,
        ];
        line.extend([pair, left_at, digests[0], digests[1]].map(|it| it.map_or(Null, Integer)));
        line.extend([
            text(place.as_ref().map(String::as_bytes)),
            text(label.map(|it| encoding::clipped(it.as_slice(), LONGEST_LABEL))),
            moved,
            text(writer.as_ref().map(String::as_bytes)),
            text(Some(stored.as_slice()).filter(|it| !it.is_empty())),
        ]);
        line.extend([story.is_gone && left.is_some(), effect.is_contested, is_whole].map(Bool));
        let is_cut = stored.overflowed() || images.iter().flatten().any(Buffer::overflowed);
        if is_cut || !self.rows.add(&line)? {
            let name = &values.past.tables[table].definition.name;
            let reason = format!("a row of table {name} is too large for a statement");
            return Err(values
                .past
                .scope
                .refuse(reason, Some("The text of a statement must be under 1 GB.".into())));
        }
        Ok(())
    }
}

fn text(bytes: Option<&[u8]>) -> Constant<'_> {
    bytes.map_or(Null, Text)
}

fn mask(columns: &Columns, effect: &Effect) -> Vec<u8> {
    let picks = if effect.action == Action::Insert { &effect.restored } else { &effect.present };
    columns
        .all
        .iter()
        .map(|column| if picks[column.position].is_some() { b'1' } else { b'0' })
        .collect()
}

/// Adds the columns that `picks` lacks, from one version of the row. Returns whether all could be found.
fn complete<'r, 'a>(
    values: &mut Values,
    columns: &Columns,
    (picks, mask): (&mut Picks<'r, 'a>, &mut [u8]),
    version: Option<&'r Row<'a>>,
) -> Result<bool> {
    let Some(version) = version else { return Ok(false) };
    for (&Column { position, .. }, flag) in columns.all.iter().zip(mask) {
        if picks[position].is_none()
            && (version.has(position) || version.table.always_has(position))
        {
            match values.get(version, position) {
                Err(Error::Inexact { .. }) => return Ok(false),
                found => found?,
            };
            (picks[position], *flag) = (Some(version), b'2');
        }
    }
    Ok(true)
}

fn has_same_key(values: &mut Values, columns: &Columns, a: &Row, b: &Row) -> Result<bool> {
    let mut key = columns.all.iter().filter(|column| column.is_locator);
    key.try_fold(true, |is_same, column| Ok(is_same && values.is_same(a, b, column.position)?))
}
