//! The upgrade from a real build of the first release. Run it with `make test-upgrade`.

use std::fs;
use std::path::{Path, PathBuf};

use walgate_tests::{Cluster, Session, program};

/// Every object of the extension, with its definition, privileges and comment.
const OBJECTS: &str = "
    SELECT concat_ws(' ', pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
        (SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE oid = objid),
        (SELECT concat(pg_get_viewdef(oid), relacl) FROM pg_class WHERE oid = objid))
    FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'walgate')
    ORDER BY 1";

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

fn inserted(db: &Session) -> Vec<String> {
    db.column("SELECT data::json -> 'new' FROM walgate.get_changes('s') WHERE data::json ->> 'op' = 'insert'")
}

#[test]
fn slots_scripts_and_the_extension_of_the_first_release_carry_over() {
    let released =
        PathBuf::from(std::env::var_os("WALGATE_RELEASED").expect("use `make test-upgrade`"));
    let library = folder("--pkglibdir").join("walgate.so");
    let new_library = fs::read(&library).unwrap();
    install(&fs::read(released.join("walgate.so")).unwrap(), &library);
    let script = fs::read(released.join("sql/walgate.sql")).unwrap();
    install(&script, &folder("--sharedir").join("extension/walgate--0.1.0.sql"));

    let cluster = Cluster::start();
    let old = cluster.connect();
    old.exec(
        "CREATE EXTENSION walgate VERSION '0.1.0'; CREATE TABLE t (id int PRIMARY KEY, secret text);
         ALTER TABLE t REPLICA IDENTITY FULL; CREATE TABLE plain (id int); INSERT INTO plain VALUES (7)",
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
    let saved = old.column(&format!("SELECT walgate.undo('s', {held})")).join("\n");
    let refusal = old.error(&format!("SELECT walgate.undo('s', {unkeyed})"));
    assert!(format!("{refusal:?}").contains("REPLICA IDENTITY"), "this is not the first release");
    let stored = "SELECT paused, options FROM walgate.slots ORDER BY slot_name";
    let before = old.rows(stored);
    let mut reader = cluster.recvlogical("running", &[]);
    old.wait_until("SELECT held_xid IS NOT NULL FROM walgate.slots WHERE slot_name = 'running'");

    // The new library, under the old SQL objects and beside a reader that runs the old one.
    install(&new_library, &library);
    let db = cluster.connect();
    assert_eq!(db.rows(stored), before);
    assert_eq!(inserted(&db), [""; 0]);
    db.exec("SELECT walgate.resume('s'), walgate.resume('running')");
    reader.wait_for_line("table public.plain: DELETE");
    assert_eq!(inserted(&db), [1, 2, 4, 5, 6].map(|id| format!("{{\"id\":{id}}}")));
    assert_eq!(
        db.column("SELECT xid FROM walgate.pending('s')"),
        [held, unkeyed].map(|it| it.to_string())
    );
    cluster.psql(saved);
    assert_eq!(db.value("SELECT string_agg(secret, '' ORDER BY id) FROM t"), "cdef");
    cluster.psql(db.column(&format!("SELECT walgate.undo('s', {unkeyed})")).join("\n"));
    assert_eq!(db.value("TABLE plain"), "7");

    db.exec("ALTER EXTENSION walgate UPDATE");
    let fresh = cluster.create_database("fresh").connect();
    fresh.exec("CREATE EXTENSION walgate");
    assert_eq!(db.column(OBJECTS), fresh.column(OBJECTS));
    let xid = db.transaction("UPDATE plain SET id = 8");
    db.exec(&format!("SELECT walgate.rescue('s', {xid})"));
    assert_eq!(db.value("TABLE plain"), "7");
}
