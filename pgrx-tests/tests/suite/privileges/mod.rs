//! Who can use the extension, and what a caller's input and settings cannot do to it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use walgate_tests::{Cluster, Session, literal};

/// Every function that takes a slot, with the arguments after it. `XID` is a pending transaction.
const CALLS: [(&str, &str); 13] = [
    ("authors", ""),
    ("pending", ""),
    ("undo", ", XID"),
    ("peek_changes", ", 'format', 'json'"),
    ("configure", ", 'exclude-columns', 't.secret', 'hold-after', '2999-01-01 00:00+00'"),
    ("approve", ", XID"),
    ("pause", ""),
    ("resume", ""),
    ("reset", ", 'hold-after'"),
    ("skip", ", XID"),
    ("peek_binary_changes", ""),
    ("get_binary_changes", ""),
    ("get_changes", ""),
];

/// Those that also need a copy, or privileges on a table, which `rescue::sessions` tests.
const TABLE_CALLS: [&str; 15] = [
    "accidents()",
    "search('x')",
    "mask('s', 't.secret')",
    "expose('s', 't.secret')",
    "changes()",
    "rescue(1)",
    "undo(1)",
    "preview(1)",
    "preview('s', 1)",
    "history(NULL::t)",
    "as_of(NULL::t, now())",
    "snapshot('s', 't')",
    "rescue('s', 1)",
    "history('s', NULL::t)",
    "as_of('s', NULL::t, now())",
];

/// A slot `s` with one pending transaction, and a query for each of [`CALLS`] on a slot.
fn start() -> (Cluster, Session, impl Fn(&str) -> Vec<String>) {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate;
         CREATE TYPE mood AS ENUM ('calm');
         CREATE TABLE t (id int PRIMARY KEY, secret text, relation regclass, mood mood)",
    );
    db.create_slot("s");
    let xid = db.transaction("INSERT INTO t VALUES (1, 'hush', 't', 'calm')").to_string();
    let calls = move |slot: &str| {
        let call = |&(function, arguments): &(&str, &str)| {
            let arguments = arguments.replace("XID", &xid);
            format!("SELECT * FROM walgate.{function}({}{arguments})", literal(slot))
        };
        CALLS.iter().map(call).collect()
    };
    (cluster, db, calls)
}

/// The files under `folder` that walgate wrote, with their content.
fn walgate_files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            files.extend(walgate_files(&entry.path()));
        } else if entry.file_name().to_string_lossy().starts_with("walgate") {
            files.insert(entry.path(), fs::read(entry.path()).unwrap());
        }
    }
    files
}

#[test]
fn a_role_without_replication_can_do_nothing_whatever_it_is_granted() {
    let (cluster, db, calls) = start();
    db.exec(
        "CREATE ROLE replicator LOGIN REPLICATION;
         CREATE ROLE plain LOGIN;
         CREATE ROLE granted LOGIN IN ROLE pg_monitor, pg_read_all_data, pg_write_all_data, replicator;
         GRANT ALL ON SCHEMA walgate TO granted;
         GRANT ALL ON ALL FUNCTIONS IN SCHEMA walgate TO granted;
         GRANT ALL ON ALL TABLES IN SCHEMA walgate TO granted;
         SELECT walgate.configure('s', 'hold-deletes', '5')",
    );
    let before = (walgate_files(cluster.dir()), db.confirmed_lsn("s"));
    let lowered = cluster.connect();
    lowered.exec("SET ROLE plain");
    for session in
        [cluster.as_user("plain").connect(), cluster.as_user("granted").connect(), lowered]
    {
        // The refusal is the same for a slot that does not exist.
        let others = TABLE_CALLS.into_iter().chain(["slots", "exposure", "tend()", "log()"]);
        let others = others.map(|call| format!("SELECT * FROM walgate.{call}")).collect();
        for call in [calls("s"), calls("absent"), others].concat() {
            assert_eq!(session.error(&call).code, "42501", "{call}");
        }
    }
    assert_eq!((walgate_files(cluster.dir()), db.confirmed_lsn("s")), before);

    let replicator = cluster.as_user("replicator").connect();
    calls("s").iter().for_each(|call| replicator.exec(call));
    assert_eq!(replicator.value("SELECT slot_name FROM walgate.slots"), "s");

    let functions =
        "SELECT DISTINCT proname FROM pg_proc WHERE pronamespace = 'walgate'::regnamespace";
    for function in db.column(&format!(
        "{functions} AND pronargs > 0 AND proname NOT IN ('expect', 'backfill', 'run_undo')"
    )) {
        let mut tested = CALLS.iter().map(|&(name, _)| name).chain(TABLE_CALLS).chain(["log()"]);
        assert!(
            tested.any(|call| call.split('(').next() == Some(&function)),
            "{function} is not tested here"
        );
    }
    assert!(db.column(&format!("{functions} AND prosecdef")).is_empty());
}

#[test]
fn a_slot_name_reaches_no_folder_but_its_own() {
    let (cluster, db, calls) = start();
    db.exec("SELECT pg_create_physical_replication_slot('physical')");
    db.create_slot_with("foreign", "test_decoding");
    let before = walgate_files(cluster.dir());
    let absolute = cluster.data_dir().join("pg_replslot/s");
    let names = ["", ".", "..", "../base", "s/", "./s", "s/../s", "../pg_replslot/s", "s\n", "%s"];
    let others = [absolute.to_str().unwrap(), "physical", "foreign"];
    for call in names.into_iter().chain(others).flat_map(calls) {
        let error = db.error(&call);
        assert!(["42704", "55000", "22023"].contains(&&*error.code), "{call}: {error:?}");
        assert!(!error.message.contains('\n'), "{error:?}");
    }
    assert_eq!(walgate_files(cluster.dir()), before);
}

/// Shadows every built-in function and operator of up to two plain arguments with one that fails,
/// and the types, catalogs and tables that walgate could name.
const SHADOWS: &str = r#"
    CREATE SCHEMA shadow;
    DO $$ DECLARE it record; BEGIN
        FOR it IN
            SELECT DISTINCT proname, oidvectortypes(proargtypes) AS arguments, oprname, oprleft, oprright
            FROM pg_proc p LEFT JOIN pg_operator ON oprcode = p.oid AND oprleft <> 0
            WHERE pronamespace = 'pg_catalog'::regnamespace
              AND proargtypes::oid[] <@ '{text,name,int4,int8,oid,xid,pg_lsn,bool,timestamptz,jsonb}'::regtype[]::oid[]
              AND (oprname IS NOT NULL OR proname ~ 'slot|lsn|wal|json|quote|format|now|recovery|current')
        LOOP
            EXECUTE format('CREATE OR REPLACE FUNCTION shadow.%I(%s) RETURNS bool LANGUAGE plpgsql AS %L',
                           it.proname, it.arguments, 'BEGIN RAISE ''a shadow was called''; END');
            CONTINUE WHEN it.oprname IS NULL;
            EXECUTE format('CREATE OPERATOR shadow.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = shadow.%I)',
                           it.oprname, it.oprleft::regtype, it.oprright::regtype, it.proname);
        END LOOP;
        FOR it IN SELECT unnest('{text,name,xid,xid8,pg_lsn,jsonb,int4,int8,timestamptz,regclass,mood,t,slots,
                                  pg_replication_slots,pg_class,pg_namespace,pg_subscription}'::text[]) AS name
        LOOP
            EXECUTE format('CREATE TABLE shadow.%I ()', it.name);
        END LOOP;
    END $$"#;

#[test]
fn a_search_path_full_of_shadows_changes_nothing() {
    let (cluster, db, calls) = start();
    db.exec(SHADOWS);
    let results = |search_path: &str| {
        db.exec("SELECT pg_copy_logical_replication_slot('s', 'copy')");
        let session = cluster.connect();
        session.exec(&format!("SET search_path = {search_path}"));
        let mut results: Vec<_> = calls("copy").iter().map(|call| session.rows(call)).collect();
        results.push(session.rows("SELECT slot_name, active, paused, options FROM walgate.slots"));
        db.drop_slot("copy");
        results
    };
    let expected = results("public");
    assert!(format!("{expected:?}").contains("hush"));
    assert_eq!(results("shadow, pg_catalog, public"), expected);

    let installed = cluster.connect();
    installed.exec(
        "DROP EXTENSION walgate; SET search_path = shadow, pg_catalog; CREATE EXTENSION walgate",
    );
    let uses_of_shadows = "SELECT count(*) FROM pg_depend, pg_identify_object(refclassid, refobjid, 0) used,
        pg_identify_object(classid, objid, 0) own WHERE used.schema = 'shadow' AND own.identity LIKE '%walgate.%'";
    assert_eq!(db.value(uses_of_shadows), "0");
}
