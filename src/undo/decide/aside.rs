//! Sets aside each line that needs one which is skipped, and those that need it in turn. Left to
//! themselves, such rows would break a constraint, or pass to whichever row has their parent's key now.

use walgate_core::error::Result;
use walgate_core::scratch::{List, Position, SparseArray};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::verdicts::{Deed, Need, Reason, Verdict, Verdicts};
use crate::past::scratch;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::catalog::Catalog;
use crate::undo::plan::Conflict;

/// An entry in the list of the lines that need one line.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Dependant {
    earlier: Position,
    line: u64,
    conflict: u8,
    columns: u32,
    writer: u32,
}

/// Each line is reached once, however deep the descent is and whatever cycles it has.
pub fn set_aside(catalog: Catalog, verdicts: &mut Verdicts) -> Result<()> {
    let mut dependants = SparseArray::<Position>::new(scratch(catalog));
    let mut lists = scratch(catalog);
    let mut lost = List::<u64>::default();
    let mut needs = verdicts.needs.cursor();
    while let Some(Need { line, needed, reason }) = needs.next(&mut verdicts.lists)? {
        check_for_interrupts();
        let earlier = dependants.get(needed)?;
        if earlier == 0 && (needed == Verdicts::LOST || verdicts.get(needed)?.is_lost()) {
            lost.push(&mut lists, &needed)?;
        }
        let Reason { conflict, columns, writer } = reason;
        let dependant = Dependant { earlier, line, conflict: conflict as u8, columns, writer };
        dependants.set(needed, &lists.add(&dependant)?)?;
    }
    while !lost.is_empty() {
        let mut cursor = std::mem::take(&mut lost).cursor();
        while let Some(needed) = cursor.next(&mut lists)? {
            let mut next = dependants.get(needed)?;
            while next != 0 {
                check_for_interrupts();
                let Dependant { earlier, line, conflict, columns, writer } = lists.get(next)?;
                next = earlier;
                let verdict = verdicts.get(line)?;
                if verdict.is_lost() || verdict.fails {
                    continue;
                }
                let reason = Some(Reason {
                    conflict: Conflict::ALL[usize::from(conflict)],
                    columns,
                    writer,
                });
                verdicts
                    .set(line, Verdict { deed: Deed::Skip, is_back: false, reason, ..verdict })?;
                lost.push(&mut lists, &line)?;
            }
        }
    }
    Ok(())
}
