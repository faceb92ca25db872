//! Rows that are alike, which can be told apart only by their number.
//!
//! In a table with no key, nothing else shows that a deleted row is back, or that a script has run before.

use serde::{Deserialize, Serialize};
use walgate_core::error::{Error, Result};
use walgate_core::model::Action;
use walgate_core::scratch::{Digest, DigestMap, Scratch, Spilled};

use super::plan::{Conflict, Line, OnConflict, TablePlan};
use crate::past::{Lineage, Past, Row, scratch};
use crate::pg::backend::latch::check_for_interrupts;

/// The digests of a line's row as the transactions left it, and as it is now. A deleted row's content
/// stands for the first.
type Contents = [Option<Digest>; 2];

/// Runs `f` on each line with these actions, and keeps what it makes of the line.
fn revise(
    past: &Past,
    table: &mut TablePlan,
    lines: &mut Scratch,
    actions: &[Action],
    mut f: impl FnMut(Action, &mut Line, Contents) -> Result<()>,
) -> Result<()> {
    for &action in actions {
        let mut cursor = std::mem::take(table.list_mut(action)).cursor();
        while let Some(mut line) = cursor.next(lines)? {
            check_for_interrupts();
            let contents = {
                let tuples = &mut past.period.tuples.borrow_mut();
                let left = if action == Action::Insert { &line.before } else { &line.after };
                let latest = line.latest.as_ref().filter(|_| !line.is_gone);
                [
                    table.digest(tuples, left)?,
                    latest.map_or(Ok(None), |it| table.digest(tuples, it))?,
                ]
            };
            f(action, &mut line, contents)?;
            table.push(lines, action, &line)?;
        }
    }
    Ok(())
}

const FOUND: [Action; 2] = [Action::Delete, Action::Update];
const ALL: [Action; 3] = [Action::Delete, Action::Update, Action::Insert];

/// For a rescue: accounts for the equal rows that later transactions have inserted. Such a row replaces one
/// of the plan's that they have deleted. If none was, it may be a deleted row that is back, which is a conflict.
pub fn settle(lineage: &mut Lineage, table: &mut TablePlan, lines: &mut Scratch) -> Result<()> {
    let past = lineage.values.past;
    let spare = &mut lineage.surplus;
    revise(past, table, lines, &FOUND, |_, _, contents| {
        for (content, sign) in contents.into_iter().zip([1, -1]) {
            content.map_or(Ok(()), |content| spare.with(content, |count| *count += sign))?;
        }
        Ok(())
    })?;
    revise(past, table, lines, &ALL, |action, line, [left, _]| {
        let take = |count: &mut i64| {
            *count -= 1;
            *count >= 0
        };
        if let Some(left) = left.filter(|_| line.is_gone)
            && spare.if_present(left, take)? == Some(true)
        {
            if action == Action::Insert {
                line.conflict = Some(Conflict::ExistsAgain);
            } else {
                line.is_gone = false;
                line.latest = Some(line.after.clone());
            }
        }
        Ok(())
    })
}

#[derive(Default, Serialize, Deserialize)]
struct Count {
    /// The rows that have this content, less those that the plan or later transactions account for.
    bystanders: i64,
    /// Whether it is the content of a row as the transactions left it.
    is_left: bool,
}

impl Spilled for Count {
    fn size(&self) -> usize {
        0
    }
}

/// For a script, which counts the rows again when it runs. It gets only numbers, so it discloses no row
/// but those of the undone transactions.
pub fn count_bystanders(
    lineage: &mut Lineage,
    source: usize,
    table: &mut TablePlan,
    lines: &mut Scratch,
) -> Result<()> {
    let past = lineage.values.past;
    let mut counts = DigestMap::<Count>::new(|| scratch(past.period.catalog));
    revise(past, table, lines, &ALL, |action, _, [left, _]| {
        let Some(left) = left else { return Ok(()) };
        let later = lineage.surplus.if_present(left, |count| *count)?.unwrap_or(0);
        counts.with(left, |count| {
            count.bystanders -= if std::mem::replace(&mut count.is_left, true) { 0 } else { later };
            count.bystanders -= i64::from(action != Action::Insert);
        })
    })?;
    revise(past, table, lines, &FOUND, |_, _, [_, latest]| {
        latest.map_or(Ok(()), |it| counts.with(it, |it| it.bystanders -= i64::from(!it.is_left)))
    })?;
    let history = &past.tables[source];
    past.period.snapshot.scan(history.schema.oid, true, |live| {
        match lineage.values.digest(&Row::new(history, live.tuple, 0)?, history.content()) {
            Ok(digest) => counts.if_present(digest, |count| count.bystanders += 1).map(drop),
            // A count that is off for want of a value can only show a conflict where there is none.
            Err(Error::Inexact { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    })?;
    revise(past, table, lines, &ALL, |_, line, contents| {
        for (bystanders, content) in line.bystanders.iter_mut().zip(contents) {
            *bystanders = content.map_or(Ok(0), |it| counts.with(it, |it| it.bystanders))?;
        }
        Ok(())
    })
}

/// A key that was deleted twice has been inserted in between, and only one of its rows can come back:
/// the first with `overwrite`, and otherwise the last.
pub fn drop_repeated_keys(
    past: &Past,
    table: &mut TablePlan,
    lines: &mut Scratch,
    on_conflict: OnConflict,
) -> Result<()> {
    let mut winners = DigestMap::<i64>::new(|| scratch(past.period.catalog));
    let mut nth = 0;
    let mut has_repeats = false;
    revise(past, table, lines, &[Action::Insert], |_, _, [key, _]| {
        nth += 1;
        let choose = |winner: &mut i64| {
            has_repeats |= *winner != 0;
            *winner =
                if *winner == 0 || on_conflict != OnConflict::Overwrite { nth } else { *winner };
        };
        key.map_or(Ok(()), |key| winners.with(key, choose))
    })?;
    nth = 0;
    let actions: &[Action] = if has_repeats { &[Action::Insert] } else { &[] };
    revise(past, table, lines, actions, |_, line, [key, _]| {
        nth += 1;
        if key.map_or(Ok(false), |key| winners.with(key, |winner| *winner != nth))? {
            line.conflict = Some(Conflict::Superseded);
        }
        Ok(())
    })
}
