//! The data of an undo: its tables, their columns, and a line for each row. `sql/begin.sql` has the fields.

use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Counts, TableName};

use super::copies::{self, Mentioned};
use super::effect::{self, Effect, OnConflict};
use super::image::{Column, Columns};
use super::statements::Constant::{self, Bool, Integer, Null, Text};
use super::statements::Statements;
use crate::rescue::past::{Alteration, Lineage, Past, Row, Story, Values};

pub struct Plan {
    pub loads: [Statements; 4],
    /// The net changes that are to be reversed.
    pub counts: Counts,
    pub has_stored_values: bool,
}

impl Plan {
    /// Fails unless all of it can be undone. Needs the portable settings.
    pub fn new(past: &Past, on_conflict: OnConflict) -> Result<Self> {
        past.require_none(|incident| match incident.alteration {
            Alteration::Dropped | Alteration::Converted | Alteration::Reparented => true,
            Alteration::Truncated | Alteration::ColumnDropped => incident.commit.is_subject,
            Alteration::Filled | Alteration::Moved | Alteration::Persistence => false,
        })?;
        if past.subjects.is_none() {
            return Err(past.scope.refuse("it changed no rows of a logged table", None));
        }
        let mut values = Values::new(past)?;
        let mut lineage = Lineage::trace(&mut values)?;
        let tables =
            past.tables.iter().map(|table| table.since.map(|_| Columns::new(&values, table)));
        let mut lines = Lines {
            tables: tables.collect(),
            on_conflict,
            rows: Statements::new(past.catalog, "undo_rows"),
            mentioned: Mentioned::default(),
            counts: Counts::default(),
        };
        for nth in 0..lineage.count() {
            past.progress.note("planning the undo", nth, lineage.count());
            lines.add(&mut values, &lineage.story(nth)?)?;
        }
        drop(lineage);
        let copies = copies::count(&mut values, &mut lines.tables, &lines.mentioned)?;
        let [tables, attributes] = describe(past, &lines.tables)?;
        let has_stored_values =
            lines.tables.iter().flatten().flat_map(|it| &it.all).any(|it| it.has_stored);
        Ok(Self {
            loads: [tables, attributes, lines.rows, copies],
            counts: lines.counts,
            has_stored_values,
        })
    }
}

struct Lines {
    /// `None` for a table whose rows the transactions did not change.
    tables: Vec<Option<Columns>>,
    on_conflict: OnConflict,
    rows: Statements,
    mentioned: Mentioned,
    counts: Counts,
}

impl Lines {
    fn add(&mut self, values: &mut Values, story: &Story) -> Result<()> {
        let table = &values.past.tables[story.table];
        let read = |version| Option::map(version, |version| Row::of(table, version)).transpose();
        let steps =
            story.steps.iter().map(|[old, new]| Ok([read(old.as_ref())?, read(new.as_ref())?]));
        let (steps, later) = (steps.collect::<Result<Vec<_>>>()?, read(story.later.as_ref())?);
        let (Some(mut effect), Some(columns)) =
            (effect::net(values, &steps)?, &mut self.tables[story.table])
        else {
            return Ok(());
        };
        let left = steps.first().and_then(|[_, new]| new.as_ref());
        let latest = later.as_ref().or(left);
        let mut mask = mask(columns, &effect);
        // To overwrite a row that is gone, all of it must be put back.
        let is_whole = effect.action == Action::Update
            && self.on_conflict == OnConflict::Overwrite
            && (story.is_gone || !columns.is_keyless)
            && complete(values, columns, (&mut effect, &mut mask), latest)?;

        let (mut stored, is_keyless) = (Buffer::default(), columns.is_keyless);
        let key_of = |row| move |column: &Column| Some(row).filter(|_| column.is_locator);
        let mut images = [None, None, None, None];
        let mut digests = [None, None];
        if is_keyless {
            digests[0] =
                Some(columns.digest(values, |position| left.or(effect.restored[position]))?);
            digests[1] = match later.as_ref() {
                _ if left.is_none() || story.is_gone => None,
                Some(later) => Some(columns.digest(values, |_| Some(later))?),
                None => digests[0],
            };
            digests.iter().flatten().for_each(|&digest| self.mentioned.insert(digest));
        } else if let Some(left) = left {
            images[0] = Some(columns.image(values, ("key", &mut stored), key_of(left))?);
            if let Some(later) = later.as_ref().filter(|_| !story.is_gone)
                && !has_same_key(values, columns, left, later)?
            {
                images[1] = Some(columns.image(values, ("moved", &mut stored), key_of(later))?);
            }
        }
        if effect.action != Action::Insert {
            images[2] = Some(
                columns
                    .image(values, ("present", &mut stored), |it| effect.present[it.position])?,
            );
            columns
                .all
                .iter_mut()
                .for_each(|it| it.is_checked |= effect.present[it.position].is_some());
        }
        if effect.action != Action::Delete {
            images[3] = Some(
                columns
                    .image(values, ("restored", &mut stored), |it| effect.restored[it.position])?,
            );
        }
        if !stored.is_empty() {
            stored.push(b'}');
        }

        let (action, undone) = match effect.action {
            Action::Insert => ("insert", Action::Delete),
            Action::Delete => ("delete", Action::Insert),
            _ => ("update", Action::Update),
        };
        self.counts.add(undone);
        let place = story
            .place
            .filter(|_| is_keyless)
            .map(|((block, offset), _)| format!("({block},{offset})"));
        let writer =
            story.place.filter(|_| images[1].is_some()).map(|(_, writer)| writer.to_string());
        let [key, moved, present, restored] =
            images.each_ref().map(|it| text(it.as_ref().map(Buffer::as_slice)));
        let mut line = vec![
            Integer(story.table as i64 + 1),
            Text(action.as_bytes()),
            Text(&mask),
            restored,
            present,
            key,
        ];
        let last_version = story.steps.iter().flat_map(|[old, new]| [new, old]).flatten().next();
        let left_at = last_version.filter(|_| is_keyless).map(|it| it.seen_at.0.cast_signed());
        line.push(left_at.map_or(Null, Integer));
        line.extend(digests.map(|digest| digest.map_or(Null, Integer)));
        line.extend([
            text(place.as_ref().map(String::as_bytes)),
            moved,
            text(writer.as_ref().map(String::as_bytes)),
        ]);
        line.push(text(Some(stored.as_slice()).filter(|it| !it.is_empty())));
        line.extend([story.is_gone && left.is_some(), effect.is_contested, is_whole].map(Bool));
        let is_cut = stored.overflowed() || images.iter().flatten().any(Buffer::overflowed);
        if is_cut || !self.rows.add(&line)? {
            let reason =
                format!("a row of table {} is too large for a statement", table.definition.name);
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

/// Adds the unchanged columns of the row's last version. Returns whether all could be found.
fn complete<'r, 'a>(
    values: &mut Values,
    columns: &Columns,
    (effect, mask): (&mut Effect<'r, 'a>, &mut [u8]),
    latest: Option<&'r Row<'a>>,
) -> Result<bool> {
    let Some(latest) = latest else { return Ok(false) };
    for (column, flag) in columns.all.iter().zip(mask).filter(|(_, flag)| **flag == b'0') {
        if latest.has(column.position) || latest.table.always_has(column.position) {
            match values.get(latest, column.position) {
                Err(Error::Inexact { .. }) => return Ok(false),
                found => found?,
            };
            (effect.restored[column.position], *flag) = (Some(latest), b'2');
        }
    }
    Ok(true)
}

fn has_same_key(values: &mut Values, columns: &Columns, a: &Row, b: &Row) -> Result<bool> {
    let mut key = columns.all.iter().filter(|column| column.is_locator);
    key.try_fold(true, |is_same, column| Ok(is_same && values.is_same(a, b, column.position)?))
}

fn describe(past: &Past, all: &[Option<Columns>]) -> Result<[Statements; 2]> {
    let [mut tables, mut attributes] =
        ["undo_tables", "undo_attributes"].map(|name| Statements::new(past.catalog, name));
    for (id, (history, columns)) in (1..).zip(past.tables.iter().zip(all)) {
        let Some(columns) = columns else { continue };
        let TableName { schema, table } = &history.definition.name;
        tables.add(&[
            Integer(id),
            Integer(history.oid.into()),
            Text(schema),
            Text(table),
            Bool(columns.is_keyless),
        ])?;
        for (nth, column) in (1..).zip(&columns.all) {
            let attribute = &history.definition.attributes[column.position];
            let (number, ty) =
                (column.position as i64 + 1, past.catalog.declared_name(attribute.ty));
            let flags = [column.is_locator, column.is_checked, column.has_stored].map(Bool);
            attributes.add(
                &[
                    &[Integer(id), Integer(nth), Integer(number), Text(&attribute.name), Text(&ty)],
                    &flags[..],
                ]
                .concat(),
            )?;
        }
    }
    Ok([tables, attributes])
}
