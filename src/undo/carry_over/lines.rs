//! Turns the later writes to one table into the lines of a plan. Conflicts are settled here, since `skip`
//! means that such a line is applied.

use walgate_core::error::Result;
use walgate_core::model::{Action, Lsn, Tid};
use walgate_core::scratch::{List, SparseArray};

use super::chains::{Chains, ambiguity};
use super::columns::{Carried, Columns};
use super::net::{Net, Origin};
use crate::past::{Row, Values, scratch};
use crate::pg::datum::tuple::{OwnedTuple, PlainValue};
use crate::pg::datum::tuple_store::TupleId;
use crate::pg::executor::{Finder, NewValue};
use crate::undo::decide::Conflicts;
use crate::undo::plan::{Conflict, Image, Line, OnConflict, Store, TablePlan};

/// For each column, its value if that is given.
type Given = Vec<Option<Option<PlainValue<'static>>>>;

struct Planner<'a, 'v, 'c> {
    values: &'a mut Values<'v>,
    chains: &'a mut Chains,
    columns: &'a mut Columns<'c>,
    store: &'a mut Store,
    on_conflict: OnConflict,
    is_reverted: bool,
    table: TablePlan,
    conflicts: Conflicts,
    /// The rows to insert, each with whether it has been counted as a conflict.
    arrivals: List<(Image, bool)>,
    /// A bit for each row that gives up its key.
    vacated: SparseArray<u64>,
}

/// `place` is the table's among those of `chains`.
pub fn plan(
    values: &mut Values,
    chains: &mut Chains,
    place: usize,
    columns: &mut Columns,
    store: &mut Store,
    on_conflict: OnConflict,
) -> Result<(TablePlan, Conflicts)> {
    let (catalog, schema) = (values.past.period.catalog, &columns.home.schema);
    let mut cursor = chains.tables[place].chains.cursor();
    let mut planner = Planner {
        is_reverted: chains.tables[place].is_reverted,
        table: TablePlan::new(schema.clone(), columns.identity.clone(), !columns.is_keyed),
        values,
        chains,
        columns,
        store,
        on_conflict,
        conflicts: Conflicts::default(),
        arrivals: List::default(),
        vacated: SparseArray::new(scratch(catalog)),
    };
    let mut losers = planner.chains.tables[place].losers.cursor();
    while let Some(version) = losers.next(&mut planner.chains.scratch)? {
        planner.note_loss(version)?;
    }
    Finder::with(catalog, schema, |finder| {
        planner.require_distinct(finder)?;
        while let Some(chain) = cursor.next(&mut planner.chains.scratch)? {
            if let Some(net) =
                Net::of(planner.values, planner.chains, planner.columns, chain, on_conflict)?
            {
                let (known, writer) = (planner.conflicts.count, net.last.writer);
                planner.add(finder, net)?;
                planner.conflicts.note_xid((planner.conflicts.count > known).then_some(writer));
            }
        }
        planner.insert_arrivals(finder)
    })?;
    Ok((planner.table, planner.conflicts))
}

/// A word and a bit in it. A page has fewer than 2,048 line pointers.
fn bit(tid: Tid) -> (u64, u64) {
    (u64::from(tid.block) * 32 + u64::from(tid.offset / 64), 1 << (tid.offset % 64))
}

impl Planner<'_, '_, '_> {
    /// Rows that are alike in only some of their columns cannot stand for each other.
    fn require_distinct(&mut self, finder: &mut Finder) -> Result<()> {
        if self.columns.is_keyed || self.columns.are_all_intact {
            return Ok(());
        }
        let mut identity = vec![None; self.table.layouts.len()];
        finder.for_each(|row, _| {
            for &position in &self.columns.identity {
                identity[position] = row.value(position)?;
            }
            match self.chains.is_ambiguous(self.columns.digest(&identity))? {
                true => Err(ambiguity(self.values.past, self.columns)),
                false => Ok(()),
            }
        })
    }

    fn note_loss(&mut self, version: TupleId) -> Result<()> {
        let Some(version) = self.values.load(version)? else { return Ok(()) };
        let row = Row::of(self.columns.home, &version)?;
        let mut given = vec![None; self.table.layouts.len()];
        for &position in &self.columns.identity {
            given[position] = Some(self.values.get(&row, position)?.map(PlainValue::into_owned));
        }
        let row = self.image(&given)?;
        self.conflicts.note_xid(Some(version.seen_by));
        self.note(&row, Some(Conflict::Unconvertible))
    }

    fn add(&mut self, finder: &mut Finder, mut net: Net) -> Result<()> {
        match std::mem::replace(&mut net.origin, Origin::Inserted) {
            Origin::Older(identity) => self.change(finder, identity, net),
            _ if net.is_deleted() => Ok(()),
            Origin::InsertedBySubject => self.revive(&net),
            origin @ (Origin::Inserted | Origin::Untraced) => {
                let is_exact = (matches!(origin, Origin::Inserted) || self.columns.are_all_intact)
                    && net.written.iter().flatten().all(|it| it.carried.is_exact);
                let row = net.written.into_iter().map(|it| it?.carried.given());
                let row = self.image(&row.collect())?;
                let conflict = match net.is_contested {
                    true => Some(Conflict::Changed),
                    false => (!is_exact || net.has_lost_value).then_some(Conflict::Unconvertible),
                };
                self.note(&row, conflict)?;
                self.arrivals.push(&mut self.store.lines, &(row, conflict.is_some()))
            }
        }
    }

    /// For a row that the subjects inserted and another transaction has updated.
    fn revive(&mut self, net: &Net) -> Result<()> {
        let (era, home) = (net.last.era as usize, self.columns.home);
        let Some(version) = self.values.load(net.last.new)? else { return Ok(()) };
        let row = Row::of(&self.values.past.tables[era], &version)?;
        let is_kept = self.on_conflict == OnConflict::Skip;
        let mut given = vec![None; home.layouts.len()];
        for position in home.schema.stored_columns() {
            if self.columns.identity.contains(&position)
                || (is_kept && self.columns.is_live(&row, position, Lsn(net.last.lsn)))
            {
                given[position] =
                    self.columns.carry(self.values, era, &row, net.last.writer, position)?.given();
            } else if is_kept {
                let added = self.columns.added_value(self.values, position, Lsn(net.last.lsn))?;
                given[position] = added.and_then(Carried::given);
            }
        }
        let row = self.image(&given)?;
        self.note(&row, Some(Conflict::Changed))?;
        if is_kept { self.arrivals.push(&mut self.store.lines, &(row, true)) } else { Ok(()) }
    }

    /// For a row that was in the older file.
    fn change(
        &mut self,
        finder: &mut Finder,
        mut identity: Vec<Option<PlainValue<'static>>>,
        net: Net,
    ) -> Result<()> {
        let mut is_replaced = false;
        let mut found = None;
        if self.columns.is_keyed {
            let digest = self.columns.digest(&identity);
            if let Some(by) = self.chains.displaced.if_present(digest, |it| it.by)? {
                match self.values.load(by)? {
                    Some(version) => {
                        let row = Row::of(self.columns.home, &version)?;
                        for &position in &self.columns.identity {
                            identity[position] =
                                self.values.get(&row, position)?.map(PlainValue::into_owned);
                        }
                    }
                    None => is_replaced = true,
                }
            }
            found = finder.by_key(&identity)?;
            if found.is_none() {
                return if net.is_deleted() { Ok(()) } else { self.revive(&net) };
            }
        } else if self.is_reverted {
            return Err(ambiguity(self.values.past, self.columns));
        }
        let is_located = |(at, value)| self.columns.identity.contains(&at).then_some(value);
        let located = self.image(&identity.into_iter().enumerate().map(is_located).collect())?;

        let is_kept = self.on_conflict == OnConflict::Skip;
        let is_deleted = net.is_deleted();
        let mut is_changed = net.is_contested;
        let mut given = vec![None; net.written.len()];
        for (position, written) in net.written.into_iter().enumerate() {
            let Some(written) = written else { continue };
            let is_as_found =
                |old: Option<PlainValue>| found.is_none() || finder.has(position, old.as_ref());
            let is_clear = written.carried.is_exact && written.replaced.is_none_or(is_as_found);
            is_changed |= !is_clear;
            given[position] = written.carried.given().filter(|_| is_clear || is_kept);
        }
        // A row that goes to another partition arrives there without its old values.
        let is_lossy =
            net.has_lost_value || (net.last.is_move != 0 && !self.columns.are_all_intact);
        let conflict = match () {
            _ if is_replaced => Some(Conflict::Replaced),
            _ if is_changed => Some(Conflict::Changed),
            _ => is_lossy.then_some(Conflict::Unconvertible),
        };
        self.note(&located, conflict)?;
        if (is_replaced && !is_kept) || !(is_deleted || given.iter().any(Option::is_some)) {
            return Ok(());
        }
        let has_new_key =
            |&at: &usize| given[at].as_ref().is_some_and(|it| !finder.has(at, it.as_ref()));
        if let Some(tid) =
            found.filter(|_| is_deleted || self.columns.identity.iter().any(has_new_key))
        {
            self.vacate(tid)?;
        }
        let before = self.image(&given)?;
        self.push(if is_deleted { Action::Delete } else { Action::Update }, before, located)
    }

    /// An older row has the key of a later one only if the subjects had removed it.
    fn insert_arrivals(&mut self, finder: &mut Finder) -> Result<()> {
        let (mut cursor, mut buffer) = (self.arrivals.cursor(), OwnedTuple::default());
        let past = self.values.past;
        while let Some((row, is_counted)) = cursor.next(&mut self.store.lines)? {
            let loaded = self.table.load(&mut self.store.tuples, &row, &mut buffer)?;
            let found = if self.columns.is_keyed { finder.by_key(&loaded.values)? } else { None };
            if let Some((tid, (word, bit))) = found.map(|tid| (tid, bit(tid)))
                && self.vacated.get(word)? & bit == 0
            {
                self.note(&row, (!is_counted).then_some(Conflict::ExistsAgain))?;
                if self.on_conflict != OnConflict::Fail
                    && past.period.catalog.has_triggers(self.table.schema.oid)
                {
                    let name = &self.table.schema.name;
                    let reason = format!("a later row of table {name} has the key of an older one");
                    let detail = "A row that refers to one of them would then refer to the other.";
                    return Err(past.refuse(reason, Some(detail.into())));
                } else if self.on_conflict != OnConflict::Skip {
                    continue;
                }
                self.vacate(tid)?;
                self.push(Action::Delete, Image::default(), row.clone())?;
            }
            self.push(Action::Insert, row, Image::default())?;
        }
        Ok(())
    }

    fn vacate(&mut self, tid: Tid) -> Result<()> {
        let (word, bit) = bit(tid);
        let bits = self.vacated.get(word)? | bit;
        self.vacated.set(word, &bits)
    }

    fn image(&mut self, given: &Given) -> Result<Image> {
        self.table.image(&mut self.store.tuples, |position| {
            given[position]
                .as_ref()
                .map_or(NewValue::Unspecified, |it| NewValue::Given(it.as_ref()))
        })
    }

    fn note(&mut self, row: &Image, conflict: Option<Conflict>) -> Result<()> {
        let Some(conflict) = conflict else { return Ok(()) };
        let mut buffer = OwnedTuple::default();
        let row = self.table.load(&mut self.store.tuples, row, &mut buffer)?;
        self.conflicts.add(self.values.past.period.catalog, &self.table, &row, conflict, false)
    }

    /// `written` has the values to write, and `located` those by which the row is found.
    fn push(&mut self, action: Action, written: Image, located: Image) -> Result<()> {
        let line = Line {
            before: written,
            latest: self.table.is_keyless.then(|| located.clone()),
            after: located,
            ..Line::default()
        };
        self.table.push(&mut self.store.lines, action, &line)
    }
}
