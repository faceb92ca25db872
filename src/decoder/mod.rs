//! One stream. What the server decodes passes the row stage, then the gate, and is then written.
//!
//! An abort can cut a transaction short. The server stops decoding a streamed or prepared transaction that
//! it finds aborted, leaves its own transaction, and only then makes the closing callback. So a BEGIN that
//! was put off may be written with no catalog, and a transaction that looks empty may not be. Its PREPARE
//! and outcome are sent even under `skip-empty-xacts`, for a client that received it earlier and did not
//! confirm it.
//!
//! Caches follow the decoded catalog. An invalidation can come at any time, so it is only noted, and acted
//! on between two rows. Renaming a type or a schema invalidates no table, so those empty the whole cache.
//! Origin ids are reused, so their names are never cached.

mod backfills;
mod blame;
mod changes;
mod conventions;
mod counting;
mod ddl;
mod displaced;
mod doubts;
mod enrolment;
mod flow;
mod masking;
mod migrations;
mod notes;
mod origins;
mod parts;
mod paths;
pub mod pins;
mod prepared;
mod published;
pub mod reading;
mod sampler;
mod screening;
mod shedding;
mod startup;
mod stops;
mod stream;
mod streamed;
mod watch;
mod writer;

pub use self::stream::Decoder;
