//! For random transactions, the database after the undo has the bytes that it had before.

use walgate_tests::{Rng, seeded};

use super::{Scene, scene};
use crate::generate::{Identity, Schema};

impl Scene {
    /// Commits the transactions, saves every script, and runs them from the newest to the oldest.
    /// Returns how many of them had an effect to undo.
    fn rewinds(&self, transactions: impl Iterator<Item = String>) -> usize {
        let mut undone = 0;
        let commit = |sql: String| (self.contents(), self.db.transaction(&sql), sql);
        let history: Vec<_> = transactions.map(commit).collect();
        let scripts: Vec<_> =
            history.iter().map(|(_, xid, _)| self.db.try_rows(&self.call(*xid))).collect();
        for ((before, _, sql), script) in history.into_iter().zip(scripts).rev() {
            let had_effect = self.contents() != before;
            match script {
                Ok(rows) => {
                    let script = rows.concat().into_iter().flatten().collect::<Vec<_>>().join("\n");
                    self.database.psql(&script);
                    if had_effect {
                        self.failure(&script);
                        undone += 1;
                    }
                }
                Err(refusal) => assert!(refusal.message.contains("changed no rows"), "{refusal:?}"),
            }
            assert!(self.contents() == before, "not undone: {sql:.2000}");
        }
        self.forget();
        undone
    }
}

#[test]
fn random_transactions_on_every_type_are_undone() {
    let (_cluster, scene) = scene();
    let mut rng = seeded(5);
    let mut schema = Schema::new(&mut rng, 6, &Identity::ALL);
    scene.db.exec(&schema.ddl());
    for table in &mut schema.tables {
        scene.db.exec(&table.insert(&mut rng, 10));
    }
    scene.forget();
    let copies: Vec<_> = (0..)
        .map(|nth| format!("copy_{nth}"))
        .zip(schema.tables.iter().map(|it| it.name.clone()))
        .collect();
    for (copy, table) in &copies {
        scene.db.exec(&format!("CREATE UNLOGGED TABLE {copy} AS TABLE {table}"));
    }
    for _ in 0..2 {
        let steps = std::iter::repeat_with(|| schema.steps(&mut rng, 10));
        assert!(scene.rewinds(steps.filter(|sql| !sql.contains("TRUNCATE")).take(4)) >= 3);
    }
    for (copy, table) in &copies {
        let differing = format!(
            "SELECT id FROM {table} t WHERE NOT EXISTS (SELECT FROM {copy} c WHERE record_image_eq(ROW(t.*), ROW(c.*)))"
        );
        assert_eq!(scene.db.column(&differing), [""; 0], "the bytes of {table}");
    }
}

/// With so few values, rows keep meeting each other's keys and earlier versions.
fn crowded_change(rng: &mut Rng) -> String {
    let (a, b, c) = (rng.u8(..6), rng.u8(..6), rng.u8(..6));
    let change = match rng.u8(..11) {
        0 | 1 => format!("INSERT INTO parent VALUES ({a}, {b}, {c})"),
        2 => format!("UPDATE parent SET id = {a} WHERE id = {b}"),
        3 => format!("UPDATE parent SET u = {a}, v = {c} WHERE id = {b}"),
        4 => format!("UPDATE parent SET u = -1 - u; UPDATE parent SET u = (u + 6 + {a}) % 6"),
        5 => format!("DELETE FROM parent WHERE u = {a}"),
        6 | 7 => {
            format!("INSERT INTO bag SELECT id, {a} % 2 FROM parent, generate_series(0, {b} % 2)")
        }
        8 => format!("UPDATE bag SET side = 1 - side WHERE parent = {a}"),
        9 => format!("UPDATE bag SET parent = {a} WHERE parent = {b}"),
        _ => format!(
            "DELETE FROM bag WHERE (tableoid, ctid) IN (SELECT tableoid, ctid FROM bag LIMIT {a})"
        ),
    };
    format!("DO 'BEGIN {change}; EXCEPTION WHEN integrity_constraint_violation THEN END';")
}

#[test]
fn random_transactions_on_crowded_keys_and_duplicates_are_undone() {
    let (_cluster, scene) = scene();
    let mut rng = seeded(5);
    scene.set(
        "CREATE TABLE parent (id int PRIMARY KEY, u int UNIQUE, v int);
         CREATE TABLE bag (parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE, side int)
             PARTITION BY LIST (side);
         CREATE TABLE bag_0 PARTITION OF bag FOR VALUES IN (0); CREATE TABLE bag_1 PARTITION OF bag DEFAULT;
         INSERT INTO parent SELECT i, i, i FROM generate_series(0, 3) i",
    );
    assert!(
        scene.rewinds((0..10).map(|_| (0..12).map(|_| crowded_change(&mut rng)).collect())) >= 7
    );
}
