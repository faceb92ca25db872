//! `examples/mirror.py`, under seeded writes, migrations, backfills, kills and crashes.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use walgate_tests::{Cluster, Rng, Session, patience, seeded, wait_until};

use crate::{Client, connected, in_checkout, installed};

const LARGE: &str =
    "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 100 + n % 2))";

const DUMP: &str = "
import json, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.row_factory = sqlite3.Row
db.execute('BEGIN')
views = [row[0] for row in db.execute(\"SELECT name FROM sqlite_master WHERE type = 'view'\")]
print(json.dumps({view: [dict(row) for row in db.execute(f'SELECT * FROM \"{view}\" ORDER BY id')] for view in views}))";

fn copy(file: &Path) -> Value {
    let output = Command::new(installed("requirements/bin/python"))
        .args(["-c", DUMP])
        .arg(file)
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

fn tables(db: &Session) -> Vec<String> {
    db.column("SELECT relnamespace::regnamespace || '.' || relname FROM pg_class WHERE relkind = 'r' AND oid >= 16384 ORDER BY oid")
}

fn source(db: &Session) -> Value {
    let rows = |table: String| {
        let rows =
            db.value(&format!("SELECT coalesce(json_agg(t ORDER BY id), '[]') FROM {table} t"));
        (table, rows.parse::<Value>().unwrap())
    };
    tables(db).into_iter().map(rows).collect()
}

fn create(name: u32) -> String {
    format!(
        "CREATE TABLE t{name} (id int PRIMARY KEY, n int, big text, mood public.mood DEFAULT enum_first(NULL::public.mood));
         INSERT INTO t{name} SELECT n, n, CASE WHEN n % 3 = 0 THEN {LARGE} END FROM generate_series(1, 60) n;"
    )
}

fn step(db: &Session, rng: &mut Rng, fresh: u32) -> String {
    let table = rng.choice(tables(db)).unwrap();
    let extras = db.column(&format!("SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attname ~ '^x[0-9]' ORDER BY attnum"));
    let some = format!("WHERE id % 5 = {}", rng.u8(..5));
    match (rng.u8(..24), rng.choice(extras)) {
        (0, _) => create(fresh),
        (1, _) if tables(db).len() > 2 => format!("DROP TABLE {table};"),
        (2, _) => format!("ALTER TABLE {table} RENAME TO r{fresh};"),
        (3, _) => format!("ALTER TABLE {table} ADD x{fresh} int DEFAULT {fresh};"),
        (4, _) => format!("ALTER TABLE {table} ADD x{fresh} int DEFAULT random() * 1000;"),
        (5, Some(column)) => format!("ALTER TABLE {table} DROP {column};"),
        (6, Some(column)) => format!("ALTER TABLE {table} RENAME {column} TO x{fresh};"),
        (7, _) => format!("ALTER TABLE {table} ALTER n TYPE bigint USING n + 1;"),
        (8, _) => format!(
            "ALTER TYPE mood RENAME VALUE '{}' TO 'm{fresh}';",
            db.value("SELECT enum_first(NULL::mood)")
        ),
        (9, _) => format!(
            "CREATE SCHEMA s{fresh}; ALTER TABLE {table} SET SCHEMA s{fresh}; ALTER SCHEMA s{fresh} RENAME TO z{fresh};"
        ),
        (10, _) => format!(
            "SAVEPOINT s; ALTER TABLE {table} DROP big; DELETE FROM {table}; ROLLBACK TO s;"
        ),
        (11, _) => format!("TRUNCATE {table};"),
        (12..15, _) => format!(
            "UPDATE {table} SET id = id + {fresh}000 {some} AND NOT EXISTS (SELECT FROM {table} WHERE id > {fresh}000);"
        ),
        (15..17, _) => format!("DELETE FROM {table} {some};"),
        (17..20, _) => format!("UPDATE {table} SET n = n + 1 {some};"),
        _ => format!(
            "INSERT INTO {table} (id, n, big) SELECT n, n, {LARGE} FROM generate_series({fresh}00, {fresh}09) n ON CONFLICT DO NOTHING;"
        ),
    }
}

#[test]
fn the_example_mirror_ends_equal_to_its_source() {
    let (cluster, mut rng) = (Cluster::start(), seeded(17));
    let (mut db, file) = (cluster.connect(), cluster.dir().join("copy.db"));
    db.exec(&format!(
        "CREATE EXTENSION walgate; CREATE TYPE mood AS ENUM ('m'); {}{}",
        create(1),
        create(2)
    ));
    let start = |db: &Session| {
        db.wait_until(
            "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'mirror'",
        );
        let mut python = connected(installed("requirements/bin/python"), &cluster);
        python.env("PGAPPNAME", "mirror").arg(in_checkout("examples/mirror.py"));
        Client::spawn(python.args([&cluster.conninfo(), "mirror"]).arg(&file))
    };
    let mut fresh = 10..;
    for round in 0..12 {
        let mirror = start(&db);
        for _ in 0..25 {
            db.exec("BEGIN");
            (0..rng.u8(1..4)).for_each(|_| db.exec(&step(&db, &mut rng, fresh.next().unwrap())));
            db.exec("COMMIT");
        }
        if round % 3 == 2 {
            drop(mirror);
            let (_mirror, expected, since) = (start(&db), source(&db), std::time::Instant::now());
            wait_until("the copy", || {
                let found = copy(&file);
                assert!(
                    since.elapsed() < patience() * 9 / 10,
                    "round {round}:\n{:.3000}\n{:.3000}",
                    found.to_string(),
                    expected.to_string()
                );
                found == expected
            });
        } else if round % 6 == 4 {
            cluster.crash();
            db = cluster.connect();
        }
    }
}

#[test]
fn it_keeps_masks_purges_columns_and_carries_on() {
    let cluster = Cluster::start();
    let (db, file) = (cluster.connect(), cluster.dir().join("copy.db"));
    db.exec(
        "CREATE EXTENSION walgate; CREATE TABLE users (id int PRIMARY KEY, email text, ssn text);
         CREATE TABLE whole (id int); ALTER TABLE whole REPLICA IDENTITY FULL; CREATE TABLE bare (id int)",
    );
    db.create_slot("mirror");
    db.exec(
        "SELECT walgate.configure('mirror', 'replace', 'users.email: upper(left(email, 1))');
         INSERT INTO users VALUES (1, 'hush-1', 'gone-1'); INSERT INTO whole VALUES (1), (1); INSERT INTO bare VALUES (1), (2)",
    );
    let mut python = connected(installed("requirements/bin/python"), &cluster);
    python.arg(in_checkout("examples/mirror.py")).args([&cluster.conninfo(), "mirror"]).arg(&file);
    let _mirror = Client::spawn(&mut python);
    let expect = |users: Value, whole: Value, bare: Value| {
        let expected = json!({"public.users": users, "public.whole": whole, "public.bare": bare});
        wait_until(&expected.to_string(), || copy(&file) == expected);
    };
    let (one, both) = (json!([{"id": 1}]), json!([{"id": 1}, {"id": 2}]));
    expect(
        json!([{"id": 1, "email": "H", "ssn": "gone-1"}]),
        json!([{"id": 1}, {"id": 1}]),
        both.clone(),
    );

    cluster.restart();
    let db = cluster.connect();
    db.exec("ALTER TABLE users DROP ssn; DELETE FROM whole WHERE ctid = '(0,1)'");
    let users = json!([{"id": 1, "email": "H"}]);
    expect(users.clone(), one.clone(), both);
    wait_until("the files to have neither value", || {
        let bytes =
            ["copy.db", "copy.db-wal"].map(|it| std::fs::read(cluster.dir().join(it)).unwrap());
        !bytes.concat().windows(5).any(|it| it == b"hush-" || it == b"gone-")
    });

    db.exec("DELETE FROM bare WHERE id = 2");
    expect(users, one.clone(), one);
}
