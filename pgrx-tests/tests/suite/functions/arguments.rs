//! Who may call the functions, on which slots, and with what.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::{Shop, assert_report, insert};

/// A call of each function that takes a slot, with `SLOT` in its place.
const CALLS: [&str; 12] = [
    "configure(SLOT, 'delay', '1')",
    "reset(SLOT)",
    "pause(SLOT)",
    "resume(SLOT)",
    "approve(SLOT, 3)",
    "skip(SLOT, 3)",
    "get_changes(SLOT)",
    "peek_changes(SLOT)",
    "get_binary_changes(SLOT)",
    "peek_binary_changes(SLOT)",
    "pending(SLOT)",
    "undo(SLOT, 3)",
];

fn calls_on(slot: &str) -> impl Iterator<Item = String> {
    CALLS.iter().map(move |call| format!("SELECT * FROM walgate.{}", call.replace("SLOT", slot)))
}

#[test]
fn a_slot_that_is_not_walgates_is_refused_and_left_alone() {
    let shop = Shop::with_slot("s");
    shop.create_slot_with("foreign", "test_decoding");
    shop.exec("SELECT pg_create_physical_replication_slot('physical')");
    let cases = [
        ("NULL", "22004", "\"slot\" must not be null"),
        ("'missing'", "42704", "\"missing\" does not exist"),
        ("''", "42704", "does not exist"),
        ("'..'", "42704", "does not exist"),
        ("'../pg_replslot/s'", "42704", "does not exist"),
        ("'foreign'", "55000", "\"foreign\" is not a walgate slot"),
        ("'physical'", "55000", "\"physical\" is not a walgate slot"),
    ];
    for (slot, code, words) in cases {
        calls_on(slot).for_each(|call| assert_report(&shop.error(&call), code, words));
    }
    assert_eq!(shop.column("SELECT slot_name FROM walgate.slots"), ["s"]);
    for folder in ["", "pg_replslot", "pg_replslot/s", "pg_replslot/foreign"] {
        assert!(!shop.cluster.data_dir().join(folder).join("walgate.state").exists(), "{folder}");
    }
}

#[test]
fn a_slot_of_another_database_can_be_gated_but_not_decoded() {
    let shop = Shop::open();
    let other = shop.cluster.create_encoded_database("other", "LATIN1").connect();
    other.exec("CREATE EXTENSION walgate; CREATE TABLE café ()");
    other.create_slot("s");
    other.exec("SELECT walgate.configure('s', 'tables', 'café')");
    shop.configure("s", &["delay=1h"]);
    shop.exec("SELECT walgate.pause('s')");
    assert_eq!(shop.show("s", "paused, options"), r#"t|{"delay": "1h", "tables": "caf?"}"#);
    assert_eq!(other.value("SELECT options->>'tables' FROM walgate.slots"), "café");
    let naming_tables = "SELECT walgate.configure('s', 'exclude-tables', 't')".to_string();
    for call in calls_on("'s'").skip(4).chain([naming_tables]) {
        assert_report(&shop.error(&call), "55000", "was not created in this database");
    }
}

#[test]
fn the_library_counts_under_another_name_and_another_library_does_not() {
    let shop = Shop::open();
    let libdir = shop.value("SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'");
    for (folder, library) in [("ours", "walgate.so"), ("theirs", "test_decoding.so")] {
        let folder = shop.cluster.dir().join(folder);
        fs::create_dir(&folder).unwrap();
        symlink(Path::new(&libdir).join(library), folder.join("wal2json.so")).unwrap();
    }
    let search = |folder: &str| {
        let folder = shop.cluster.dir().join(folder);
        shop.exec(&format!("SET dynamic_library_path = '{}:$libdir'", folder.display()));
    };
    search("ours");
    shop.create_slot_with("s", "wal2json");
    let xid = shop.insert("a");
    shop.exec("SELECT walgate.pause('s')");
    assert_eq!(shop.show("s", "paused"), "t");
    assert_eq!(shop.value("SELECT xid FROM walgate.pending('s')"), xid.to_string());
    shop.exec("SELECT walgate.resume('s')");
    assert!(shop.value("SELECT data FROM walgate.get_changes('s')").starts_with("{\"change\":"));

    search("theirs");
    assert_eq!(shop.show("s", "paused"), "");
    assert_eq!(shop.error("SELECT walgate.pause('s')").detail, "Its plugin is \"wal2json\".");
}

#[test]
fn only_a_role_with_replication_can_do_anything_and_its_search_path_changes_nothing() {
    let shop = Shop::with_slot("s");
    shop.exec(
        "CREATE ROLE plain LOGIN; CREATE ROLE dba LOGIN REPLICATION;
         CREATE SCHEMA decoy; GRANT USAGE ON SCHEMA decoy TO PUBLIC;
         CREATE VIEW decoy.pg_replication_slots AS SELECT 's'::name slot_name, 7::int8 safe_wal_size;
         CREATE FUNCTION decoy.fail(name, name) RETURNS bool LANGUAGE plpgsql
             AS 'BEGIN RAISE ''the decoy ran''; END';
         CREATE OPERATOR decoy.= (FUNCTION = decoy.fail, LEFTARG = name, RIGHTARG = name)",
    );
    let xid = shop.insert("a");
    let plain = shop.cluster.as_user("plain").connect();
    for call in calls_on("'s'").chain(calls_on("'missing'")).chain(["TABLE walgate.slots".into()]) {
        assert_report(&plain.error(&call), "42501", "permission denied to use walgate");
    }

    let dba = shop.cluster.as_user("dba").connect();
    dba.exec("SET search_path = decoy, pg_catalog");
    dba.exec(&format!("SELECT walgate.configure('s', 'tables', 't'), walgate.approve('s', {xid})"));
    assert_eq!(dba.rows("SELECT slot_name, safe_wal_size FROM walgate.slots"), [["s", "NULL"]]);
    assert_eq!(dba.value("SELECT relation FROM walgate.pending('s')"), "public.t");
    assert!(
        dba.value("SELECT string_agg(data, '') FROM walgate.get_changes('s')").contains("mark:a")
    );
}

#[test]
fn null_and_unpaired_arguments_are_errors() {
    let shop = Shop::with_slot("s");
    let cases = [
        ("configure('s', 'delay')", "22023", "option \"delay\" has no value"),
        (
            "get_changes('s', 'format', 'json', 'only-local')",
            "22023",
            "\"only-local\" has no value",
        ),
        ("configure('s', 'delay', NULL)", "22004", "\"options\" must not contain nulls"),
        ("configure('s', VARIADIC NULL::text[])", "22004", "\"options\" must not be null"),
        ("peek_changes('s', NULL, NULL)", "22004", "\"options\" must not contain nulls"),
        ("reset('s', NULL)", "22004", "\"names\" must not contain nulls"),
        ("skip('s', NULL)", "22004", "\"xid\" must not be null"),
        ("approve('s', NULL::xid)", "22004", "\"xid\" must not be null"),
        ("skip('s', 'seven')", "22023", "\"seven\" is not a recent transaction ID"),
        ("skip('s', ARRAY[3, NULL])", "22004", "\"xid\" must not contain nulls"),
        ("skip('s', '{3, null}')", "22004", "\"xid\" must not contain nulls"),
        ("skip('s', '{}'::xid[])", "22023", "\"{}\" is not a recent transaction ID"),
        ("skip('s', ARRAY['3,4'])", "22023", "\"3,4\" is not a recent transaction ID"),
        ("skip('s', '{3,')", "22P02", "malformed array literal"),
        ("skip('s', true)", "22023", "\"t\" is not a recent transaction ID"),
        ("skip('s', -1)", "22023", "\"-1\" is not a recent transaction ID"),
    ];
    for (call, code, words) in cases {
        assert_report(&shop.error(&format!("SELECT walgate.{call}")), code, words);
    }
    assert_eq!(shop.show("s", "options"), "{}");
}

#[test]
fn an_xid_is_taken_in_every_form_but_not_from_another_epoch() {
    const EPOCH: u64 = 1 << 32;
    let mut shop = Shop::open();
    shop.cluster.stop(walgate_tests::Stop::Fast);
    let mut reset_wal = walgate_tests::server_program("pg_resetwal");
    assert!(
        reset_wal.args(["-e", "3"]).arg(shop.cluster.data_dir()).output().unwrap().status.success()
    );
    shop.cluster.start_again();
    shop.db = shop.cluster.connect();
    shop.create_slot("s");

    let forms = [
        "SHORT",
        "'SHORT'",
        "' SHORT '",
        "'SHORT'::xid",
        "SHORT::bigint",
        "FULL",
        "'FULL'",
        "'FULL'::xid8",
        "'SHORT'::varchar",
        "xid => SHORT",
        "ARRAY[SHORT, FULL]",
        "ARRAY[['SHORT'::xid]]",
        "ARRAY['FULL']",
        "'[0:0]={FULL}'::xid8[]",
        "' { SHORT, \"FULL\" } '",
    ];
    for form in forms {
        let full = shop.value(&format!("{} RETURNING pg_current_xact_id()", insert("skipped")));
        let short = full.parse::<u64>().unwrap() % EPOCH;
        let xid = form.replace("SHORT", &short.to_string()).replace("FULL", &full);
        shop.exec(&format!("SELECT walgate.approve('s', {xid}), walgate.skip('s', {xid})"));
        assert!(shop.column(&format!("SELECT walgate.undo('s', {xid})")).len() > 1, "{form}");
    }
    let kept = u64::from(shop.insert("kept"));
    for epoch in [2, 4] {
        let refusal = shop.error(&format!("SELECT walgate.skip('s', {})", epoch * EPOCH + kept));
        assert_report(&refusal, "22023", "is not a recent transaction ID");
    }
    assert_eq!(shop.poll("s", &[]), ["kept"]);
}
