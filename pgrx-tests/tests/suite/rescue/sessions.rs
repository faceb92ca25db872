//! `rescue` is part of the caller's transaction, and the functions take arrays of transactions.

use walgate_tests::major;

use super::scene;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)";

#[test]
fn the_accident_and_its_undo_pass_the_limits_only_once_the_rescue_has_committed() {
    let (cluster, scene) = scene(&format!("{TABLE}; CREATE TABLE added (id int)"));
    scene.db.exec("SELECT walgate.configure('postgres_slot', 'hold-deletes', '0')");
    let xid = scene.db.transaction("DELETE FROM t; INSERT INTO added VALUES (1)");
    let due = || {
        cluster.value(
            "SELECT count(*) FROM walgate.peek_changes('postgres_slot') WHERE data LIKE 'table%'",
        )
    };
    for (begin, end) in [("BEGIN", "ROLLBACK"), ("BEGIN; SAVEPOINT s", "ROLLBACK TO s; COMMIT")] {
        scene.db.exec(begin);
        assert_eq!(scene.rescue(&[xid], "fail"), ["t|2|0|0|0", "added|0|0|1|0"]);
        assert_eq!(due(), "0");
        scene.db.exec(end);
        assert_eq!((due(), scene.rows()), ("0".into(), "(1)".into()));
    }

    let mut reader = cluster.recvlogical("postgres_slot", &[]);
    scene.db.wait_until(&format!("SELECT held_xid = '{xid}' FROM walgate.slots"));
    scene.db.exec("BEGIN; SAVEPOINT s");
    scene.rescue(&[xid], "fail");
    scene.db.exec("RELEASE s; COMMIT");
    reader.wait_for_line("table public.added: DELETE");
    let next = scene.db.transaction("DELETE FROM t");
    scene.db.wait_until(&format!("SELECT held_xid = '{next}' FROM walgate.slots"));
    drop(reader);
    scene.rescue(&[next], "fail");
    cluster.crash();
    assert!(
        cluster
            .psql("SELECT data FROM walgate.get_changes('postgres_slot')")
            .matches("t: INSERT")
            .count()
            >= 2
    );
    assert_eq!(cluster.value("SELECT count(*) FROM walgate.pending('postgres_slot')"), "0");
}

#[test]
fn it_leaves_the_session_as_it_found_it() {
    let (_cluster, scene) = scene(TABLE);
    let xid = scene.db.transaction("DELETE FROM t");
    let session = "SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) || (SELECT count(*) FROM pg_depend
                       WHERE refobjid = pg_my_temp_schema() AND refclassid = 'pg_namespace'::regclass) FROM pg_settings";
    scene.db.exec(
        "LOAD 'plpgsql'; BEGIN; SET LOCAL search_path = public; SET LOCAL TimeZone = 'Asia/Tokyo'",
    );
    let before = scene.db.value(session);
    scene.db.notices();
    scene.rescue(&[xid], "fail");
    assert_eq!((scene.db.value(session), scene.db.notices()), (before, vec![]));
    scene.db.exec("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ");
    assert!(scene.db.error(&scene.rescue_call(&[xid], "fail")).hint.contains("READ COMMITTED"));
    scene.db.exec("ROLLBACK");
    assert_eq!(scene.db.value("SELECT count(*) FROM pg_ls_tmpdir()"), "0");
}

#[test]
fn it_needs_the_callers_own_privileges() {
    let (_cluster, scene) = scene(&format!(
        "{TABLE}; CREATE ROLE dba LOGIN REPLICATION; GRANT USAGE ON SCHEMA public TO dba"
    ));
    let call = scene.rescue_call(&[scene.db.transaction("DELETE FROM t")], "fail");
    let dba = scene.database.as_user("dba");
    assert!(dba.error(&call).message.contains("session_replication_role"));
    if major() >= 15 {
        scene.db.exec("GRANT SET ON PARAMETER session_replication_role TO dba");
        assert_eq!(dba.error(&call).message, "permission denied for table t");
        assert_eq!(scene.rows(), "");
        scene.db.exec("GRANT SELECT, INSERT, UPDATE, DELETE ON t TO dba");
        dba.exec(&call);
        assert_eq!(scene.rows(), "(1) (2)");
    }
}

#[test]
fn transactions_can_be_given_in_any_form() {
    let (_cluster, scene) = scene(TABLE);
    let [a, b] = [1, 2].map(|id| scene.db.transaction(&format!("DELETE FROM t WHERE id = {id}")));
    let chosen = "(SELECT array_agg(xid) FROM walgate.pending('postgres_slot') WHERE deletes > 0)";
    let several = [
        format!("'{{{a}, {b}}}'"),
        format!("ARRAY[{b}, {a}, {a}]"),
        format!("'{{{a},{b}}}'::xid8[]"),
        format!("ARRAY[' {a}', '{b}']"),
        chosen.into(),
    ];
    let single = [
        a.to_string(),
        format!("' {a} '"),
        format!("'{a}'::xid"),
        format!("'{a}'::xid8"),
        format!("{a}::bigint"),
    ];
    for (xids, count) in several.iter().map(|it| (it, "2")).chain(single.iter().map(|it| (it, "1")))
    {
        scene.db.exec("BEGIN");
        for call in [
            "undo('postgres_slot', X)",
            "undo('postgres_slot', X, 'skip')",
            "approve('postgres_slot', X)",
        ] {
            scene.db.exec(&format!("SELECT walgate.{}", call.replace('X', xids)));
        }
        assert_eq!(
            scene
                .db
                .value(&format!("SELECT inserted FROM walgate.rescue('postgres_slot', {xids})")),
            count
        );
        scene.db.exec("ROLLBACK");
    }
    for (arguments, code) in [
        ("'{}'::xid[]".to_owned(), "22023"),
        ("NULL::xid[]".into(), "22004"),
        (format!("ARRAY[{a}, NULL]"), "22004"),
        ("'one'".into(), "22023"),
        (format!("{a}, 'force'"), "22023"),
        (format!("ARRAY[{a}, 3]"), "55000"),
    ] {
        assert_eq!(
            scene.db.error(&format!("SELECT walgate.rescue('postgres_slot', {arguments})")).code,
            code,
            "{arguments}"
        );
    }
    scene.db.error(&format!("SELECT walgate.skip('postgres_slot', ARRAY[{a}, 3])"));
    assert_eq!(scene.db.peek("postgres_slot", &["skip-empty-xacts"]).len(), 6);
    scene.db.exec(&format!("SELECT walgate.skip('postgres_slot', {chosen})"));
    assert_eq!(scene.db.peek("postgres_slot", &["skip-empty-xacts"]).len(), 0);
}

#[test]
fn a_query_can_skip_each_of_many_transactions_and_decodes_none() {
    let (cluster, scene) = scene("CREATE TABLE t (id int)");
    scene
        .db
        .exec("DO $$BEGIN FOR n IN 1..60 LOOP INSERT INTO t VALUES (n); COMMIT; END LOOP; END$$");
    let readings = || cluster.log().matches("starting logical decoding for slot").count();
    let before = readings();
    scene.db.exec("SET log_min_messages = debug1; SELECT walgate.skip('postgres_slot', xid) FROM walgate.pending('postgres_slot')");
    assert_eq!(readings(), before);
    assert_eq!(scene.db.peek("postgres_slot", &["skip-empty-xacts"]), [""; 0]);
    assert_eq!(readings(), before + 1);
}

#[test]
fn a_cancelled_rescue_leaves_nothing_behind() {
    let (cluster, scene) = scene(TABLE);
    let (xid, pid, locker) =
        (scene.db.transaction("DELETE FROM t"), scene.db.pid(), cluster.connect());
    // The first lock stops it while it has its copy of the slot, and the second when it is to write.
    for mode in ["ACCESS EXCLUSIVE", "SHARE"] {
        locker.exec(&format!("BEGIN; LOCK t IN {mode} MODE"));
        std::thread::scope(|threads| {
            let rescue = threads.spawn(|| scene.db.error(&scene.rescue_call(&[xid], "fail")));
            locker.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
            locker.exec(&format!("SELECT pg_cancel_backend({pid})"));
            assert_eq!(rescue.join().unwrap().code, "57014");
        });
        locker.exec("COMMIT");
        assert_eq!(scene.db.value("SELECT count(*) FROM pg_replication_slots"), "1");
    }
    assert_eq!(scene.rescue(&[xid], "fail"), ["t|2|0|0|0"]);
}
