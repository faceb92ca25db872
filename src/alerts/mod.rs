//! What a slot's limits will hold, found ahead of its reader, and how far behind the slot is.
//!
//! A check reads only the raw WAL that is new since the last, and takes no lock that a stream needs. It
//! knows the stored limits and those of the slot's last client, but not everything:
//!
//! - Where the cap lets the start of an open transaction go, it counts only the rest of that.
//! - It knows no filter or publication, so it may name a transaction that the gate then lets through.
//! - A held PREPARE, an update that a publication's row filter turns into a delete, or a needless hold of a
//!   rewrite appears only when a connected reader holds it. It then has no `relation`.
//! - At `wal_level = replica` the WAL has no old values, and may have only a part of an updated row. A
//!   change counts for `hold-where` whenever its condition needs what is missing.
//! - With `full_page_writes` off, the WAL may not show what DDL did. That then counts as a drop and as a
//!   TRUNCATE, and a table whose name is lost is `"?"."?"`.
//! - It does not read past DDL whose commit is waiting for a synchronous standby.
//! - Beyond 100,000 transactions, it lists only the first of each table and limit, until half have been
//!   decided.
//!
//! Under `hold-window`, a run of transactions is one alert. A run has one limit, one table and, where
//! authors are known, one role and application. A transaction that is over the limit alone, and twice the
//! size of any in the run, starts another. `xid` is the first that is held. `xids` and `row_count` also
//! cover the up to 1,000 before it that filled the window, if they are still unsent.

mod check;
mod conditions;
pub mod lag;
mod listing;
mod scan;
mod table_names;

pub use self::check::check;
pub use self::listing::{Row, list};
