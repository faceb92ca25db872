//! `replace`, and the places where a true value could still show.

use super::{Feed, LARGE, assert_has, text};

const TABLE: &str =
    "CREATE TABLE users (id int PRIMARY KEY, email varchar(9) NOT NULL DEFAULT 'hush', ssn text)";

#[test]
fn keys_and_old_rows_are_replaced_and_where_sees_the_true_values() {
    let feed = Feed::start(
        TABLE,
        &[
            "replace=*.ssn: 'x'; users.id: 'k' || id; users.email: repeat(upper(email), 9); users.ssn: NULL",
            "where=users: email = 'a' AND id < 5",
        ],
    );
    let row = |id| format!("{{id:k{id},email:AAAAAAAAA,ssn:null}}");
    let sql = "INSERT INTO users VALUES (1, 'a', 's'); UPDATE users SET id = 2; ALTER TABLE users REPLICA IDENTITY FULL; DELETE FROM users";
    assert_eq!(
        feed.changes(sql),
        [
            format!("insert new:{}", row(1)),
            format!("update key:{{id:k1}},new:{}", row(2)),
            format!("delete key:{{id:k2}},old:{}", row(2))
        ]
    );
    feed.db.exec("ALTER TABLE users REPLICA IDENTITY DEFAULT");
    assert_has(&text(&feed.refusal("replace=users.id: md5(email)")), &["22023", "part of the key"]);
    feed.db.exec("SELECT walgate.reset('s', 'replace')");
    feed.configure(&["replace=users.id: nullif(id, 3)"]);
    feed.db.exec("INSERT INTO users VALUES (3, 'a')");
    assert_has(&feed.failure(), &["22004", "part of the key"]);
}

#[test]
fn the_value_of_an_unchanged_toasted_column_is_unchanged() {
    let feed = Feed::start(
        &format!("{TABLE}; INSERT INTO users VALUES (1, 'a', {LARGE})"),
        &["replace=users.ssn: length(ssn)"],
    );
    assert_eq!(
        feed.changes("UPDATE users SET email = 'b'"),
        ["update key:{id:1},new:{id:1,email:b},unchanged:[ssn]"]
    );
    assert_eq!(
        feed.changes("CALL walgate.backfill('s', 'users')"),
        ["read new:{id:1,email:b,ssn:6400}"]
    );
}

#[test]
fn no_record_has_the_true_value_even_after_renames() {
    for options in [
        &["include-relations", "include-schema-changes"][..],
        &["format=text"],
        &["format=wal2json", "include-default"],
    ] {
        let feed = Feed::start(TABLE, &["replace=users.email: md5(email); *.secret*: 'masked'"]);
        feed.configure(options);
        let mut all = String::new();
        for sql in [
            "INSERT INTO users VALUES (1); ALTER TABLE users REPLICA IDENTITY FULL, ADD secret text DEFAULT 'hush'",
            "ALTER TABLE users RENAME email TO mail; ALTER TABLE users RENAME secret TO open; UPDATE users SET id = 2",
            "ALTER TABLE users RENAME TO people; INSERT INTO people VALUES (3); DELETE FROM people WHERE id = 2",
        ] {
            feed.db.exec(sql);
            all += &feed.read("s", &[]).concat();
        }
        // The pending row has a name that the new rule does not.
        feed.db.exec("UPDATE people SET id = 4; ALTER TABLE people RENAME mail TO address");
        feed.configure(&["replace=people.address: md5(address); people.open: NULL"]);
        all += &feed.read("s", &[]).concat();
        all += &feed.db.column("SELECT walgate.snapshot('s', 'people')").concat();
        let digest = feed.db.value("SELECT md5('hush')");
        assert!(!all.contains("hush") && all.matches(&digest).count() == 8, "{all}");
    }
}

#[test]
fn a_definition_has_the_type_that_is_sent() {
    let feed = Feed::start(
        TABLE,
        &["replace=users.id: id::text; users.n*: 0", "include-relations", "include-schema-changes"],
    );
    feed.db.exec(
        "ALTER TABLE users ADD n numeric(3) NOT NULL DEFAULT 5; INSERT INTO users VALUES (1)",
    );
    let records: Vec<serde_json::Value> =
        feed.read("s", &[]).iter().map(|it| it.parse().unwrap()).collect();
    let (schema, relation) = (&records[1], &records[2]);
    assert_eq!(schema["after"]["columns"], relation["columns"]);
    assert_eq!([0, 3].map(|at| relation["columns"][at]["type"].clone()), ["text", "numeric"]);
    assert_eq!(schema["stale"], true);
}
