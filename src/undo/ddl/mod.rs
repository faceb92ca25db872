//! Takes back DDL, by treating the catalog's rows like any others.
//!
//! If some transactions have dropped or converted anything, all that they wrote to the catalog is reversed.
//! Their rows are then undone as usual, under the restored catalog.
//!
//! | File | Does |
//! |---|---|
//! | `objects`, `reversal`, `losses` | Works out what each row of the catalog would be, and whether that is called for |
//! | `chosen` | Finds what goes with the tables that the caller has named |
//! | `allowed` | Lists the changes that are safe to take back |
//! | `footprint`, `obstacles`, `occupants`, `adoptions`, `refusals` | Finds the later DDL and rows that stand in the way |
//! | `locks`, `storage`, `freezing`, `write` | Locks the objects, gives the relations their files, and writes the catalog |
//! | `validation` | Rebuilds indexes and checks constraints |
//! | `run` | The order of those steps |
//!
//! Since the accident, other transactions may have:
//!
//! - Written to a table or column that is to be removed: it is a conflict. Only `overwrite` goes on, and
//!   undoing that rescue brings those rows back.
//! - Written to a table that gets back an index, a constraint, `NOT NULL`, a narrower type or a partition:
//!   that is rebuilt or validated. If a row breaks it, the rescue fails with the server's SQLSTATE. Mend
//!   the row, or undo its transaction too.
//! - Given a deleted parent's key to a new row: the old children are not brought back under it. Add the
//!   transaction that removed the parent, and give `overwrite`.
//! - Inserted rows with no value for a restored column: they get its default.
//! - Updated other columns of a converted table, or deleted rows: that is kept.
//! - Updated a converted column: it is a conflict. `skip` keeps the later value, cast to the old type, and
//!   `overwrite` the old one.
//! - Inserted rows into a converted table: their values are cast to the old type. It is a conflict if that
//!   loses anything, or if the conversion was more than a cast, as `USING price * 100` is. With only nulls
//!   and zeros to go by, it is taken to have been more.
//! - Written a label of an enum that replaced the column's type: it goes by its text. One that the old enum
//!   lacks is a conflict: an updated row keeps its old value, and an inserted one gets the default.
//!
//! A dropped column and deleted rows can be brought back in either order, and each row gets its own value.
//! So does a row that was put back into a converted table. Where a rescue cannot tell which row an earlier
//! one put back, or that one left a dropped column as an undone update had set it, it fails. Its hint has
//! an array that undoes them all as one, unless the earlier rescue was of a conversion. `skip` and
//! `overwrite` go on with a warning.
//!
//! Undo the later accidents to a converted table before its conversion, or with it. Afterwards they are
//! refused, and the hint has an `as_of` that shows the old rows.

mod adoptions;
mod allowed;
mod chosen;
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

pub use self::run::{ObjectVerdict, Step, Undoer, foresee, leave_out};
