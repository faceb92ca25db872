//! One stream. What the server decodes passes the row stage, then the gate, and is then written.

mod authors;
mod backfills;
mod blame;
mod changes;
mod conventions;
mod counting;
mod ddl;
mod displaced;
mod doubts;
mod flow;
mod masking;
mod origins;
mod parts;
mod paths;
pub mod pins;
mod prepared;
mod published;
pub mod reading;
mod sampler;
mod screening;
mod startup;
mod stream;
mod streamed;
mod writer;

pub use self::stream::Decoder;
