//! The upgrade from a real build of each earlier release. Run it with `make test-upgrade`.

mod mesh;

use std::fs;
use std::path::{Path, PathBuf};

use walgate_tests::{Cluster, Session, program};

/// Every object of the extensions, with its definition, privileges and comment, and their versions.
const OBJECTS: &str = "
    SELECT concat_ws(' ', extname, extversion, pg_describe_object(classid, objid, 0),
        obj_description(objid, classid::regclass::name),
        (SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE oid = objid),
        (SELECT concat(pg_get_viewdef(oid), relacl) FROM pg_class WHERE oid = objid),
        (SELECT string_agg(concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull), ', ' ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = objid AND attnum > 0))
    FROM pg_depend JOIN pg_extension ON pg_extension.oid = refobjid
    WHERE deptype = 'e' AND extname LIKE 'walgate%'
    ORDER BY 1";

const STORED: &str = "SELECT paused, options FROM walgate.slots ORDER BY slot_name";

fn folder(option: &str) -> PathBuf {
    String::from_utf8(program("pg_config").arg(option).output().unwrap().stdout)
        .unwrap()
        .trim()
        .into()
}

/// Replaces a file as `install` does, so that a process which has loaded it is not disturbed.
fn install(content: &[u8], path: &Path) {
    let draft = path.with_extension("new");
    fs::write(&draft, content).unwrap();
    fs::rename(draft, path).unwrap();
}

/// An earlier release in the staged server. Dropping it installs this checkout's library again.
struct OldRelease {
    library: PathBuf,
    new_library: Vec<u8>,
}

impl OldRelease {
    fn install(version: &str) -> Self {
        let releases = std::env::var_os("WALGATE_RELEASED").expect("use `make test-upgrade`");
        let release = Path::new(&releases).join(version);
        let library = folder("--pkglibdir").join("walgate.so");
        let new_library = fs::read(&library).unwrap();
        install(&fs::read(release.join("walgate.so")).unwrap(), &library);
        for (extension, source) in [("walgate", "sql"), ("walgate_mesh", "sql/mesh")] {
            // 0.1.0 had no mesh.
            if let Ok(script) = fs::read(release.join(format!("{source}/{extension}.sql"))) {
                let name = format!("extension/{extension}--{version}.sql");
                install(&script, &folder("--sharedir").join(name));
            }
        }
        Self { library, new_library }
    }
}

impl Drop for OldRelease {
    fn drop(&mut self) {
        install(&self.new_library, &self.library);
    }
}

fn inserted(db: &Session) -> Vec<String> {
    db.column("SELECT data::json -> 'new' FROM walgate.get_changes('s') WHERE data::json ->> 'op' = 'insert'")
}

fn stored_format(cluster: &Cluster, slot: &str) -> String {
    let path = cluster.data_dir().join(format!("pg_replslot/{slot}/walgate.state"));
    fs::read_to_string(path).unwrap().split(' ').nth(1).unwrap().into()
}

fn assert_same_objects_as_fresh(cluster: &Cluster, db: &Session, create: &str) {
    let fresh = cluster.create_database("fresh").connect();
    fresh.exec(create);
    assert!(fresh.column(OBJECTS).len() > 20);
    assert_eq!(db.column(OBJECTS), fresh.column(OBJECTS));
}

/// The transactions of [`fill_slot`] that are still pending once the slot has been read.
struct Pending {
    held: u32,
    unkeyed: u32,
}

/// Leaves the slots `s` and `running` paused, and `s` with options, a skip, an approval and a hold.
fn fill_slot(old: &Session) -> Pending {
    old.exec(
        "CREATE TABLE t (id int PRIMARY KEY, secret text); ALTER TABLE t REPLICA IDENTITY FULL;
         CREATE TABLE plain (id int); INSERT INTO plain VALUES (7)",
    );
    ["s", "running"].into_iter().for_each(|slot| old.create_slot(slot));
    old.exec("CHECKPOINT");
    old.exec("SELECT walgate.configure('s', 'format', 'json', 'exclude-columns', 't.secret', 'hold-deletes', '1')");
    let [_, skipped, _, approved, _, held] = [
        "INSERT INTO t VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO t VALUES (3, 'c')",
        "INSERT INTO t VALUES (4, 'd'), (5, 'e')",
        "DELETE FROM t WHERE id < 3",
        "INSERT INTO t VALUES (6, 'f')",
        "DELETE FROM t",
    ]
    .map(|sql| old.transaction(sql));
    let unkeyed = old.transaction("DELETE FROM plain");
    old.exec(&format!(
        "SELECT walgate.skip('s', {skipped}), walgate.approve('s', {approved}), walgate.pause('s'), walgate.pause('running')"
    ));
    Pending { held, unkeyed }
}

/// Checks that what [`fill_slot`] stored is still in force, and that an old undo script still runs.
fn assert_slot_carries_over(cluster: &Cluster, db: &Session, pending: &Pending, script: &str) {
    let Pending { held, unkeyed } = pending;
    assert_eq!(inserted(db), [""; 0]);
    db.exec("SELECT walgate.resume('s')");
    assert_eq!(inserted(db), [1, 2, 4, 5, 6].map(|id| format!("{{\"id\":{id}}}")));
    assert_eq!(
        db.column("SELECT xid FROM walgate.pending('s')"),
        [held, unkeyed].map(|it| it.to_string())
    );
    cluster.psql(script);
    assert_eq!(db.value("SELECT string_agg(secret, '' ORDER BY id) FROM t"), "cdef");
}

/// For after the update of the extension, which a new script needs.
fn assert_undo_works(cluster: &Cluster, db: &Session, Pending { unkeyed, .. }: &Pending) {
    cluster.psql(db.column(&format!("SELECT walgate.undo('s', {unkeyed})")).join("\n"));
    assert_eq!(db.value("TABLE plain"), "7");
    let xid = db.transaction("UPDATE plain SET id = 8");
    db.exec(&format!("SELECT walgate.rescue('s', {xid})"));
    assert_eq!(db.value("TABLE plain"), "7");
}

#[test]
fn slots_scripts_and_the_extension_of_0_1_0_carry_over() {
    let release = OldRelease::install("0.1.0");
    let cluster = Cluster::start();
    let old = cluster.connect();
    old.exec("CREATE EXTENSION walgate VERSION '0.1.0'");
    let pending = fill_slot(&old);
    let script = old.column(&format!("SELECT walgate.undo('s', {})", pending.held)).join("\n");
    assert_eq!(stored_format(&cluster, "s"), "1");
    let before = old.rows(STORED);
    let _old_reader = cluster.recvlogical("running", &[]);
    old.wait_until("SELECT held_xid IS NOT NULL FROM walgate.slots WHERE slot_name = 'running'");

    // The new library runs under the old SQL objects, and beside a reader that has the old one.
    drop(release);
    let db = cluster.connect();
    assert_eq!(db.rows(STORED), before);
    assert_slot_carries_over(&cluster, &db, &pending, &script);

    // That reader cannot read the latest format, so it stops. The next one misses nothing.
    db.exec("SELECT walgate.resume('running')");
    cluster.wait_for_log("format version 2");
    db.wait_for_free_slot("running");
    let mut reader = cluster.recvlogical("running", &[]);
    reader.wait_for_line("table public.t: INSERT: id[integer]:1");
    reader.wait_for_line("table public.plain: DELETE");

    db.exec("ALTER EXTENSION walgate UPDATE");
    assert_same_objects_as_fresh(&cluster, &db, "CREATE EXTENSION walgate");
    assert_undo_works(&cluster, &db, &pending);
}

#[test]
fn slots_scripts_and_the_extensions_of_0_2_0_carry_over() {
    let release = OldRelease::install("0.2.0");
    let cluster = Cluster::with(&[("track_commit_timestamp", "on"), ("cluster_name", "a")]);
    let old = cluster.connect();
    old.exec(
        "CREATE EXTENSION walgate VERSION '0.2.0'; CREATE EXTENSION walgate_mesh VERSION '0.2.0'",
    );
    old.create_slot("away");
    old.exec("SELECT walgate.get_changes('away')");
    let pending = fill_slot(&old);
    let script = old.column(&format!("SELECT walgate.undo('s', {})", pending.held)).join("\n");
    let create_view = format!("CREATE VIEW script AS SELECT walgate.undo('s', {})", pending.held);
    old.exec(&create_view);
    assert_eq!(stored_format(&cluster, "s"), "2");
    let before = old.rows(STORED);
    let mut old_reader = cluster.recvlogical("running", &[]);
    old.wait_until("SELECT held_xid IS NOT NULL FROM walgate.slots WHERE slot_name = 'running'");

    drop(release);
    let db = cluster.connect();
    assert_eq!(db.rows(STORED), before);
    assert_slot_carries_over(&cluster, &db, &pending, &script);
    db.exec("SELECT walgate.resume('running')");
    old_reader.wait_for_line("table public.plain: DELETE");

    // The mark that 0.2.0 left on a slot with a consumer still counts.
    db.exec(r#"SET walgate.slot_options = '{"away": {"keep": "1us"}}'"#);
    db.exec("SELECT walgate.tend(); RESET walgate.slot_options");
    assert!(db.notices().iter().any(|it| it.message.contains("\"away\" may have a consumer")));

    // A view on a form that has been removed stops the update, and can be created again afterwards.
    assert!(
        db.error("ALTER EXTENSION walgate UPDATE").detail.contains("view public.script depends")
    );
    db.exec(
        "DROP VIEW script; ALTER EXTENSION walgate UPDATE; ALTER EXTENSION walgate_mesh UPDATE",
    );
    db.exec(&create_view);
    assert_ne!(db.value("SELECT count(*) FROM script"), "0");
    assert_same_objects_as_fresh(
        &cluster,
        &db,
        "CREATE EXTENSION walgate; CREATE EXTENSION walgate_mesh",
    );
    assert_undo_works(&cluster, &db, &pending);
}

#[test]
fn a_keep_slot_of_0_2_0_goes_on_protecting() {
    let release = OldRelease::install("0.2.0");
    let cluster = Cluster::start();
    cluster.psql(
        "CREATE EXTENSION walgate VERSION '0.2.0';
         CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
         SELECT pg_create_logical_replication_slot('safety', 'walgate');
         SELECT walgate.configure('safety', 'keep', '24 hours')",
    );
    let xid = cluster.connect().transaction("DELETE FROM t");
    cluster.psql("SELECT pg_switch_wal(); CHECKPOINT; SELECT walgate.tend()");

    drop(release);
    let db = cluster.connect();
    db.exec("ALTER EXTENSION walgate UPDATE; SELECT walgate.tend()");
    assert_eq!(
        db.value("SELECT protected FROM walgate.protection WHERE database = 'postgres'"),
        "t"
    );
    db.exec(&format!("SELECT walgate.rescue('safety', {xid})"));
    assert_eq!(db.value("TABLE t"), "1");
}

#[test]
fn a_pending_expect_and_author_of_0_2_0_count_and_no_later_message_like_them() {
    let release = OldRelease::install("0.2.0");
    let cluster =
        Cluster::with(&[("session_preload_libraries", "walgate"), ("walgate.record_authors", "2")]);
    let old = cluster.connect();
    old.exec(
        "CREATE EXTENSION walgate VERSION '0.2.0';
         CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 3)",
    );
    old.create_slot("s");
    old.exec("SELECT walgate.configure('s', 'format', 'json', 'include-authors', 'on', 'hold-deletes', '0')");
    let purge = "DELETE FROM t WHERE id < 3";
    old.transaction(&format!("SELECT walgate.expect('planned'); {purge}"));

    drop(release);
    let db = cluster.connect();
    db.exec("ALTER EXTENSION walgate UPDATE");
    let forged = db.transaction(
        r#"SELECT pg_logical_emit_message(true, 'walgate.note', '{"expect":""}'); DELETE FROM t"#,
    );
    assert_eq!(db.column("SELECT statement FROM walgate.authors('s')"), [purge]);
    assert_eq!(db.column("SELECT xid FROM walgate.alerts"), [forged.to_string()]);
    assert_eq!(
        db.column("SELECT data::json ->> 'op' FROM walgate.get_changes('s')"),
        ["begin", "delete", "delete", "author", "commit"]
    );
}
