//! Every reliance on what the plugin interface does not promise. Check each on a new major version.
//!
//! This folder has what reaches into a running server's private state. Besides the fast paths, that is:
//!
//! - Wrapping the connection's send methods (`PqCommMethods`) while a stream runs: to never block on a
//!   client's socket, notice a client that ends the stream during a hold, and send heartbeats.
//! - The progress callback reading replies once half of `wal_sender_timeout` has passed: to answer the
//!   client during a hold.
//! - The status line of `postmaster.pid`: to end a hold at a shutdown.
//! - The walsenders' entries in shared memory: to tell whether `skip` comes in time, and refuse to gate a
//!   synchronous standby.
//! - The slots' entries in shared memory: to read a slot that is in use, through a copy. Set the position
//!   of a slot with `keep`, backwards too, or into an open transaction.
//! - The layout of commit and PREPARE records, and the reorder buffer's table of transactions: to go by
//!   this server's commit time, and by the origin that wrote the rows.
//! - The reorder buffer's list of transactions, from whose oldest the server takes `restart_lsn`, and the
//!   WAL reader's routine for a page: to keep a slot that needs whole rows back at a checkpoint, with an
//!   empty transaction that never ends.
//! - The table of shared buffers, the paths of a relation's files, and the layout of a B-tree's pages: to
//!   read an old row or a TOASTed value for such a slot, with no lock on its table.
//! - The snapshot builder's latest snapshot: to read the decoded catalog between two transactions and, with
//!   a changed copy, before and after one. The builder's `xmin` tells whether that catalog still has its rows.
//! - The origin filter being asked about each row's WAL record before that is queued, the order of a row's
//!   records, and a transaction's size and invalidations so far: to shed a load that is not sent. That is a
//!   fast path, in `src/decoder/shedding.rs`.
//! - pgoutput taking its writer and private data from the decoding context: to put the server's own
//!   pgoutput behind the gate.
//! - The first fields of the private state of `pg_logical_slot_get_changes`: to tell it from its binary
//!   form. Only in a database whose encoding is not UTF-8.
//! - Where the server puts a temporary file that outlives a transaction: to keep the spool in
//!   `temp_tablespaces`.
//!
//! Other folders use these, which are in the server's headers and do not change within a major:
//!
//! - The layout of heap pages, tuples and their WAL records, of WAL pages, and of the records of commits,
//!   checkpoints, truncations, database moves and messages: to find old rows and alerts. They are only
//!   read, and every length is checked. See `core/src/wal/`, `src/pg/internals/required/`.
//! - `XLogReader`, the names of the files in `pg_wal`, that a recycled one keeps its content, and the
//!   timeline history: to read the WAL with no slot. See `src/wal/`, `src/pg/xlog/`.
//! - The rows of `pg_class`, `pg_attribute`, `pg_inherits`, `pg_namespace`, `pg_replication_origin` and the
//!   catalogs of the objects that `log` names, and how DDL writes them: to know what a table was, and tell
//!   migrations apart. A rewrite counts as `VACUUM FULL` or `CLUSTER` if it has set its copy's `reltuples`.
//!   See `src/pg/xlog/catalog_rows.rs`, `src/past/table.rs`.
//! - The `XLOG_NOOP` record, which recovery and decoding pass over: to record a transaction's author, or
//!   mark it as the undo of others. See `src/pg/xlog/cluster.rs`.
//! - The heap's and the executor's functions for writing rows, as `COPY` and apply workers call them: to
//!   apply an undo in batches, with no trigger firing. Only heap tables are supported. See
//!   `src/pg/executor/`.
//! - The executor's and utility hooks, in a session that has loaded walgate: to note authors, and refuse
//!   `DROP DATABASE`. While those are off they only call the next hook. See `src/pg/authors/`,
//!   `src/pg/guards.rs`.
//! - The list of files that a commit removes, `RelationPreserveStorage` and `RelationDropStorage`, the
//!   object access hook, and that a rewrite ends by dropping a transient table: to keep dropped files, and
//!   remove them in a commit that standbys replay. See `src/pg/storage/`.
//! - The catalogs' columns and `pg_get_catalog_foreign_keys()`, writing their rows as DDL does,
//!   `reindex_index`, `cluster_rel`, and the lock under which `VACUUM` advances `datfrozenxid`: to undo
//!   DDL. A catalog or a column that is not listed as safe refuses the undo. See `src/pg/system_catalog/`.
//! - Rows of `pg_shseclabel` for the tablespace `pg_global`, which no dump and no upgrade reads: to list
//!   the kept files, in the transaction that drops them. See `src/pg/storage/labels.rs`.
//! - The file number 9940 in `pg_global`, which no release assigns, and the WAL record of a whole page: to
//!   tell standbys which slots have stored options, with no transaction. See
//!   `src/pg/storage/shared_pages.rs`.
//! - Locks on the relation OIDs 9900 to 9931, which no release assigns: to keep those files while they are
//!   read, on a standby too. See `src/pg/storage/pins.rs`.
//! - The executor's start hook, the object access hook and a timeout, in a session that has run a rule: to
//!   keep the users' functions from reading tables, calling volatile functions or running for ever. Outside
//!   a rule they only call the next hook. See `src/pg/expression/sandbox.rs`.
//! - The settings that a subscription connects with, the start of its query for the published tables, and
//!   the hook after parse analysis: to follow its refreshes. See `src/pg/peer.rs`, `src/entry/refresh.rs`.
//! - The executor's functions for apply workers, and `pg_subscription_rel`: to apply the changes to shared
//!   tables, and mark the inbox as ready. Only with `walgate_mesh`. See `src/pg/mesh/`, `sql/mesh/`.
//! - The trigger functions of foreign keys and deferrable constraints, called with no trigger; the names of
//!   `pg_repack`'s trigger and copy: to check a shared table's constraints, and keep its rows' versions.
//!   Only with `walgate_mesh`. See `src/pg/mesh/constraints.rs`, `src/mesh/tombstones.rs`, `sql/mesh/`.
//! - The log's hook, and the names of a subscription's workers: to keep the error that has stopped one, in
//!   `pg_stat_tmp`, for `problems`. See `src/pg/mesh/worker_errors.rs`.
//! - That a rewrite keeps the order of a table's rows: to give each its version back, after an `ALTER
//!   TABLE` of a shared table. See `src/pg/mesh/whole_table.rs`.
//! - The layout of arrays, and of compressed and TOASTed values: to print them. See `src/pg/datum/`.
//! - A snapshot's command ID: to leave the caller's own changes out of `as_of`. See
//!   `src/pg/datum/versions.rs`.
//! - The variables behind `DateStyle`, `TimeZone` and their like: to print values alike under any settings.
//!   See `src/pg/catalog/settings.rs`.
//! - The WAL reader's open file: to close it after an error, which the server does not. See
//!   `src/pg/decode/state.rs`.
//! - The connection's flush method: to send an open batch before a catalog lookup that can wait. See
//!   `src/pg/backend/socket.rs`.

/// The walsender's connection. It and `pgoutput` are always used, and bring in fast paths of their own.
pub mod connection;
/// Only for speed. `walgate.fast_paths = off` turns all of it off.
pub mod fast;
/// Checks, at run time, of the layouts that a minor release could change.
pub(in crate::pg) mod layout;
pub mod pgoutput;
mod pgoutput_14;
/// What a hold, an exact filter or one of walgate's SQL functions cannot do without.
pub mod required;
