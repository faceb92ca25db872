//! Why a subscription has stopped, for the view `walgate_mesh.problems`.
//!
//! An error rolls its transaction back, so it is kept in a file. No backup has that folder, and the
//! next attempt writes the file again, so it is not flushed.

use std::cell::Cell;
use std::fs;

use walgate_core::model::Lsn;

use crate::pg::backend::encoding;
use crate::pg::mesh::worker_errors::{self, WorkerError};

/// The function `walgate_mesh.last_error` reads the file by these.
const PREFIX: &str = "pg_stat_tmp/walgate_stop_";
const SEPARATOR: u8 = 0x1f;
const LONGEST_FIELD: usize = 8192;

thread_local! {
    /// The sender's commit of the transaction that is being applied, or 0.
    static APPLYING: Cell<Lsn> = const { Cell::new(Lsn(0)) };
}

pub fn install() {
    worker_errors::install(record);
}

/// An error from now on stands until the subscription is past this commit.
pub fn start_applying(commit: Lsn) {
    APPLYING.set(commit);
}

pub fn end_applying() {
    APPLYING.set(Lsn(0));
}

fn record(WorkerError { worker, message, hint }: WorkerError) {
    let field = |mut text: Vec<u8>| {
        text.retain(|&byte| byte != SEPARATOR);
        encoding::clipped(&encoding::made_valid(text), LONGEST_FIELD).to_vec()
    };
    let content = [APPLYING.get().to_string().into(), field(message), field(hint)].join(&SEPARATOR);
    let path = format!("{PREFIX}{}", worker.replace(' ', "_"));
    let draft = format!("{path}.new");
    // Without the file, the view still shows that the subscription has no worker.
    _ = fs::write(&draft, content).and_then(|()| fs::rename(&draft, path));
}
