//! Seeded changes and rules, against what SQL says of the table.

use std::collections::BTreeMap;

use serde_json::Value;
use walgate_tests::{Rng, seeded};

use super::{Feed, LARGE};

fn condition(rng: &mut Rng, depth: u8) -> String {
    let (column, n) = (["id", "k", "a", "b"][rng.usize(..4)], rng.u8(..4));
    match rng.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => format!("{column} % 4 <> {n}"),
        1 => format!("coalesce({column}, 9) > {n}"),
        2 => format!("odd({column})"),
        3 => format!("{column} IS NULL"),
        4 => format!("NOT ({})", condition(rng, depth - 1)),
        5 => format!("({} AND {})", condition(rng, depth - 1), condition(rng, depth - 1)),
        _ => format!("({} OR {})", condition(rng, depth - 1), condition(rng, depth - 1)),
    }
}

fn write(rng: &mut Rng, big: &str) -> String {
    let (id, other) = (rng.u8(..30), rng.u8(..30));
    let [a, b] = [(); 2].map(|()| ["0", "1", "2", "3", "NULL"][rng.usize(..5)]);
    let is_free = format!("NOT EXISTS (SELECT FROM t WHERE id = {other} OR k = {other})");
    match rng.u8(..9) {
        0..3 => {
            format!("INSERT INTO t VALUES ({id}, {other}, {a}, {b}, {big}) ON CONFLICT DO NOTHING;")
        }
        3 => format!("UPDATE t SET a = {a} WHERE id % 5 = {id} % 5;"),
        4 => format!("UPDATE t SET b = {b}, a = b WHERE id < {id};"),
        5 => format!("UPDATE t SET id = {other}, a = {a} WHERE id = {id} AND {is_free};"),
        6 => format!("UPDATE t SET k = {other} WHERE id = {id} AND {is_free};"),
        7 => format!("SAVEPOINT s; UPDATE t SET a = {a}; ROLLBACK TO s;"),
        _ => format!("DELETE FROM t WHERE id = {id};"),
    }
}

/// Upserts each insert and update, and ignores the delete of a row that it lacks.
fn apply(copy: &mut BTreeMap<String, Value>, key: &str, records: Vec<String>) {
    for record in crate::json::validated(records).iter().map(|it| it.parse::<Value>().unwrap()) {
        let old = copy.remove(&record["key"][key].to_string());
        if let Some(new) = record["new"].as_object() {
            let mut row = old.unwrap_or(serde_json::json!({}));
            row.as_object_mut().unwrap().extend(new.clone());
            copy.insert(row[key].to_string(), row);
        }
    }
}

#[test]
fn the_shares_are_disjoint_and_together_equal_a_select() {
    let mut rng = seeded(18);
    let feed = Feed::start(
        "CREATE FUNCTION odd(n int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN n % 2 = 1; END'",
        &[],
    );
    let db = &feed.db;
    for round in 0..18 {
        let (identity, key, big) = [
            ("DEFAULT", "id", LARGE),
            ("USING INDEX t_k_key", "k", "'small'"),
            ("FULL", "id", LARGE),
        ][round % 3];
        db.exec(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, k int NOT NULL UNIQUE, a int, b int, big text);
            ALTER TABLE t REPLICA IDENTITY {identity}"));
        let (condition, count, masks) = (condition(&mut rng, 2), rng.usize(1..4), rng.bool());
        let mut options = vec![
            "format=json".into(),
            format!("where=t: {condition}"),
            format!("changed-columns={}", rng.bool()),
        ];
        options.extend(
            masks.then(|| "replace=t.id: -id; t.k: 'k' || k; t.b: a + b; t.big: md5(big)".into()),
        );
        (0..count).for_each(|share| db.create_slot(&format!("s{share}")));
        for _ in 0..12 {
            db.transaction(&String::from_iter((0..8).map(|_| write(&mut rng, big))));
        }
        let mut found = vec![];
        for share in 0..count {
            let (slot, shard, mut copy) =
                (format!("s{share}"), format!("shard={}/{count}", share + 1), BTreeMap::new());
            apply(
                &mut copy,
                key,
                feed.read(
                    &slot,
                    &Vec::from_iter(options.iter().chain([&shard]).map(String::as_str)),
                ),
            );
            found.extend(copy.into_values());
            db.drop_slot(&slot);
        }
        let columns = if masks { "-id id, 'k' || k k, a, a + b b, md5(big) big" } else { "*" };
        let expected = db.column(&format!(
            "SELECT to_json(r) FROM (SELECT {columns} FROM t WHERE {condition}) r"
        ));
        let mut expected: Vec<Value> = expected.iter().map(|row| row.parse().unwrap()).collect();
        [&mut found, &mut expected]
            .into_iter()
            .for_each(|rows| rows.sort_by_key(|row| row["id"].as_i64()));
        assert_eq!(found, expected, "{identity}, {count} shares, {options:?}");
    }
}
