//! `tables`, `exclude-tables`, `actions`, message prefixes and `partition-root`.

use serde_json::json;

use super::{JSON, OWN_FORMATS, Source, TEXT, WAL2JSON_2, insert};

const PARTITIONS: &str = "
    CREATE SCHEMA parts;
    CREATE TABLE orders (id int, mark text) PARTITION BY RANGE (id);
    CREATE TABLE parts.low PARTITION OF orders FOR VALUES FROM (0) TO (10);
    CREATE TABLE parts.high PARTITION OF orders FOR VALUES FROM (10) TO (30) PARTITION BY RANGE (id);
    CREATE TABLE parts.teens (mark text, id int PRIMARY KEY);
    ALTER TABLE parts.high ATTACH PARTITION parts.teens FOR VALUES FROM (10) TO (20)";

#[test]
fn tables_are_named_as_in_sql_with_wildcards() {
    let source = Source::start(
        r#"CREATE SCHEMA sales; CREATE TABLE sales.t (mark text); CREATE TABLE sales.t_log (mark text);
           CREATE TABLE "T" (mark text); CREATE TABLE "a.b, ""*""" (mark text)"#,
    );
    source.db.exec(
        r#"INSERT INTO t VALUES ('<<public>>'); INSERT INTO sales.t VALUES ('<<sales>>');
           INSERT INTO sales.t_log VALUES ('<<log>>'); INSERT INTO "T" VALUES ('<<upper>>');
           INSERT INTO "a.b, ""*""" VALUES ('<<odd>>')"#,
    );
    source.expect(OWN_FORMATS, &["tables=t"], "public sales");
    source.expect(OWN_FORMATS, &["exclude-tables=sales.*"], "public upper odd");
    source.expect(OWN_FORMATS, &["tables=sales.*", "exclude-tables=*_log"], "sales");
    for (filter, expected) in [
        ("tables= PUBLIC.T , Sales.T_Log ", "public log"),
        (r#"tables="T""#, "upper"),
        (r#"tables=public."a.b, ""*""""#, "odd"),
        ("tables=*.t*", "public sales log"),
        ("exclude-tables=*", ""),
    ] {
        source.expect(&[TEXT], &[filter], expected);
    }
    assert_eq!(source.db.notices(), []);

    source.expect(&[TEXT], &["tables=sales.t,sales.typo"], "sales");
    let warnings = source.db.notices();
    assert!(matches!(&warnings[..], [it] if it.message.contains("sales.typo")), "{warnings:?}");
    for malformed in ["tables=", "tables=a,,b", "tables=a b", "tables=\"a", "exclude-tables=a.b.c"]
    {
        assert_eq!(source.db.get_error("s", &[malformed]).code, "22023", "{malformed}");
    }
}

#[test]
fn a_table_covers_its_partitions_and_children() {
    let source = Source::start(&format!(
        "{PARTITIONS}; CREATE TABLE other (); CREATE TABLE child () INHERITS (other, t);
         CREATE TABLE grandchild () INHERITS (child)"
    ));
    source.db.exec(
        "INSERT INTO orders VALUES (1, '<<low>>'), (11, '<<teen>>');
         INSERT INTO t VALUES ('<<parent>>'); INSERT INTO grandchild VALUES ('<<grandchild>>')",
    );
    source.expect(OWN_FORMATS, &["tables=public.orders"], "low teen");
    source.expect(OWN_FORMATS, &["tables=t"], "parent grandchild");
    source.expect(&[TEXT], &["tables=high,other"], "teen grandchild");
    source.expect(&[TEXT], &["tables=orders,t", "exclude-tables=high,child"], "low parent");
    source.expect(&[TEXT], &["tables=teens", "exclude-tables=orders"], "");
    source.expect(&[TEXT], &["tables=teens", "partition-root"], "teen");
}

#[test]
fn tables_go_by_the_names_and_parents_that_they_had() {
    let source =
        Source::start(&format!("{PARTITIONS}; CREATE SCHEMA a; CREATE TABLE a.x (mark text)"));
    source.cluster.psql(
        "INSERT INTO a.x VALUES ('<<ax>>');
         BEGIN; ALTER TABLE a.x RENAME TO y; INSERT INTO a.y VALUES ('<<ay>>');
         ALTER SCHEMA a RENAME TO b; INSERT INTO b.y VALUES ('<<by>>'); COMMIT;
         ALTER TABLE b.y INHERIT t; INSERT INTO b.y VALUES ('<<adopted>>');
         ALTER TABLE b.y NO INHERIT t; INSERT INTO b.y VALUES ('<<disowned>>');
         DROP SCHEMA b CASCADE;

         INSERT INTO parts.teens VALUES ('<<attached>>', 11);
         ALTER TABLE orders DETACH PARTITION parts.high;
         INSERT INTO parts.teens VALUES ('<<detached>>', 12);
         ALTER TABLE orders ATTACH PARTITION parts.high FOR VALUES FROM (10) TO (30);
         INSERT INTO parts.teens VALUES ('<<back>>', 13);
         ALTER TABLE orders RENAME TO archive;
         INSERT INTO parts.teens VALUES ('<<archived>>', 14);",
    );
    source.expect(OWN_FORMATS, &["tables=a.*"], "ax ay");
    source.expect(OWN_FORMATS, &["tables=orders"], "attached back");
    source.expect(&[TEXT], &["tables=y"], "ay by adopted disowned");
    source.expect(&[TEXT], &["tables=t,archive"], "adopted archived");
    let rooted = source.json_changes(JSON, &["tables=teens", "partition-root"]);
    let names: Vec<_> = rooted.iter().map(|change| &change["table"]).collect();
    assert_eq!(names, ["orders", "high", "orders", "archive"]);
}

#[test]
fn partition_root_renames_rows_but_not_a_partitions_truncation() {
    let source = Source::start(&format!("DROP PUBLICATION everything; {PARTITIONS}"));
    source.cluster.psql(
        "INSERT INTO orders VALUES (11, 'a'); DELETE FROM parts.teens;
         TRUNCATE parts.low; TRUNCATE parts.high; TRUNCATE orders;",
    );
    assert_eq!(
        source.text_changes(&["partition-root"]),
        [
            "table public.orders: INSERT: id[integer]:11 mark[text]:'a'",
            "table public.orders: DELETE: id[integer]:11",
            "table parts.low: TRUNCATE: (no-flags)",
            "table parts.high, parts.teens: TRUNCATE: (no-flags)",
            "table public.orders: TRUNCATE: (no-flags)",
        ]
    );

    let changes = source.json_changes(JSON, &["partition-root"]);
    assert_eq!((&changes[0]["schema"], &changes[0]["table"]), (&json!("public"), &json!("orders")));
    assert_eq!((&changes[1]["table"], &changes[1]["key"]), (&json!("orders"), &json!({"id": 11})));
    let root = json!({"schema": "public", "table": "orders"});
    assert_eq!(changes[2]["tables"], json!([{"schema": "parts", "table": "low", "root": root}]));
    assert_eq!(changes[4]["tables"], json!([root]));

    let changes = source.json_changes(WAL2JSON_2, &["partition-root"]);
    let names: Vec<_> = changes.iter().map(|change| &change["table"]).collect();
    assert_eq!(names, ["orders", "orders", "low", "high", "teens", "orders"]);
}

#[test]
fn actions_and_tables_choose_among_changes_and_truncations() {
    let source = Source::start("ALTER TABLE t REPLICA IDENTITY FULL; CREATE TABLE u (mark text)");
    source.cluster.psql(
        "INSERT INTO t VALUES ('<<a>>'); UPDATE t SET mark = '<<b>>'; DELETE FROM t; TRUNCATE t, u;",
    );
    source.expect(OWN_FORMATS, &["actions=insert"], "a");
    source.expect(OWN_FORMATS, &["actions= Delete , INSERT"], "a b");
    source.expect(OWN_FORMATS, &["actions=truncate"], "");
    assert_eq!(source.text_changes(&["actions=update"]).len(), 1);
    assert_eq!(
        source.text_changes(&["actions=truncate", "exclude-tables=t"]),
        ["table public.u: TRUNCATE: (no-flags)"]
    );
    let truncated = source.json_changes(JSON, &["tables=u"]);
    assert_eq!(truncated[0]["tables"], json!([{"schema": "public", "table": "u"}]));
    assert_eq!(source.json_changes(WAL2JSON_2, &["tables=u"]).len(), 1);
    assert_eq!(source.db.get_error("s", &["actions=insert,upsert"]).code, "22023");

    let nothing = ["tables=u", "actions=insert"];
    for format in OWN_FORMATS {
        let records = |skips| source.db.peek("s", &[format, &nothing[..], &[skips]].concat());
        assert_eq!(records("skip-empty-xacts=on"), [""; 0], "{format:?}");
        assert!(records("skip-empty-xacts=off").len() >= 4, "{format:?}");
    }
}

#[test]
fn messages_are_chosen_by_their_whole_prefix() {
    let source = Source::start("");
    source.db.exec(&format!(
        "SELECT pg_logical_emit_message(false, 'audit', '<<audit>>');
         SELECT pg_logical_emit_message(true, 'outbox', '<<outbox>>');
         SELECT pg_logical_emit_message(true, 'outbox2', '<<longer>>');
         SELECT pg_logical_emit_message(true, 'a,b', '<<comma>>'); {}",
        insert("row")
    ));
    source.expect(OWN_FORMATS, &["add-msg-prefixes=outbox , audit"], "audit outbox row");
    source.expect(&[TEXT, JSON], &[r"add-msg-prefixes=a\,b"], "comma row");
    source.expect(OWN_FORMATS, &["filter-msg-prefixes=audit,outbox"], "longer comma row");
    let both = ["add-msg-prefixes=audit,outbox", "filter-msg-prefixes=outbox"];
    source.expect(OWN_FORMATS, &both, "audit row");
    source.expect(&[TEXT, JSON], &["exclude-tables=*"], "audit outbox longer comma");
}

#[test]
fn a_list_of_five_thousand_names_is_honoured() {
    let source = Source::start("CREATE TABLE t4999 (mark text); CREATE TABLE t5000 (mark text)");
    source.db.exec("INSERT INTO t4999 VALUES ('<<listed>>'); INSERT INTO t5000 VALUES ('<<not>>')");
    let names: Vec<_> = (0..5000).map(|n| format!("public.t{n}")).collect();
    source.expect(&[TEXT], &[&format!("tables={}", names.join(","))], "listed");
    let warnings = source.db.notices();
    assert!(matches!(&warnings[..], [it] if it.message.len() < 500), "{warnings:?}");
    source.expect(&[JSON], &[&format!("exclude-tables={}", names.join(","))], "not");
}
