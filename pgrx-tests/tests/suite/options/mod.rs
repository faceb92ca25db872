//! Reading options: what is refused and how, what is accepted, and the reference page.

mod declared;
mod errors;
mod mistyped;
mod reference;
mod spellings;

use walgate_tests::{Cluster, Session};

const SLOT: &str = "s";

/// A slot that holds one transaction, which inserts the row 1 into `t`.
fn slot_with_a_row(cluster: &Cluster) -> (Session, u32) {
    let db = cluster.connect();
    db.exec("CREATE TABLE t (c int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE t");
    db.create_slot(SLOT);
    let xid = db.transaction("INSERT INTO t VALUES (1)");
    (db, xid)
}
