//! A random history has accidents in it, and a twin schema has the same history without them.
//! Once they are undone the two are equal, and `as_of` gives what each moment had.

use walgate_tests::{Cluster, Rng, seeded};

use super::large;
use crate::undo::Scene;

/// A row's `tag` never changes. Accidents leave `later` alone, and the rows whose tags divide by 5.
const TABLES: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, gone int, tag int, n numeric, big text, later int, x0 int DEFAULT 1)
        WITH (fillfactor = 70);
    CREATE TABLE bag (id int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE, gone int, tag int, n numeric,
                      big text, later int, x0 int DEFAULT 1);
    CREATE TABLE parts (id int PRIMARY KEY, gone int, tag int, n numeric, big text, later int, x0 int DEFAULT 1)
        PARTITION BY HASH (id);
    CREATE TABLE part_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE part_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    ALTER TABLE parent DROP gone; ALTER TABLE bag DROP gone; ALTER TABLE parts DROP gone";
const NAMES: [&str; 3] = ["parent", "bag", "parts"];
const COLUMNS: &str = "id, tag, n, big, later";

struct World {
    cluster: Cluster,
    scene: Scene,
    rng: Rng,
    last_tag: u32,
    /// The columns that migrations have left.
    extras: Vec<String>,
    migrations: u32,
    moments: Vec<(String, [Vec<String>; 3])>,
    log: Vec<String>,
}

impl World {
    fn run(&mut self, schemas: &[&str], sql: &str) {
        self.log.push(sql.into());
        for schema in schemas {
            self.scene.db.exec(&format!("SET search_path = {schema}"));
            self.scene.db.exec(sql);
        }
        self.scene.db.exec("RESET search_path");
    }

    fn big(&mut self) -> String {
        let salt = self.rng.u16(..);
        match self.rng.u8(..5) {
            0 => large(&format!("tag + {salt}")),
            1 => format!("repeat({}, 30)", large(&format!("tag + {salt}"))),
            2 => format!("repeat('{salt}', 2000)"),
            3 => "NULL".into(),
            _ => format!("'small {salt}'"),
        }
    }

    fn insert(&mut self) -> String {
        let (first, big) = (self.last_tag + 1, self.big());
        self.last_tag += self.rng.u32(1..15);
        let rows = format!(
            "SELECT tag, tag, tag / 3.0, {big}::text, 0 FROM generate_series({first}, {}) tag",
            self.last_tag
        );
        let file = self.cluster.data_dir().join("rows.copy");
        let into = |table| match self.rng.u8(..3) {
            0 => format!(
                "COPY ({rows}) TO '{0}'; COPY {table} ({COLUMNS}) FROM '{0}';",
                file.display()
            ),
            1 => format!("INSERT INTO {table} ({COLUMNS}) {rows} ON CONFLICT DO NOTHING;"),
            _ => format!("INSERT INTO {table} ({COLUMNS}) {rows};"),
        };
        ["parent", "bag", "bag", "parts"].map(into).concat()
    }

    fn write(&mut self, which: &str) -> String {
        let (table, n) = (NAMES[self.rng.usize(..3)], self.rng.u8(..));
        let rows = format!("WHERE {which} AND tag % 3 = {}", self.rng.u8(..3));
        match self.rng.u8(..8) {
            0 | 1 => format!("UPDATE {table} SET n = {n}.0 {rows};"),
            2 => format!("UPDATE {table} SET big = {} {rows};", self.big()),
            3 => format!("UPDATE parent SET id = -id {rows};"),
            4 => format!(
                "INSERT INTO parts (id, tag) SELECT id, tag FROM parts {rows} ON CONFLICT (id) DO UPDATE SET n = {n};"
            ),
            5 => format!(
                "DO 'BEGIN DELETE FROM {table}; RAISE division_by_zero; EXCEPTION WHEN OTHERS THEN END';"
            ),
            _ => format!("DELETE FROM {table} {rows} AND tag % 2 = {};", n % 2),
        }
    }

    fn migration(&mut self) -> String {
        self.migrations += 1;
        let new = format!("x{}", self.migrations);
        let action = match (self.rng.u8(..4), self.extras.pop()) {
            (0, Some(old)) => {
                return NAMES.map(|table| format!("ALTER TABLE {table} DROP {old};")).concat();
            }
            (1, Some(old)) => format!("RENAME {old} TO {new}"),
            (choice, old) => {
                self.extras.extend(old);
                format!("ADD {new} text {}", if choice == 2 { "DEFAULT 'added'" } else { "" })
            }
        };
        self.extras.push(new);
        NAMES.map(|table| format!("ALTER TABLE {table} {action};")).concat()
    }

    /// One step that both schemas take. After an accident it keeps to other rows and other columns.
    fn go_on(&mut self, which: &str) {
        let table = NAMES[self.rng.usize(..3)];
        let sql = match self.rng.u8(..16) {
            0..3 => self.insert(),
            3..7 => self.write(which),
            7..10 => {
                let tags = format!(
                    "SELECT tag FROM public.{table} INTERSECT SELECT tag FROM twin.{table}"
                );
                let tags = [vec!["0".into()], self.scene.db.column(&tags)].concat().join(",");
                format!(
                    "UPDATE {table} SET later = later + 1 WHERE tag IN ({tags}) AND tag % 2 = {}",
                    self.rng.u8(..2)
                )
            }
            10 => format!("VACUUM {table}"),
            11 => format!("VACUUM FULL {table}"),
            12 | 13 => "CHECKPOINT".into(),
            14 => self.migration(),
            _ => {
                let methods = "SELECT unnest(coalesce(enumvals, '{on,off}')) FROM pg_settings WHERE name = 'wal_compression'";
                format!(
                    "SET wal_compression = {}",
                    self.rng.choice(self.scene.db.column(methods)).unwrap()
                )
            }
        };
        self.run(&["public", "twin"], &sql);
        if self.rng.u8(..6) == 0 {
            self.note_moment();
        }
    }

    fn rows(&self, columns: &str, source: &str) -> Vec<String> {
        self.scene.db.column(&format!(
            "SELECT tag || ' ' || md5(ROW({columns})::text) FROM {source} t ORDER BY 1"
        ))
    }

    fn note_moment(&mut self) {
        self.moments.push((self.scene.now(), NAMES.map(|table| self.rows(COLUMNS, table))));
    }

    fn accident(&mut self) -> u32 {
        let mut sql = format!(
            "UPDATE parent SET n = n + 1 WHERE tag % 5 = 1; SAVEPOINT s; {}",
            self.insert()
        );
        sql.extend((0..self.rng.u8(1..6)).map(|_| self.write("tag % 5 <> 0")));
        self.log.push(format!("-- the accident\n{sql}"));
        // Its new rows are not in the twin, so later steps must not choose them by their tags.
        let mut sql = sql
            + "DELETE FROM parent p WHERE tag % 5 = 0 AND NOT EXISTS (SELECT FROM twin.parent WHERE tag = p.tag);";
        sql += "DELETE FROM parts p WHERE tag % 5 = 0 AND NOT EXISTS (SELECT FROM twin.parts WHERE tag = p.tag);";
        self.scene.db.transaction(&sql)
    }

    fn round(&mut self, by_script: bool, crashes: bool) {
        (0..8).for_each(|_| self.go_on("true"));
        self.note_moment();
        let mut accidents = vec![];
        for _ in 0..self.rng.u8(1..4) {
            accidents.push(self.accident());
            (0..4).for_each(|_| self.go_on("tag % 5 = 0"));
        }
        if crashes {
            self.cluster.crash();
            self.scene.db = self.cluster.connect();
        }
        (0..4).for_each(|_| self.go_on("tag % 5 = 0"));
        let log = self.log.join("\n");
        if by_script {
            let script = self
                .scene
                .db
                .column(&format!("SELECT walgate.undo('{}', ARRAY{accidents:?})", self.scene.slot));
            self.cluster.psql(script.join("\n"));
        } else {
            self.scene.rescue(&accidents, "fail");
        }
        for (at, table) in NAMES.into_iter().enumerate() {
            assert_eq!(
                self.rows("t.*", table),
                self.rows("t.*", &format!("twin.{table}")),
                "{table} after\n{log}"
            );
            for (moment, rows) in &self.moments {
                assert_eq!(
                    self.rows(COLUMNS, &self.scene.as_of(table, moment)),
                    rows[at],
                    "{table} at {moment} after\n{log}"
                );
            }
        }
        self.moments.clear();
        self.log.clear();
        self.scene.forget();
    }
}

fn check(seed: u64) {
    let cluster = Cluster::start();
    let (scene, extras) = (Scene::new(&cluster), vec!["x0".into()]);
    let mut world = World {
        cluster,
        scene,
        rng: seeded(seed),
        last_tag: 0,
        extras,
        migrations: 0,
        moments: vec![],
        log: vec![],
    };
    world.scene.db.exec("CREATE SCHEMA twin");
    world.run(&["public", "twin"], TABLES);
    for _ in 0..4 {
        let sql = world.insert();
        world.run(&["public", "twin"], &sql);
    }
    world.scene.forget();
    (0..5).for_each(|round| world.round((round + seed).is_multiple_of(2), round == 2));
}

#[test]
fn accidents_in_a_random_history_are_undone_and_every_moment_is_shown() {
    check(15);
}

#[test]
fn the_same_holds_in_a_second_history() {
    check(16);
}
