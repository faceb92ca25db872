//! How long the past is kept.
//!
//! The worker advances each slot with `keep` ten times within that duration, and at least every five
//! minutes. It starts a checkpoint whenever a third of the cap has been written since the last, so that the
//! slot has somewhere to move. If a burst of WAL outruns it and the server invalidates the slot `walgate`,
//! the worker starts that again from the WAL that is left.
//!
//! No undo wants the files of temporary tables, of tables that are new in the transaction, of an index that
//! is dropped alone or of a truncated unlogged table. Nor does it want those that `VACUUM FULL`, `CLUSTER`,
//! `REINDEX`, a refresh or `SET TABLESPACE` replace. These go at once.

pub mod cap;
pub mod dead_rows;
pub mod dropped;
pub mod keep;
pub mod protection;
pub mod server;
pub mod window;
