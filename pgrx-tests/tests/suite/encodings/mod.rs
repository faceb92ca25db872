//! Databases that are not UTF-8, with names and values outside ASCII.

use walgate_tests::{Cluster, Database, Lsn, Options, Session, XLogData, option_arguments};

/// A word, and its bytes in the encoding.
struct Sample {
    encoding: &'static str,
    word: &'static str,
    bytes: &'static [u8],
}

const SAMPLES: [Sample; 4] = [
    Sample { encoding: "LATIN1", word: "façadé", bytes: b"fa\xe7ad\xe9" },
    // These bytes are valid UTF-8 too, for another word.
    Sample { encoding: "LATIN1", word: "Ã©tÃ©", bytes: b"\xc3\xa9t\xc3\xa9" },
    Sample { encoding: "EUC_JP", word: "表計算", bytes: b"\xc9\xbd\xb7\xd7\xbb\xbb" },
    Sample { encoding: "SQL_ASCII", word: "größe", bytes: "größe".as_bytes() },
];

const JSON_FORMATS: [&str; 3] = ["format=json", "format-version=1", "format-version=2"];
const PGOUTPUT: Options = &["proto_version=1", "publication_names=everything"];
const UTF8_CLIENT: &[(&str, &str)] = &[("client_encoding", "UTF8")];

/// A database with the extension, for each sample.
fn for_each_sample(check: impl Fn(&Sample, &Database, &Session)) {
    let cluster = Cluster::start();
    for (number, sample) in SAMPLES.iter().enumerate() {
        println!("{} {}", sample.encoding, sample.word);
        let database = cluster.create_encoded_database(&format!("db{number}"), sample.encoding);
        let db = database.connect();
        db.exec("CREATE EXTENSION walgate; CREATE PUBLICATION everything FOR ALL TABLES");
        check(sample, &database, &db);
        for slot in db.column("SELECT slot_name FROM pg_replication_slots") {
            db.drop_slot(&slot);
        }
    }
}

fn stream(
    database: &Database,
    settings: &[(&str, &str)],
    slot: &str,
    options: Options,
) -> Vec<Vec<u8>> {
    let db = database.connect();
    let mut client = database.replication_with(settings);
    client.start(slot, Lsn(0), options).unwrap();
    let records = client.data_until(db.flush_lsn());
    drop(client);
    db.wait_for_free_slot(slot);
    records.into_iter().map(|XLogData { data, .. }| data).collect()
}

fn utf8(records: Vec<Vec<u8>>) -> Vec<String> {
    records.into_iter().map(|record| String::from_utf8(record).unwrap()).collect()
}

fn poll(db: &Session, options: Options) -> Vec<String> {
    db.column(&format!("SELECT data FROM walgate.peek_changes('s'{})", option_arguments(options)))
}

/// Puts the word in every kind of name and value.
fn write_everywhere(db: &Session, word: &str) {
    db.exec(&format!(
        r#"CREATE SCHEMA "{word}";
           CREATE TYPE "{word}_enum" AS ENUM ('{word}');
           CREATE TYPE "{word}_row" AS ("{word}" text);
           CREATE TABLE "{word}"."{word}" ("{word}" text PRIMARY KEY, e "{word}_enum", r "{word}_row", a text[], j jsonb)"#
    ));
    for (slot, plugin) in [("s", "walgate"), ("text", "test_decoding"), ("pgoutput", "pgoutput")] {
        db.create_slot_with(slot, plugin);
    }
    db.exec(&format!(
        r#"INSERT INTO "{word}"."{word}" VALUES ('{word}', '{word}', ROW('{word}'), ARRAY['{word}'], '{{"{word}": "{word}"}}');
           SELECT pg_logical_emit_message(true, '{word}', '{word}');
           TRUNCATE "{word}"."{word}""#
    ));
}

#[test]
fn json_is_utf8_and_the_other_formats_equal_their_originals() {
    for_each_sample(|&Sample { word, bytes, .. }, database, db| {
        write_everywhere(db, word);
        for format in JSON_FORMATS {
            let by_sql = db.peek("s", &[format]);
            assert_eq!(poll(db, &[format]), by_sql);
            for settings in [&[], UTF8_CLIENT] {
                assert_eq!(utf8(stream(database, settings, "s", &[format])), by_sql);
            }
            let spooled = stream(database, &[], "s", &[format, "hold-deletes=0"]);
            assert_eq!(utf8(spooled), by_sql);
            assert!(by_sql.concat().contains(&format!(r#""table":"{word}""#)), "{by_sql:?}");
        }
        let expected = r#"{"op":"insert","schema":"W","table":"W","new":{"W":"W","e":"W","r":{"W":"W"},"a":["W"],"j":{"W": "W"}}}
            {"op":"message","transactional":true,"prefix":"W","content":"W"}"#;
        let parse = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        for (record, expected) in db.peek("s", &["format=json"])[1..3].iter().zip(expected.lines())
        {
            assert_eq!(parse(record), parse(&expected.replace('W', word)));
        }

        assert_eq!(db.peek("s", &[]), db.peek("text", &[]));
        assert_eq!(poll(db, &[]), db.peek("text", &[]));
        assert_eq!(db.peek_binary("s", PGOUTPUT), db.peek_binary("pgoutput", PGOUTPUT));
        for (original, options) in [("text", &[][..]), ("pgoutput", PGOUTPUT)] {
            for settings in [&[], UTF8_CLIENT] {
                assert_eq!(
                    stream(database, settings, "s", options),
                    stream(database, settings, original, options)
                );
            }
            let sent = stream(database, &[], "s", options).concat();
            assert!(sent.windows(bytes.len()).any(|window| window == bytes));
        }
        let pending = db.value("SELECT relation FROM walgate.pending('s') WHERE inserts > 0");
        assert_eq!(pending, format!(r#""{word}"."{word}""#));
    });
}

#[test]
fn names_in_options_match_whether_given_or_stored() {
    for_each_sample(|&Sample { word, .. }, database, db| {
        // The server cuts this name at a character boundary.
        let long = word.repeat(20);
        db.exec(&format!(
            r#"CREATE TABLE "{word}" (v text, "{word}" text); CREATE TABLE "{long}" (v text);
               SELECT pg_replication_origin_create('{word}')"#
        ));
        db.create_slot("s");
        db.exec(&format!(
            r#"INSERT INTO "{word}" VALUES ('<row>', '<column>'); INSERT INTO "{long}" VALUES ('<long>');
               SELECT pg_logical_emit_message(true, '{word}', '<message>')"#
        ));
        database.psql(format!(
            r#"SELECT pg_replication_origin_session_setup('{word}'); INSERT INTO "{word}" VALUES ('<origin>');
               SELECT pg_replication_origin_session_reset();"#
        ));
        let missing = |records: Vec<String>| {
            let marks = ["row", "column", "long", "message", "origin"].into_iter();
            marks
                .filter(|mark| !records.concat().contains(&format!("<{mark}>")))
                .collect::<Vec<_>>()
                .join(" ")
        };
        for (option, left_out) in [
            (format!(r#"tables="{word}""#), "long"),
            (format!(r#"exclude-tables="{word}"*"#), "row column long origin"),
            (format!(r#"exclude-tables="{long}""#), "long"),
            (format!(r#"exclude-columns="{word}"."{word}""#), "column"),
            (format!("exclude-origins={word}"), "origin"),
            (format!("filter-msg-prefixes={word}"), "message"),
        ] {
            let options = &["format=json", &option];
            assert_eq!(missing(db.peek("s", options)), left_out, "{option}");
            assert_eq!(
                missing(utf8(stream(database, UTF8_CLIENT, "s", options))),
                left_out,
                "{option}"
            );

            db.exec(&format!("SELECT walgate.configure('s'{})", option_arguments(options)));
            assert_eq!(missing(poll(db, &[])), left_out, "stored {option}");
            assert_eq!(missing(utf8(stream(database, &[], "s", &[]))), left_out, "stored {option}");
            let (name, value) = option.split_once('=').unwrap();
            assert_eq!(db.value(&format!("SELECT options ->> '{name}' FROM walgate.slots")), value);
            db.exec("SELECT walgate.reset('s')");
        }

        let error = db.get_error("s", &[&format!("delay={word}")]);
        assert_eq!(error.message, format!(r#"invalid value "{word}" for option "delay""#));
        for lead in ["", "x"] {
            let error = db.get_error("s", &[&format!("delay={lead}{}", word.repeat(500))]);
            assert!(error.code == "22023" && error.message.contains(word), "{error:?}");
        }
        db.exec(&format!("SELECT pg_replication_origin_drop('{word}')"));
    });
}

#[test]
fn undo_restores_rows_with_such_names_and_values() {
    for_each_sample(|&Sample { word, .. }, database, db| {
        db.exec(&format!(
            r#"CREATE TABLE "{word}" ("{word}" text PRIMARY KEY);
               ALTER TABLE "{word}" REPLICA IDENTITY FULL;
               INSERT INTO "{word}" VALUES ('{word}')"#
        ));
        db.create_slot("s");
        let xid = db.transaction(&format!(r#"DELETE FROM "{word}""#));
        database.psql(db.column(&format!("SELECT walgate.undo('s', {xid})")).join("\n"));
        assert_eq!(db.value(&format!(r#"TABLE "{word}""#)), word);
    });
}

#[test]
fn the_view_shows_options_that_a_database_of_another_encoding_stored() {
    let cluster = Cluster::start();
    cluster.exec("CREATE EXTENSION walgate");
    let db = cluster.create_encoded_database("other", "LATIN1").connect();
    db.exec("CREATE EXTENSION walgate");
    db.create_slot("s");
    db.exec("SELECT walgate.configure('s', 'tables', 'café', 'delay', '5min')");
    let options = cluster.value("SELECT options FROM walgate.slots");
    assert!(options.contains("5min") && options.contains("caf"), "{options}");
}

#[test]
fn bytes_with_no_utf8_form_are_an_error_that_names_their_column() {
    let cluster = Cluster::start();
    // The first is not UTF-8; the second is a valid code that has no character.
    for (encoding, bytes) in [("SQL_ASCII", r"\xe9"), ("EUC_JP", r"\xa9\xa1")] {
        let database = cluster.create_encoded_database(&encoding.to_lowercase(), encoding);
        let db = database.connect();
        db.exec("CREATE TABLE t (good text, bad text)");
        db.create_slot("s");
        let xid =
            db.transaction(&format!("INSERT INTO t VALUES ('a long, good value', E'{bytes}')"));
        for format in JSON_FORMATS {
            for gate in [&[][..], &["hold-deletes=0"]] {
                let options = &[&[format], gate].concat();
                let (_, error) =
                    crate::faults::stream_to_error(&mut database.replication(), "s", options);
                assert_eq!(error.code, "22021", "{encoding} {options:?}: {error:?}");
                let culprit = format!(r#"column "bad" of table "public.t" in transaction {xid}"#);
                assert!(error.message.contains(&culprit), "{encoding} {options:?}: {error:?}");
            }
            let rest = utf8(stream(&database, &[], "s", &[format, "exclude-columns=t.bad"]));
            assert!(rest.concat().contains("good value"));
        }
        assert_eq!(stream(&database, &[], "s", &[]).len(), 3);
        db.drop_slot("s");
    }
}
