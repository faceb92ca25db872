//! Turns the story of each row into a line of the plan.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use walgate_core::error::{Error, Result};
use walgate_core::model::Action;
use walgate_core::scratch::Scratch;

use super::choice::{Chosen, ChosenColumns};
use super::earlier::EarlierUndos;
use super::effect::{self, Effect, Picks};
use super::others;
use super::plan::{ColumnSet, Conflict, Image, Line, OnConflict, Refill, TablePlan};
use super::request::{Purpose, Request};
use crate::past::{
    Gift, Lineage, Loss, Past, Revival, Row, Story, TableHistory, Values, Version, scratch,
    unless_lost,
};
use crate::pg::datum::tuple::{OwnedTuple, PlainValue};

pub struct Lines {
    on_conflict: OnConflict,
    purpose: Purpose,
    cascades: bool,
    earlier: EarlierUndos,
    pub tables: Vec<TablePlan>,
    pub lines: Scratch,
    pub rivals: RoaringBitmap,
    /// For each of the past's tables, its place in `tables` if it is restored.
    places: Vec<Option<usize>>,
    /// For each of `tables`: its place in the past, what is chosen of its columns, and the
    /// added columns for which some restored row has no value.
    pub sources: Vec<usize>,
    columns: Vec<ChosenColumns>,
    pub defaulted: Vec<ColumnSet>,
    /// Likewise, the revived columns whose drop is before the period.
    unreached: Vec<Vec<Revival>>,
    /// By the past's table and by column.
    pub losses: BTreeMap<(usize, usize), Loss>,
}

/// One row's versions, under the columns of one table.
struct Versions<'a> {
    /// As in [`Story`].
    steps: Vec<[Option<Row<'a>>; 2]>,
    later: Option<Row<'a>>,
}

impl<'a> Versions<'a> {
    /// A move's delete and insert become one step. Each version has the values that its refill brings.
    fn of(tables: &'a [TableHistory], journey: &'a [Story], seen_in: usize) -> Result<Self> {
        let read = |story: &'a Story, version: &'a Option<Version>| {
            let Some(version) = version else { return Ok::<_, Error>(None) };
            let mut row = Row::of(&tables[story.table], version)?;
            for gift in story.gifts.iter().filter(|gift| gift.is_for(version)) {
                if let Some(donor) = &gift.donor {
                    row.refill(gift.position, &Row::of(&tables[story.table], donor)?);
                }
            }
            Ok(Some(row.seen_in(&tables[seen_in])))
        };
        let mut steps: Vec<[Option<Row>; 2]> = Vec::with_capacity(1);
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
}

impl Lines {
    pub fn new(
        past: &Past,
        request: &Request,
        purpose: Purpose,
        chosen: &Chosen,
        earlier: EarlierUndos,
    ) -> Result<Self> {
        let mut lines = Self {
            on_conflict: request.on_conflict,
            purpose,
            cascades: request.cascades,
            earlier,
            rivals: RoaringBitmap::new(),
            tables: vec![],
            lines: scratch(past.period.catalog),
            places: vec![],
            sources: vec![],
            columns: vec![],
            defaulted: vec![],
            unreached: vec![],
            losses: BTreeMap::new(),
        };
        for (source, table) in past.tables.iter().enumerate() {
            let is_restored =
                table.first_change.is_some() && !table.is_dropped && chosen.has(source);
            lines.places.push(is_restored.then_some(lines.tables.len()));
            if is_restored {
                let is_keyless = table.key().is_none();
                let locators = table.key().map_or_else(|| table.content().collect(), Vec::from);
                lines.tables.push(TablePlan::new(table.schema.clone(), locators, is_keyless));
                lines.sources.push(source);
                lines.columns.push(chosen.columns(source).clone());
                lines.defaulted.push(ColumnSet::default());
                let mut revivals = Revival::of(past, table)?;
                revivals.retain(|it| it.dropper.is_none() && it.follows_a_change(table));
                lines.unreached.push(revivals);
            }
        }
        Ok(lines)
    }

    pub fn add_all(&mut self, lineage: &mut Lineage) -> Result<()> {
        let progress = &lineage.values.past.period.progress;
        for number in 1..=lineage.count() {
            progress.note("planning the undo", number.into(), lineage.count().into());
            let mut journey = vec![lineage.story(number)?];
            if !journey[0].has_arrived {
                while let Some(next) = journey.last().and_then(|story| story.successor) {
                    journey.push(lineage.story(next)?);
                }
                self.add(lineage, &journey)?;
            }
        }
        Ok(())
    }

    /// `journey` is one row's story in each partition that the transactions moved it through.
    fn add(&mut self, lineage: &mut Lineage, journey: &[Story]) -> Result<()> {
        let past = lineage.values.past;
        let (Some(first), Some(last)) = (journey.first(), journey.last()) else { return Ok(()) };
        if last.has_left && self.on_conflict == OnConflict::Overwrite {
            let name = &past.tables[last.table].schema.name;
            let reason = format!("a row of table {name} has since been moved to another partition");
            let detail = "It cannot be overwritten there. Skip it, or undo that transaction too.";
            return Err(past.refuse(reason, Some(detail.into())));
        }
        let is_deleted = last.steps[0][1].is_none();
        let is_new = first.steps.last().is_some_and(|[old, new]| old.is_none() && new.is_some());
        self.add_refill(lineage.values, last, is_new)?;
        let source = if is_deleted { first.table } else { last.table };
        let Some(place) = self.places[source] else { return Ok(()) };
        let versions = Versions::of(&past.tables, journey, source)?;
        let merges = self.on_conflict == OnConflict::Merge;
        let effect = effect::net(lineage.values, &versions.steps, &self.columns[place], merges)?;
        let Some(mut effect) = effect else { return Ok(()) };
        let action = effect.action;
        for gift in last.gifts.iter().filter(|it| it.is_lasting() && it.donor.is_none()) {
            effect.restored[gift.position] = None;
            if action == Action::Insert {
                self.note_loss(last, gift);
            }
        }
        for &Revival { position, .. } in &self.unreached[place] {
            if action == Action::Insert
                && effect.restored[position].is_some_and(|row| row.is_null_or_missing(position))
            {
                self.losses.insert((source, position), Loss::Unreached);
            }
        }
        let is_in_doubt = self.purpose == Purpose::Preview
            && is_written_over(lineage.values, last, &versions, &effect)?;
        let changed = is_in_doubt.then(|| changed_columns(&effect));
        let needs_content = self.tables[place].is_keyless
            && (self.purpose == Purpose::Script || lineage.has_later_changes(source));
        let mut line = self.line(lineage.values, place, last, &versions, effect, needs_content)?;
        if !line.counted.is_empty() && !self.earlier.undoers.is_empty() {
            // Where the row was not followed, an earlier undo's write may have gone unseen.
            let mut is_subtracted = action == Action::Update && (last.is_gone || last.is_doubtful);
            others::for_each_writer(
                lineage,
                journey,
                &past.tables[source],
                &line.counted,
                |xid| {
                    if self.earlier.undoers.contains(xid) {
                        (is_subtracted, line.rival) = (true, xid);
                    }
                },
            )?;
            line.conflict = is_subtracted.then_some(Conflict::Subtracted).or(line.conflict);
        }
        if let Some(columns) = changed {
            others::for_each_writer(lineage, journey, &past.tables[source], &columns, |xid| {
                line.rival = if line.rival == 0 { xid } else { line.rival };
                self.rivals.extend(self.cascades.then_some(xid));
            })?;
        }
        if action == Action::Update && first.table != last.table {
            let Some(home) = self.places[first.table] else { return Ok(()) };
            line.home = Some(home);
        }
        self.tables[place].push(&mut self.lines, action, &line)
    }

    fn note_loss(&mut self, story: &Story, gift: &Gift) {
        if let Some(undo) = &gift.lost_by {
            let loss = || Loss::Untraced(undo.clone());
            self.losses.entry((story.table, gift.position)).or_insert_with(loss);
        }
    }

    /// A row that `is_new` is to be deleted, and needs no default unless that is skipped.
    fn add_refill(&mut self, values: &mut Values, story: &Story, is_new: bool) -> Result<()> {
        let due = Vec::from_iter(story.gifts.iter().filter(|it| it.is_due));
        let (Some(place), Some(location), false) =
            (self.places[story.table], story.location, due.is_empty())
        else {
            return Ok(());
        };
        due.iter().filter(|_| !is_new).for_each(|gift| self.note_loss(story, gift));
        let (table, history) = (&mut self.tables[place], &values.past.tables[story.table]);
        let (mut donors, mut defaulted) = (vec![], ColumnSet::default());
        for gift in &due {
            match &gift.donor {
                Some(donor) => donors.push((gift.position, Row::of(history, donor)?)),
                None => defaulted.insert(gift.position),
            }
        }
        let mut picks = vec![None; table.layouts.len()];
        donors.iter().for_each(|(position, donor)| picks[*position] = Some(donor));
        let mut refill = Refill { location, values: image(values, table, &picks)?, defaulted };
        if is_new && donors.len() < due.len() {
            let defaulted = std::mem::take(&mut refill.defaulted);
            let late = Refill { location, values: Image::default(), defaulted };
            table.late_refills.push(&mut self.lines, &late)?;
        }
        table.refills.push(&mut self.lines, &refill)
    }

    fn line<'r, 'a>(
        &mut self,
        values: &mut Values,
        place: usize,
        story: &Story,
        versions: &'r Versions<'a>,
        mut effect: Effect<'r, 'a>,
        needs_content: bool,
    ) -> Result<Line> {
        let (table, is_script) = (&self.tables[place], self.purpose == Purpose::Script);
        let mut line = Line {
            before: image_with(values, table, &effect.restored, &effect.computed)?,
            counted: std::mem::take(&mut effect.counted),
            location: story.location,
            is_gone: story.is_gone,
            is_doubtful: story.is_gone || story.is_doubtful,
            conflict: effect.contested.map(|_| Conflict::Contested),
            contested: effect.contested,
            order: values.past.period.commit_of(story.subject)?.map_or(0, |it| it.lsn.0),
            ..Line::default()
        };
        let Some(left) = versions.left() else {
            let is_defaulted = |&at: &usize| {
                effect.restored[at].is_none() && !table.schema.columns[at].is_generated
            };
            table
                .schema
                .stored_columns()
                .filter(is_defaulted)
                .for_each(|it| self.defaulted[place].insert(it));
            if table.is_keyless
                && self.earlier.has_put_back(values.past, self.sources[place], story.subject)?
            {
                line.conflict = Some(Conflict::Undone);
            }
            return Ok(line);
        };
        if table.is_keyless && story.is_gone && self.earlier.is_undone(story.subject) {
            line.conflict = Some(Conflict::Undone);
        }
        if story.has_left {
            line.conflict.get_or_insert(Conflict::Moved);
        }
        let is_checked =
            |&at: &usize| effect.present[at].is_some() && !table.schema.columns[at].is_generated;
        line.checked = table.schema.stored_columns().filter(is_checked).collect();
        let latest = versions.later.as_ref().unwrap_or(left);
        if !table.is_keyless {
            for &position in &table.locators {
                effect.present[position].get_or_insert(left);
                line.is_doubtful |= !values.is_same(left, latest, position)?;
            }
        }
        // The whole row tells it from another, and lets it be put back.
        let may_be_searched = story.location.is_none() || is_script;
        let needs_whole = needs_content
            || (may_be_searched && (table.is_keyless || line.is_doubtful))
            || (is_script && self.on_conflict == OnConflict::Overwrite);
        if needs_whole {
            let is_found_by_content =
                table.is_keyless && story.location.is_none() && !story.is_gone;
            let whole_latest = whole(values, table, vec![None; table.layouts.len()], latest);
            line.latest =
                if is_found_by_content { Some(whole_latest?) } else { unless_lost(whole_latest)? };
            if let Some(after) = unless_lost(whole(values, table, effect.present.clone(), left))? {
                line.after = after;
                return Ok(line);
            }
        }
        line.after = image(values, table, &effect.present)?;
        Ok(line)
    }
}

/// The columns that must be as they were left.
fn changed_columns(effect: &Effect) -> ColumnSet {
    let picked = effect.present.iter().enumerate().filter(|it| it.1.is_some()).map(|it| it.0);
    picked.filter(|&at| !effect.counted.contains(at)).chain(effect.contested).collect()
}

/// Whether the WAL shows a conflict.
fn is_written_over(
    values: &mut Values,
    story: &Story,
    versions: &Versions,
    effect: &Effect,
) -> Result<bool> {
    if effect.contested.is_some() || (story.is_gone && effect.action != Action::Insert) {
        return Ok(true);
    }
    let Some(later) = versions.later.as_ref().filter(|_| effect.action != Action::Insert) else {
        return Ok(false);
    };
    for position in changed_columns(effect).iter() {
        if let Some(left) = effect.present[position]
            && unless_lost(values.is_same(left, later, position))? != Some(true)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The picked values, with the other columns from one version.
fn whole<'r, 'a>(
    values: &mut Values,
    table: &TablePlan,
    mut picks: Picks<'r, 'a>,
    version: &'r Row<'a>,
) -> Result<Image> {
    for position in table.schema.stored_columns() {
        if version.has(position) || version.table.always_has(position) {
            picks[position].get_or_insert(version);
        }
    }
    image(values, table, &picks)
}

#[inline]
fn image(values: &mut Values, table: &TablePlan, picks: &Picks) -> Result<Image> {
    image_with(values, table, picks, &[])
}

/// `computed` replaces some of the picked values. As a rule one tuple has them all, and the image only points to that.
#[inline]
fn image_with(
    values: &mut Values,
    table: &TablePlan,
    picks: &Picks,
    computed: &[(usize, PlainValue<'static>)],
) -> Result<Image> {
    let picked =
        || picks.iter().enumerate().filter_map(|(position, row)| Some((position, (*row)?)));
    let columns = picked().map(|(position, _)| position).collect();
    let mut tuples = picked().map(|(position, row)| row.tuple_with(position));
    match tuples.next() {
        None => return Ok(Image::default()),
        Some(Some(tuple)) if computed.is_empty() && tuples.all(|other| other == Some(tuple)) => {
            return Ok(Image { tuple, columns });
        }
        _ => {}
    }
    let value = |(position, row): (usize, &Option<&Row>)| {
        row.map_or(Ok(None), |row| values.get(row, position).map(|it| it.map(|it| it.into_owned())))
    };
    let mut all = picks.iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
    computed.iter().for_each(|(position, value)| all[*position] = Some(value.clone()));
    let tuple = OwnedTuple::form(&table.layouts, &Vec::from_iter(all.iter().map(Option::as_ref)))?;
    let tuple = values.past.period.tuples.borrow_mut().add(tuple.as_stored(), 0)?;
    Ok(Image { tuple, columns })
}
