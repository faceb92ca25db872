//! Makes the plan of an undo from the past of its transactions.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Lsn, Oid, Xid};
use walgate_core::scratch::Scratch;
use walgate_core::user_text::quoted_bytes;

use super::effect::{self, Effect, Picks};
use super::plan::{ColumnSet, Conflict, Image, Line, OnConflict, Plan, Refill, Store, TablePlan};
use super::{apply, copies, ddl, lost_values, refusals};
use crate::past::{
    Accident, Gift, Lineage, Loss, Past, Removed, Restart, Revival, Row, SequenceState, Story,
    TableHistory, Truncation, Values, Version, scratch, unless_lost, widen,
};
use crate::pg::backend::strings::sql_name;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::slot::Slot;

pub struct Planned<'a> {
    pub plan: Plan,
    /// The plan knows of every transaction that this shows. While it lasts, the rows' later versions
    /// can be found from where the plan saw them.
    pub snapshot: Snapshot<'a>,
    /// No transaction that it does not show has a record before this.
    pub unseen_from: Lsn,
}

/// What has become of the transactions' DDL.
pub enum Ddl {
    /// It has destroyed nothing.
    Harmless,
    /// The caller cannot undo it.
    LeftOut,
    /// The caller has just undone it. These transactions had been undone before that.
    TakenBack(RoaringBitmap),
}

/// Changes nothing. Fails unless all of the transactions can be undone exactly.
pub fn plan<'a>(
    accident: Accident<'a>,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
    on_conflict: OnConflict,
    is_script: bool,
    ddl: &Ddl,
) -> Result<Planned<'a>> {
    let catalog = accident.past.period.catalog;
    let mut accident = widen(accident, xids)?;
    let truncations = Truncation::note_all(&mut accident.past)?;
    Revival::note_all(&mut accident.past)?;
    let left_out = match ddl {
        Ddl::LeftOut => ddl::leave_out(&accident.past, xids, is_script)?,
        _ => None,
    };
    let mut warnings = refusals::check(&accident, on_conflict)?;
    warnings.extend(left_out);
    let mut past = accident.past;
    refusals::check_truncations(&past, &truncations, is_script)?;
    let sequences = match !is_script && catalog.is_superuser() {
        true => old_states(catalog, &accident.restarts, !truncations.is_empty(), &mut warnings)?,
        false => vec![],
    };
    // A dropped partition is still followed, since a row may have moved between it and another.
    for table in past.tables.iter_mut().filter(|it| it.is_dropped && !it.schema.is_partition) {
        table.first_change = None;
    }
    let mut values = Values::new(&past)?;
    let mut lineage = Lineage::trace(&mut values)?;
    let mut planner = Planner::new(&past, &lineage, on_conflict, is_script)?;
    if let Ddl::TakenBack(undone) = ddl {
        planner.undone.clone_from(undone);
    } else if lineage.count() == 0 && warnings.is_empty() && sequences.is_empty() {
        let detail = slot
            .is_none_or(Slot::is_physical)
            .then(|| "It may have run in another database.".into());
        return Err(past.refuse("it changed no rows of a logged table", detail));
    }
    let unlogged = truncations.iter().filter(|it| it.rows == Removed::Unlogged);
    for table in unlogged.map(|it| &past.tables[it.table]).filter(|it| !it.is_dropped) {
        warnings.push(format!(
            "table {} is unlogged, so its TRUNCATE is not undone",
            table.schema.name
        ));
    }
    for number in 1..=lineage.count() {
        past.period.progress.note("planning the undo", number.into(), lineage.count().into());
        let mut journey = vec![lineage.story(number)?];
        if !journey[0].has_arrived {
            while let Some(next) = journey.last().and_then(|story| story.successor) {
                journey.push(lineage.story(next)?);
            }
            planner.add(lineage.values, &journey)?;
        }
    }
    let Planner { mut tables, mut lines, sources, defaulted, mut losses, .. } = planner;
    losses.append(&mut lineage.losses);
    warnings.extend(lost_values::check(&past, &losses, on_conflict)?);
    for (table, &source) in tables.iter_mut().zip(&sources) {
        match table.is_keyless {
            true if is_script => copies::count_bystanders(&mut lineage, source, table, &mut lines)?,
            true if lineage.has_later_changes(source) => {
                copies::settle(&mut lineage, table, &mut lines)?
            }
            false if xids.len() > 1 => {
                copies::drop_repeated_keys(&past, table, &mut lines, on_conflict)?
            }
            _ => {}
        }
    }
    for (table, positions) in sources.iter().map(|&it| &past.tables[it]).zip(defaulted) {
        warnings.extend(positions.iter().map(|position| {
            let column = quoted_bytes(&table.schema.columns[position].name);
            let name = &table.schema.name;
            if table.origins[position].names.iter().any(|it| it.name.is_none()) {
                return format!(
                    "restored rows that never had column {column} of table {name} get its default"
                );
            }
            format!(
                "column {column} was added to table {name} since, and restored rows get its default"
            )
        }));
    }
    drop(lineage);
    drop(values);
    let new_parents = if is_script { vec![] } else { apply::find_new_parents(&past, &tables)? };
    let period = past.period;
    let unseen_from = period.unseen_from()?;
    let commits = xids.iter().map(|&xid| Ok(period.commit_of(xid)?.map(|commit| commit.lsn)));
    let first_commit = commits.collect::<Result<Vec<_>>>()?.into_iter().flatten().min();
    let store = Store { tuples: period.tuples.into_inner(), lines };
    Ok(Planned {
        plan: Plan {
            xids: xids.clone(),
            on_conflict,
            is_script,
            first_commit,
            tables,
            sequences,
            new_parents,
            store,
            warnings,
        },
        unseen_from,
        snapshot: period.snapshot,
    })
}

/// Only a `TRUNCATE` is sure to have had a restarted sequence's file kept.
fn old_states(
    catalog: Catalog,
    restarts: &[Restart],
    has_truncated: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<(Oid, SequenceState)>> {
    let states = Restart::old_states(catalog, restarts)?;
    for states in states.chunk_by(|a, b| a.0 == b.0) {
        if has_truncated
            && states.iter().all(|(_, state)| state.is_none())
            && let Some(name) = catalog.table_name(states[0].0)
        {
            let name = sql_name(&name);
            warnings.push(format!(
                "the old value of sequence {name} is not known, so it is not restored"
            ));
        }
    }
    Ok(states.into_iter().filter_map(|(sequence, state)| Some((sequence, state?))).collect())
}

struct Planner {
    on_conflict: OnConflict,
    is_script: bool,
    undone: RoaringBitmap,
    tables: Vec<TablePlan>,
    lines: Scratch,
    /// For each of the past's tables, its place in `tables` if it is restored.
    places: Vec<Option<usize>>,
    /// For each of `tables`: its place in the past, whether its rows are told apart by content, and the
    /// added columns for which some restored row has no value.
    sources: Vec<usize>,
    needs_content: Vec<bool>,
    defaulted: Vec<ColumnSet>,
    /// Likewise, the revived columns whose drop is before the period.
    unreached: Vec<Vec<Revival>>,
    /// By the past's table and by column.
    losses: BTreeMap<(usize, usize), Loss>,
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

impl Planner {
    fn new(
        past: &Past,
        lineage: &Lineage,
        on_conflict: OnConflict,
        is_script: bool,
    ) -> Result<Self> {
        let mut planner = Self {
            on_conflict,
            is_script,
            undone: past.period.undone()?,
            tables: vec![],
            lines: scratch(past.period.catalog),
            places: vec![],
            sources: vec![],
            needs_content: vec![],
            defaulted: vec![],
            unreached: vec![],
            losses: BTreeMap::new(),
        };
        for (source, table) in past.tables.iter().enumerate() {
            let is_restored = table.first_change.is_some() && !table.is_dropped;
            planner.places.push(is_restored.then_some(planner.tables.len()));
            if is_restored {
                let is_keyless = table.key().is_none();
                let locators = table.key().map_or_else(|| table.content().collect(), Vec::from);
                planner.tables.push(TablePlan::new(table.schema.clone(), locators, is_keyless));
                planner.sources.push(source);
                planner
                    .needs_content
                    .push(is_keyless && (is_script || lineage.has_later_changes(source)));
                planner.defaulted.push(ColumnSet::default());
                let mut revivals = Revival::of(past, table)?;
                revivals.retain(|it| it.dropper.is_none() && it.follows_a_change(table));
                planner.unreached.push(revivals);
            }
        }
        Ok(planner)
    }

    /// `journey` is one row's story in each partition that the transactions moved it through.
    fn add(&mut self, values: &mut Values, journey: &[Story]) -> Result<()> {
        let past = values.past;
        let (Some(first), Some(last)) = (journey.first(), journey.last()) else { return Ok(()) };
        if last.has_left && self.on_conflict == OnConflict::Overwrite {
            let name = &past.tables[last.table].schema.name;
            let reason = format!("a row of table {name} has since been moved to another partition");
            let detail = "It cannot be overwritten there. Skip it, or undo that transaction too.";
            return Err(past.refuse(reason, Some(detail.into())));
        }
        let is_deleted = last.steps[0][1].is_none();
        let is_new = first.steps.last().is_some_and(|[old, new]| old.is_none() && new.is_some());
        self.add_refill(values, last, is_new)?;
        let source = if is_deleted { first.table } else { last.table };
        let Some(place) = self.places[source] else { return Ok(()) };
        let versions = Versions::of(&past.tables, journey, source)?;
        let Some(mut effect) = effect::net(values, &versions.steps)? else { return Ok(()) };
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
        let mut line = self.line(values, place, last, &versions, effect)?;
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
    ) -> Result<Line> {
        let table = &self.tables[place];
        let is_undone = table.is_keyless && self.undone.contains(story.subject);
        let mut line = Line {
            before: image(values, table, &effect.restored)?,
            after: Image::default(),
            checked: ColumnSet::default(),
            latest: None,
            location: story.location,
            is_gone: story.is_gone,
            is_doubtful: story.is_gone || story.is_doubtful,
            conflict: effect.is_contested.then_some(Conflict::Contested),
            home: None,
            bystanders: [0; 2],
            order: values.past.period.commit_of(story.subject)?.map_or(0, |it| it.lsn.0),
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
            line.conflict = is_undone.then_some(Conflict::Undone).or(line.conflict);
            return Ok(line);
        };
        if is_undone && story.is_gone {
            line.conflict = Some(Conflict::Undone);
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
        let may_be_searched = story.location.is_none() || self.is_script;
        let needs_whole = self.needs_content[place]
            || (may_be_searched && (table.is_keyless || line.is_doubtful))
            || (self.is_script && self.on_conflict == OnConflict::Overwrite);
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

/// As a rule one tuple has all the picked values, and the image only points to that.
#[inline]
fn image(values: &mut Values, table: &TablePlan, picks: &Picks) -> Result<Image> {
    let picked =
        || picks.iter().enumerate().filter_map(|(position, row)| Some((position, (*row)?)));
    let columns = picked().map(|(position, _)| position).collect();
    let mut tuples = picked().map(|(position, row)| row.tuple_with(position));
    match tuples.next() {
        None => return Ok(Image::default()),
        Some(Some(tuple)) if tuples.all(|other| other == Some(tuple)) => {
            return Ok(Image { tuple, columns });
        }
        _ => {}
    }
    let value = |(position, row): (usize, &Option<&Row>)| {
        row.map_or(Ok(None), |row| values.get(row, position).map(|it| it.map(|it| it.into_owned())))
    };
    let all = picks.iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
    let tuple = OwnedTuple::form(&table.layouts, &Vec::from_iter(all.iter().map(Option::as_ref)))?;
    let tuple = values.past.period.tuples.borrow_mut().add(tuple.as_stored(), 0)?;
    Ok(Image { tuple, columns })
}
