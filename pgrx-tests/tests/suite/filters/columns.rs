//! `columns` and `exclude-columns`.

use serde_json::json;
use walgate_tests::Options;

use super::{JSON, OWN_FORMATS, Source, TEXT, marks};

/// Each format with all that makes it say more about a column.
const TALKATIVE_FORMATS: &[Options] = &[
    &["format=text"],
    &["format=json", "include-relations", "max-value-size=100"],
    &["format=json"],
    &["format-version=1", "include-pk", "include-default", "include-not-null"],
    &["format-version=2", "include-pk", "include-default", "include-column-positions"],
];

#[test]
fn an_excluded_column_appears_nowhere() {
    let source = Source::start(
        "DROP PUBLICATION everything;
         CREATE TABLE keyed (secret text, id int, mark text, PRIMARY KEY (id, secret));
         CREATE TABLE whole (id int PRIMARY KEY, secret text DEFAULT 'classified', mark text);
         ALTER TABLE whole REPLICA IDENTITY FULL;
         CREATE TABLE indexed (id int, secret text NOT NULL UNIQUE, mark text);
         ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_secret_key;
         CREATE TABLE toasted (id int PRIMARY KEY, mark text, secret text);
         ALTER TABLE toasted ALTER secret SET STORAGE EXTERNAL;
         CREATE TABLE parted (id int, mark text, secret text) PARTITION BY LIST (id);
         CREATE TABLE part (gone int, secret text, mark text, id int);
         ALTER TABLE part DROP gone, REPLICA IDENTITY FULL;
         ALTER TABLE parted ATTACH PARTITION part DEFAULT;
         CREATE TABLE parent (id int, mark text, secret text);
         CREATE TABLE child (secret text, mark text, id int PRIMARY KEY);
         ALTER TABLE child INHERIT parent",
    );
    let written = ["keyed", "whole", "indexed", "toasted", "parted", "child"];
    for table in written {
        let length = if table == "toasted" { 1000 } else { 1 };
        source.db.exec(&format!(
            "INSERT INTO {table} (id, mark, secret) VALUES (1, '<<{table}>>', repeat('classified', {length}));
             UPDATE {table} SET id = 2; UPDATE {table} SET secret = 'classified too'; DELETE FROM {table}"
        ));
    }
    let named = ["keyed", "whole", "indexed", "toasted", "parted", "parent"];
    let excluded = format!("exclude-columns={}", named.map(|it| format!("{it}.secret")).join(","));
    for format in TALKATIVE_FORMATS {
        let everything = source.db.peek("s", format).concat();
        assert!(everything.contains("secret") && everything.contains("classified"));
        for filter in [
            &[&excluded[..]][..],
            &[&excluded, "partition-root"],
            &["exclude-columns=*.sec*"],
            &["columns=*.id,*.mark"],
        ] {
            let records = source.db.peek("s", &[format, filter].concat());
            let mut seen = marks(&records);
            seen.dedup();
            assert_eq!(seen, written, "{format:?} with {filter:?}");
            for record in records {
                let leaks = record.contains("secret") || record.contains("classified");
                assert!(!leaks, "{format:?} with {filter:?}: {record}");
                if format != &TEXT {
                    serde_json::from_str::<serde_json::Value>(&record).expect(&record);
                }
            }
        }
    }
}

#[test]
fn columns_restricts_the_tables_that_it_names() {
    let source = Source::start(r#"CREATE TABLE people (a text, "B" text, c text)"#);
    source.db.exec(
        "INSERT INTO people VALUES ('<<a>>', '<<b>>', '<<c>>'); INSERT INTO t VALUES ('<<t>>')",
    );
    source.expect(OWN_FORMATS, &[r#"columns=public.people.C, people."B""#], "b c t");
    source.expect(OWN_FORMATS, &["columns=people.*", "exclude-columns=people.a"], "b c t");
    source.expect(OWN_FORMATS, &["exclude-columns=people.*"], "t");
    assert_eq!(source.json_changes(JSON, &["exclude-columns=people.*"])[0]["new"], json!({}));

    for option in ["columns", "exclude-columns"] {
        for wrong in ["people.b", "nobody.a", "sales.people.a", "people.ctid", "a"] {
            let error = source.db.get_error("s", &[&format!("{option}={wrong}")]);
            assert_eq!(error.code, "22023");
            assert!(error.message.contains(option) && error.message.contains(wrong), "{error:?}");
        }
    }
    source.expect(&[TEXT], &[], "a b c t");
}

#[test]
fn a_column_that_is_renamed_into_a_list_is_excluded_or_held() {
    let source = Source::start("CREATE TABLE people (a text, b text)");
    source.cluster.psql(
        "INSERT INTO people VALUES ('<<a1>>', '<<b1>>');
         ALTER TABLE people RENAME a TO c; ALTER TABLE people RENAME b TO a;
         INSERT INTO people VALUES ('<<c2>>', '<<a2>>');
         ALTER TABLE people DROP a, ADD d text, ADD a text;
         INSERT INTO people VALUES ('<<c3>>', '<<d3>>', '<<a3>>');",
    );
    source.expect(OWN_FORMATS, &["exclude-columns=people.a"], "b1 d3");
    assert!(source.db.get_error("s", &["columns=people.a"]).message.contains("hold-copies"));
    source.expect(OWN_FORMATS, &["columns=people.a", "hold-copies=off"], "a1 a2 a3");
}
