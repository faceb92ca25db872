//! The shape of each record, spelled out.

use walgate_tests::Lsn;

use super::{V1, V2, members, recorded, v1, v2};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v varchar(9) DEFAULT 'x')";
const CHANGES: &str = "BEGIN;
    INSERT INTO t VALUES (1, NULL); UPDATE t SET id = 2, v = 'b'; DELETE FROM t; TRUNCATE t;
    SELECT pg_logical_emit_message(true, 'p', 'hello');
    COMMIT;";

#[test]
fn version_1_is_a_document_for_each_transaction_whole_or_in_chunks() {
    let (_cluster, db) = recorded(TABLE, CHANGES);
    let chunks = [
        r#"{"change":["#,
        r#"{"kind":"insert","schema":"public","table":"t","columnnames":["id","v"],"columntypes":["integer","character varying(9)"],"columnvalues":[1,null]}"#,
        r#",{"kind":"update","schema":"public","table":"t","columnnames":["id","v"],"columntypes":["integer","character varying(9)"],"columnvalues":[2,"b"],"oldkeys":{"keynames":["id"],"keytypes":["integer"],"keyvalues":[1]}}"#,
        r#",{"kind":"delete","schema":"public","table":"t","oldkeys":{"keynames":["id"],"keytypes":["integer"],"keyvalues":[2]}}"#,
        r#",{"kind":"message","transactional":true,"prefix":"p","content":"hello"}"#,
        "]}",
    ];
    assert_eq!(db.peek("s", &["format=wal2json", "write-in-chunks"]), chunks);
    assert_eq!(db.peek("s", &["format=wal2json"]), [chunks.concat()]);

    let details = ["include-pk", "include-not-null", "include-default", "include-typmod=off"];
    let pretty = r#"{
	"change": [
		{
			"kind": "insert",
			"schema": "public",
			"table": "t",
			"columnnames": ["id", "v"],
			"columntypes": ["int4", "varchar"],
			"columnoptionals": [false, true],
			"columndefaults": [null, "'x'::character varying"],
			"columnvalues": [1, null],
			"pk": {
				"pknames": ["id"],
				"pktypes": ["int4"]
			}
		}
	]
}"#;
    let only_insert = ["pretty-print", "actions=insert", "filter-msg-prefixes=p"];
    assert_eq!(v1(&db, &[&details[..], &only_insert].concat()), [pretty]);
}

#[test]
fn a_message_outside_a_transaction_owes_no_comma_to_the_one_before() {
    let changes = "INSERT INTO t VALUES (1), (2); SELECT pg_logical_emit_message(false, 'p', 'x');
        DELETE FROM t;";
    let (_cluster, db) = recorded(TABLE, changes);
    let message =
        r#"{"change":[{"kind":"message","transactional":false,"prefix":"p","content":"x"}]}"#;
    for options in [&[V1][..], &[V1, "write-in-chunks"]] {
        let records = db.peek("s", options);
        assert!(records.contains(&message.into()), "{records:?}");
    }
}

#[test]
fn version_2_is_a_record_for_each_change() {
    let (_cluster, db) = recorded(TABLE, CHANGES);
    assert_eq!(
        db.peek("s", &[V2]),
        [
            r#"{"action":"B"}"#,
            r#"{"action":"I","schema":"public","table":"t","columns":[{"name":"id","type":"integer","value":1},{"name":"v","type":"character varying(9)","value":null}]}"#,
            r#"{"action":"U","schema":"public","table":"t","columns":[{"name":"id","type":"integer","value":2},{"name":"v","type":"character varying(9)","value":"b"}],"identity":[{"name":"id","type":"integer","value":1}]}"#,
            r#"{"action":"D","schema":"public","table":"t","identity":[{"name":"id","type":"integer","value":2}]}"#,
            r#"{"action":"T","schema":"public","table":"t"}"#,
            r#"{"action":"M","transactional":true,"prefix":"p","content":"hello"}"#,
            r#"{"action":"C"}"#,
        ]
    );
    let details = [
        "include-schemas=off",
        "include-types=off",
        "include-type-oids",
        "include-not-null",
        "include-column-positions",
        "include-default",
        "include-pk",
    ];
    assert_eq!(
        v2(&db, &details)[0],
        r#"{"action":"I","table":"t","columns":[{"name":"id","typeoid":23,"value":1,"optional":false,"position":1,"default":null},{"name":"v","typeoid":1043,"value":null,"optional":true,"position":2,"default":"'x'::character varying"}],"pk":[{"name":"id","typeoid":23}]}"#
    );
}

#[test]
fn nextlsn_is_where_a_stream_resumes_with_no_repeat() {
    let (cluster, db) = recorded(TABLE, "INSERT INTO t VALUES (1); INSERT INTO t VALUES (2);");
    for version in [V1, V2] {
        let options = [version, "include-lsn"];
        let all = db.peek("s", &options);
        let next: Lsn = members(&all, "nextlsn")[0].trim_matches('"').parse().unwrap();
        let mut client = cluster.replication();
        client.start("s", next, &options).unwrap();
        let resumed: Vec<_> = client.data_until(db.flush_lsn()).iter().map(|r| r.text()).collect();
        assert_eq!(resumed, all[all.len() / 2..]);
        drop(client);
        db.wait_for_free_slot("s");
    }
}

#[test]
fn a_prepared_transaction_is_sent_at_its_commit_even_by_a_two_phase_slot() {
    let (_cluster, db) = recorded(TABLE, "");
    db.create_two_phase_slot("two", "walgate");
    db.exec("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'");
    assert_eq!(db.get("two", &[V2]), [""; 0]);
    db.exec("COMMIT PREPARED 'p'");
    assert_eq!(members(&db.get("two", &[V2]), "action"), [r#""B""#, r#""I""#, r#""C""#]);
}

#[test]
fn a_default_follows_the_renaming_of_what_it_names() {
    let (_cluster, db) = recorded(
        "CREATE FUNCTION f() RETURNS int RETURN 1; CREATE TABLE t (a serial, b int DEFAULT f());",
        "INSERT INTO t DEFAULT VALUES; ALTER SEQUENCE t_a_seq RENAME TO renamed;
         INSERT INTO t DEFAULT VALUES; ALTER FUNCTION f RENAME TO g;
         INSERT INTO t DEFAULT VALUES;",
    );
    let records = v1(&db, &["include-default"]);
    let defaults = [
        r#"["nextval('t_a_seq'::regclass)","f()"]"#,
        r#"["nextval('renamed'::regclass)","f()"]"#,
        r#"["nextval('renamed'::regclass)","g()"]"#,
    ];
    assert_eq!(records.len(), defaults.len());
    for (record, defaults) in records.iter().zip(defaults) {
        assert!(record.contains(defaults), "{record}");
    }
}
