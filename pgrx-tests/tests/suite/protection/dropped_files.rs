//! The files that a drop leaves for an undo. The oracle is the disk, compared with `pg_class`.

use std::collections::BTreeSet;

use walgate_tests::{
    Cluster, Database, Stop, bindir, compile_library, major, server_program, wait_until,
};

use super::{
    PRELOAD, REPLICA, protected, protection, wait_for_advance, wait_for_problem, with_logical_slot,
};

type Files = BTreeSet<String>;

const PREPARED: (&str, &str) = ("max_prepared_transactions", "2");

/// The relations' files of the database that no relation has, by number. A checkpoint removes what
/// the server itself has dropped. On a standby, replay has.
fn strays(db: &Database) -> Files {
    db.exec("CHECKPOINT");
    Files::from_iter(db.connect().column(
        "WITH here AS (SELECT oid FROM pg_database WHERE datname = current_database()),
         folders AS (
             SELECT 'base/' || oid AS path FROM here
             UNION ALL SELECT concat_ws('/', 'pg_tblspc', space, version, oid)
             FROM here, pg_ls_dir('pg_tblspc') space, pg_ls_dir('pg_tblspc/' || space) version)
         SELECT substring(name, '^[0-9]+') FROM folders, pg_ls_dir(path, true, false) name
         WHERE name ~ '^[0-9]'
         EXCEPT SELECT pg_relation_filenode(oid)::text FROM pg_class",
    ))
}

/// `~` in a name stands for the relation's TOAST table, and `~~` for the index of that.
fn files(db: &Database, names: &str) -> Files {
    let file = |name: &str| {
        let table = format!("'{}'::regclass", name.trim_end_matches('~'));
        let toast = format!("(SELECT reltoastrelid FROM pg_class WHERE oid = {table})");
        let index = format!("(SELECT indexrelid FROM pg_index WHERE indrelid = {toast})");
        let relation = [table, toast, index];
        db.value(&format!("SELECT pg_relation_filenode({})", relation[name.matches('~').count()]))
    };
    names.split_whitespace().map(file).collect()
}

fn ledger_rows(db: &Database) -> String {
    db.value("SELECT count(*) FROM pg_shseclabel")
}

/// Creates a table of about so many megabytes, with next to no WAL, and returns its file.
fn bulky(db: &Database, name: &str, megabytes: u32, clause: &str) -> Files {
    db.exec(&format!(
        "CREATE UNLOGGED TABLE {name} (n int, pad name, more name[]) WITH (fillfactor = 10) {clause};
         ALTER TABLE {name} DROP more"
    ));
    db.exec(&format!(
        "INSERT INTO {name} SELECT n, '' FROM generate_series(1, {megabytes} * 1024) n"
    ));
    files(db, &format!("{name} {name}~ {name}~~"))
}

fn small(db: &Database, name: &str, clause: &str) -> Files {
    db.exec(&format!("CREATE TABLE {name} {clause} AS SELECT 1 AS n"));
    files(db, name)
}

fn drop_small(db: &Database, clause: &str) -> Files {
    let file = small(db, "gone", clause);
    db.exec("DROP TABLE gone");
    file
}

#[track_caller]
fn wait_for_nothing_left(db: &Database) {
    wait_until("an empty ledger", || ledger_rows(db) == "0");
    wait_until("the files to go", || strays(db).is_empty());
}

#[test]
fn only_what_an_undo_could_want_is_kept() {
    let cluster = protected(&[("fsync", "off")]);
    cluster.create_tablespace("other");
    let cases = [
        ("DROP TABLE a CASCADE", "a a~ a~~ a_pkey a_id_seq m m~ m~~"),
        ("DROP TABLE u", "u"),
        ("TRUNCATE a", "a a~"),
        ("TRUNCATE a RESTART IDENTITY", "a a~ a_id_seq"),
        ("TRUNCATE u, empty", ""),
        ("ALTER TABLE a ALTER n TYPE bigint", "a a~ a~~"),
        ("ALTER TABLE a SET TABLESPACE other", ""),
        ("VACUUM FULL a", ""),
        ("VACUUM FULL pg_shseclabel, pg_class", ""),
        ("CLUSTER a USING a_pkey", ""),
        ("REINDEX TABLE a", ""),
        ("REINDEX TABLE CONCURRENTLY a", ""),
        ("REFRESH MATERIALIZED VIEW m", ""),
        ("DROP INDEX CONCURRENTLY i", ""),
        ("DROP INDEX i; INSERT INTO empty VALUES (1); DROP TABLE empty", "empty"),
        ("CREATE TABLE new AS SELECT 1; TRUNCATE new; DROP TABLE new", ""),
        ("CREATE TEMP TABLE new AS SELECT 1; COMMIT; DROP TABLE new", ""),
        ("BEGIN; DROP TABLE u; ROLLBACK", ""),
        (
            "BEGIN; SAVEPOINT s; DROP TABLE u; SAVEPOINT t; DROP TABLE empty; ROLLBACK TO t; COMMIT",
            "u",
        ),
        ("BEGIN; SAVEPOINT s; DROP TABLE empty; ROLLBACK TO s; REINDEX INDEX i; COMMIT", ""),
        ("BEGIN; SAVEPOINT s; CLUSTER a USING a_pkey; ROLLBACK TO s; TRUNCATE a; COMMIT", "a a~"),
        (
            "DO $$BEGIN ALTER TABLE a ADD CHECK (false); EXCEPTION WHEN OTHERS THEN
             CLUSTER a USING a_pkey; END$$",
            "",
        ),
    ];
    for (statement, kept) in cases {
        cluster.exec(
            "DROP TABLE IF EXISTS a, u, empty CASCADE;
             CREATE TABLE a (id serial PRIMARY KEY, n int, body text);
             ALTER TABLE a ALTER body SET STORAGE EXTERNAL;
             INSERT INTO a (body) VALUES (repeat('x', 9000));
             CREATE MATERIALIZED VIEW m AS SELECT body FROM a;
             CREATE UNLOGGED TABLE u AS SELECT 1 AS n;
             CREATE TABLE empty (n int); CREATE INDEX i ON empty (n)",
        );
        let expected = &strays(&cluster) | &files(&cluster, kept);
        cluster.exec(statement);
        assert_eq!(strays(&cluster), expected, "{statement}");
    }
    cluster.set("walgate.keep", "off");
    wait_for_nothing_left(&cluster);
    assert!(!cluster.log().contains("could not"), "{}", cluster.log());
}

#[test]
fn files_outlast_a_crash_and_leave_the_standby_with_the_primary() {
    let primary = protected(&[PREPARED]);
    let standby = primary.standby();
    let unlogged = bulky(&primary, "unlogged", 1, "");
    let (committed, rolled_back) = (small(&primary, "a", ""), small(&primary, "b", ""));
    primary.exec("BEGIN; DROP TABLE a; PREPARE TRANSACTION 'a'");
    primary.exec("BEGIN; DROP TABLE b; PREPARE TRANSACTION 'b'");
    primary.exec("DROP TABLE unlogged");
    primary.crash();
    primary.exec("COMMIT PREPARED 'a'");
    primary.exec("ROLLBACK PREPARED 'b'");
    standby.catch_up_with(&primary);
    for server in [&primary, &standby] {
        assert_eq!(strays(server), &unlogged | &committed);
    }
    primary.set("walgate.keep", "off");
    wait_until("an empty ledger", || ledger_rows(&primary) == "0");
    primary.crash();
    for server in [&primary, &standby] {
        wait_for_nothing_left(server);
        assert_eq!(files(server, "b"), rolled_back);
        assert_eq!(server.value("SELECT n FROM b"), "1");
    }
}

#[test]
fn a_promoted_standby_keeps_the_files_only_under_its_own_keep() {
    let primary = protected(&[]);
    let kept = drop_small(&primary, "");
    let standbys = [primary.standby(), primary.standby()];
    standbys[1].set("walgate.keep", "off");
    for standby in &standbys {
        standby.catch_up_with(&primary);
        standby.exec("SELECT walgate.tend()");
        assert_eq!(strays(standby), kept);
        standby.promote();
    }
    wait_for_nothing_left(&standbys[1]);
    standbys[0].exec("SELECT walgate.tend()");
    assert_eq!(strays(&standbys[0]), kept);
}

#[test]
fn files_go_when_keep_has_passed_but_not_while_the_past_is_preserved() {
    let cluster = protected(&[("walgate.keep", "10 ms")]);
    cluster.exec("SELECT walgate.preserve()");
    let closed = cluster.create_database("closed");
    drop_small(&closed, "");
    cluster.exec("ALTER DATABASE closed ALLOW_CONNECTIONS false");
    let kept = drop_small(&cluster, "");
    assert_eq!(strays(&cluster), kept);
    cluster.exec("SELECT pg_sleep(0.01), walgate.tend()");
    assert_eq!((strays(&cluster), ledger_rows(&cluster)), (kept, "2".into()));
    cluster.exec("SELECT walgate.release()");
    wait_for_nothing_left(&cluster);
    cluster.exec("ALTER DATABASE closed ALLOW_CONNECTIONS true");
    assert_eq!(strays(&closed), Files::new());
}

#[test]
fn the_time_that_a_transaction_is_prepared_does_not_count() {
    let cluster = protected(&[PREPARED, ("walgate.keep", "10 ms")]);
    let tables = Vec::from_iter((0..50).map(|n| format!("p{n}")));
    tables.iter().for_each(|name| drop(small(&cluster, name, "")));
    cluster.exec(&format!("BEGIN; DROP TABLE {}; PREPARE TRANSACTION 'p'", tables.join(", ")));
    cluster.exec("CHECKPOINT; SELECT pg_sleep(0.01), walgate.tend()");
    cluster.exec("COMMIT PREPARED 'p'");
    cluster.exec("SELECT walgate.tend()");
    assert_eq!(ledger_rows(&cluster), "2");
    wait_for_advance(&cluster, "walgate");
    wait_for_nothing_left(&cluster);
}

#[test]
fn files_stay_while_a_rescue_reads_them() {
    let cluster = protected(&[]);
    let (kept, rescuer) = (files(&cluster, "t"), cluster.connect());
    let xid = rescuer.transaction("TRUNCATE t");
    rescuer.exec(&format!("BEGIN; SELECT walgate.rescue({xid})"));
    cluster.set("walgate.keep", "off");
    cluster.exec("SELECT walgate.tend()");
    assert_eq!(strays(&cluster), kept);
    rescuer.exec("COMMIT");
    wait_for_nothing_left(&cluster);
    assert_eq!(cluster.value("SELECT count(*) FROM t"), "9");
}

#[test]
fn a_logical_slot_keeps_the_files_of_its_own_database() {
    let cluster = with_logical_slot(&[PRELOAD], "1h");
    let other = cluster.create_database("other");
    drop_small(&other, "");
    let kept = drop_small(&cluster, "");
    cluster.exec("SELECT walgate.tend()");
    assert_eq!((strays(&cluster), strays(&other)), (kept, Files::new()));
    cluster.connect().drop_slot("s");
    wait_for_nothing_left(&cluster);
}

#[test]
fn tend_removes_the_files_once_walgate_is_no_longer_preloaded() {
    let cluster = protected(&[]);
    let (other, doomed) = (cluster.create_database("other"), cluster.create_database("doomed"));
    for db in [&*cluster, &other, &doomed] {
        drop_small(db, "");
    }
    cluster.configure("shared_preload_libraries", "");
    cluster.configure("walgate.keep", "off");
    cluster.restart();
    cluster.exec("DROP DATABASE doomed");
    assert_eq!(ledger_rows(&cluster), "3");
    cluster.exec("SELECT walgate.tend()");
    assert_eq!(ledger_rows(&cluster), "0");
    assert_eq!((strays(&cluster), strays(&other)), (Files::new(), Files::new()));
}

#[test]
fn keep_size_takes_the_oldest_files_and_the_view_says_so() {
    let cluster = protected(&[("walgate.keep_size", "24MB")]);
    let tables = [("a", 10), ("b", 8), ("c", 8), ("huge", 25)];
    let [a, b, c, _] = tables.map(|(name, megabytes)| bulky(&cluster, name, megabytes, ""));
    let first = cluster.connect().transaction("DROP TABLE a");
    cluster.exec("DROP TABLE b");
    cluster.exec("SELECT walgate.tend()");
    assert_eq!(strays(&cluster), &a | &b);
    assert_eq!(protection(&cluster, "kept_bytes > 18 << 20"), "t");

    cluster.exec("DROP TABLE c");
    let problem = format!("transaction {first} are not kept, because of walgate.keep_size");
    wait_for_problem(&cluster, &problem, true);
    wait_until("the oldest files to go", || strays(&cluster) == &b | &c);
    cluster.wait_for_log("of dropped files go early, because of walgate.keep_size");

    let session = cluster.connect();
    let last = session.transaction("DROP TABLE huge");
    assert_eq!(session.notices().len(), 1);
    wait_for_problem(&cluster, &format!("transaction {last} and 1 before it are not kept"), true);
    assert_eq!(strays(&cluster), &b | &c);

    // The WAL has only what the files leave of the size.
    cluster.exec("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 10 << 20))");
    wait_until("the WAL to displace a table", || strays(&cluster) == c);
    wait_until("the cap", || {
        cluster.exec("SELECT pg_switch_wal()");
        protection(&cluster, "kept_bytes <= 24 << 20") == "t"
    });
}

#[test]
fn a_disk_that_fills_takes_the_files_back() {
    let mut cluster = protected(&[]);
    let library = cluster.dir().join("small_disk.so");
    compile_library(include_str!("small_disk.c"), &library);
    cluster.restart_with("LD_PRELOAD", library);
    cluster.create_tablespace("other");
    let kept = bulky(&cluster, "a", 80, "TABLESPACE other");
    cluster.exec("DROP TABLE a");
    cluster.exec("SELECT walgate.tend()");
    assert_eq!(strays(&cluster), kept);
    bulky(&cluster, "b", 110, "TABLESPACE other");
    wait_for_problem(&cluster, "are not kept, because of the room on the disk", true);
    wait_until("the files to go", || strays(&cluster).is_empty());
}

#[test]
fn a_drop_neither_waits_for_the_ledger_nor_fails_without_it() {
    let cluster = protected(&[]);
    let locker = cluster.connect();
    locker.exec("BEGIN; LOCK pg_shseclabel");
    drop_small(&cluster, "");
    assert_eq!(protection(&cluster, "protected"), "t");
    locker.exec("COMMIT");
    assert_eq!(strays(&cluster), Files::new());
    cluster.wait_for_log("could not keep the files that this transaction drops");
}

#[test]
fn a_file_that_a_relation_has_is_never_removed() {
    let cluster = protected(&[]);
    let stray = drop_small(&cluster, "").pop_first().unwrap();
    for victim in files(&cluster, "t pg_class") {
        cluster.exec(&format!(
            "INSERT INTO pg_shseclabel SELECT objoid, classoid, provider || {victim},
                 replace(label, ',{stray},', ',{victim},')
             FROM pg_shseclabel WHERE label LIKE '%,{stray},%'"
        ));
    }
    assert_eq!(ledger_rows(&cluster), "3");
    cluster.set("walgate.keep", "off");
    wait_for_nothing_left(&cluster);
    cluster.restart();
    assert_eq!(cluster.value("SELECT count(*) FROM t"), "9");
}

#[test]
fn tablespaces_can_be_dropped_and_moved_into() {
    let cluster = protected(&[]);
    cluster.create_tablespace("x");
    cluster.create_tablespace("y");
    let other = cluster.create_database("other");
    let at_home = drop_small(&other, "");
    let in_x = drop_small(&other, "TABLESPACE x");
    let in_y = drop_small(&other, "TABLESPACE y");

    // A statement that is bound to fail costs no files.
    cluster.exec("CREATE ROLE app LOGIN");
    for statement in ["DROP TABLESPACE x", "ALTER DATABASE other SET TABLESPACE x"] {
        assert_eq!(cluster.as_user("app").error(statement).code, "42501");
    }
    cluster.exec("CREATE TABLE live (n int) TABLESPACE x");
    assert_eq!(cluster.error("DROP TABLESPACE x").code, "55000");
    assert_eq!(strays(&other), &(&at_home | &in_x) | &in_y);

    cluster.exec("DROP TABLE live");
    cluster.exec("DROP TABLESPACE x");
    cluster.exec("ALTER DATABASE other SET TABLESPACE y");
    assert_eq!(strays(&other), at_home);
    wait_for_problem(&cluster, "because of a change of tablespaces", true);
    cluster.set("walgate.keep", "off");
    wait_for_nothing_left(&other);
}

#[test]
fn a_copied_database_keeps_no_files_and_a_dropped_one_no_entries() {
    let cluster = protected(&[("walgate.allow_drop_database", "on")]);
    let template = cluster.create_database("template");
    let kept = drop_small(&template, "");
    let strategy = if major() > 14 { "STRATEGY FILE_COPY" } else { "" };
    let copies = [("copied", strategy), ("logged", "")].map(|(name, strategy)| {
        let copy = cluster.create_database(name);
        cluster.exec(&format!("DROP DATABASE {name}"));
        cluster.exec(&format!("CREATE DATABASE {name} TEMPLATE template {strategy}"));
        copy
    });
    wait_until("the copies to go", || copies.iter().all(|copy| strays(copy).is_empty()));
    assert_eq!((strays(&template), ledger_rows(&cluster)), (kept, "1".into()));
    cluster.exec("DROP DATABASE template");
    assert_eq!(ledger_rows(&cluster), "0");
}

#[test]
fn the_ledger_is_in_no_dump_log_or_feed() {
    let cluster = protected(&[("wal_level", "logical")]);
    let dump = || {
        let output = cluster.client("pg_dumpall").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        Vec::from_iter(text.lines().filter(|line| !line.starts_with('\\')).map(String::from))
    };
    let (before, session) = (dump(), cluster.connect());
    session.create_slot("s");
    let start = session.value("SELECT pg_current_xact_id()");
    drop_small(&cluster, "");
    assert_eq!((dump(), ledger_rows(&cluster)), (before, "1".into()));
    let logged = format!(
        "SELECT relation || ' ' || ddl FROM walgate.log() WHERE xid::text::int > {start} ORDER BY 1"
    );
    cluster.set("walgate.keep", "10 ms");
    wait_for_nothing_left(&cluster);
    assert_eq!(session.column(&logged), ["public.gone create", "public.gone drop"]);
    let pending = session.column("SELECT DISTINCT relation FROM walgate.pending('s')");
    assert_eq!(pending, ["public.gone"]);
    let sent = session.peek("s", &["format=json"]);
    assert_eq!(sent.iter().filter(|it| it.contains("commit\"")).count(), 1, "{sent:?}");
    assert!(!sent.concat().contains("label"));
}

#[test]
fn pg_upgrade_takes_neither_the_files_nor_the_ledger_to_a_protected_cluster() {
    let (old, new) = (protected(&[]), Cluster::with(&[PRELOAD, REPLICA]));
    drop_small(&old, "");
    old.stop(Stop::Fast);
    new.stop(Stop::Fast);
    let mut upgrade = server_program("pg_upgrade");
    upgrade.current_dir(new.dir()).args(["-U", "postgres", "-O", "-c walgate.keep=1h"]);
    upgrade.arg("-b").arg(bindir()).arg("-d").arg(old.data_dir());
    upgrade.arg("-B").arg(bindir()).arg("-D").arg(new.data_dir());
    upgrade.args((major() > 14).then_some("--no-sync"));
    let output = upgrade.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    new.start_again();
    assert_eq!((ledger_rows(&new), strays(&new)), ("0".into(), Files::new()));
    assert_eq!(new.value("SELECT count(*) FROM t"), "9");
}

#[test]
fn nothing_is_kept_without_keep() {
    let cluster = Cluster::with(&[PRELOAD, REPLICA]);
    drop_small(&cluster, "");
    assert_eq!((ledger_rows(&cluster), strays(&cluster)), ("0".into(), Files::new()));
}
