//! The verdicts that a rescue would carry out, as rows to be shown.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, TableName, Xid};
use walgate_core::schema::TableSchema;
use walgate_core::user_text::quoted_bytes;

use super::cascade;
use super::decide::{Deed, Depth, Feeds, LaterWriters, Run, Verdict, Verdicts};
use super::foresight::Foresight;
use super::plan::{ColumnSet, Conflict, Line};
use super::request::Request;
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::tuple::{OwnedTuple, PlainValue};
use crate::pg::executor::TableWriter;

/// Some of a row's values.
#[derive(Clone, Copy)]
pub struct Shown<'s> {
    pub columns: &'s ColumnSet,
    /// By position.
    pub values: &'s [Option<PlainValue<'s>>],
}

pub enum Subject<'s> {
    /// One that `cascade` has added.
    Transaction,
    Object(&'s TableName),
    /// By its name in SQL, with the last value that it gets.
    Sequence(&'s str, i64),
    /// With its key, the values that it gets, those that the transactions left and those that it has now.
    Row(&'s TableSchema, [Option<Shown<'s>>; 4]),
}

pub struct Item<'s> {
    pub subject: Subject<'s>,
    pub action: &'static str,
    pub conflict: Option<&'s str>,
    pub rival: Option<Xid>,
}

type Emit<'e> = &'e mut dyn FnMut(Item) -> Result<()>;

pub fn preview(catalog: Catalog, mut request: Request, emit: Emit) -> Result<()> {
    catalog.next_command();
    let (snapshot, given) = (Snapshot::take(catalog), request.xids.clone());
    cascade::widen_as_of(&snapshot, &mut request)?;
    let mut foresight = Foresight::of(snapshot, &request)?;
    let mut verdicts = foresight.decide(Depth::Constraints)?;
    let Foresight { objects, mut planned } = foresight;
    let plan = &mut planned.plan;
    plan.warnings.iter().for_each(|warning| report::warning(warning, None));
    for &xid in request.xids.difference(&given) {
        let conflict = Some("conflicts with an undone transaction");
        emit(Item { subject: Subject::Transaction, action: "undo", conflict, rival: Some(xid) })?;
    }
    for object in &objects {
        let (subject, action) = (Subject::Object(&object.name), object.action);
        let rival = object.rivals.first().copied().filter(|&xid| xid != 0);
        emit(Item { subject, action, conflict: object.conflict.as_deref(), rival })?;
    }
    let mut lister = Lister {
        later: LaterWriters::new(catalog, plan),
        feeds: Feeds::read(catalog, &plan.tables)?,
        // A rescue would stop at a conflict first, and would check the rows under the restored catalog.
        checks_rows: !verdicts.has_failures && objects.is_empty(),
        run: Run::new(catalog, &plan.tables, &mut plan.store, plan.on_conflict, false),
        verdicts: &mut verdicts,
        buffers: Default::default(),
        emit,
    };
    lister.run.begin("listing the rows");
    for (place, table) in plan.tables.iter().enumerate() {
        TableWriter::rehearse(&planned.snapshot, &table.schema, |writer| {
            lister.table(writer, place)
        })?;
    }
    for (sequence, value) in lister.feeds.advances().filter(|it| it.0.is_own) {
        let subject = Subject::Sequence(&sequence.name, value);
        (lister.emit)(Item { subject, action: "advance", conflict: None, rival: None })?;
    }
    Ok(())
}

struct Lister<'l, 'r> {
    run: Run<'r>,
    verdicts: &'l mut Verdicts,
    later: LaterWriters<'r>,
    feeds: Feeds,
    checks_rows: bool,
    buffers: [OwnedTuple; 2],
    emit: Emit<'l>,
}

impl Lister<'_, '_> {
    fn table(&mut self, writer: &mut TableWriter, place: usize) -> Result<()> {
        let table = &self.run.tables[place];
        let key = table.locators.iter().copied().filter(|_| !table.is_keyless).collect();
        let given =
            table.schema.stored_columns().filter(|&at| !table.schema.columns[at].is_generated);
        let defaulted = given.filter(|&at| writer.has_default(at)).collect();
        let sets = [&key, &table.schema.stored_columns().collect(), &defaulted];
        for (action, list) in table.lists() {
            let mut cursor = list.cursor();
            for number in self.verdicts.numbers(place, action) {
                let Some(line) = cursor.next(&mut self.run.store.lines)? else { break };
                self.run.note_line();
                self.row(writer, place, sets, (action, number), &line)?;
            }
        }
        let mut arrivals = self.verdicts.arrivals[place].cursor();
        while let Some(arrival) = arrivals.next(&mut self.verdicts.lists)? {
            if self.verdicts.get(arrival.number)?.deed != Deed::Skip {
                let row =
                    table.load(&mut self.run.store.tuples, &arrival.row, &mut self.buffers[0])?;
                self.feeds.note(place, &row);
            }
        }
        Ok(())
    }

    /// The sets have the table's key, all of its columns, and those that have a default.
    #[inline]
    fn row(
        &mut self,
        writer: &mut TableWriter,
        place: usize,
        [key, all, defaulted]: [&ColumnSet; 3],
        (action, number): (Action, u64),
        line: &Line,
    ) -> Result<()> {
        let table = &self.run.tables[place];
        let verdict = self.verdicts.get(number)?;
        let image = match verdict.deed {
            Deed::Skip => line.before.clone(),
            _ => self.verdicts.image(number, verdict, &line.before)?,
        };
        let [for_old, for_new] = &mut self.buffers;
        let old = table.load(&mut self.run.store.tuples, &image, for_old)?;
        let new = table.load(&mut self.run.store.tuples, &line.after, for_new)?;

        // The rival of a row that moves may be in another table.
        let rival = verdict.rival.filter(|_| action == Action::Insert || line.home.is_none());
        let is_found = verdict.row.or(rival).and_then(|tid| writer.finder.by_tid(tid)).is_some();
        let is_own_update =
            action == Action::Update && verdict.row.is_some() && !verdict.is_usurped;
        let now_columns = if is_own_update && !table.is_keyless { &line.checked } else { all };
        let mut now = vec![None; if is_found { table.layouts.len() } else { 0 }];
        for position in now_columns.iter().chain(key.iter()).filter(|_| is_found) {
            now[position] = writer.finder.value(position)?;
        }
        if matches!(verdict.deed, Deed::Insert | Deed::Update) {
            self.feeds.note(place, &old);
            let is_missing =
                |at: usize| old.values[at].is_none() && table.schema.columns[at].is_not_null;
            let written = if is_own_update { old.columns } else { all };
            let is_at_risk = writer.has_checks() || written.iter().any(is_missing);
            // A default is not evaluated, since that may change something.
            let is_known = || is_own_update || defaulted.iter().all(|at| old.columns.contains(at));
            if self.checks_rows && is_at_risk && is_known() {
                writer.check(|position| old.get(position))?;
            } else if self.checks_rows && is_at_risk && verdict.rival.is_none() {
                let is_null = |&at: &usize| {
                    is_missing(at)
                        && !defaulted.contains(at)
                        && !table.schema.columns[at].is_generated
                };
                all.iter().find(is_null).map_or(Ok(()), |at| Err(null_value(&table.schema, at)))?;
            }
        }
        writer.finder.forget();

        // An update computes a generated column anew, from values that may have been written since.
        let is_generated = |at: usize| table.schema.columns[at].is_generated;
        let given = (action == Action::Update && image.columns.iter().any(is_generated))
            .then(|| image.columns.iter().filter(|&at| !is_generated(at)).collect::<ColumnSet>());
        let shown = |columns, values, is_shown: bool| is_shown.then_some(Shown { columns, values });
        let keyed = match action {
            Action::Insert => &old.values,
            _ if verdict.row.is_some() => &now,
            _ => &new.values,
        };
        let images = [
            shown(key, keyed, !table.is_keyless),
            shown(given.as_ref().unwrap_or(&image.columns), &old.values, action != Action::Delete),
            shown(&line.checked, &new.values, action != Action::Insert),
            shown(now_columns, &now, is_found),
        ];
        let conflict = verdict.reason.map(|reason| match self.verdicts.columns(reason) {
            "" => reason.conflict.summary().into(),
            columns => format!("{}: {columns}", reason.conflict.summary()),
        });
        // The row's last writer may have changed only other columns, so the WAL's answer comes first.
        let is_in_wal = |it| {
            matches!(
                it,
                Conflict::Changed
                    | Conflict::Contested
                    | Conflict::Gone
                    | Conflict::Moved
                    | Conflict::Replaced
                    | Conflict::Subtracted
            )
        };
        let rival = match verdict.reason {
            Some(reason) if is_in_wal(reason.conflict) && line.rival != 0 => Some(line.rival),
            Some(reason) if reason.writer != 0 => self.later.of(reason.writer)?,
            _ => None,
        };
        let subject = Subject::Row(&table.schema, images);
        (self.emit)(Item { subject, action: word(verdict), conflict: conflict.as_deref(), rival })
    }
}

/// As the server puts it.
fn null_value(table: &TableSchema, position: usize) -> Error {
    let [column, name] =
        [&table.columns[position].name, &table.name.table].map(|it| quoted_bytes(it));
    Error::server(
        "23502",
        format!("null value in column {column} of relation {name} violates not-null constraint"),
    )
}

fn word(verdict: Verdict) -> &'static str {
    match verdict.deed {
        _ if verdict.fails => "fail",
        Deed::Skip => "skip",
        Deed::Delete => "delete",
        Deed::Insert | Deed::Move if verdict.row.is_none() && !verdict.overwrites => "insert",
        Deed::Insert | Deed::Update | Deed::Move => "update",
    }
}
