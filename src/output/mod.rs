//! Where records go: to a replication client, to an SQL function's result, or first to the spool.

mod client;
mod records;
mod reply_requests;
mod sink;
mod spool;
mod walsender;

pub use self::client::Client;
pub use self::records::{Output, Records};
pub use self::sink::{Address, HEADROOM, Sink};
pub use self::spool::Spool;
pub use self::walsender::Presence;
