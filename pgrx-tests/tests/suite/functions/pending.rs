//! `walgate.pending`.

use std::{fs, thread};

use super::{Shop, insert};

const SLOTS: &str = "SELECT slot_name FROM pg_replication_slots";

#[test]
fn each_unconfirmed_transaction_is_summed_up_by_table_while_the_slot_is_held() {
    let shop = Shop::with(&[("track_commit_timestamp", "on")]);
    shop.exec(r#"CREATE SCHEMA "Odd"; CREATE TABLE "Odd"."a.b" (id int PRIMARY KEY)"#);
    shop.exec("SELECT pg_replication_origin_create('upstream')");
    shop.create_slot("s");
    shop.insert("confirmed");
    shop.poll("s", &[]);
    shop.configure("s", &["hold-deletes=1", "exclude-tables=\"Odd\".*"]);

    let accident = shop.transaction(
        r#"INSERT INTO t (note) SELECT 'n' FROM generate_series(1, 3000);
           INSERT INTO "Odd"."a.b" VALUES (1);
           SAVEPOINT s; DELETE FROM t; ROLLBACK TO s;
           UPDATE t SET note = 'm' WHERE id IN (2, 3);
           DELETE FROM t WHERE id BETWEEN 4 AND 8"#,
    );
    shop.exec("CREATE TABLE only_ddl ()");
    let applier = shop.cluster.connect();
    applier.exec("SELECT pg_replication_origin_session_setup('upstream')");
    let foreign = applier.transaction(
        r#"SELECT pg_replication_origin_xact_setup('1/1', '2001-01-01'); TRUNCATE "Odd"."a.b""#,
    );
    let dropped = shop.transaction(r#"DROP TABLE "Odd"."a.b""#);

    let mut reader = shop.read("s", &["format=json"]);
    reader.expect_hold(&shop, &[], accident, "hold-deletes");
    let before = (shop.wait_for_reader("s"), shop.confirmed_lsn("s"));
    let rows = shop.column(
        "SELECT concat_ws('|', xid, origin, relation, inserts, updates, deletes, truncated)
         FROM walgate.pending('s')",
    );
    let expected = [
        format!("{accident}|public.t|3000|2|5|f"),
        format!(r#"{accident}|"Odd"."a.b"|1|0|0|f"#),
        format!(r#"{foreign}|upstream|"Odd"."a.b"|0|0|0|t"#),
        format!(r#"{dropped}|"Odd"."a.b"|0|0|0|f"#),
    ];
    assert_eq!(rows, expected);
    let times = "SELECT commit_time = pg_xact_commit_timestamp(xid), commit_time > '2002-01-01'
                 FROM walgate.pending('s')";
    assert_eq!(shop.rows(times), [["t", "t"], ["t", "t"], ["f", "t"], ["t", "t"]]);

    assert_eq!((shop.wait_for_reader("s"), shop.confirmed_lsn("s")), before);
    assert_eq!(shop.column(SLOTS), ["s"]);
    reader.expect_hold(&shop, &[], accident, "hold-deletes");
    let commit_lsn = shop.value("SELECT commit_lsn FROM walgate.pending('s') LIMIT 1");
    shop.exec(&format!("SELECT walgate.approve('s', {accident})"));
    assert!(reader.stream.data().text().contains(&format!("\"commit_lsn\":\"{commit_lsn}\"")));
}

#[test]
fn it_works_in_a_transaction_that_has_written_and_leaves_its_catalog_as_it_was() {
    let shop = Shop::with_slot("s");
    let xid = shop.insert("a");
    shop.exec(
        "BEGIN; ALTER TABLE t RENAME TO renamed; CREATE TEMP TABLE seen (xid xid, name text)",
    );
    shop.exec("INSERT INTO seen SELECT xid, relation FROM walgate.pending('s')");
    shop.exec("INSERT INTO renamed (note) VALUES ('b'); COMMIT");
    assert_eq!(shop.rows("TABLE seen"), [[xid.to_string(), "public.t".into()]]);
    let relations = shop.column("SELECT (walgate.pending('s')).relation");
    assert_eq!(relations, ["public.t", "public.renamed"]);
}

#[test]
fn a_commit_is_pending_as_soon_as_it_is_visible() {
    let shop = Shop::with(&[("synchronous_commit", "off"), ("wal_writer_delay", "10s")]);
    shop.create_slot("s");
    let xids = [shop.insert("a").to_string(), shop.insert("b").to_string()];
    assert_eq!(shop.column("SELECT xid FROM walgate.pending('s')"), xids);
    // The position for the next record now lies behind a page header.
    shop.exec("SELECT pg_switch_wal()");
    assert_eq!(shop.column("SELECT xid FROM walgate.pending('s')"), xids);
}

#[test]
fn an_error_or_a_cancel_leaves_nothing_behind_even_if_it_is_caught() {
    let shop = Shop::with_slot("s");
    shop.configure("s", &["format=json"]);
    shop.exec("SELECT pg_replication_origin_create('o'), pg_replication_origin_session_setup('o')");
    shop.exec("INSERT INTO t (note) SELECT 'n' FROM generate_series(1, 3000)");
    let (db, blocker) = (shop.cluster.connect(), shop.cluster.connect());
    let pid = db.pid();
    let leftovers = || {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        // The one that is open for writing is the session's own.
        let reading =
            descriptors.filter(|it| it.metadata().is_ok_and(|it| it.permissions().readonly()));
        let targets = reading.filter_map(|entry| fs::read_link(entry.path()).ok());
        let open_wal = targets.filter(|target| target.to_string_lossy().contains("pg_wal")).count();
        let folders = fs::read_dir(shop.cluster.data_dir().join("pg_replslot")).unwrap().count();
        let memory = "SELECT count(*) FROM pg_backend_memory_contexts
                      WHERE name LIKE 'walgate%' OR name = 'ReorderBuffer'";
        (shop.column(SLOTS), folders, open_wal, db.value(memory))
    };
    db.exec("SELECT walgate.pending('s')");
    let clean = leftovers();
    assert_eq!((clean.0.len(), clean.1, clean.2), (1, 1, 0));

    // The origin's name is looked up while the WAL is being read, so this lock stops the call there.
    blocker.exec("BEGIN; LOCK pg_replication_origin");
    let call = "SELECT walgate.pending('s')";
    thread::scope(|scope| {
        let cancelled = scope.spawn(|| db.error(call));
        shop.wait_until(&format!("SELECT true FROM pg_locks WHERE pid = {pid} AND NOT granted"));
        shop.exec(&format!("SELECT pg_cancel_backend({pid})"));
        assert_eq!(cancelled.join().unwrap().code, "57014");
    });
    assert_eq!(leftovers(), clean);

    db.exec("BEGIN; SET LOCAL lock_timeout = '1ms'");
    for function in ["pending", "get_changes"] {
        db.exec(&format!(
            "DO $$ BEGIN PERFORM walgate.{function}('s'); RAISE 'it did not fail';
             EXCEPTION WHEN lock_not_available THEN END $$"
        ));
        assert_eq!(leftovers(), clean);
        assert_eq!(shop.show("s", "active"), "f");
    }
    blocker.exec("ROLLBACK");
    db.exec("COMMIT");
    assert_eq!(db.value("SELECT inserts FROM walgate.pending('s')"), "3000");
}

#[test]
fn it_needs_no_spare_slot() {
    let shop = Shop::with(&[("max_replication_slots", "1")]);
    shop.create_slot("s");
    let xid = shop.insert("one");
    assert_eq!(shop.value("SELECT xid FROM walgate.pending('s')"), xid.to_string());
}

#[test]
fn it_can_follow_one_of_the_servers_functions_whose_error_was_caught() {
    let shop = Shop::with_slot("s");
    shop.exec("SELECT walgate.pause('s')");
    shop.exec(&insert("a"));
    shop.exec(
        "DO $$ BEGIN PERFORM pg_logical_slot_get_changes('s', NULL, NULL);
         EXCEPTION WHEN object_not_in_prerequisite_state THEN PERFORM walgate.pending('s'); END $$",
    );
    // After an error, the server drops any slot that is still marked as this session's.
    shop.error("SELECT 1 / 0");
    assert_eq!(shop.show("s", "active, paused"), "f|t");
}
