//! walgate: a logical decoding output plugin with a gate.
//!
//! A change flows one way, and each module imports only those after it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `entry` | What the server calls |
//! | `functions` | The SQL functions |
//! | `mesh` | What a subscriber does with its inbox, and a node with its shared tables |
//! | `tending` | The upkeep of slots, and the background workers |
//! | `alerts` | What the limits will hold |
//! | `load` | A table's existing rows: snapshots and backfills |
//! | `undo` | Reversing transactions |
//! | `past` | What transactions did, and what the tables were before |
//! | `retention` | How long the past is kept |
//! | `decoder` | One stream, and the order of the steps below |
//! | `rows` | All that is dropped or altered |
//! | `whole` | The old rows and the values that a change's record leaves out |
//! | `wal` | The only reader of the WAL, and its index |
//! | `gate` | When a transaction may leave |
//! | `format` | How records are spelled |
//! | `output` | Where records go |
//! | `pg` | The server, behind safe types |
//!
//! All that needs no server is in the crate `walgate_core`.

#![deny(unsafe_code)]

mod alerts;
mod decoder;
#[allow(unsafe_code)]
mod entry;
mod format;
mod functions;
mod gate;
mod load;
mod mesh;
mod output;
mod past;
#[allow(unsafe_code)]
mod pg;
mod retention;
mod rows;
mod tending;
mod undo;
mod wal;
mod whole;
