//! Throwaway PostgreSQL clusters and the clients that read from them.
//!
//! The server is the private copy that `make stage` prepares; `WALGATE_BINDIR` names its programs.
//! Every helper panics with the cause when something unexpected happens, which fails the test.

mod cli;
mod cluster;
mod database;
mod dump;
pub mod integrity;
pub mod migrations;
pub mod objects;
mod recvlogical;
mod replication;
mod server;
mod session;
mod slot;
mod subscription;
mod wait;

pub use cli::{Ran, Terminal};
pub use cluster::{Cluster, ClusterBuilder, Stop};
pub use database::Database;
pub use dump::Dump;
pub use fastrand::Rng;
pub use nix::sys::signal::Signal;
pub use postgres;
pub use recvlogical::Recvlogical;
pub use replication::{Event, Keepalive, Replication, XLogData};
pub use server::{bindir, compile_library, major, program, server_program};
pub use session::{Report, Session, identifier, literal};
pub use slot::{Change, Lsn, Options, option_arguments};
pub use subscription::Subscription;
pub use wait::{patience, wait_for, wait_until};

/// A generator with a fixed seed. `WALGATE_SEED` replaces the seed, to explore other cases.
pub fn seeded(seed: u64) -> Rng {
    let seed = std::env::var("WALGATE_SEED")
        .map_or(seed, |text| text.parse().expect("WALGATE_SEED is not a number"));
    println!("seed {seed}");
    Rng::with_seed(seed)
}
