//! The inbox gives nobody a right that they lack.

use walgate_tests::{Cluster, major};

use super::{ROWS, SHARED, link, link_with, nodes, settle};
use crate::replicas::wait_for_rows;

#[test]
fn only_a_subscription_can_use_the_inbox_and_nobody_can_forge_a_path() {
    let [a, b] = nodes(SHARED);
    link(&a, &b);
    for role in ["origin", "replica"] {
        let error = b.error(&format!(
            "SET session_replication_role = {role}; INSERT INTO walgate_mesh.inbox VALUES ('x')"
        ));
        assert!(
            error.code == "42501" && error.message.contains("only a subscription"),
            "{error:?}"
        );
    }
    b.exec("CREATE ROLE app LOGIN; GRANT ALL ON t TO app");
    let app = b.as_user("app");
    for table in ["paths", "tombstones", "conflicts", "horizon"] {
        assert_eq!(app.error(&format!("TABLE walgate_mesh.{table}")).code, "42501");
    }
    assert_eq!(app.error("SELECT walgate_mesh.prune('0')").code, "42501");
    assert_eq!(app.error("SELECT walgate_mesh.unshare('t')").code, "42501");
    a.exec("INSERT INTO t VALUES (1, 'a'), (2, 'a')");
    settle(&[&a, &b]);
    app.exec("DELETE FROM t WHERE id = 2");
    assert_eq!(app.value("SELECT (walgate_mesh.origin_of(xmin)).node FROM t"), "a");

    // A trigger runs inside the apply worker.
    b.exec(
        "CREATE FUNCTION smuggle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO walgate_mesh.inbox VALUES (''x''); RETURN NULL; END';
         CREATE TRIGGER smuggle AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION smuggle(); ALTER TABLE t ENABLE REPLICA TRIGGER smuggle",
    );
    a.exec("INSERT INTO t VALUES (3, 'a')");
    b.wait_for_log("shared table \"public.t\": permission denied for walgate_mesh.inbox");
}

#[test]
fn it_writes_only_to_the_subscriptions_tables() {
    let [a, b] = nodes(SHARED);
    link(&a, &b);
    for node in [&a, &b] {
        node.exec("CREATE TABLE later (id int PRIMARY KEY, v text)");
        node.exec("SELECT walgate_mesh.share('later')");
    }
    a.exec("INSERT INTO later VALUES (1, 'a'); INSERT INTO t VALUES (1, 'a')");
    b.wait_for_log("does not have table \"public.later\"");
    assert_eq!(b.value("SELECT count(*) FROM later"), "0");
    b.exec("ALTER SUBSCRIPTION from_a REFRESH PUBLICATION");
    wait_for_rows(&b, "SELECT v FROM later", "a");
}

#[test]
fn since_15_it_has_the_privileges_of_the_subscriptions_owner() {
    let [a, b] = nodes(SHARED);
    link(&a, &b);
    let settings = if major() >= 16 {
        "ALTER SUBSCRIPTION from_a SET (run_as_owner = true, password_required = false);"
    } else {
        ""
    };
    b.exec(&format!(
        "CREATE ROLE carrier LOGIN SUPERUSER; {settings} ALTER SUBSCRIPTION from_a OWNER TO carrier; ALTER ROLE carrier NOSUPERUSER;
         GRANT INSERT ON walgate_mesh.inbox, t TO carrier"
    ));
    b.restart();
    a.exec("INSERT INTO t VALUES (1, 'a')");
    b.wait_for_log("permission denied for shared table \"public.t\"");
    b.exec("GRANT ALL ON t TO carrier; ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    b.wait_for_log("row-level security of table \"public.t\"");
    b.exec("ALTER TABLE t DISABLE ROW LEVEL SECURITY");
    wait_for_rows(&b, ROWS, "1=a");
}

#[test]
fn since_16_a_tables_triggers_run_as_its_owner() {
    let [a, b] = nodes(SHARED);
    b.exec(
        "CREATE ROLE app; ALTER TABLE t OWNER TO app;
         CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v := current_user; RETURN NEW; END';
         CREATE TRIGGER sign BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION public.sign(); ALTER TABLE t ENABLE REPLICA TRIGGER sign",
    );
    link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'a')");
    wait_for_rows(&b, ROWS, "1=app");
}

#[test]
fn it_is_not_installed_in_a_schema_that_an_ordinary_role_owns() {
    let cluster = Cluster::start();
    cluster.exec("CREATE ROLE app; CREATE SCHEMA walgate_mesh AUTHORIZATION app");
    assert_eq!(cluster.error("CREATE EXTENSION walgate_mesh").code, "42501");
}

#[test]
fn a_mend_runs_a_tables_code_as_its_owner_on_both_nodes() {
    let [a, b] = nodes(
        "CREATE ROLE app LOGIN; CREATE ROLE other; GRANT CREATE ON SCHEMA public TO app;
         CREATE TABLE parent (id int PRIMARY KEY); ALTER TABLE parent OWNER TO other; GRANT REFERENCES ON parent TO app;
         SET ROLE app;
         CREATE FUNCTION tame(anyelement) RETURNS anyelement IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN RAISE 'run by a superuser'; END IF;
             RETURN $1;
         END $$;
         CREATE DOMAIN number AS int CHECK (tame(VALUE) > 0);
         CREATE TABLE t (id number PRIMARY KEY, v text CHECK (tame(v) <> ''), parent int REFERENCES parent, writer text);
         CREATE UNIQUE INDEX ON t (tame(v)); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             BEGIN RESET ROLE; EXCEPTION WHEN insufficient_privilege THEN END;
             NEW.writer := current_user; RETURN NEW;
         END $$;
         CREATE TRIGGER sign BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION sign(); ALTER TABLE t ENABLE REPLICA TRIGGER sign;
         RESET ROLE; SELECT walgate_mesh.share('public')",
    );
    link_with(&a, &b, "copy_data = false, enabled = false");
    b.exec("INSERT INTO parent VALUES (1)");
    b.as_user("app").exec("INSERT INTO t VALUES (1, 'old'), (2, 'old too'), (3, 'clashes'); INSERT INTO t VALUES (5, 'orphan', 1)");
    a.exec("INSERT INTO parent VALUES (1); DELETE FROM parent");
    a.as_user("app").exec(
        "INSERT INTO t VALUES (1, 'new'), (2, 'gone'), (4, 'clashes'); DELETE FROM t WHERE id = 2",
    );
    b.exec("ALTER TABLE t FORCE ROW LEVEL SECURITY");
    b.exec("CALL walgate_mesh.mend('from_a', evict => true)");
    b.exec("ALTER TABLE t NO FORCE ROW LEVEL SECURITY");
    let app = b.as_user("app").connect();
    let rows = app.column("SELECT concat_ws(':', id, v, writer) FROM t ORDER BY id");
    assert_eq!(rows, ["1:new:app", "4:clashes:app"]);

    // What the mend uses gives no other caller anything.
    let role = "SELECT * FROM walgate_mesh.as_owner('parent', 'SELECT 1', 'SELECT current_user') AS (it name)";
    assert_eq!([b.value(role), app.value(role)], ["other", "app"]);
    let keys = "SELECT count(*) > 0 FROM walgate_mesh.tombstone_keys";
    assert_eq!([b.value(keys), b.value(&format!("SET ROLE app; {keys}"))], ["t", "f"]);
    assert!(app.error(&role.replace("it name", "it text")).message.contains("declared type"));
    for call in ["save_version('t', 'a', '0/1', now(), true, 1)", "version_of('parent', NULL, 1)"] {
        assert_eq!(app.error(&format!("SELECT walgate_mesh.{call}")).code, "42501");
    }
}

#[test]
fn an_owner_that_imitates_pg_repack_runs_no_code_as_a_superuser() {
    let [a] = nodes("CREATE ROLE app LOGIN; CREATE SCHEMA repack AUTHORIZATION app");
    let app = a.as_user("app").connect();
    app.exec(
        "CREATE FUNCTION repack.tame() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN RAISE 'run by a superuser'; END IF;
             RETURN 1;
         END $$;
         CREATE TABLE repack.t (id varchar(9) PRIMARY KEY, v int); CREATE INDEX ON repack.t ((v + repack.tame()));
         SELECT walgate_mesh.share('repack.t');
         CREATE TRIGGER repack_trigger AFTER TRUNCATE ON repack.t EXECUTE FUNCTION walgate_mesh.ignore()",
    );
    a.connect().create_slot("to_b");
    app.exec("INSERT INTO repack.t VALUES ('one')");
    let oid = app.value("SELECT 'repack.t'::regclass::oid");
    a.as_user("app").exec(&format!("CREATE TABLE repack.table_{oid} AS SELECT 1"));
    assert_eq!(a.value("SELECT count(*) FROM walgate_mesh.versions"), "1");
}
