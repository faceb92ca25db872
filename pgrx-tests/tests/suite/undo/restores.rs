//! What the script brings back.

use walgate_tests::major;

use super::scene;

#[test]
fn each_change_is_reversed_by_its_opposite() {
    let (_cluster, scene) = scene();
    scene.set(
        "CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE, v text);
         INSERT INTO t SELECT i, i, 'v' FROM generate_series(1, 300) i",
    );
    assert_eq!(scene.undoes("DELETE FROM t"), ["t|300|0|0"]);
    assert_eq!(scene.undoes("UPDATE t SET v = NULL"), ["t|0|300|0"]);
    assert_eq!(scene.undoes("INSERT INTO t VALUES (0, 0, '')"), ["t|0|0|1"]);
    assert_eq!(scene.undoes("UPDATE t SET id = -id WHERE id < 3"), ["t|0|2|0"]);
    assert_eq!(
        scene.undoes(
            "UPDATE t SET v = 'a' WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 1;
             UPDATE t SET v = v WHERE id = 2; INSERT INTO t VALUES (0); DELETE FROM t WHERE id = 0;
             SAVEPOINT s; DELETE FROM t; ROLLBACK TO s;
             INSERT INTO t VALUES (3) ON CONFLICT (id) DO UPDATE SET v = 'c'"
        ),
        ["t|0|2|0"]
    );
    let swap = "UPDATE t SET u = 0 WHERE id = 1; UPDATE t SET u = 1 WHERE id = 2;
                UPDATE t SET u = 2 WHERE id = 1";
    assert_eq!(scene.undoes(swap), ["t|2|0|2"]);

    scene.set(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int);
         INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
    );
    scene.undoes("UPDATE t SET id = id + 1");
    scene.undoes("DELETE FROM t WHERE id = 2");

    // Inserts need no old rows.
    scene.db.exec("ALTER TABLE t REPLICA IDENTITY NOTHING");
    scene.undoes("INSERT INTO t VALUES (7, 7)");
}

#[test]
fn a_prepared_transaction_is_undone_once_it_has_committed() {
    let (_cluster, mut scene) = scene();
    scene.set("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1)");
    scene.db.create_two_phase_slot("two_phase", "walgate");
    let before = scene.contents();
    for slot in [scene.slot.clone(), "two_phase".into()] {
        scene.slot = slot;
        let xid = scene.db.value("BEGIN; SELECT pg_current_xact_id()::xid").parse().unwrap();
        scene.db.exec("DELETE FROM t; PREPARE TRANSACTION 'p'");
        assert!(scene.refusal(xid).hint.contains("ROLLBACK PREPARED"));
        scene.db.get(&scene.slot, &[]);
        scene.db.exec("COMMIT PREPARED 'p'");
        scene.database.psql(scene.script(xid));
        assert_eq!(scene.contents(), before);
    }
}

#[test]
fn cascades_partitions_and_heirs_come_back_where_they_were() {
    let (_cluster, scene) = scene();
    scene.set(
        "CREATE TABLE parent (id int PRIMARY KEY, boss int REFERENCES parent ON DELETE CASCADE);
         CREATE TABLE child (parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE orphan (parent bigint REFERENCES parent ON DELETE SET NULL ON UPDATE SET NULL);
         INSERT INTO parent VALUES (1, 2), (2, 1), (3, NULL);
         INSERT INTO child VALUES (1), (1), (3); INSERT INTO orphan VALUES (2), (3), (NULL)",
    );
    assert_eq!(
        scene.undoes("DELETE FROM parent WHERE id = 1"),
        ["parent|2|0|0", "child|2|0|0", "orphan|0|1|0"]
    );
    scene.undoes("UPDATE parent SET id = 4 WHERE id = 3");
    scene.undoes("INSERT INTO parent VALUES (5, 5); INSERT INTO child VALUES (5)");

    scene.set(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE high (gone int, v text, id int NOT NULL);
         ALTER TABLE high DROP gone; ALTER TABLE t ATTACH PARTITION high DEFAULT;
         CREATE TABLE refs (n int, t int REFERENCES t ON DELETE CASCADE) PARTITION BY LIST (n);
         CREATE TABLE refs_1 PARTITION OF refs DEFAULT;
         INSERT INTO t VALUES (1, 'a'), (2, 'b'), (13, 'c'); INSERT INTO refs VALUES (1, 13), (1, 2)",
    );
    assert_eq!(scene.undoes("UPDATE t SET id = 11 WHERE id = 1"), ["low|1|0|0", "high|0|0|1"]);
    scene.undoes("DELETE FROM t");

    scene.set(
        "CREATE TABLE base (id int PRIMARY KEY); CREATE TABLE heir (more text) INHERITS (base);
         INSERT INTO base VALUES (1); INSERT INTO heir VALUES (1, 'x'), (2, 'y')",
    );
    scene.undoes("UPDATE base SET id = id + 5");
    scene.undoes("UPDATE ONLY base SET id = 2");
    scene.undoes("DELETE FROM base");
}

#[test]
fn identity_generated_and_toasted_columns_get_their_old_values() {
    let (_cluster, scene) = scene();
    let virtual_column =
        if major() >= 18 { "w int GENERATED ALWAYS AS (n + 1) VIRTUAL," } else { "" };
    for key in ["PRIMARY KEY", ""] {
        scene.set(&format!(
            "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY {key}, n int, {virtual_column}
                             twice int GENERATED ALWAYS AS (n * 2) STORED, big text, packed text);
             INSERT INTO t (n, big, packed)
             SELECT n, string_agg(md5(i || '' || n), ''), repeat('z', 20000)
             FROM generate_series(1, 3) n, generate_series(1, 300) i GROUP BY n;
             ALTER TABLE t ADD later int DEFAULT 7"
        ));
        assert_eq!(scene.undoes("DELETE FROM t WHERE n = 1"), ["t|1|0|0"]);
        assert_eq!(scene.undoes("UPDATE t SET n = n + 10"), ["t|0|3|0"]);
        assert_eq!(scene.undoes("UPDATE t SET big = 'x' || big WHERE n = 2"), ["t|0|1|0"]);
        assert_eq!(scene.undoes("UPDATE t SET id = DEFAULT"), ["t|3|0|3"]);
    }
}

#[test]
fn rows_with_no_key_and_no_equality_are_told_apart_by_text_and_number() {
    let (_cluster, scene) = scene();
    scene.set(
        "CREATE TABLE t (j json, p point, x xml);
         INSERT INTO t SELECT '{\"a\":  1}', '(1,2)', '<a/>' FROM generate_series(1, 4);
         INSERT INTO t VALUES (NULL, NULL, NULL), (NULL, NULL, NULL), ('null', NULL, '');
         CREATE TABLE bare (); INSERT INTO bare SELECT FROM generate_series(1, 2)",
    );
    let one = |table| format!("WHERE ctid = (SELECT min(ctid) FROM {table})");
    scene.undoes(&format!("DELETE FROM t {}", one("t")));
    scene.undoes(&format!(
        "UPDATE t SET j = NULL, p = NULL, x = NULL {} AND p IS NOT NULL",
        one("t WHERE p IS NOT NULL")
    ));
    scene.undoes("INSERT INTO t SELECT * FROM t");
    scene.undoes("DELETE FROM t; INSERT INTO t VALUES (NULL, NULL, NULL)");
    scene.undoes(&format!("DELETE FROM bare {}", one("bare")));
    scene.undoes("INSERT INTO bare DEFAULT VALUES");

    scene.set(
        "CREATE EXTENSION citext; CREATE EXTENSION ltree;
         CREATE TABLE t (n numeric, f float8, c citext, i interval);
         INSERT INTO t VALUES (1.0, 0, 'a', '1 day'), (1.00, 0, 'a', '1 day'), (1.0, '-0', 'a', '1 day'),
                              (1.0, 0, 'A', '1 day'), (1.0, 0, 'a', '24 hours');
         CREATE TABLE keyed (c citext, l ltree, b char(3), n numeric, PRIMARY KEY (c, l, b, n));
         CREATE TABLE refs (c citext, l ltree, b char(3), n int, FOREIGN KEY (c, l, b, n) REFERENCES keyed);
         INSERT INTO keyed VALUES ('a', 'x.y', 'abc', 1.0); INSERT INTO refs VALUES ('A', 'x.y', 'abc', 1)",
    );
    scene.undoes("UPDATE t SET n = 1.0, f = 0, c = 'a', i = '1 day'");
    scene.undoes("INSERT INTO t VALUES (1.000, 0, 'a', '1 day')");
    assert_eq!(scene.undoes("UPDATE keyed SET c = 'A', n = 1.00"), ["keyed|0|1|0"]);
}

#[test]
fn triggers_and_rules_do_not_fire_again() {
    let (_cluster, scene) = scene();
    scene.set(
        "CREATE TABLE audit (what text);
         CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO public.audit VALUES (TG_NAME); RETURN coalesce(NEW, OLD); END';
         CREATE TABLE root (id int PRIMARY KEY, v int) PARTITION BY HASH (id);
         CREATE TABLE t PARTITION OF root FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO t VALUES (1, 1), (2, 2);
         CREATE TRIGGER plain BEFORE INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION log();
         CREATE TRIGGER always AFTER INSERT OR UPDATE OR DELETE ON root FOR EACH ROW EXECUTE FUNCTION log();
         CREATE TRIGGER replica AFTER INSERT OR UPDATE OR DELETE ON t EXECUTE FUNCTION log();
         CREATE TRIGGER off AFTER INSERT ON t EXECUTE FUNCTION log();
         CREATE RULE plain AS ON INSERT TO t DO ALSO INSERT INTO audit VALUES ('rule');
         CREATE RULE always AS ON UPDATE TO t DO ALSO INSERT INTO audit VALUES ('rule');
         CREATE RULE replica AS ON DELETE TO t DO INSTEAD NOTHING;
         ALTER TABLE root ENABLE ALWAYS TRIGGER always;
         ALTER TABLE t ENABLE REPLICA TRIGGER replica, DISABLE TRIGGER off,
             ENABLE ALWAYS RULE always, ENABLE REPLICA RULE replica;
         CREATE FUNCTION log_ddl() RETURNS event_trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO public.audit VALUES (TG_TAG); END';
         CREATE EVENT TRIGGER ddl ON ddl_command_end EXECUTE FUNCTION log_ddl()",
    );
    let modes = "SELECT tgname, tgenabled FROM pg_trigger UNION ALL
                 SELECT rulename, ev_enabled FROM pg_rewrite WHERE ev_class = 't'::regclass ORDER BY 1, 2";
    let before = scene.db.rows(modes);
    scene.undoes("DELETE FROM t WHERE id = 1; UPDATE t SET v = 0; INSERT INTO t VALUES (3, 3)");
    assert_eq!(scene.db.rows(modes), before);
}
