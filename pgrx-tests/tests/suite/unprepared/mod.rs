//! The past with no slot, on a server at the default `wal_level` that nobody has prepared.

mod archive;
mod changes;
mod reach;
mod rescue;

use walgate_tests::{Cluster, Session};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, body text);
                     INSERT INTO t SELECT n, n, repeat('x', 200) FROM generate_series(1, 300) n;
                     CREATE TABLE filler (n int)";
const ROWS: &str = "SELECT md5(string_agg(t::text, ',' ORDER BY id)) FROM t";
const ACCIDENT: &str = "UPDATE t SET n = -1 WHERE id <= 100; DELETE FROM t WHERE id > 200";

/// It has no extension yet, and no slot could be made.
fn start(settings: &[(&str, &str)]) -> (Cluster, Session) {
    let bare = [("wal_level", "replica"), ("max_replication_slots", "0")];
    let cluster = Cluster::with(&[&bare, settings].concat());
    let db = cluster.connect();
    db.exec(TABLE);
    db.exec("CHECKPOINT");
    (cluster, db)
}

/// Fills this many segments, and then lets the server have done with all of them.
fn move_on(db: &Session, segments: u32) {
    for _ in 0..segments {
        db.exec("INSERT INTO filler VALUES (1)");
        db.exec("SELECT pg_switch_wal()");
    }
    db.exec("CHECKPOINT");
}

fn current_segment(db: &Session) -> String {
    db.value("SELECT pg_walfile_name(pg_current_wal_insert_lsn())")
}

fn is_in_pg_wal(cluster: &Cluster, segment: &str) -> bool {
    cluster.data_dir().join("pg_wal").join(segment).exists()
}

fn rescue(xid: u32) -> String {
    format!("SELECT * FROM walgate.rescue({xid})")
}
