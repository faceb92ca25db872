//! `walgate_mesh.mend`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use walgate_tests::{Cluster, major, seeded};

use super::{
    ROWS, SHARED, STOCK, assert_everywhere, for_each_slot, link, link_both_ways, name, node, nodes,
    settle, wait_for_problem,
};

/// Runs the mend that the last hint in a subscriber's log gives.
pub fn follow_hint(subscriber: &Cluster) {
    let log = subscriber.log();
    let mut hints = log.lines().rev().filter(|line| line.contains("HINT:"));
    let (_, call) = hints.find_map(|it| it.split_once("CALL walgate_mesh.mend(")).unwrap();
    subscriber.exec(&format!("CALL walgate_mesh.mend({})", call.split(')').next().unwrap()));
}

/// Runs a transaction that the node's link to `to` leaves out.
fn unsent(from: &Cluster, to: &Cluster, sql: &str) {
    let slot = format!("to_{}", name(to));
    from.exec(&format!("SELECT walgate.pause('{slot}')"));
    let xid = from.connect().transaction(sql);
    from.exec(&format!("SELECT walgate.skip('{slot}', {xid}), walgate.resume('{slot}')"));
}

#[test]
fn each_node_takes_only_what_is_later_and_records_what_that_replaces() {
    let [a, b] = nodes(SHARED);
    link_both_ways(&a, &b);
    a.exec("INSERT INTO t SELECT n, 'old' FROM generate_series(1, 5) n");
    settle(&[&a, &b]);
    unsent(&b, &a, "UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 5");
    unsent(
        &a,
        &b,
        "UPDATE t SET v = 'a' WHERE id <= 3; DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (6, 'a')",
    );
    unsent(
        &b,
        &a,
        "UPDATE t SET v = 'b' WHERE id = 2; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (7, 'b')",
    );
    let db = b.connect();
    db.exec("CALL walgate_mesh.mend('from_a')");
    assert_eq!(db.notices()[0].message, "rows of public.t taken from node \"a\": 3");
    assert_eq!(db.column(ROWS).join(" "), "1=a 2=b 6=a 7=b");
    assert_eq!(
        db.column("SELECT concat_ws(' ', kind, key, kept->>'v', kept_node, lost->>'v', lost_node) FROM walgate_mesh.conflicts ORDER BY 1"),
        [r#"mended {"id": 1} a a b b"#, r#"mended {"id": 4} a old a"#]
    );
    a.exec("CALL walgate_mesh.mend('from_b', '{t}')");
    assert_everywhere(&[&a, &b], ROWS, "1=a 2=b 6=a 7=b");

    // The session is an ordinary writer again, and a second mend finds nothing.
    db.exec("UPDATE t SET v = 'next' WHERE id = 1");
    db.exec("CALL walgate_mesh.mend('from_a')");
    assert_eq!(db.notices(), []);
    assert_everywhere(&[&a, &b], ROWS, "1=next 2=b 6=a 7=b");
    assert_eq!(db.value("SELECT count(*) FROM pg_extension WHERE extname = 'dblink'"), "0");
}

#[test]
fn an_empty_node_is_filled_and_never_empties_its_peer() {
    let [a, b] = nodes(SHARED);
    a.exec("INSERT INTO t VALUES (1, 'unlinked')");
    link_both_ways(&a, &b);
    assert!(a.error("CALL walgate_mesh.mend('from_b')").hint.contains("mend it from this one"));
    b.exec("CALL walgate_mesh.mend('from_a')");
    a.exec("CALL walgate_mesh.mend('from_b')");
    assert_everywhere(&[&a, &b], ROWS, "1=unlinked");
}

#[test]
fn a_mended_key_keeps_its_version_against_writes_on_their_way() {
    let [a, b, c] = nodes(SHARED);
    [&a, &c].into_iter().for_each(|node| link_both_ways(node, &b));
    a.exec("INSERT INTO t VALUES (1, 'first'), (2, 'first'), (3, 'first'), (4, 'first')");
    settle(&[&a, &b, &c]);
    for_each_slot(&[&a, &c], "pause");
    c.exec("UPDATE t SET v = 'older' WHERE id < 3");
    a.exec("UPDATE t SET v = 'mended' WHERE id <> 2; DELETE FROM t WHERE id = 2");
    c.exec("UPDATE t SET v = 'newer' WHERE id = 3");
    b.exec("CALL walgate_mesh.mend('from_a')");
    c.exec("SELECT walgate.resume('to_b')");
    crate::replicas::wait_for_rows(&b, ROWS, "1=mended 3=newer 4=mended");
    // The write that the mend has forestalled must still reach node c.
    a.exec("SELECT walgate.resume('to_b')");
    assert_everywhere(&[&a, &b, &c], ROWS, "1=mended 3=newer 4=mended");
}

#[test]
fn a_node_further_on_is_told_to_mend_too_even_past_one_that_only_reads() {
    let [a, b, c] = [node("a", SHARED), node("b", STOCK), node("c", SHARED)];
    link(&a, &b);
    link(&b, &c);
    a.exec("INSERT INTO t VALUES (1, 'old'), (2, 'old')");
    settle(&[&a, &b, &c]);
    unsent(
        &a,
        &b,
        "UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'new')",
    );
    b.exec("CALL walgate_mesh.mend('from_a')");
    wait_for_problem(&c, "its sender has been mended");
    c.exec("CALL walgate_mesh.mend('from_b')");
    assert_everywhere(&[&a, &b, &c], ROWS, "1=new 3=new");
    assert_eq!(c.value("SELECT count(*) FROM walgate_mesh.problems WHERE kind = 'unmended'"), "0");
}

#[test]
fn values_and_keys_of_any_kind_arrive_exactly_whatever_the_sessions_settings() {
    let [a, b] = nodes(
        r#"CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN whole AS int NOT NULL; CREATE SCHEMA "Odd %s";
           CREATE TABLE "Odd %s"."t'" (
               n numeric, "a, b" mood, at timestamptz, id int GENERATED ALWAYS AS IDENTITY, p whole, t float8, fields text[], span interval,
               bytes bytea, pad char(4), name text UNIQUE, twice numeric GENERATED ALWAYS AS (n * 2) STORED, PRIMARY KEY (at, "a, b", n));
           ALTER TABLE "Odd %s"."t'" REPLICA IDENTITY FULL; SELECT walgate_mesh.share('"Odd %s"."t''"');
           CREATE VIEW t AS TABLE "Odd %s"."t'";
           ALTER DATABASE postgres SET DateStyle = 'SQL, DMY'; ALTER DATABASE postgres SET extra_float_digits = -3;
           ALTER DATABASE postgres SET IntervalStyle = sql_standard; ALTER DATABASE postgres SET default_transaction_isolation = serializable"#,
    );
    for node in [&a, &b].into_iter().filter(|_| major() >= 18) {
        node.exec("ALTER PUBLICATION p SET (publish_generated_columns = stored)");
    }
    b.exec("ALTER DATABASE postgres SET DateStyle = 'SQL, MDY'; ALTER DATABASE postgres SET TimeZone = 'Asia/Kolkata'; CREATE EXTENSION dblink");
    link_both_ways(&a, &b);
    a.exec(r#"INSERT INTO t (n, "a, b", at, p, name) SELECT n, 'glad', '2020-03-04 05:06', 1, 'name ' || n FROM generate_series(1, 3) n"#);
    settle(&[&a, &b]);
    unsent(
        &a,
        &b,
        r#"DELETE FROM t WHERE n = 3; UPDATE t SET name = NULL; UPDATE t SET name = 'name ' || 3 - n;
           UPDATE t SET n = 1.00, t = pi() / 7, fields = '{NULL,"","a\"b"}', span = '-1 day -2 hours', bytes = '\x00ff', pad = 'x' WHERE n = 1"#,
    );
    b.exec("CALL walgate_mesh.mend('from_a')");
    let rows = |node: &Cluster| {
        node.connect().column("SET DateStyle = ISO; SET TimeZone = UTC; SET extra_float_digits = 3; SELECT t.*::text FROM t ORDER BY n")
    };
    assert_eq!((rows(&b).len(), rows(&b)), (2, rows(&a)));
}

#[test]
fn nodes_that_both_take_writes_end_equal() {
    let [a, b] = nodes(SHARED);
    link_both_ways(&a, &b);
    a.exec("INSERT INTO t SELECT n, 'old' FROM generate_series(1, 200) n");
    settle(&[&a, &b]);
    unsent(&a, &b, "UPDATE t SET v = 'a' WHERE id % 2 = 0; DELETE FROM t WHERE id % 7 = 0");
    unsent(&b, &a, "UPDATE t SET v = 'b' WHERE id % 3 = 0; DELETE FROM t WHERE id % 11 = 0");
    let is_done = &AtomicBool::new(false);
    thread::scope(|scope| {
        for (seed, node) in [(1, &a), (2, &b)] {
            scope.spawn(move || {
                let (mut rng, db) = (seeded(seed), node.connect());
                while !is_done.load(Ordering::Relaxed) {
                    let (id, v) = (rng.u32(..40), rng.u32(..));
                    db.exec(&match rng.u8(..3) {
                        0 => format!("DELETE FROM t WHERE id = {id}; SELECT pg_sleep(0.002)"),
                        _ => format!("INSERT INTO t VALUES ({id}, {v}) ON CONFLICT (id) DO UPDATE SET v = {v}"),
                    });
                }
            });
        }
        let mends = [(&a, "from_b"), (&b, "from_a")].map(|(node, subscription)| {
            scope.spawn(move || node.exec(&format!("CALL walgate_mesh.mend('{subscription}')")))
        });
        let outcomes = mends.map(|it| it.join());
        is_done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    settle(&[&a, &b]);
    assert_eq!(a.connect().column(ROWS), b.connect().column(ROWS));
    let unwritten = "SELECT id || '=' || v FROM t WHERE id BETWEEN 41 AND 46 ORDER BY id";
    assert_everywhere(&[&a, &b], unwritten, "41=old 42=b 43=old 45=b 46=a");
}

#[test]
fn what_it_cannot_mend_is_refused_or_named() {
    let [a, b] = nodes(&format!("{SHARED}; CREATE TABLE plain (id int); CREATE ROLE app LOGIN"));
    link(&a, &b);
    b.exec("CREATE TABLE own (id int)");
    a.exec("ALTER TABLE t ADD more int");
    for (arguments, message) in [
        ("'from_c'", "does not exist"),
        ("NULL", "does not exist"),
        ("'from_a', '{own}'", "does not have table public.own"),
        ("'from_a', '{plain}'", "neither node shares"),
        ("'from_a', '{t}', skip => 1", "covers every table"),
        ("'from_a'", "has other columns"),
    ] {
        let error = b.error(&format!("CALL walgate_mesh.mend({arguments})"));
        assert!(error.message.contains(message), "{arguments}: {error:?}");
    }
    b.exec("ALTER TABLE t ADD more int");
    let db = b.connect();
    db.exec("CALL walgate_mesh.mend('from_a')");
    assert_eq!(db.notices()[0].message, "tables that are not shared are not mended: public.plain");
    a.exec("SELECT walgate.configure('to_b', 'delay', '1 hour'); INSERT INTO t VALUES (1, 'held')");
    assert_eq!(b.error("CALL walgate_mesh.mend('from_a')").detail, "The link has option delay.");
    a.exec("CREATE ROLE sender LOGIN REPLICATION; GRANT SELECT ON t TO sender; ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    b.exec(&format!(
        "ALTER SUBSCRIPTION from_a CONNECTION '{}'",
        a.as_user("sender").conninfo().replace('\'', "''")
    ));
    let unfiltered = "CALL walgate_mesh.mend('from_a', unfiltered => true)";
    assert!(b.error(unfiltered).message.contains("row-level security"));
    a.exec("ALTER TABLE t DISABLE ROW LEVEL SECURITY");
    b.exec(unfiltered);
    assert_eq!(db.column(ROWS), ["1=held"]);
    let app = b.as_user("app");
    for sql in [
        "CALL walgate_mesh.mend('from_a')",
        "SELECT walgate_mesh.deleted_keys('t'::regclass, '{id}')",
    ] {
        assert_eq!(app.error(sql).code, "42501");
    }
    b.exec("ALTER SUBSCRIPTION from_a DISABLE; ALTER SUBSCRIPTION from_a SET (slot_name = 'gone')");
    assert!(b.error("CALL walgate_mesh.mend('from_a')").message.contains("has no slot"));
}

#[test]
fn a_mend_that_waits_for_its_peer_can_be_cancelled_and_gives_up_by_itself() {
    let [a, b] = nodes(SHARED);
    a.exec("INSERT INTO t SELECT n, 'a' FROM generate_series(1, 500) n");
    link(&a, &b);
    // A link's first connection lists the published tables, and would wait for the lock too.
    super::settle(&[&a, &b]);
    let (holder, db) = (a.connect(), b.connect());
    holder.exec("BEGIN; LOCK t");
    let mend = "CALL walgate_mesh.mend('from_a')";
    let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    let pid = db.pid();
    thread::scope(|scope| {
        scope.spawn(|| {
            crate::replicas::wait_for_rows(&a, waiting, "1");
            b.exec(&format!("SELECT pg_cancel_backend({pid})"));
        });
        assert_eq!(db.error(mend).code, "57014");
    });
    crate::replicas::wait_for_rows(&a, waiting, "0");
    db.exec("SET lock_timeout = '100ms'");
    assert_eq!(db.error(mend).code, "55P03");
    holder.exec("COMMIT");
    db.exec("RESET lock_timeout");
    let address = format!("postgresql://postgres@/postgres?host={}", a.socket_dir().display());
    db.exec(&format!("ALTER SUBSCRIPTION from_a CONNECTION '{address}'"));
    db.exec(mend);
    assert_eq!(db.value("SELECT count(*) FROM t"), "500");
}
