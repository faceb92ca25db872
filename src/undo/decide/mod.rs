//! Decides what becomes of each line of a plan, and writes nothing. `apply` carries the verdicts out, and
//! a preview shows them.
//!
//! | Step | Does |
//! |---|---|
//! | `routing` | Hands the rows of a default partition to the partitions that take them now |
//! | `rows` | Finds the row of each update and delete, and compares it with how it was left |
//! | `keys` | Looks for the primary key of each row that is to be inserted |
//! | `uniques` | Finds the rows that a unique index or an exclusion constraint would refuse |
//! | `references` | Finds those that a foreign key would |
//! | `aside` | Sets aside each line that needs one which is skipped |
//! | `sequences` | Notes how far the restored values reach |

mod aside;
mod conflicts;
pub mod foreign_keys;
mod keys;
mod later;
mod locate;
mod references;
mod routing;
mod rows;
mod run;
mod sequences;
mod uniques;
mod verdicts;
mod writes;

use walgate_core::error::Result;
use walgate_core::model::Oid;

pub use self::conflicts::{Conflicts, refusal};
use self::foreign_keys::ForeignKeys;
pub use self::later::{LaterWriters, MOST_NAMED};
use self::references::References;
pub use self::routing::route;
pub use self::run::Run;
pub use self::sequences::Feeds;
pub use self::verdicts::{Deed, Depth, Obstacle, Sign, Verdict, Verdicts};
use crate::past::ReusedKeys;
use crate::pg::catalog::snapshot::Snapshot;

/// For the tables as `snapshot` shows them.
pub fn decide<'r>(
    run: &mut Run<'r>,
    snapshot: &Snapshot<'r>,
    depth: Depth,
    foreign_keys: &ForeignKeys,
    new_parents: &mut [(Oid, ReusedKeys)],
    later: &mut LaterWriters,
) -> Result<Verdicts> {
    let mut verdicts = Verdicts::new(run, depth);
    let places = 0..run.tables.len();
    run.begin("checking the rows");
    for place in places.clone() {
        rows::judge(run, snapshot, &mut verdicts, place, foreign_keys.is_parent(place))?;
    }
    if depth >= Depth::Keys || verdicts.has_failures {
        places.clone().try_for_each(|place| keys::judge(run, snapshot, &mut verdicts, place))?;
    }
    if depth >= Depth::Constraints {
        places.clone().try_for_each(|place| uniques::judge(run, snapshot, &mut verdicts, place))?;
    }
    if depth >= Depth::Constraints || verdicts.has_losses {
        let references = References::collect(run, snapshot, &mut verdicts, foreign_keys)?;
        if depth >= Depth::Constraints {
            references.judge(snapshot, &mut verdicts, new_parents, later)?;
        }
        if verdicts.has_losses {
            references.link(snapshot, &mut verdicts)?;
            aside::set_aside(run.catalog, &mut verdicts)?;
        }
        references.close();
    }
    Ok(verdicts)
}
