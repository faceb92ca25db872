//! `pg_upgrade`, which also takes two clusters of one major.

use walgate_tests::{Cluster, Stop, bindir, server_program};

use super::PAGE;
use crate::filters::{Source, insert, marks};
use crate::replicas::guide::Guide;
use crate::replicas::wait_for_holds;

#[test]
fn since_17_an_upgraded_slot_has_its_declared_options_or_is_refused() {
    let Source { cluster: old, db } = Source::start("CREATE EXTENSION walgate");
    db.exec("SELECT walgate.configure('s', 'delay', '1 hour')");
    Guide::new(PAGE, &[("primary", &old)]).run("Options that follow the database");
    crate::wal2json::alias::stand_in(&old, "postgres");
    db.create_slot_with("delayed", "pgoutput");
    db.exec("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()) FROM pg_replication_slots");
    let new = Cluster::start();
    old.stop(Stop::Fast);
    new.stop(Stop::Fast);
    let mut upgrade = server_program("pg_upgrade");
    upgrade.current_dir(new.dir()).args(["-U", "postgres"]);
    upgrade.arg("-b").arg(bindir()).arg("-d").arg(old.data_dir());
    upgrade.arg("-B").arg(bindir()).arg("-D").arg(new.data_dir());
    let output = upgrade.arg("--no-sync").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    new.start_again();

    let db = new.connect();
    db.exec(&insert("upgraded"));
    let due = || marks(&db.column("SELECT data FROM walgate.peek_changes('s')"));
    assert!(db.error("SELECT walgate.get_changes('s')").message.contains("by pg_upgrade"));
    db.exec("SELECT walgate.configure('s', 'delay', '1 hour')");
    assert_eq!(due(), [""; 0]);
    let _reader = new.stream("delayed", &["proto_version=1", "publication_names=everything"]);
    wait_for_holds(&new, 1);
}
