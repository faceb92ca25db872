//! The database goes on between the accident and its rescue.

use super::{SHOP, shop};

/// The oracle is the dump after only the later statements.
#[test]
fn harmless_later_writes_and_ddl_are_kept() {
    let (_cluster, scene) = shop();
    for (accident, later) in [
        (
            "DROP INDEX by_user",
            "INSERT INTO orders VALUES (8, 3); UPDATE orders SET user_id = 1; ALTER TABLE orders ADD note text",
        ),
        (
            "DROP VIEW spenders",
            "ALTER TABLE users RENAME email TO mail; ALTER TABLE users ALTER mail DROP NOT NULL; ALTER TABLE users DROP bio",
        ),
        (
            "DROP TABLE orders CASCADE",
            "INSERT INTO users (email) VALUES ('new'); UPDATE users SET email = email || '!'; DELETE FROM users WHERE id = 3",
        ),
        (
            "DROP TABLE users CASCADE",
            "ALTER TYPE mood ADD VALUE 'calm'; ALTER TYPE spot ADD ATTRIBUTE z int",
        ),
        (
            "DROP TABLE early",
            "CREATE TABLE late PARTITION OF events FOR VALUES FROM (10) TO (20); INSERT INTO events VALUES (15), (60)",
        ),
        (
            "ALTER TABLE users DROP bio",
            "UPDATE users SET email = 'other' WHERE id = 1; INSERT INTO users (email) VALUES ('new'); CREATE INDEX ON users (mood)",
        ),
    ] {
        scene.set(SHOP);
        scene.db.exec(later);
        let expected = scene.dumped();
        scene.set(SHOP);
        let xids = scene.transactions(&[accident, later]);
        scene.db.exec("VACUUM ANALYZE");
        scene.take_back(&xids[..1], "fail");
        scene.assert_dump(&expected, accident);
    }
}

/// Each refusal names the later transaction, and goes away with that in the array.
#[test]
fn later_ddl_that_the_object_would_have_prevented_is_named() {
    let (_cluster, scene) = shop();
    let before = scene.dumped();
    for (accident, later, reason) in [
        (
            "DROP TABLE events",
            "CREATE VIEW events AS SELECT 1",
            "the name or place of table \"events\" has been taken",
        ),
        ("DROP TABLE users CASCADE", "DROP TYPE mood", "type \"mood\" is needed"),
        (
            "DROP VIEW spenders",
            "ALTER TABLE users DROP email",
            "column \"email\" of table \"users\"",
        ),
        (
            "DROP VIEW spenders",
            "ALTER TABLE users ALTER email TYPE text",
            "column \"email\" of table \"users\"",
        ),
        (
            "DROP TABLE orders CASCADE",
            "ALTER DOMAIN price ADD CHECK (VALUE > 1)",
            "of type \"price\"",
        ),
        (
            "DROP TABLE early",
            "ALTER TABLE events ADD note text",
            "column \"note\" of table \"events\"",
        ),
        ("DROP TABLE early", "CREATE INDEX ON events (what)", "of table \"events\""),
        ("DROP TABLE rest", "CREATE TABLE other PARTITION OF events DEFAULT", "table \"events\""),
        (
            "ALTER TABLE events DROP what",
            "CREATE TABLE late PARTITION OF events FOR VALUES FROM (10) TO (20)",
            "table \"late\"",
        ),
        (
            "ALTER TABLE orders DROP CONSTRAINT orders_pkey",
            "ALTER TABLE orders ADD CONSTRAINT other PRIMARY KEY (items)",
            "has been taken",
        ),
        (
            "ALTER TABLE orders DROP CONSTRAINT orders_pkey",
            "ALTER TABLE orders ALTER id DROP NOT NULL",
            "column \"id\"",
        ),
        ("DROP INDEX by_user", "ALTER TABLE orders OWNER TO pg_monitor", "table \"orders\""),
        (
            "DROP VIEW spenders; CREATE TABLE fresh (a int)",
            "CREATE VIEW on_fresh AS TABLE fresh",
            "has come to depend on",
        ),
        (
            "DROP VIEW spenders; CREATE TABLE fresh (a int)",
            "GRANT ALL ON fresh TO pg_monitor",
            "table \"fresh\"",
        ),
    ] {
        let xids = scene.transactions(&[accident, later]);
        let error = scene.ddl_refusal(&xids[..1], "overwrite");
        assert!(error.message.contains(reason), "{accident}: {error:?}");
        assert!(
            error.hint.contains(&format!("'{{{},{}}}'", xids[0], xids[1])),
            "{accident}: {error:?}"
        );
        scene.take_back(&xids, "fail");
        scene.assert_dump(&before, accident);
    }
}

#[test]
fn what_cannot_be_undone_as_well_is_still_an_obstacle() {
    let (_cluster, scene) = shop();
    scene.db.exec("CREATE ROLE leaver");
    for (setup, accident, later, reason) in [
        (
            "GRANT SELECT ON events TO leaver",
            "DROP TABLE events",
            "DROP ROLE leaver",
            "is needed, and has been dropped",
        ),
        (
            "",
            "DROP TABLE users CASCADE",
            "ALTER TYPE spot ALTER ATTRIBUTE x TYPE text",
            "of type \"spot\"",
        ),
        (
            "",
            "DROP TABLE early",
            "CREATE TABLE late PARTITION OF events FOR VALUES FROM (5) TO (20)",
            "would overlap",
        ),
    ] {
        scene.set(&format!("{SHOP}; {setup}"));
        let xids = scene.transactions(&[accident, later]);
        let error = scene.ddl_refusal(&xids[..1], "overwrite");
        assert!(error.message.contains(reason), "{accident}: {error:?}");
    }
}

/// The rescue works once the row has been mended.
#[test]
fn later_rows_that_break_what_comes_back_refuse_the_rescue() {
    let (_cluster, scene) = shop();
    let before = scene.dumped();
    let order = "DELETE FROM orders WHERE id = 8";
    for (accident, later, code, mend) in [
        (
            "ALTER TABLE orders DROP CONSTRAINT few",
            "INSERT INTO orders VALUES (8, 1, 1, 99)",
            "23514",
            order,
        ),
        (
            "ALTER TABLE orders DROP CONSTRAINT buyer",
            "INSERT INTO orders VALUES (8, 77)",
            "23503",
            order,
        ),
        (
            "ALTER DOMAIN price DROP CONSTRAINT positive",
            "INSERT INTO orders VALUES (8, 1, -1)",
            "23514",
            order,
        ),
        (
            "ALTER TABLE orders DROP CONSTRAINT orders_pkey",
            "INSERT INTO orders VALUES (1, 3)",
            "23505",
            "DELETE FROM orders WHERE user_id = 3",
        ),
        (
            "DROP TABLE early",
            "INSERT INTO events VALUES (2)",
            "23514",
            "DELETE FROM events WHERE day = 2",
        ),
        (
            "DROP VIEW spenders; ALTER TABLE users ALTER email DROP NOT NULL",
            "INSERT INTO users (id) VALUES (8)",
            "23502",
            "DELETE FROM users WHERE id = 8",
        ),
        (
            "DROP VIEW spenders; ALTER TABLE users ALTER email TYPE text",
            "INSERT INTO users VALUES (8, repeat('x', 21))",
            "23514",
            "DELETE FROM users WHERE id = 8",
        ),
    ] {
        let xids = scene.transactions(&[accident, later]);
        let error = scene.ddl_refusal(&xids[..1], "skip");
        assert_eq!(error.code, code, "{accident}: {error:?}");
        scene.db.exec(mend);
        scene.take_back(&xids[..1], "fail");
        scene.assert_dump(&before, accident);
    }
}

#[test]
fn a_reset_is_undone_as_one_array_and_new_rows_go_only_if_asked() {
    let (_cluster, scene) = shop();
    let before = scene.dumped();
    let xids = scene.transactions(&[
        "DROP SCHEMA public CASCADE",
        "CREATE SCHEMA public",
        "CREATE TABLE users (id serial PRIMARY KEY)",
        "ALTER TABLE users ADD email text; CREATE TABLE extra (user_id int REFERENCES users)",
        "CREATE INDEX ON extra (user_id)",
    ]);
    let sign_up = scene.db.transaction("INSERT INTO users (email) VALUES ('newcomer')");
    let error = scene.ddl_refusal(&xids[..1], "fail");
    let array = Vec::from_iter(xids.iter().map(u32::to_string)).join(",");
    assert!(error.hint.contains(&format!("'{{{array}}}'")), "{error:?}");
    for on_conflict in ["fail", "skip"] {
        let error = scene.ddl_refusal(&xids, on_conflict);
        assert_eq!(error.detail, format!("Rows in conflict: 1. Their writers include: {sign_up}."));
    }
    let reset = scene.dumped();
    let rescue = scene.take_back(&xids, "overwrite");
    scene.assert_dump(&before, "");
    assert!(scene.ddl_refusal(&xids, "overwrite").detail.contains("has been undone before"));
    scene.take_back(&[rescue], "fail");
    scene.assert_dump(&reset, "");
}

#[test]
fn a_later_value_in_a_column_that_goes_is_a_conflict() {
    let (_cluster, scene) = shop();
    let accident = "ALTER TABLE orders ADD count int DEFAULT 1; UPDATE orders SET count = items; ALTER TABLE orders DROP items";
    let xid = scene.db.transaction(accident);
    scene.db.exec("UPDATE orders SET total = 5; INSERT INTO orders VALUES (8)");
    scene.db.exec(&format!("BEGIN; {}; ROLLBACK", super::call(&[xid], "fail")));
    scene.db.exec("UPDATE orders SET count = 7 WHERE id = 1");
    let error = scene.ddl_refusal(&[xid], "fail");
    assert!(
        error.message.contains("column \"count\" of table \"orders\" would be removed"),
        "{error:?}"
    );
    scene.take_back(&[xid], "overwrite");
    let rows = "SELECT string_agg(orders::text, ' ' ORDER BY id) FROM orders";
    assert_eq!(scene.db.value(rows), "(1,1,5.00,1) (2,2,5.00,2) (3,2,5.00,3) (8,,,)");
}

#[test]
fn no_child_comes_back_under_a_parent_that_has_taken_the_old_one_s_key() {
    let (_cluster, scene) = shop();
    for removal in ["TRUNCATE users RESTART IDENTITY", "DELETE FROM users"] {
        scene.set(SHOP);
        let sign_ups = "INSERT INTO users VALUES (1, 'eve'), (2, 'mal')";
        let xids = scene.transactions(&["DROP TABLE orders CASCADE", removal, sign_ups]);
        let error = scene.ddl_refusal(&xids[..1], "overwrite");
        assert!(error.message.contains("another parent"), "{error:?}");
        scene.ddl_refusal(&xids[..2], "skip");
        scene.take_back(&xids[..2], "overwrite");
        assert_eq!(scene.db.column("SELECT email FROM spenders ORDER BY 1"), ["user1", "user2"]);
    }
}

#[test]
fn no_later_child_passes_from_a_new_table_to_the_old_one() {
    let (_cluster, scene) = shop();
    let before = scene.dumped();
    let xids = scene.transactions(&[
        "DROP TABLE users CASCADE; CREATE TABLE users (id serial PRIMARY KEY)",
        "INSERT INTO orders VALUES (8, 1)",
        "INSERT INTO users DEFAULT VALUES",
    ]);
    let error = scene.ddl_refusal(&xids[..1], "overwrite");
    assert!(error.detail.ends_with(&format!("Their writers include: {}.", xids[1])), "{error:?}");
    scene.take_back(&xids[..2], "overwrite");
    scene.assert_dump(&before, "");
}

#[test]
fn later_ddl_that_cannot_go_with_the_old_state_is_an_obstacle() {
    let (_cluster, scene) = shop();
    let identity = "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY)";
    let cases = [
        (
            "CREATE TABLE t (id serial)",
            "DROP SEQUENCE t_id_seq CASCADE",
            "ALTER TABLE t ALTER id ADD GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME other)",
        ),
        (identity, "ALTER TABLE t ALTER id DROP IDENTITY", "ALTER TABLE t ALTER id DROP NOT NULL"),
        (identity, "ALTER TABLE t ALTER id DROP IDENTITY", "ALTER TABLE t ALTER id SET DEFAULT 1"),
        (
            "CREATE TABLE t (v text)",
            "ALTER TABLE t ALTER v TYPE int USING v::int",
            "CREATE VIEW v AS SELECT '(2147483644)'::t AS r",
        ),
    ];
    for (table, accident, later) in cases {
        scene.db.exec(&format!("DROP TABLE IF EXISTS t CASCADE; {table}"));
        let before = scene.dumped();
        let xids = scene.transactions(&[accident, later]);
        let hint = scene.ddl_refusal(&xids[..1], "overwrite").hint;
        assert!(hint.contains(&format!("{},{}", xids[0], xids[1])), "{later}: {hint}");
        scene.take_back(&xids, "fail");
        scene.assert_dump(&before, later);
    }
}

#[test]
fn a_conversion_that_gave_a_table_its_first_toast_table_is_taken_back() {
    let (_cluster, scene) = shop();
    for accident in [
        "ALTER TABLE t ALTER b TYPE text",
        "ALTER TABLE t ADD x text; UPDATE t SET x = (SELECT bio FROM users LIMIT 1); ALTER TABLE t ALTER b TYPE bigint",
        "ALTER TABLE t ALTER b TYPE numeric; ALTER TABLE t ALTER b TYPE text",
    ] {
        scene.db.exec("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, b int); INSERT INTO t VALUES (1, 1)");
        let before = scene.dumped();
        let xid = scene.db.transaction(accident);
        let rescue = scene.take_back(&[xid], "fail");
        scene.assert_dump(&before, accident);
        let undoes = format!("SELECT min(undoes::text) FROM walgate.log() WHERE xid = '{rescue}'");
        assert_eq!(scene.db.value(&undoes), format!("{{{xid}}}"));
        scene.db.exec("UPDATE t SET b = 2; CLUSTER t USING t_pkey");
    }
}

/// Each case is a table `t`, an accident, later statements, and a part of the error.
fn assert_later_nulls_refuse(cases: &[[&str; 4]]) {
    let (_cluster, scene) = shop();
    scene.db.exec("CREATE DOMAIN given AS text NOT NULL; CREATE DOMAIN checked AS int CHECK (VALUE IS NOT NULL)");
    for [columns, accident, later, reason] in cases {
        scene.db.exec(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"));
        let xids = scene.transactions(&[accident, later]);
        let error = scene.ddl_refusal(&xids[..1], "fail");
        assert!(error.message.contains(reason), "{columns}: {error:?}");
        scene.take_back(&xids, "fail");
    }
}

#[test]
fn a_domain_does_not_come_back_over_a_null_that_it_forbids() {
    assert_later_nulls_refuse(&[
        [
            "id int, v given",
            "ALTER TABLE t DROP v",
            "INSERT INTO t VALUES (1)",
            "domain public.given",
        ],
        [
            "id int, v checked",
            "ALTER TABLE t DROP v",
            "INSERT INTO t VALUES (1)",
            "domain public.checked",
        ],
    ]);
}

#[test]
fn since_18_a_key_or_a_virtual_column_does_not_come_back_over_a_null() {
    assert_later_nulls_refuse(&[
        [
            "id int PRIMARY KEY",
            "ALTER TABLE t DROP CONSTRAINT t_pkey",
            "ALTER TABLE t ALTER id DROP NOT NULL; INSERT INTO t VALUES (NULL); ALTER TABLE t ADD NOT NULL id NOT VALID",
            "has been changed since",
        ],
        [
            "a int, g int GENERATED ALWAYS AS (a * 2) VIRTUAL NOT NULL",
            "ALTER TABLE t DROP g",
            "INSERT INTO t VALUES (NULL)",
            "has a null",
        ],
    ]);
}
