//! With nothing in between, the dump is as it was, and a second rescue brings the accident back.

use super::{SHOP, call, shop};
use crate::rescue::scene_with;

fn round_trips(accidents: &[&[&str]]) {
    let (_cluster, scene) = shop();
    let before = scene.dumped();
    for accident in accidents {
        let (xids, case) = (scene.transactions(accident), accident.join("; "));
        eprintln!("{case}");
        let after = scene.dumped();
        assert!(after != before, "{case}");
        scene.db.exec(&format!("BEGIN; {}; ROLLBACK", call(&xids, "fail")));
        scene.assert_dump(&after, &case);
        let rescue = scene.take_back(&xids, "fail");
        scene.assert_dump(&before, &case);
        let again = scene.take_back(&[rescue], "fail");
        scene.assert_dump(&after, &case);
        scene.take_back(&[again], "fail");
        scene.assert_dump(&before, &case);
    }
}

#[test]
fn dropped_objects_come_back() {
    round_trips(&[
        &["DROP VIEW spenders"],
        &["DROP FUNCTION keep CASCADE"],
        &["DROP INDEX by_user"],
        &[
            "ALTER TABLE orders DROP CONSTRAINT buyer, DROP CONSTRAINT few, DROP CONSTRAINT orders_pkey",
        ],
        &["ALTER DOMAIN price DROP CONSTRAINT positive"],
        &["DROP TABLE users CASCADE"],
        &["DROP TABLE early"],
        &["DROP TABLE rest", "DROP TABLE events"],
        &["DROP SCHEMA public CASCADE; CREATE SCHEMA public"],
    ]);
}

#[test]
fn dropped_and_converted_columns_come_back() {
    round_trips(&[
        &["ALTER TABLE users DROP COLUMN bio"],
        &["ALTER TABLE users DROP COLUMN id CASCADE"],
        &["DROP TYPE mood, price CASCADE"],
        &["ALTER TABLE events DROP COLUMN what"],
        &["ALTER TABLE users ALTER bio TYPE varchar(3) USING left(bio, 3)"],
        &["ALTER TABLE orders ALTER id TYPE bigint USING id * 100"],
        &["ALTER TABLE events ALTER what TYPE int USING length(what)"],
    ]);
}

#[test]
fn the_other_ddl_and_the_rows_of_those_transactions_are_undone_too() {
    round_trips(&[
        &[
            "DELETE FROM orders WHERE id = 1; UPDATE orders SET items = 0; DROP TABLE orders CASCADE",
        ],
        &["DROP INDEX by_user; INSERT INTO orders VALUES (9, 1)", "DROP TABLE orders CASCADE"],
        &["TRUNCATE users RESTART IDENTITY CASCADE; DROP TABLE users CASCADE"],
        &["ALTER TABLE users DROP CONSTRAINT users_email_key; UPDATE users SET email = 'same'"],
        &[
            "ALTER TABLE orders ADD note text; UPDATE orders SET note = repeat(md5(items::text), 999); ALTER TABLE orders DROP items",
        ],
        &["ALTER TABLE orders ADD note text; DROP TABLE orders CASCADE"],
        &[
            "CREATE TABLE copy AS TABLE orders; DROP TABLE orders CASCADE; ALTER TABLE copy RENAME TO orders",
        ],
        &[
            "ALTER TABLE users RENAME TO x; ALTER TABLE orders RENAME TO users; ALTER TABLE x RENAME TO orders; DROP VIEW spenders",
        ],
        &[
            "DROP VIEW spenders; ALTER TABLE users ALTER email TYPE text; REVOKE ALL ON users FROM pg_monitor",
        ],
        &[
            "ALTER TABLE events DETACH PARTITION early; INSERT INTO early VALUES (77); DROP INDEX by_user",
        ],
        &["CREATE TEMP TABLE scrap (a text PRIMARY KEY); DROP VIEW spenders"],
    ]);
}

/// While another database still has older xids, the table need not be copied.
#[test]
fn a_dropped_table_has_its_oid_and_statistics_after_a_crash_and_after_all_else_was_frozen() {
    let (cluster, scene) = shop();
    let identity =
        "SELECT 'users'::regclass::oid || ' ' || count(*) FROM pg_stats WHERE tablename = 'users'";
    let file = "SELECT pg_relation_filenode('users')";
    let too_old = "SELECT count(*) FROM pg_class, pg_database WHERE datname = current_database()
                   AND relkind IN ('r', 't') AND age(relfrozenxid) > age(datfrozenxid)";
    let (before, was, first_file) =
        (scene.dumped(), scene.db.value(identity), scene.db.value(file));
    // A logical slot would keep every database's catalog from being frozen.
    scene.db.exec(&format!("SELECT pg_drop_replication_slot('{}')", scene.slot));
    cluster.exec("ALTER DATABASE template0 ALLOW_CONNECTIONS true");
    for (databases, is_copied) in [("--dbname=postgres", false), ("--all", true)] {
        let xid = cluster.connect().transaction("DROP TABLE users, events CASCADE");
        cluster.exec("VACUUM FULL");
        let frozen = cluster.client("vacuumdb").args(["--freeze", databases]).output().unwrap();
        assert!(frozen.status.success(), "{frozen:?}");
        cluster.exec("CHECKPOINT");
        cluster.crash();
        let db = cluster.connect();
        db.exec(&call(&[xid], "fail"));
        scene.assert_dump(&before, databases);
        assert_eq!([db.value(identity), db.value(too_old)], [&*was, "0"]);
        assert_eq!(db.value(file) != first_file, is_copied, "{databases}");
    }
}

#[test]
fn an_index_that_was_dropped_concurrently_is_valid_again() {
    let (_cluster, scene) = shop();
    let before = scene.dumped();
    scene.db.exec("DROP INDEX CONCURRENTLY by_user");
    let xid =
        scene.db.value("SELECT xid FROM walgate.log() WHERE ddl = 'drop' AND relation ~ 'by_user'");
    scene.take_back(&[xid.parse().unwrap()], "fail");
    scene.assert_dump(&before, "");
}

#[test]
fn an_unprepared_server_gets_back_all_that_needs_no_file() {
    let (_cluster, scene) = scene_with(&[], SHOP);
    scene.db.exec("CREATE SCHEMA checks; CREATE EXTENSION amcheck SCHEMA checks");
    let before = scene.dumped();
    let xid = scene.db.transaction(
        "DROP FUNCTION keep CASCADE; DROP INDEX by_user; ALTER TABLE users DROP email CASCADE",
    );
    scene.take_back(&[xid], "fail");
    scene.assert_dump(&before, "");

    let error = scene.ddl_refusal(&[scene.db.transaction("DROP TABLE orders CASCADE")], "fail");
    assert!(
        error.message.ends_with("it dropped table \"orders\", whose file has not been kept"),
        "{error:?}"
    );
    assert!(error.detail.contains("walgate.keep"), "{error:?}");
}
