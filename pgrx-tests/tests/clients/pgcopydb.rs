//! `pgcopydb clone --follow`, from Debian. It creates its own slot, with the plugin `wal2json`.

use std::thread;

use walgate_tests::{Cluster, Database, bindir, wait_until};

use crate::alias::stand_in;
use crate::{CHANGES, Client, SCHEMA, connected, installed};

fn contents(database: &Database) -> String {
    database.psql("TABLE orders ORDER BY id; TABLE notes ORDER BY id;")
}

/// Clones a database while it changes, and returns the copy's contents.
fn clone_and_follow(is_walgate: bool) -> String {
    let cluster = Cluster::start();
    let (source, target) = (cluster.create_database("source"), cluster.create_database("target"));
    if is_walgate {
        stand_in(&cluster, "source");
    }
    source.psql(format!("{SCHEMA} INSERT INTO notes VALUES (0, 'before the copy');"));
    let pgcopydb = |arguments: &[&str]| {
        let mut command = connected(installed("pgcopydb/usr/bin/pgcopydb"), &cluster);
        command.env("PGCOPYDB_SOURCE_PGURI", source.conninfo());
        command.env("PGCOPYDB_TARGET_PGURI", target.conninfo());
        command.env("PATH", format!("{}:/usr/bin:/bin", bindir().display()));
        Client::spawn(command.args(arguments))
    };

    let work = cluster.dir().join("pgcopydb");
    let follower = pgcopydb(&["clone", "--follow", "--dir", work.to_str().unwrap()]);
    let db = source.connect();
    wait_until("the end of the copy", || {
        db.try_rows("SELECT FROM pgcopydb.sentinel WHERE apply").is_ok_and(|rows| !rows.is_empty())
    });
    source.psql(CHANGES);
    pgcopydb(&["stream", "sentinel", "set", "endpos", "--current"]).finish();
    // It looks at its end position only if data has arrived some time after its last reply.
    wait_until("the end of the stream", || {
        db.exec("UPDATE pgcopydb.sentinel SET apply = apply");
        db.value("SELECT active FROM pg_replication_slots") == "f"
    });
    follower.finish();

    // Only walgate knows this option.
    db.wait_for_free_slot("pgcopydb");
    let probe = "SELECT pg_logical_slot_peek_changes('pgcopydb', NULL, NULL, 'only-local', 'on')";
    assert_eq!(db.try_rows(probe).is_ok(), is_walgate);
    let copied = contents(&target);
    assert_eq!(copied, contents(&source));
    copied
}

#[test]
fn pgcopydb_follows_changes_to_an_equal_copy() {
    // It sleeps for ten seconds between its steps, so the two run side by side.
    let on_wal2json = thread::spawn(|| clone_and_follow(false));
    let on_walgate = clone_and_follow(true);
    assert_eq!(on_walgate, on_wal2json.join().unwrap());
    assert!(on_walgate.ends_with("0|before the copy\n1|between\n2|the end\n"));
}
