//! In a random history, a rescue does just what its preview says, under every `on_conflict` and choice.

use serde_json::Value;
use walgate_tests::{Rng, seeded};

use super::scene;
use crate::undo::Scene;

/// The values are few, so that they collide.
const TABLES: &str = "
    CREATE TABLE p (id int PRIMARY KEY, name text, n int, m int);
    CREATE UNIQUE INDEX ON p (lower(name)) WHERE m < 3;
    CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p ON DELETE CASCADE ON UPDATE CASCADE, name text UNIQUE, n int, m int);
    CREATE INDEX ON c (p);
    CREATE TABLE bag (id int, p int REFERENCES p ON DELETE SET NULL, name text, n int, m int);
    CREATE TABLE parts (id int PRIMARY KEY, name text, n int, m int) PARTITION BY RANGE (id);
    CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (5);
    CREATE TABLE parts_high PARTITION OF parts FOR VALUES FROM (5) TO (99);
    INSERT INTO p SELECT i, 'n' || i, i, 0 FROM generate_series(1, 6) i;
    INSERT INTO c SELECT i, i % 4 + 1, 'n' || i, i, 0 FROM generate_series(1, 6) i;
    INSERT INTO bag SELECT i, i % 3 + 3, 'n' || i, i, 0 FROM generate_series(1, 6) i;
    INSERT INTO parts SELECT i, 'n' || i, i, 0 FROM generate_series(2, 7) i";
const NAMES: [&str; 4] = ["p", "c", "bag", "parts"];
const CHOICES: [&str; 6] = [
    ", tables => 'p, bag'",
    ", columns => '*.name, *.n'",
    ", exclude_columns => '*.m'",
    ", counters => '*.n'",
    ", condition => '*: coalesce(old.n, new.n) % 2 = 0'",
    ", condition => 'p, c: op <> ''insert''', counters => 'p.n'",
];

type Rows = Vec<(String, Value)>;

fn statement(rng: &mut Rng) -> String {
    let table = NAMES[rng.usize(..4)];
    let (id, value) = (rng.u8(1..9), rng.u8(1..9));
    let rows = if rng.bool() { format!("id = {id}") } else { format!("id % 3 = {}", id % 3) };
    let has_parent = ["c", "bag"].contains(&table);
    match rng.u8(..12) {
        0..3 if has_parent => {
            format!("INSERT INTO {table} VALUES ({id}, {}, 'n{value}', {id}, 0)", rng.u8(1..9))
        }
        0..3 => format!("INSERT INTO {table} VALUES ({id}, 'n{value}', {id}, 0)"),
        3..5 => format!("DELETE FROM {table} WHERE {rows}"),
        5 => format!("UPDATE {table} SET name = 'n{value}', m = m + 1 WHERE id = {id}"),
        6 => format!("UPDATE {table} SET name = name || 'x' WHERE {rows}"),
        7 => format!("UPDATE {table} SET id = {value} WHERE id = {id}"),
        8 if has_parent => format!("UPDATE {table} SET p = {value} WHERE {rows}"),
        8 => format!("UPDATE {table} SET m = {} WHERE {rows}", value % 5),
        _ => format!("UPDATE {table} SET n = n + {value}, m = m + 1 WHERE {rows}"),
    }
}

fn rows(scene: &Scene) -> Rows {
    let all = NAMES.map(|it| format!("SELECT '{it}', to_jsonb(t) FROM {it} t")).join(" UNION ALL ");
    let rows = scene.db.rows(&all).into_iter();
    rows.map(|row| (row[0].clone(), serde_json::from_str(&row[1]).unwrap())).collect()
}

fn sorted(rows: Rows) -> Vec<String> {
    let mut texts = Vec::from_iter(rows.into_iter().map(|(table, row)| format!("{table} {row}")));
    texts.sort();
    texts
}

/// The rows as they are once each row of a preview has been carried out.
fn foreseen(before: &Rows, preview: &[Value]) -> Rows {
    let mut after = Vec::from_iter(before.iter().cloned().map(Some));
    let mut is_used = vec![false; before.len()];
    for item in
        preview.iter().filter(|it| !["skip", "undo"].contains(&it["action"].as_str().unwrap()))
    {
        let table =
            item["relation"].as_str().unwrap()["public.".len()..].split('_').next().unwrap();
        if item["action"] == "insert" {
            after.push(Some((table.into(), item["old"].clone())));
            continue;
        }
        let is_keyless = item["key"].is_null();
        let locator = item[if is_keyless { "now" } else { "key" }].as_object().unwrap();
        let is_it = |&nth: &usize| {
            let (own, row) = &before[nth];
            own == table
                && locator.iter().all(|(name, it)| row[name] == *it)
                && !(is_keyless && is_used[nth])
        };
        let nth = (0..before.len()).find(is_it).unwrap_or_else(|| panic!("no row for {item}"));
        is_used[nth] = true;
        match item["old"].as_object() {
            Some(old) => {
                after[nth].as_mut().unwrap().1.as_object_mut().unwrap().extend(old.clone())
            }
            None => after[nth] = None,
        }
    }
    after.into_iter().flatten().collect()
}

/// Returns whether the rescue went through.
fn compare(scene: &Scene, xids: &[u32], arguments: &str, log: &str) -> bool {
    let call = |function| Scene::choice_call(function, xids, arguments);
    let before = rows(scene);
    let preview = scene.db.try_rows(&format!("SELECT to_jsonb(p) FROM {} p", call("preview")));
    scene.db.exec("BEGIN");
    let rescue =
        scene.db.try_rows(&format!("SELECT coalesce(sum(conflicts), 0) FROM {}", call("rescue")));
    let after = rescue.is_ok().then(|| rows(scene));
    scene.db.exec("ROLLBACK");
    let context = format!("{}\n{log}\n{rescue:?}", call("rescue"));
    let preview = match preview {
        Ok(rows) => Vec::<Value>::from_iter(
            rows.iter().map(|it| serde_json::from_str(it[0].as_ref().unwrap()).unwrap()),
        ),
        Err(error) => {
            assert_eq!(rescue.err().map(|it| it.message), Some(error.message), "{context}");
            assert_eq!(error.code, "55000", "{context}");
            return false;
        }
    };
    let context = preview.iter().fold(context, |text, item| format!("{text}\n{item}"));
    assert_eq!(preview.iter().any(|it| it["action"] == "fail"), rescue.is_err(), "{context}");
    let (Ok(conflicts), Some(after)) = (rescue, after) else {
        assert!(!arguments.starts_with("'skip'") && !arguments.starts_with("'merge'"), "{context}");
        return false;
    };
    assert_eq!(sorted(foreseen(&before, &preview)), sorted(after), "{context}");
    let count =
        preview.iter().filter(|it| !it["conflict"].is_null() && it["action"] != "undo").count();
    assert_eq!(conflicts[0][0], Some(count.to_string()), "{context}");
    true
}

#[test]
fn a_rescue_does_what_its_preview_says() {
    let (_cluster, scene) = scene("");
    scene.db.exec("SET client_min_messages = error");
    let mut rng = seeded(1);
    let mut successes = [0; 5];
    for _ in 0..12 {
        scene.set(TABLES);
        let (mut xids, mut log) = (vec![], String::new());
        for nth in 0..14 {
            let statements = Vec::from_iter((0..rng.u8(1..5)).map(|_| statement(&mut rng)));
            let blocks = statements.iter().map(|it| {
                format!("BEGIN {it}; EXCEPTION WHEN integrity_constraint_violation THEN END;")
            });
            let xid =
                scene.db.transaction(&format!("DO $$ BEGIN {} END $$", String::from_iter(blocks)));
            xids.extend((nth == 0 || (nth < 9 && rng.u8(..3) == 0)).then_some(xid));
            log += &format!("{xid}: {}\n", statements.join("; "));
        }
        for (on_conflict, count) in
            ["fail", "skip", "merge", "overwrite", "cascade"].iter().zip(&mut successes)
        {
            for choice in ["", CHOICES[rng.usize(..CHOICES.len())]] {
                let arguments = format!("'{on_conflict}'{choice}");
                let is_done = compare(&scene, &xids, &arguments, &log);
                *count += u32::from(is_done);
            }
        }
    }
    assert!(successes[1..].iter().all(|&count| count > 3), "{successes:?}");
}
