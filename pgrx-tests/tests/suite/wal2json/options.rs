//! Options that are refused, and those that came after the oracle's release.

use walgate_tests::Lsn;

use super::{NO_TRANSACTIONS, V1, V2, members, recorded, v1, v2};

#[test]
fn a_bad_option_is_refused_by_name_and_nothing_is_consumed() {
    let (_cluster, db) = recorded("CREATE TABLE t (id int)", "INSERT INTO t VALUES (1)");
    for option in [
        "format-version=3",
        "format-version=0",
        "format-version=two",
        "include-pk=maybe",
        "include-unchanged-toast=on",
        "add-tables=t",
        "add-tables=public.t,",
        "filter-tables=public.two words",
        "filter-origins=upstream",
        "filter-origins=65536",
        "actions=upsert",
        "stream-changes=on",
        "max-value-size=1kB",
    ] {
        let error = db.get_error("s", &["format=wal2json", option]);
        let (name, value) = option.split_once('=').unwrap();
        assert_eq!(error.code, "22023", "{option}: {error:?}");
        assert!(error.message.contains(name) && error.message.contains(value), "{error:?}");
        assert!(!error.hint.is_empty(), "{error:?}");
    }
    assert_eq!(db.get_error("s", &["format=json", "include-pk"]).code, "22023");
    assert_eq!(v2(&db, &[]).len(), 1);
}

#[test]
fn values_are_read_however_they_are_typed() {
    let (cluster, db) = recorded("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)");
    let clean = v2(&db, &["include-pk=true", "add-tables=public.t,public.u"]);
    let typed = [
        "format-version",
        "include-transaction=False",
        "include-pk",
        "add-tables= public.t , public.u ",
        "actions=INSERT, Delete",
    ];
    let mut client = cluster.replication();
    client.start("s", Lsn(0), &typed).unwrap();
    assert_eq!([client.data().text()], &clean[..]);
}

#[test]
fn numbers_can_be_strings_including_those_that_are_not_finite() {
    let (_cluster, db) = recorded(
        "CREATE TABLE t (i int8 PRIMARY KEY, o oid, f float4, d float8, n numeric, z int2, b bool)",
        "INSERT INTO t VALUES (9007199254740993, 7, 'NaN', '-Infinity', 1.50, NULL, true);
         DELETE FROM t;",
    );
    let option = ["numeric-data-types-as-string"];
    let records = v1(&db, &option);
    let values = r#""columnvalues":["9007199254740993","7","NaN","-Infinity","1.50",null,true]"#;
    assert!(records[0].contains(values), "{records:?}");
    assert!(records[1].contains(r#""keyvalues":["9007199254740993"]"#), "{records:?}");
    assert!(v2(&db, &option)[0].contains(r#"{"name":"f","type":"real","value":"NaN"}"#));
}

#[test]
fn under_partition_root_the_table_lists_match_the_top_level_table() {
    let (_cluster, db) = recorded(
        "CREATE TABLE top (id int) PARTITION BY LIST (id);
         CREATE TABLE mid PARTITION OF top DEFAULT PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF mid DEFAULT;",
        "INSERT INTO top VALUES (1); TRUNCATE leaf; TRUNCATE top;",
    );
    let tables = |options: &[&str]| members(&v2(&db, options), "table").concat();
    assert_eq!(tables(&["add-tables=public.top"]), r#""top""#);
    assert_eq!(tables(&["partition-root", "add-tables=public.top"]), r#""top""leaf""top""#);
    assert_eq!(tables(&["partition-root", "add-tables=public.leaf"]), "");
    assert_eq!(tables(&["partition-root", "filter-tables=public.top"]), "");
    assert!(v1(&db, &["partition-root"])[0].contains(r#""table":"top""#));
}

#[test]
fn a_partitions_key_is_not_shown_as_its_top_level_tables() {
    let (_cluster, db) = recorded(
        "CREATE TABLE top (id int, part int) PARTITION BY LIST (part);
         CREATE TABLE own PARTITION OF top (PRIMARY KEY (id)) FOR VALUES IN (1);
         CREATE TABLE whole PARTITION OF top (PRIMARY KEY (id, part)) DEFAULT;",
        "INSERT INTO top VALUES (1, 1), (1, 2);",
    );
    let has_keys = |options: &[&str]| {
        Vec::from_iter(v2(&db, options).iter().map(|it| it.contains(r#""pk":[{"#)))
    };
    assert_eq!(has_keys(&["include-pk", NO_TRANSACTIONS]), [true, true]);
    assert_eq!(has_keys(&["include-pk", NO_TRANSACTIONS, "partition-root"]), [false, true]);
}

#[test]
fn empty_transactions_are_sent_unless_that_is_turned_off() {
    let (_cluster, db) = recorded(
        "CREATE TABLE t (id int); CREATE TABLE other (id int);",
        "CREATE TABLE ddl (); INSERT INTO other VALUES (1); UPDATE other SET id = 2;
         TRUNCATE t; INSERT INTO t VALUES (1);",
    );
    let count = |options: &[&str]| db.peek("s", &[&["add-tables=*.t"], options].concat()).len();
    assert_eq!([count(&[V1]), count(&[V2]), count(&[V2, NO_TRANSACTIONS])], [5, 12, 2]);
    for off in ["include-empty-transaction=off", "skip-empty-xacts"] {
        let counts = [count(&[V1, off]), count(&[V1, off, "write-in-chunks"]), count(&[V2, off])];
        assert_eq!(counts, [1, 3, 6]);
    }
}

/// Not compared with wal2json, which takes some such lists and refuses others.
#[test]
fn a_backslash_at_the_end_of_a_table_list_is_dropped() {
    let (_cluster, db) = recorded(
        "CREATE TABLE ui (id int); CREATE TABLE other (id int);",
        "INSERT INTO ui VALUES (1); INSERT INTO other VALUES (1);",
    );
    let tables = |option: &str| members(&v2(&db, &[option]), "table").concat();
    assert_eq!(tables(r"add-tables=public.ui\"), r#""ui""#);
    assert_eq!(tables(r"filter-tables=public.ui\"), r#""other""#);
    assert_eq!(tables(r"add-tables=public.ui\\"), "");
}
