//! `include-schema-changes`.

use serde_json::Value;
use walgate_tests::{Lsn, Options, Session};

use super::{parsed, start};

const SCHEMA: &[&str] = &["include-schema-changes"];
const TABLES: &str = "
    CREATE SCHEMA app; CREATE TYPE app.mood AS ENUM ('calm'); CREATE TYPE pair AS (x int); CREATE DOMAIN moods AS app.mood[];
    CREATE TABLE app.t (id int PRIMARY KEY, v varchar(5)); INSERT INTO app.t VALUES (1, 'a');
    CREATE TABLE u (m moods, p pair)";

fn shape(shape: &Value) -> String {
    let column = |it: &Value| {
        let fill = it.get("fill").map_or(String::new(), |fill| format!("={fill}"));
        format!(
            "{}{}{fill}",
            it["name"].as_str().unwrap(),
            if it["key"] == true { "*" } else { "" }
        )
    };
    match shape["columns"].as_array() {
        Some(columns) => format!(
            "{}.{}({})",
            shape["schema"],
            shape["table"],
            Vec::from_iter(columns.iter().map(column)).join(" ")
        )
        .replace('"', ""),
        None => "-".into(),
    }
}

/// Each schema record as `before>after`, with `!` if it is stale, and each row as its `op`.
fn outline(records: &[Value]) -> String {
    let brief = |record: &Value| match record["op"].as_str().unwrap() {
        "schema" => Some(format!(
            "{}>{}{}",
            shape(&record["before"]),
            shape(&record["after"]),
            if record["stale"] == true { "!" } else { "" }
        )),
        op @ ("insert" | "update" | "delete" | "truncate") => Some(op.into()),
        _ => None,
    };
    Vec::from_iter(records.iter().filter_map(brief)).join(", ").replace("public.", "")
}

/// Checks each migration from the same start.
fn check(tables: &str, options: Options, cases: &[(&str, &str)]) {
    let (cluster, db) = start(&[], tables, &[SCHEMA, options].concat());
    for (sql, expected) in cases {
        db.exec(&format!(
            "DROP SCHEMA IF EXISTS public, app, renamed CASCADE; CREATE SCHEMA public; {tables}"
        ));
        db.get("s", &[]);
        cluster.psql(sql);
        assert_eq!(outline(&parsed(db.get("s", &[]))), *expected, "{sql}");
    }
}

#[test]
fn each_kind_of_migration_gives_its_record() {
    check(TABLES, &[], &[
        ("ALTER TABLE app.t ADD n numeric DEFAULT 1.50, ADD z text", "app.t(id* v)>app.t(id* v n=1.5 z=null)"),
        ("ALTER TABLE app.t ADD m app.mood[] DEFAULT '{calm}'", "app.t(id* v)>app.t(id* v m=[calm])"),
        ("ALTER TABLE app.t ADD n float DEFAULT random()", "app.t(id* v)>app.t(id* v n)!"),
        ("ALTER TABLE app.t RENAME v TO w", "app.t(id* v)>app.t(id* w)"),
        ("ALTER TABLE app.t DROP v", "app.t(id* v)>app.t(id*)"),
        ("ALTER TABLE app.t ALTER v TYPE text", "app.t(id* v)>app.t(id* v)"),
        ("ALTER TABLE app.t ALTER v SET DEFAULT 'x'", "app.t(id* v)>app.t(id* v)"),
        ("ALTER TABLE app.t ALTER v TYPE varchar(5) USING 'b'", "app.t(id* v)>app.t(id* v)!"),
        ("ALTER TABLE app.t DROP CONSTRAINT t_pkey", "app.t(id* v)>app.t(id v)"),
        ("DROP TABLE app.t", "app.t(id* v)>-"),
        ("CREATE TABLE c AS SELECT 1 a", "->c(a), insert"),
        ("ALTER TABLE app.t SET UNLOGGED; ALTER TABLE app.t SET LOGGED", "app.t(id* v)>-, ->app.t(id* v)!"),
        ("ALTER SCHEMA app RENAME TO renamed", "app.t(id* v)>renamed.t(id* v)"),
        ("ALTER DOMAIN moods RENAME TO tempers", "u(m p)>u(m p)"),
        ("ALTER TYPE app.mood RENAME VALUE 'calm' TO 'still'", "u(m p)>u(m p)!"),
        ("ALTER TYPE pair ADD ATTRIBUTE y int", "u(m p)>u(m p)!"),
        ("DROP SCHEMA app CASCADE", "app.t(id* v)>-, u(m p)>u(p)"),
        ("ALTER TABLE app.t ADD n int DEFAULT 1; VACUUM FULL app.t", "app.t(id* v)>app.t(id* v n=1)"),
        (
            "CREATE INDEX ON app.t (v); GRANT ALL ON app.t TO PUBLIC; ANALYZE; CLUSTER app.t USING t_pkey; CREATE TEMP TABLE x (a int);
             ALTER TYPE app.mood ADD VALUE 'new'; CREATE VIEW w AS TABLE u; CREATE MATERIALIZED VIEW mv AS SELECT 1; TRUNCATE u",
            "truncate",
        ),
        (
            "BEGIN; INSERT INTO app.t VALUES (2); ALTER TABLE app.t ADD a int; UPDATE app.t SET a = 1 WHERE id = 1;
             SAVEPOINT s; ALTER TABLE app.t DROP v; DROP TABLE u; DELETE FROM app.t; ROLLBACK TO s;
             ALTER TABLE app.t RENAME TO old; CREATE TABLE app.t (b int); INSERT INTO app.t VALUES (1); DROP TABLE app.old; COMMIT",
            "insert, app.t(id* v)>app.t(id* v a=null), update, app.t(id* v a)>app.old(id* v a), ->app.t(b), insert, app.old(id* v a)>-",
        ),
    ]);
}

#[test]
fn an_excluded_table_or_column_never_appears() {
    check(
        TABLES,
        &["exclude-tables=u", "exclude-columns=*.v, *.secret"],
        &[
            ("ALTER TABLE u ADD n int; DROP TABLE u", ""),
            (
                "ALTER TABLE app.t ADD secret text DEFAULT 'hush'; ALTER TABLE app.t RENAME v TO w; ALTER TABLE app.t ALTER w TYPE int USING 1",
                "",
            ),
            ("ALTER TABLE app.t ADD n int", "app.t(id*)>app.t(id* n=null)"),
            ("ALTER TABLE u RENAME TO seen; ALTER TABLE app.t RENAME TO u", "app.t(id*)>-"),
        ],
    );
}

#[test]
fn a_migration_that_changes_what_a_rule_selects_or_gives_is_stale() {
    let function = |name: &str, body: &str| {
        format!(
            "CREATE OR REPLACE FUNCTION {name}(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN {body}; END';"
        )
    };
    let [inner, other] = [function("inner_one", "n"), function("inner_one", "-n")];
    let tables = format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, v text, free int); CREATE TABLE m (id int, n int, v int);
         CREATE TABLE loose (id int NOT NULL, n int, v text, free int); {inner} {}",
        function("outer_one", "inner_one(n)")
    );
    let (t, m) = ("t(id* v free)>t(id* v free)!", "m(id v)>m(id v)!");
    check(
        &tables,
        &[
            "where=t: outer_one(n) > 0 AND v > 'a'",
            "replace=m.v: n + 1",
            "exclude-columns=*.n",
            "hold-copies=off",
        ],
        &[
            ("ALTER TABLE t ALTER n TYPE int USING -n", t),
            ("ALTER TABLE m ALTER n TYPE int USING -n", m),
            ("ALTER TABLE m DROP n, ADD n int", m),
            ("ALTER TABLE t ALTER v TYPE text COLLATE \"POSIX\"", t),
            (&other, t),
            (
                &format!("BEGIN; {other} INSERT INTO t VALUES (1, -1, 'b'); {inner} COMMIT"),
                &format!("{t}, insert, {t}"),
            ),
            ("ALTER TABLE loose INHERIT t", "loose(id v free)>loose(id v free)!"),
            ("ALTER TABLE loose ALTER n TYPE int USING -n", ""),
            (
                &format!(
                    "{inner} {} GRANT ALL ON FUNCTION inner_one TO postgres",
                    function("unused", "1")
                ),
                "",
            ),
            ("ALTER TABLE t ALTER n SET DEFAULT 1, DROP free", "t(id* v free)>t(id* v)"),
        ],
    );
    check(
        &tables,
        &["shard=1/2"],
        &[
            ("ALTER TABLE m ADD PRIMARY KEY (id)", "m(id n v)>m(id* n v)!"),
            (
                "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id); ALTER TABLE t REPLICA IDENTITY FULL",
                "t(id* n v free)>t(id* n v free)",
            ),
        ],
    );
}

#[test]
fn a_table_comes_and_goes_with_the_parent_that_is_listed() {
    let tables = "CREATE TABLE listed (id int); CREATE TABLE child () INHERITS (listed); CREATE TABLE loose (id int)";
    check(
        tables,
        &["tables=listed"],
        &[
            ("ALTER TABLE loose INHERIT listed", "->loose(id)!"),
            ("ALTER TABLE listed RENAME TO other", "listed(id)>-, child(id)>-"),
        ],
    );
    let tables = "CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE listed PARTITION OF p DEFAULT";
    check(
        tables,
        &["exclude-columns=masked*.id", "partition-root"],
        &[("ALTER TABLE listed RENAME TO masked", "p(id)>p(id)!")],
    );
    check(
        tables,
        &["tables=listed", "partition-root"],
        &[("ALTER TABLE p ADD n int", "p(id)>p(id n=null)")],
    );
}

#[test]
fn a_fill_of_json_null_is_told_from_none() {
    let (_cluster, db) = start(&[], "CREATE TABLE t (); CREATE DOMAIN document AS json", SCHEMA);
    db.exec("ALTER TABLE t ADD a jsonb DEFAULT 'null', ADD b jsonb, ADD c document DEFAULT ' null', ADD d text DEFAULT 'null'");
    let records = parsed(db.get("s", &[]));
    let flags =
        [0, 1, 2, 3].map(|at| records[1]["after"]["columns"][at]["fill_is_json_null"] == true);
    assert_eq!(flags, [true, false, true, false]);
}

#[test]
fn under_partition_root_only_the_top_level_table_has_records() {
    let tables = "CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE loose (id int)";
    check(
        tables,
        &["partition-root"],
        &[
            ("CREATE TABLE p2 PARTITION OF p DEFAULT; ALTER TABLE p1 RENAME TO first", ""),
            (
                "BEGIN; ALTER TABLE p ADD n int DEFAULT 7; INSERT INTO p VALUES (1); COMMIT",
                "p(id)>p(id n=7), insert",
            ),
            ("ALTER TABLE p ADD n serial", "p(id)>p(id n)!"),
            ("ALTER TABLE p ATTACH PARTITION loose DEFAULT", "loose(id)>-, p(id)>p(id)!"),
            ("ALTER TABLE p DETACH PARTITION p1", "p(id)>p(id)!, ->p1(id)!"),
            ("DROP TABLE p1", "p(id)>p(id)!"),
            ("TRUNCATE p1", "truncate, p(id)>p(id)!"),
            ("TRUNCATE p", "truncate"),
            ("DROP TABLE p", "p(id)>-"),
        ],
    );
}

#[test]
fn a_reader_that_starts_just_before_one_knows_what_was_committed_while_it_was_open() {
    let (cluster, db) = start(&[], TABLES, &["include-schema-changes", "include-relations"]);
    let slow = cluster.connect();
    slow.exec("BEGIN; INSERT INTO app.t VALUES (2)");
    db.exec(
        "CREATE FUNCTION one() RETURNS int RETURN 1; CREATE TYPE late AS ENUM ('x');
         CREATE TABLE x (a int DEFAULT one(), b late); INSERT INTO x DEFAULT VALUES; ALTER SCHEMA app RENAME TO renamed",
    );
    let mut relation =
        parsed(db.get("s", &[])).into_iter().find(|it| it["op"] == "relation").unwrap();
    slow.exec("ALTER TABLE renamed.t ADD n int; DROP TABLE x; COMMIT");

    let mut reader = cluster.replication();
    reader.start("s", Lsn(0), &[]).unwrap();
    let sent = reader.data_until(db.flush_lsn());
    let records = parsed(sent.iter().map(|it| it.text()).collect());
    assert_eq!(outline(&records), "insert, x(a b)>-, renamed.t(id* v)>renamed.t(id* v n=null)");
    relation.as_object_mut().unwrap().remove("op");
    assert_eq!(records.iter().find(|it| it["change"] == "drop").unwrap()["before"], relation);
    assert_eq!(
        (&relation["columns"][0]["default"], &relation["columns"][1]["type"]),
        (&"public.one()".into(), &"public.late".into())
    );
    let (commit, rest) = sent.split_last().unwrap();
    assert!(
        rest.iter().all(|record| record.lsn < commit.lsn),
        "a client could acknowledge the commit unseen"
    );
}

/// What a client has once it has discarded the aborted subtransactions, with runs of rows as one.
fn surviving(db: &Session, slot: &str) -> String {
    let records =
        parsed(db.peek(slot, &["format=json", "include-schema-changes", "stream-changes"]));
    let aborted = Vec::from_iter(
        records.iter().filter(|it| it["op"] == "stream_abort").map(|it| it["xid"].clone()),
    );
    let mut kept =
        Vec::from_iter(records.iter().filter(|it| !aborted.contains(&it["xid"])).cloned());
    kept.retain(|it| it["op"] == "schema" || it["op"] == "insert");
    kept.dedup_by(|a, b| a["op"] == "insert" && b["op"] == "insert");
    outline(&kept)
}

#[test]
fn streamed_and_prepared_transactions_have_the_same_records() {
    let (cluster, db) = start(&[("logical_decoding_work_mem", "64kB")], TABLES, &[]);
    db.create_two_phase_slot("two", "walgate");
    let rows = |from| format!("INSERT INTO app.t SELECT generate_series({from}, {from} + 2000);");
    let writer = cluster.connect();
    writer.exec(&format!(
        "BEGIN; ALTER TABLE app.t ADD a int; SAVEPOINT s; ALTER TABLE app.t DROP v; {}",
        rows(10)
    ));
    // The client has been sent the savepoint's changes by the time that it rolls back.
    let mut reader = cluster.stream("s", &["include-schema-changes", "stream-changes"]);
    db.exec("CHECKPOINT");
    let mut sent = reader.data_through("stream_stop");
    writer.exec(&format!(
        "ROLLBACK TO s; {} ALTER TABLE app.t RENAME a TO b; DROP TABLE u; PREPARE TRANSACTION 'p'",
        rows(5000)
    ));
    let expected =
        "app.t(id* v)>app.t(id* v a=null), insert, u(m p)>-, app.t(id* v a)>app.t(id* v b)";
    assert_eq!(surviving(&db, "two"), expected);
    assert_eq!(
        outline(&parsed(
            db.peek("two", &["format=json", "include-schema-changes", "actions=delete"])
        )),
        expected.replace(" insert,", "")
    );

    db.exec("COMMIT PREPARED 'p'");
    sent.extend(reader.data_through("stream_commit"));
    let records =
        parsed(sent.iter().map(|it| it.text()).filter(|it| !it.contains("\"insert\"")).collect());
    let aborted = &records.iter().find(|it| it["op"] == "stream_abort").unwrap()["xid"];
    let (undone, kept): (Vec<_>, Vec<_>) =
        records.iter().cloned().partition(|it| it["xid"] == *aborted);
    assert_eq!(
        (outline(&undone), outline(&kept)),
        ("app.t(id* v)>app.t(id* a=null)".into(), expected.replace(" insert,", ""))
    );
}

#[test]
fn since_16_a_standby_has_them_too() {
    let (primary, db) = start(&[], TABLES, &[]);
    let standby = primary.standby();
    std::thread::scope(|scope| {
        let creation = scope.spawn(|| standby.connect().create_slot("s"));
        walgate_tests::wait_until("the slot", || {
            db.exec("SELECT pg_log_standby_snapshot()");
            creation.is_finished()
        });
    });
    db.exec("ALTER TABLE app.t ADD n int DEFAULT 3");
    standby.catch_up_with(&primary);
    let records = parsed(standby.connect().get("s", &["format=json", "include-schema-changes"]));
    assert_eq!(outline(&records), "app.t(id* v)>app.t(id* v n=3)");
}

#[test]
fn a_spell_of_being_unlogged_is_stale_and_a_new_partition_does_not_hide_a_fill() {
    let tables = "CREATE TABLE u (id int); CREATE TABLE p (id int) PARTITION BY LIST (id);
        CREATE TABLE pa PARTITION OF p FOR VALUES IN (1) PARTITION BY LIST (id); CREATE TABLE pa1 PARTITION OF pa DEFAULT";
    let (_cluster, db) = start(&[], tables, &["include-schema-changes", "partition-root"]);
    let record = |sql: &str| {
        db.exec(sql);
        parsed(db.get("s", &[])).into_iter().rfind(|it| it["op"] == "schema").unwrap()
    };
    assert_eq!(
        record("ALTER TABLE u SET UNLOGGED; INSERT INTO u VALUES (1); ALTER TABLE u SET LOGGED")["stale"],
        true
    );
    assert_eq!(
        record("CREATE UNLOGGED TABLE v AS SELECT 1 id; ALTER TABLE v SET LOGGED")["stale"],
        true
    );
    let added = record(
        "ALTER TABLE p ADD c int DEFAULT 7; CREATE TABLE pb PARTITION OF p FOR VALUES IN (2)",
    );
    assert_eq!(added["after"]["columns"][1]["fill"], 7);
}
