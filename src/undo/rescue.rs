//! An undo in the caller's transaction.

use walgate_core::error::Result;

use super::apply::{self, Outcome};
use super::carry_over::carry_over;
use super::cascade;
use super::choice::Names;
use super::ddl::{Step, Undoer};
use super::earlier::EarlierUndos;
use super::planner::{self, Ddl};
use super::request::{Purpose, Request};
use crate::past::{self, Accident};
use crate::pg::catalog::Catalog;
use crate::pg::datum::labels::Enums;

/// The tables' writers go on while the WAL is read, and wait only while the plan is applied. The request gains
/// the transactions that it cascades to.
pub fn rescue(catalog: Catalog, request: &mut Request) -> Result<Vec<Outcome>> {
    apply::require_permitted()?;
    cascade::widen_locked(catalog, request, |plan| apply::lock_plan(catalog, plan))?;
    let Request { slot, ref xids, on_conflict, .. } = *request;
    let read = || past::of_transactions(catalog, slot, xids);
    let mut accident = read()?;
    if let Some(ddl) = Ddl::without_reversal(catalog, request) {
        return undo_rows(accident, request, &ddl, &Names::default());
    }
    let mut undoer = Undoer::default();
    let mut enums = Enums::default();
    loop {
        if accident.past.tables.iter().any(|it| it.generations.len() > 1) {
            enums.read(catalog)?;
        }
        let earlier = EarlierUndos::read(&accident.past, request)?;
        let names = match request.choice.is_whole() {
            true => Names::default(),
            false => Names::remember(&accident.past),
        };
        let unfinished = match undoer.step(&accident.past, request)? {
            Step::NotNeeded => return undo_rows(accident, request, &Ddl::Harmless, &names),
            Step::Again => None,
            Step::Done(unfinished) if accident.has_only_dropped() => {
                return unfinished.finish(catalog, vec![]);
            }
            Step::Done(unfinished) => Some(unfinished),
        };
        drop(accident);
        accident = read()?;
        if let Some(unfinished) = unfinished {
            let has_returns = accident.past.tables.iter().any(|it| !it.detours.is_empty());
            let mut rows = undo_rows(accident, request, &Ddl::TakenBack(earlier), &names)?;
            if has_returns {
                rows.extend(carry_over(catalog, slot, xids, on_conflict, enums)?);
            }
            return unfinished.finish(catalog, rows);
        }
    }
}

fn undo_rows(
    accident: Accident,
    request: &Request,
    ddl: &Ddl,
    names: &Names,
) -> Result<Vec<Outcome>> {
    let catalog = accident.past.period.catalog;
    let plan = |accident| planner::plan(accident, request, Purpose::Rescue, ddl, names);
    let mut planned = plan(accident)?;
    apply::lock_plan(catalog, &planned.plan)?;
    // Only the WAL shows that another session has just put back rows with no key, or subtracted from a counter.
    if planned.plan.tables.iter().any(|table| table.is_keyless || !table.counted.is_empty())
        && planned.known_undos.are_outdated(&request.xids)? != Some(false)
    {
        drop(planned);
        planned = plan(past::of_transactions(catalog, request.slot, &request.xids)?)?;
    }
    apply::apply(catalog, &mut planned.plan)
}
