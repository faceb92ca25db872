//! What the changes to one row in a detour come to, without those of the undone transactions.

use walgate_core::error::Result;
use walgate_core::model::Lsn;
use walgate_core::scratch::Position;

use super::chains::{Chains, Step};
use super::columns::{Carried, Columns};
use crate::past::{Row, Values};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::datum::tuple::PlainValue;
use crate::undo::plan::OnConflict;

pub enum Origin {
    /// The row was in the older file, with this identity.
    Older(Vec<Option<PlainValue<'static>>>),
    Inserted,
    /// An undo has put it back, and it is not known from where.
    Untraced,
    InsertedBySubject,
}

/// What other transactions have put in one column.
pub struct Written {
    pub carried: Carried,
    /// What the first of their updates found there.
    pub replaced: Option<Option<PlainValue<'static>>>,
}

pub struct Net {
    pub origin: Origin,
    /// The last of the other transactions' changes.
    pub last: Step,
    /// By column.
    pub written: Vec<Option<Written>>,
    is_older: bool,
    /// Whether they wrote over a value that the subjects had written or converted.
    pub is_contested: bool,
    /// Whether they put a value of their own in a column that the rescue has dropped.
    pub has_lost_value: bool,
}

impl Net {
    pub fn is_deleted(&self) -> bool {
        { self.last.new }.get().is_none()
    }

    /// `None` if only the subjects changed the row. It goes through the steps from the last to the first.
    pub fn of(
        values: &mut Values,
        chains: &mut Chains,
        columns: &mut Columns,
        chain: Position,
        on_conflict: OnConflict,
    ) -> Result<Option<Self>> {
        let (mut step, is_older) = chains.last_step(chain)?;
        let mut net: Option<Self> = None;
        let mut losses = vec![None; columns.withdrawn.len()];
        loop {
            check_for_interrupts();
            if step.is_subjects == 0 {
                net.get_or_insert_with(|| Self {
                    origin: Origin::Inserted,
                    last: step,
                    is_older,
                    written: columns.home.layouts.iter().map(|_| None).collect(),
                    is_contested: false,
                    has_lost_value: false,
                });
            }
            let era = &values.past.tables[step.era as usize];
            let [old, new] = [values.load(step.old)?, values.load(step.new)?];
            let [old, new] =
                [&old, &new].map(|it| it.as_ref().map(|it| Row::of(era, it)).transpose());
            let (old, new) = (old?, new?);
            if let Some((net, new)) = net.as_mut().filter(|it| !it.is_deleted()).zip(new.as_ref()) {
                net.add(values, columns, &step, old.as_ref(), new, on_conflict)?;
                for (&position, loss) in columns.withdrawn.iter().zip(&mut losses) {
                    if step.is_subjects == 0 && loss.is_none() {
                        *loss =
                            columns.loses(values, (old.as_ref(), new), position, Lsn(step.lsn))?;
                    }
                }
                net.has_lost_value = losses.contains(&Some(true));
            }
            if step.earlier != 0 {
                step = chains.scratch.get(step.earlier)?;
                continue;
            }
            let Some(net) = net else { return Ok(None) };
            let origin = match old {
                Some(old) => Origin::Older(columns.identity_of(
                    values,
                    step.era as usize,
                    &old,
                    step.writer,
                )?),
                None if step.is_untraced != 0 => Origin::Untraced,
                None if step.is_subjects == 0 => Origin::Inserted,
                None => Origin::InsertedBySubject,
            };
            return Ok(Some(Self { origin, ..net }));
        }
    }

    fn add(
        &mut self,
        values: &mut Values,
        columns: &mut Columns,
        step: &Step,
        old: Option<&Row>,
        new: &Row,
        on_conflict: OnConflict,
    ) -> Result<()> {
        let (era, home) = (step.era as usize, columns.home);
        for position in home.schema.stored_columns() {
            let written = &mut self.written[position];
            if old.is_none() && written.is_none() {
                let added = columns.added_value(values, position, Lsn(step.lsn))?;
                *written = added.map(|carried| Written { carried, replaced: None });
            }
            if !columns.is_live(new, position, Lsn(step.lsn))
                || (step.is_subjects != 0 && written.is_none())
                || old.map_or(Ok(false), |old| values.is_same(old, new, position))?
            {
                continue;
            } else if step.is_subjects != 0 {
                self.is_contested = true;
                written.take_if(|_| on_conflict == OnConflict::Overwrite);
                continue;
            }
            let is_over_conversion =
                old.is_some() && self.is_older && columns.is_converted(era, position);
            self.is_contested |= is_over_conversion;
            let written = match written {
                Some(written) => written,
                // The old value stays, so the later one need not fit.
                None if is_over_conversion && on_conflict != OnConflict::Skip => continue,
                none => {
                    let carried = columns.carry(values, era, new, step.writer, position)?;
                    none.insert(Written { carried, replaced: None })
                }
            };
            if let Some(old) = old.filter(|_| self.is_older && !is_over_conversion) {
                written.replaced =
                    Some(columns.carry(values, era, old, step.writer, position)?.given().flatten());
            }
        }
        Ok(())
    }
}
