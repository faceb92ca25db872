//! Gives a change what its record leaves out, as far as `whole-rows` or the rules need that.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Xid};
use walgate_core::options::Options;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::unflushed::NEEDS_OLD_ROWS;

use super::rules::{self, Buffers, Fate, Images, TableRules};
use super::tables::Described;
use crate::pg::catalog::Catalog;
use crate::pg::datum::filling;
use crate::pg::datum::row::Tuple;
use crate::pg::datum::table::{Column, Table};
use crate::pg::decode::change::RawChange;
use crate::pg::decode::context::Context;
use crate::pg::internals::required::restart::Anchor;
use crate::pg::internals::required::temporary_file::TemporaryFile;
use crate::whole::{self, Finder, Source, Use, retention};

pub struct WholeRows {
    used_for: Use,
    has_conditions: bool,
    /// Both are `None` until they are needed.
    anchor: Option<Anchor>,
    finder: Option<Box<Finder>>,
    directory: SlotDirectory,
    model: TemporaryFile,
    /// The last streamed subtransaction that was seen to be running or committed.
    live: Xid,
    buffers: Buffers,
}

/// A change for the row stage. With `lack`, it must not be sent.
pub struct Completed<'a> {
    pub raw: RawChange<'a>,
    pub lack: Option<Error>,
}

impl WholeRows {
    /// For the startup callback. Where the options are likely to need old rows, or have done so, the slot is
    /// held back from now on.
    pub fn start(
        context: Context,
        catalog: Catalog,
        directory: &SlotDirectory,
        options: &Options,
    ) -> Result<Self> {
        let until = retention::note_need(directory, rules::foresee_old_rows(catalog, options)?)?;
        let has_rules =
            options.filter.may_need_whole_rows() || options.gate.limits.conditions.is_some();
        let is_foreseen =
            context.confirmed_lsn() < until || (has_rules && NEEDS_OLD_ROWS.read(directory));
        if is_foreseen && !context.is_ephemeral_slot() {
            retention::reach_back(context.restart_lsn())?;
        }
        Ok(Self {
            used_for: if options.filter.whole_rows { Use::WholeRows } else { Use::Rules },
            has_conditions: options.filter.tables.conditions.is_some(),
            anchor: is_foreseen.then(|| retention::hold_back(context)),
            finder: None,
            directory: directory.clone(),
            model: TemporaryFile::new(catalog),
            live: 0,
            buffers: Buffers::default(),
        })
    }

    /// An insert lacks nothing, but it can be the first sign of a table for which the slot must be held back.
    #[inline]
    pub fn attends_to(&self, action: Action) -> bool {
        action != Action::Insert || (self.has_conditions && self.anchor.is_none())
    }

    #[inline]
    pub fn complete<'a>(
        &mut self,
        context: Context,
        described: &Described,
        mut raw: RawChange<'a>,
        is_streamed: bool,
    ) -> Result<Completed<'a>> {
        let (table, rules) = (&*described.table, described.rules.as_ref());
        let is_for_all = self.used_for == Use::WholeRows;
        let needs_old_row = is_for_all || rules.is_some_and(TableRules::needs_old_row);
        if needs_old_row && self.anchor.is_none() && !raw.relation().has_full_identity() {
            retention::note_need(&self.directory, true)?;
            self.anchor = Some(retention::hold_back(context));
        }
        if raw.action() == Action::Insert {
            return Ok(Completed { raw, lack: None });
        }
        if needs_old_row && !raw.has_whole_old_row() {
            // A crash ends a transaction with no record, so its rows' places may have been reused.
            if is_streamed && self.live != raw.source().0 {
                whole::require_live(raw.source().0)?;
                self.live = raw.source().0;
            }
            match self.with_old_row(context, raw)? {
                Some(whole) => raw = if is_for_all { whole.showing_old_row() } else { whole },
                None if is_for_all => {
                    let lack = rules::missing_old_row("whole-rows", &table.own_name);
                    return Ok(Completed { raw, lack: Some(lack) });
                }
                None => {}
            }
        }
        if !raw.known().into_iter().flatten().any(Tuple::points_to_toast) {
            return Ok(Completed { raw, lack: None });
        }
        let mut action = raw.action();
        if let Some(rules) = rules {
            raw = self.fill(context, raw, |side, number| rules.needs_value(side == 1, number))?.0;
            let Buffers { inputs, key, .. } = &mut self.buffers;
            let images = Images::read(inputs, &rules.inputs, action, raw.known());
            match rules.fate(&images, raw.memory(), key)? {
                Fate::SentAs(sent_as) => action = sent_as,
                Fate::Dropped | Fate::Elsewhere => return Ok(Completed { raw, lack: None }),
            }
        }
        // A row that enters the stream is sent whole. pgoutput may have been given no columns.
        let is_sent = |side: usize, number| {
            let is_shown = table.columns.is_empty() && rules.is_none()
                || has_column(table, number)
                || rules.is_some_and(|rules| has_column(&rules.inputs, number));
            is_shown && [is_for_all && action != Action::Insert, action != Action::Delete][side]
        };
        if !is_for_all && action != Action::Insert {
            return Ok(Completed { raw, lack: None });
        }
        let (raw, lacking) = self.fill(context, raw, is_sent)?;
        let lack = lacking.filter(|_| is_for_all).map(|number| {
            let column = table.columns.iter().find(|column| column.number() == number);
            rules::missing_whole_value(&table.own_name, column.map(|column| &column.name[..]))
        });
        Ok(Completed { raw, lack })
    }

    /// The change's rows with the values of the columns of `inputs`, as far as those can be had.
    pub fn known_for<'a>(
        &mut self,
        context: Context,
        raw: RawChange<'a>,
        inputs: &Table,
    ) -> Result<[Option<Tuple<'a>>; 2]> {
        let raw = self.with_old_row(context, raw)?.unwrap_or(raw);
        Ok(self.fill(context, raw, |_, number| has_column(inputs, number))?.0.known())
    }

    /// `None` if the old row cannot be had.
    #[inline]
    fn with_old_row<'a>(
        &mut self,
        context: Context,
        raw: RawChange<'a>,
    ) -> Result<Option<RawChange<'a>>> {
        if raw.action() == Action::Insert || raw.has_whole_old_row() {
            return Ok(Some(raw));
        }
        Ok(self.finder(context)?.old_row(source(raw))?.map(|row| raw.with_old_row(row)))
    }

    /// Also returns a column whose value is lacking.
    fn fill<'a>(
        &mut self,
        context: Context,
        raw: RawChange<'a>,
        is_wanted: impl Fn(usize, i16) -> bool,
    ) -> Result<(RawChange<'a>, Option<i16>)> {
        // An old row that is logged whole has the values, and then no WAL need be retained.
        if self.finder.is_none() {
            let filled = filling::fill(raw.known(), true, &is_wanted, |_| Ok(None))?;
            if filled.lacking.is_none() {
                return Ok((raw.with_known(filled.tuples), None));
            }
        }
        let filled = self.finder(context)?.fill(source(raw), raw.known(), is_wanted)?;
        Ok((raw.with_known(filled.tuples), filled.lacking))
    }

    #[inline]
    fn finder(&mut self, context: Context) -> Result<&mut Finder> {
        let anchor = match &mut self.anchor {
            Some(anchor) => anchor,
            none => {
                NEEDS_OLD_ROWS.write(&self.directory, &true)?;
                none.insert(retention::hold_back(context))
            }
        };
        let floor = anchor.redo().unwrap_or_default().max(context.restart_lsn());
        let new = || Box::new(Finder::new(floor, self.used_for, &self.model));
        let finder = self.finder.get_or_insert_with(new);
        finder.forget_before(floor);
        Ok(finder)
    }
}

#[inline]
fn source(raw: RawChange) -> Source {
    let (xid, lsn) = raw.source();
    Source { catalog: raw.relation().catalog(), xid, lsn }
}

fn has_column(table: &Table, number: i16) -> bool {
    table.columns.iter().map(Column::number).any(|it| it == number)
}
