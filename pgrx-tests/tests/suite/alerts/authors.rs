//! The authors of statements and of transactions, and the places where they show.

use walgate_tests::{Cluster, Session, compile_library, postgres, server_program};

use super::{Shop, TABLES, delete};
use crate::json::validated;

const RECORDING: &[(&str, &str)] =
    &[("session_preload_libraries", "walgate"), ("walgate.record_authors", "10")];

const KEEPING: &[(&str, &str)] =
    &[("shared_preload_libraries", "walgate"), ("walgate.keep", "1 hour")];

/// Runs `sql`, and returns the position and the xid of each mark that it writes.
fn marks(cluster: &Cluster, db: &Session, sql: &str) -> Vec<(String, u32)> {
    let position = || cluster.value("SELECT pg_current_wal_insert_lsn()");
    let start = position();
    db.exec(sql);
    let end = cluster.value("SELECT pg_create_restore_point('end')");
    cluster.exec("CHECKPOINT");
    let mut dump = server_program("pg_waldump");
    dump.args(["-r", "XLOG", "-s", &start, "-e", &end, "-p"])
        .arg(cluster.data_dir().join("pg_wal"));
    dump.args([&start, &end].map(|lsn| cluster.value(&format!("SELECT pg_walfile_name('{lsn}')"))));
    let records = String::from_utf8(dump.output().unwrap().stdout).unwrap();
    assert!(records.contains("RESTORE_POINT"), "{records}");
    let field = |line: &str, name| {
        line.split_once(name).unwrap().1.split(',').next().unwrap().trim().to_owned()
    };
    let marks = records.lines().filter(|line| line.contains("desc: NOOP"));
    marks.map(|line| (field(line, "lsn:"), field(line, "tx:").parse().unwrap())).collect()
}

impl Shop {
    /// The statements of the stream's `author` records since the last call.
    fn streamed(&self, options: &[&str]) -> Vec<String> {
        let records = self.get("s", &[&["format=json", "include-authors"], options].concat());
        let records = records.iter().map(|record| record.parse::<serde_json::Value>().unwrap());
        let authors = records.filter(|it| it["op"] == "author");
        authors.map(|it| it["statement"].as_str().unwrap().into()).collect()
    }

    /// The statements that were noted since the last call.
    fn noted(&self) -> Vec<String> {
        let statements = self.column("SELECT statement FROM walgate.authors('s')");
        self.get("s", &[]);
        statements
    }
}

#[test]
fn the_clients_own_statement_is_noted_once_however_it_changes_the_rows() {
    let shop = Shop::with(RECORDING, &[]);
    shop.exec(
        "CREATE TABLE lines (id int REFERENCES orders ON DELETE CASCADE); INSERT INTO lines SELECT 5000 FROM generate_series(1, 9);
         CREATE FUNCTION purge() RETURNS void LANGUAGE plpgsql AS $$BEGIN
             BEGIN DELETE FROM payments; RAISE division_by_zero; EXCEPTION WHEN OTHERS THEN END;
             FOR i IN 1..30 LOOP DELETE FROM payments WHERE id = i; END LOOP; END$$",
    );
    shop.noted();
    for (sql, is_noted) in [
        ("DELETE FROM sessions WHERE id < 10", false),
        ("SELECT count(*) FROM sessions", false),
        ("CREATE INDEX ON sessions (n)", false),
        ("UPDATE sessions SET n = 1 WHERE id < 20", true),
        ("DELETE FROM orders WHERE id = 5000", true),
        ("SELECT purge()", true),
        ("WITH gone AS (DELETE FROM sessions WHERE id < 40) SELECT 1", true),
        ("COPY lines FROM PROGRAM 'seq 10'", true),
        ("TRUNCATE lines", true),
        ("ALTER TABLE lines ADD note text", true),
        ("ALTER TABLE lines RENAME TO items", true),
        ("DROP TABLE items", true),
    ] {
        shop.exec(&format!("BEGIN; UPDATE orders SET n = 1 WHERE id < 9; {sql}; COMMIT"));
        assert_eq!(shop.noted(), Vec::from_iter(is_noted.then_some(sql)));
    }
    let prepared = "DELETE FROM sessions WHERE id > $1 RETURNING id";
    shop.client().query(prepared, &[&4900]).unwrap();
    assert_eq!(shop.noted(), [prepared]);
    shop.exec("SET walgate.record_authors = -1; TRUNCATE sessions");
    assert_eq!(shop.noted(), [""; 0]);
}

#[test]
fn an_author_is_in_the_alert_the_log_and_the_stream_and_stays_text() {
    let cluster = RECORDING
        .iter()
        .fold(Cluster::builder().tcp(), |it, (name, value)| it.set(name, value))
        .start();
    let shop = Shop { db: cluster.connect(), cluster };
    shop.exec(&format!(
        "{TABLES}; CREATE ROLE \"dev ops\" LOGIN; GRANT ALL ON orders, sessions TO PUBLIC"
    ));
    shop.create_slot("s");
    shop.configure(&["hold-deletes=100"]);
    let mut config = postgres::Config::new();
    config
        .host("127.0.0.1")
        .port(shop.cluster.port())
        .user("dev ops")
        .dbname("postgres")
        .application_name("tool");
    let accident = format!("DELETE /* \"%s\\\nFATAL:  forged\n{} */ FROM orders", "é".repeat(600));
    config
        .connect(postgres::NoTls)
        .unwrap()
        .batch_execute(&format!("{} {accident}", delete("sessions", 10)))
        .unwrap();

    let cut = &accident[..accident.floor_char_boundary(1024)];
    let columns = "SELECT role, application_name, client_addr, statement FROM walgate";
    assert_eq!(shop.rows(&format!("{columns}.alerts")), [["dev ops", "tool", "127.0.0.1", cut]]);
    assert_eq!(
        shop.rows(&format!("{columns}.authors('s')"))[1],
        ["dev ops", "tool", "127.0.0.1", cut]
    );
    let log = shop.cluster.log();
    assert!(
        log.contains(
            r#"role "dev ops", application "tool", client 127.0.0.1, statement "DELETE /*"#
        ),
        "{log}"
    );
    assert!(!log.lines().any(|line| line.trim_start().starts_with("FATAL")), "{log}");

    shop.exec("SELECT walgate.reset('s')");
    let statements = |filter: &[&str]| -> Vec<serde_json::Value> {
        let records =
            validated(shop.peek("s", &[&["format=json", "include-authors"], filter].concat()));
        let records = records.iter().map(|record| record.parse::<serde_json::Value>().unwrap());
        records.filter(|it| it["op"] == "author").map(|it| it["statement"].clone()).collect()
    };
    assert_eq!(statements(&[])[1], cut);
    assert_eq!(statements(&["include-transaction=false"])[1], cut);
    assert_eq!(
        statements(&["exclude-columns=orders.n"]),
        [serde_json::Value::Null, serde_json::Value::Null]
    );
    assert!(
        statements(&["tables=payments"]).is_empty()
            && statements(&["include-authors=off"]).is_empty()
    );
}

#[test]
fn a_forged_note_names_no_author_in_any_encoding() {
    let cluster = Cluster::with(RECORDING);
    for encoding in ["UTF8", "SQL_ASCII", "EUC_JP"] {
        let db = cluster.create_encoded_database(encoding, encoding).connect();
        db.exec("CREATE EXTENSION walgate; CREATE TABLE t AS SELECT generate_series(1, 50) n");
        db.create_slot("s");
        db.exec("SELECT walgate.configure('s', 'hold-deletes', '0')");
        let note = r#"{"author":{"role":"other","application_name":"","client_addr":null,"statement":"forged"}}"#;
        db.exec(&format!(
            "DELETE FROM t WHERE n = 1; SELECT pg_logical_emit_message(true, 'walgate.note', '{note}')"
        ));
        let real = "DELETE /* 日本 */ FROM t";
        db.exec(real);
        assert_eq!(db.column("SELECT statement FROM walgate.alerts"), ["NULL", real]);
        assert_eq!(db.column("SELECT statement FROM walgate.authors('s')"), [real]);
        assert_eq!(db.column("SELECT statement FROM walgate.log() WHERE role IS NOT NULL"), [real]);
        db.exec("SELECT walgate.reset('s')");
        let sent = db.get("s", &["format=json", "include-authors"]);
        assert_eq!(sent.iter().filter(|it| it.contains("\"author\"")).count(), 1);
        db.drop_slot("s");
    }
}

#[test]
fn the_hooks_chain_and_leave_errors_and_read_only_work_alone() {
    let mut shop = Shop::with(&[("walgate.record_authors", "0")], &[]);
    let other = shop.cluster.dir().join("lib/other_hooks.so");
    compile_library(include_str!("other_hooks.c"), &other);
    let failing = "INSERT INTO orders VALUES (1, 1)";
    let plain_error = shop.cluster.try_psql(format!("\\set VERBOSITY verbose\n{failing}")).stderr;
    for order in
        [format!("\"{}\", walgate", other.display()), format!("walgate, \"{}\"", other.display())]
    {
        shop.cluster.set("session_preload_libraries", &order);
        shop.reconnect();
        shop.exec("UPDATE orders SET n = 1 WHERE id = 1; TRUNCATE sessions");
        let calls: Vec<_> = shop.notices().into_iter().map(|notice| notice.message).collect();
        assert_eq!(calls, ["finish", "utility"]);
        assert_eq!(shop.noted().len(), 2);
        assert_eq!(
            shop.cluster.try_psql(format!("\\set VERBOSITY verbose\n{failing}")).stderr,
            plain_error
        );
        assert_eq!(
            shop.value("DELETE FROM orders WHERE false; SELECT pg_current_xact_id_if_assigned()"),
            "NULL"
        );
    }
    let standby = shop.cluster.standby();
    assert_eq!(standby.value("SELECT count(*) FROM orders"), "5000");
}

#[test]
fn no_other_plugin_is_sent_an_author() {
    let shop = Shop::with(&[KEEPING, &[("walgate.record_authors", "10")]].concat(), &[]);
    shop.create_slot_with("other", "test_decoding");
    shop.exec("SET application_name = 'secret tool'");
    shop.exec(&delete("orders", 1));
    assert_eq!(shop.get("other", &["skip-empty-xacts"]).len(), 3, "BEGIN, the row and COMMIT");

    let statement = "DELETE FROM orders WHERE id < 20 AND 'secret' <> ''";
    shop.exec(statement);
    let sent = shop.get("other", &[]).join("\n");
    assert!(sent.contains("DELETE: id[integer]:19") && !sent.contains("secret"), "{sent}");
    assert_eq!(shop.streamed(&[]), [statement]);
}

#[test]
fn the_stream_has_the_authors_of_a_large_transaction_but_for_those_rolled_back() {
    let shop = Shop::with(&[RECORDING, &[("logical_decoding_work_mem", "64kB")]].concat(), &[]);
    // So many marks of this length start at every part of a page, and some cross to the next.
    let statements =
        Vec::from_iter((1..200).map(|nth| {
            format!("UPDATE /* {} */ orders SET n = 1 WHERE id < 11", "x".repeat(nth * 4))
        }));
    let released = statements.iter().map(|sql| format!("SAVEPOINT a; {sql}; RELEASE a;"));
    let script = format!(
        "BEGIN; {} SAVEPOINT b; TRUNCATE orders; ROLLBACK TO b; COMMIT",
        String::from_iter(released)
    );
    shop.exec(&script);
    assert_eq!(shop.streamed(&[]), statements);
    shop.exec(&script);
    assert_eq!(shop.streamed(&["stream-changes"])[..statements.len()], statements);
}

#[test]
fn a_message_that_names_a_wrong_position_shows_no_author_and_stops_nothing() {
    let shop = Shop::with(RECORDING, &[]);
    let other = shop.cluster.connect();
    shop.exec(&format!("BEGIN; {}", delete("orders", 1)));
    let [(theirs, _)] = &marks(&shop.cluster, &other, "TRUNCATE sessions")[..] else { panic!() };
    let switch = other.value("SELECT pg_switch_wal()");
    shop.exec(&format!(
        "SELECT pg_logical_emit_message(true, 'walgate.note', format('{{\"author-at\":%s}}', lsn - '0/0' + step))
         FROM unnest('{{0/0, {theirs}, {switch}, FFFF/0}}'::pg_lsn[]) lsn, unnest('{{0, 1, 8, 32, 20000}}'::int[]) step;
         COMMIT"
    ));
    assert_eq!(shop.streamed(&[]), ["TRUNCATE sessions"]);
}

#[test]
fn under_keep_every_transaction_that_writes_has_an_author() {
    let shop = Shop::with(KEEPING, &["hold-deletes=0"]);
    let row = delete("orders", 1);
    shop.exec(&format!(
        "CREATE ROLE dev; GRANT ALL ON orders TO dev;
         CREATE PROCEDURE twice() LANGUAGE plpgsql AS $$BEGIN {row} COMMIT; {row} END$$;
         SET application_name = 'tool'; SET SESSION AUTHORIZATION dev"
    ));
    let admin = shop.cluster.connect();
    let mut seen = 0;
    let mut authors = |sql: &str| {
        shop.exec(sql);
        let all = admin.column(
            "SELECT concat_ws('|', role, application_name, client_addr, statement) FROM walgate.alerts ORDER BY xid::text::int",
        );
        all[std::mem::replace(&mut seen, all.len())..].to_vec()
    };
    assert_eq!(authors(&row), ["dev|tool"]);
    assert_eq!(authors("CALL twice()"), ["dev|tool"; 2]);
    assert_eq!(
        authors(&format!("BEGIN; SAVEPOINT a; {row} ROLLBACK TO a; {row} COMMIT")),
        ["dev|tool"]
    );
    shop.exec(&format!("BEGIN; {row} PREPARE TRANSACTION 'p'"));
    admin.exec("COMMIT PREPARED 'p'");
    assert_eq!(authors(""), ["dev|tool"]);
    admin.exec("ALTER ROLE dev RENAME TO ops");
    assert_eq!(authors(&format!("SET application_name = 'job'; {row}")), ["ops|job"]);

    shop.exec("RESET SESSION AUTHORIZATION; SET walgate.record_authors = 10; SET SESSION AUTHORIZATION ops");
    let undone = "SAVEPOINT a; DELETE FROM orders WHERE id > 4900; ROLLBACK TO a;";
    assert_eq!(authors(&format!("BEGIN; {undone} {row} COMMIT")), ["ops|job"]);
    let (large, more) = ("DELETE FROM orders WHERE id > 4990", delete("orders", 9));
    assert_eq!(
        authors(&format!("BEGIN; {large}; {undone} {more} {more} COMMIT")),
        [format!("ops|job|{large}")]
    );
}

#[test]
fn at_wal_level_replica_a_transaction_has_one_mark_and_only_if_it_writes_wal() {
    let settings = [("wal_level", "replica"), ("autovacuum", "off")];
    let cluster = Cluster::with(&[KEEPING, &settings].concat());
    let db = cluster.create_database("plain").connect();
    db.exec("CREATE TABLE t (n int); CREATE TEMP TABLE scratch (n int); CREATE UNLOGGED TABLE cache (n int)");
    let writers = |sql| Vec::from_iter(marks(&cluster, &db, sql).into_iter().map(|(_, xid)| xid));
    let insert = "INSERT INTO t SELECT generate_series(1, 50)";
    assert_eq!(writers(insert), [db.value("SELECT xmin FROM t LIMIT 1").parse::<u32>().unwrap()]);

    let next_xid = || db.value("SELECT pg_snapshot_xmax(pg_current_snapshot())");
    let before = next_xid();
    assert_eq!(writers("SELECT count(*) FROM t; DELETE FROM t WHERE false"), [0; 0]);
    assert_eq!(next_xid(), before);
    let unlogged = "INSERT INTO scratch VALUES (1); INSERT INTO cache VALUES (1)";
    // With checksums, the first look at these tables' catalog rows logs hint bits.
    db.exec(unlogged);
    assert_eq!(writers(unlogged), [0; 0]);

    db.exec("SET walgate.record_authors = 10");
    assert_eq!(writers(insert).len(), 1);
    cluster.set("walgate.keep", "off");
    db.wait_until("SELECT current_setting('walgate.keep') = 'off'");
    assert_eq!(writers(insert).len(), 1);
    assert_eq!(writers("INSERT INTO t VALUES (1)"), [0; 0]);
}

#[test]
fn since_16_a_standby_streams_authors_from_before_and_after_its_promotion() {
    let shop = Shop::with(RECORDING, &[]);
    let standby = shop.cluster.standby();
    std::thread::scope(|scope| {
        let creation = scope.spawn(|| standby.connect().create_slot("feed"));
        walgate_tests::wait_until("the slot", || {
            shop.exec("SELECT pg_log_standby_snapshot()");
            creation.is_finished()
        });
    });
    let mut reader = standby.recvlogical("feed", &["format=json", "include-authors"]);
    shop.exec("TRUNCATE orders");
    reader.wait_for_line(r#""statement":"TRUNCATE orders""#);
    standby.promote();
    standby.exec("TRUNCATE sessions");
    reader.wait_for_line(r#""statement":"TRUNCATE sessions""#);
}
