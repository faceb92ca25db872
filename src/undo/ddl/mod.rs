//! Takes back DDL, by treating the catalog's rows like any others.
//!
//! If some transactions have dropped or converted anything, all that they wrote to the catalog is reversed.
//! Their rows are then undone as usual, under the restored catalog.
//!
//! | File | Does |
//! |---|---|
//! | `objects`, `reversal`, `losses` | Works out what each row of the catalog would be, and whether that is called for |
//! | `allowed` | Lists the changes that are safe to take back |
//! | `footprint`, `obstacles`, `occupants`, `adoptions`, `refusals` | Finds the later DDL and rows that stand in the way |
//! | `locks`, `storage`, `freezing`, `write` | Locks the objects, gives the relations their files, and writes the catalog |
//! | `validation` | Rebuilds indexes and checks constraints |
//! | `run` | The order of those steps |

mod adoptions;
mod allowed;
mod footprint;
mod freezing;
mod locks;
mod losses;
mod objects;
mod obstacles;
mod occupants;
mod refusals;
mod reversal;
mod run;
mod storage;
mod validation;
mod write;

pub use self::run::{Step, Undoer, leave_out};
