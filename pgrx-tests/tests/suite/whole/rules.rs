//! `where`, `replace` and `hold-where` find old rows and values by themselves.

use walgate_tests::{Cluster, Options};

use super::{Twins, comparable};

/// What a consumer acts on: the kind of each change, its key and the row that it leaves.
fn effects(twins: &Twins, options: Options) -> [Vec<String>; 2] {
    twins.both().map(|db| {
        let records =
            comparable(db.connect().peek(db.name(), &[&["format=json"], options].concat()));
        let effect = |record: &String| {
            let record: serde_json::Value = record.parse().unwrap();
            let new = if record["op"] == "insert" { &record["new"] } else { &record["new"]["n"] };
            assert!(db.name() == "twin" || record["old"].is_null(), "{record}");
            format!("{} {} {new}", record["op"], record["key"])
        };
        records.iter().map(effect).collect()
    })
}

#[test]
fn where_and_replace_judge_as_they_do_under_full() {
    let twins = Twins::without_slots(&[]);
    twins.both().iter().for_each(|db| db.connect().create_slot(db.name()));
    twins.run(
        "UPDATE t SET n = 8 WHERE id < 10; UPDATE t SET n = 7 WHERE id IN (1, 2, 9); UPDATE t SET id = -id WHERE id IN (2, 3);
         UPDATE t SET n = 6, body = large(50) WHERE id = 1; DELETE FROM t WHERE id < 10; VACUUM t",
    );
    for (option, count) in [
        ("where=t: n = 7", 7),
        ("where=t: length(body) > 99 AND n > 0", 17),
        ("replace=t.n: length(body) + id", 24),
        ("shard=1/2", 0),
    ] {
        let [found, expected] = effects(&twins, &[option]);
        assert_eq!(found, expected, "{option}");
        assert!(found.len() == count || option.starts_with("shard"), "{option}: {}", found.len());
    }
}

#[test]
fn hold_where_holds_and_alerts_only_where_the_old_row_is_caught() {
    let twins = Twins::without_slots(&[]);
    let db = twins.plain().connect();
    db.exec("UPDATE t SET n = 1 WHERE id IN (3, 200)");
    db.create_slot("plain");
    db.exec(
        "SELECT walgate.configure('plain', 'hold-where',
             't: op = ''delete'' AND old.n = 1; t: old.body = large(4) AND new.body = old.body')",
    );
    let alerts = || db.column("SELECT xid FROM walgate.alerts");
    twins.plain().psql("DELETE FROM t WHERE id BETWEEN 7 AND 100; UPDATE t SET n = 2 WHERE id = 5");
    assert_eq!(alerts(), [""; 0]);
    twins.plain().psql("DELETE FROM t WHERE id BETWEEN 101 AND 150 OR id = 5; VACUUM t");
    assert_eq!(alerts(), [""; 0]);
    let sent = || {
        db.column("SELECT data FROM walgate.get_changes('plain') WHERE data LIKE 'table%'").len()
    };
    assert_eq!(sent(), 146);
    for sql in ["DELETE FROM t WHERE id >= 200", "UPDATE t SET n = 9 WHERE id = 4"] {
        let xid = db.transaction(sql);
        db.exec("VACUUM t");
        assert_eq!((alerts(), sent()), (vec![xid.to_string()], 0), "{sql}");
        db.exec(&format!("SELECT walgate.approve('plain', {xid})"));
        assert!(sent() > 0);
    }
}

#[test]
fn the_look_ahead_puts_together_the_updates_that_a_lower_wal_level_logs_in_part() {
    let cluster = Cluster::with(&[
        ("wal_level", "replica"),
        ("shared_preload_libraries", "walgate"),
        ("walgate.keep", "1 day"),
    ]);
    let db = cluster.connect();
    cluster.psql(
        "CREATE EXTENSION walgate; CREATE TABLE a (id int PRIMARY KEY, name text, balance int, note text);
         INSERT INTO a SELECT g, repeat('n', 20), 10, repeat('x', 20) FROM generate_series(1, 9) g",
    );
    db.wait_until("SELECT bool_and(protected) FROM walgate.protection");
    db.exec(
        "SELECT walgate.configure('walgate', 'hold-where', 'a: new.balance < old.balance - 5')",
    );
    let step = "UPDATE a SET balance = balance - 1; VACUUM a;";
    cluster.psql(step.repeat(3));
    let xid = db.transaction("UPDATE a SET balance = 0 WHERE id = 2");
    cluster.psql(step);
    assert_eq!(db.column("SELECT xid FROM walgate.alerts"), [xid.to_string()]);
}
