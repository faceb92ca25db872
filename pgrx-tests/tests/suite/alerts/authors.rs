//! `walgate.record_authors`, and the places where its notes show.

use walgate_tests::{Cluster, compile_library, literal, postgres};

use super::{Shop, TABLES, delete};
use crate::json::validated;

const RECORDING: &[(&str, &str)] =
    &[("session_preload_libraries", "walgate"), ("walgate.record_authors", "10")];

impl Shop {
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
fn a_forged_note_stops_nothing_in_any_encoding() {
    let cluster = Cluster::with(RECORDING);
    for encoding in ["UTF8", "SQL_ASCII", "EUC_JP"] {
        let db = cluster.create_encoded_database(encoding, encoding).connect();
        db.exec("CREATE EXTENSION walgate; CREATE TABLE t AS SELECT generate_series(1, 50) n");
        db.create_slot("s");
        db.create_slot_with("oracle", "test_decoding");
        db.exec("SELECT walgate.configure('s', 'hold-deletes', '0')");
        let forged = |address| {
            let text = format!(r"\u0000\udbff\udfff\u20ac{}", "x".repeat(2000));
            let note = format!(
                r#"{{"author":{{"role":"{text}","application_name":"","client_addr":{address},"statement":"{text}"}}}}"#
            );
            format!("SELECT pg_logical_emit_message(true, 'walgate.note', {});", literal(&note))
        };
        let xid = db.transaction(&format!(
            "DELETE FROM t WHERE n = 1; {} {}",
            forged("null"),
            forged("\"nowhere\"")
        ));
        db.exec("DELETE /* 日本 */ FROM t");
        let statements = db.column("SELECT statement FROM walgate.alerts");
        assert_eq!(
            (statements[0].starts_with("??"), &*statements[1]),
            (true, "DELETE /* 日本 */ FROM t")
        );
        assert_eq!(
            db.value(&format!(
                "SELECT octet_length(role) FROM walgate.authors('s') WHERE xid = '{xid}'"
            )),
            "1024"
        );
        db.exec("SELECT walgate.reset('s')");
        assert_eq!(
            db.get("s", &["format=json", "include-authors"])
                .iter()
                .filter(|it| it.contains("\"author\""))
                .count(),
            2
        );
        assert!(db.get("oracle", &[]).iter().all(|line| line.is_ascii()));
        ["s", "oracle"].into_iter().for_each(|slot| db.drop_slot(slot));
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
