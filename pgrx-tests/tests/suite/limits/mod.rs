//! What happens at and past each limit. The gigabyte values are in the `large` test binary.

use walgate_tests::{Cluster, Lsn, Options, Session, literal, seeded};

fn start() -> (Cluster, Session) {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE PUBLICATION everything FOR ALL TABLES");
    (cluster, db)
}

#[test]
fn a_record_too_large_for_memory_is_named_and_each_way_past_it_works() {
    let (_cluster, db) = start();
    db.exec("CREATE TABLE t (id int, huge bytea, note text)");
    db.create_slot("s");
    let xid =
        db.transaction("INSERT INTO t VALUES (1, repeat('0123456789', 3000000)::bytea, 'kept')");
    db.exec("INSERT INTO t VALUES (2, NULL, 'next')");
    let start = db.confirmed_lsn("s");

    // Room for the value's 30 MB, but not for its text.
    let pid = db.pid();
    let used_kb =
        db.value(r"SELECT substring(pg_read_file('/proc/self/status') FROM 'VmSize:\s*(\d+)')");
    let limit = (used_kb.parse::<u64>().unwrap() + 60_000) * 1024;
    db.run_program(&format!("prlimit --pid={pid} --as={limit}"));
    let error = db.get_error("s", &["format=json"]);
    assert_eq!(error.code, "54000", "{error:?}");
    let culprit = format!(r#"column "huge" of table "public.t" in transaction {xid}"#);
    assert!(error.message.contains(&culprit), "{error:?}");
    for way in ["max-value-size", "exclude-columns", "walgate.skip"] {
        assert!(error.hint.contains(way), "{error:?}");
    }
    assert_eq!(db.confirmed_lsn("s"), start);

    let rows = |options: Options| -> Vec<String> {
        let records = db.peek("s", &[&["format=json"], options].concat()).into_iter();
        records.filter_map(|it| Some(it.split_once(r#""new":"#)?.1.into())).collect()
    };
    let next = r#"{"id":2,"huge":null,"note":"next"}}"#;
    assert_eq!(
        rows(&["max-value-size=1kB"]),
        [r#"{"id":1,"note":"kept"},"omitted":["huge"]}"#, next]
    );
    assert_eq!(
        rows(&["exclude-columns=t.huge"]),
        [r#"{"id":1,"note":"kept"}}"#, r#"{"id":2,"note":"next"}}"#]
    );
    db.exec(&format!("SELECT walgate.skip('s', {xid})"));
    assert_eq!(rows(&[]), [next]);
}

#[test]
fn deep_nesting_is_written_or_refused_but_never_overflows_the_stack() {
    let (_cluster, db) = start();
    db.exec(
        "CREATE TYPE level0 AS (v int);
         DO $$ BEGIN FOR n IN 1..300 LOOP
             EXECUTE format('CREATE TYPE level%s AS (v level%s[])', n, n - 1);
         END LOOP; END $$;
         CREATE TABLE documents (j json, b jsonb);
         CREATE TABLE records (v level300)",
    );
    db.create_slot("s");
    db.exec("SET max_stack_depth = '7MB'");
    db.exec("INSERT INTO documents SELECT v::json, v::jsonb FROM concat(repeat('[', 3000), repeat(']', 3000)) v");
    let nested = (1..=300)
        .fold("ROW(1)::level0".into(), |inner: String, n| format!("ROW(ARRAY[{inner}])::level{n}"));
    db.exec(&format!("INSERT INTO records VALUES ({nested})"));

    let peek = |table: &str, format: &str| {
        db.try_rows(&format!(
            "SELECT data FROM pg_logical_slot_peek_changes('s', NULL, NULL, 'format', '{format}', 'tables', '{table}')"
        ))
    };
    let written = |table, format| format!("{:?}", peek(table, format).unwrap());
    for format in ["text", "json", "wal2json"] {
        assert_eq!(written("documents", format).matches(&"[".repeat(3000)).count(), 2, "{format}");
    }
    assert_eq!(written("records", "json").matches(":[{").count(), 300);

    db.exec("SET max_stack_depth = '100kB'");
    for format in ["text", "json", "wal2json"] {
        assert_eq!(written("documents", format).matches(&"[".repeat(3000)).count(), 2, "{format}");
        assert_eq!(peek("records", format).unwrap_err().code, "54001", "{format}");
    }
}

#[test]
fn options_are_taken_up_to_their_limits_and_refused_past_them() {
    let (cluster, db) = start();
    db.exec("CREATE TABLE t (id int)");
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES (1)");
    let list = |length: usize| {
        let names: String = (0..length / 64 - 1).map(|n| format!("{n:_>63},")).collect();
        format!("tables={names}{:>1$}", "t", length - names.len())
    };
    let (longest, too_long) = (list(1 << 20), list((1 << 20) + 1));
    assert_eq!(db.peek("s", &[&longest]).len(), 3);
    assert_eq!(db.notices().len(), 1, "one warning stands for all the missing tables");
    db.exec(&format!("SELECT walgate.configure('s', 'tables', {})", literal(&longest[7..])));
    assert_eq!(db.peek("s", &[]).len(), 3);
    db.exec("SELECT walgate.configure('s', 'delay', '100 years'); SELECT walgate.reset('s')");

    let long_name = "n".repeat(1 << 20);
    for (option, says) in [
        (&*too_long, "at most 1 MB"),
        (&long_name, "is unknown"),
        ("delay=36526 days", "100 years"),
        ("delay=100 years 1 day", "100 years"),
        ("delay-until=178000000 years", "100 years"),
        ("hold-after=294277-01-01", "date and time"),
        ("hold-deletes=9223372036854775808", "number of rows"),
        ("max-value-size=9999999 PB", "a size"),
    ] {
        let (name, value) = option.split_once('=').unwrap_or((option, "on"));
        let stored = db.error(&format!(
            "SELECT walgate.configure('s', {}, {})",
            literal(name),
            literal(value)
        ));
        let streamed = cluster.replication().start("s", Lsn(0), &["format=json", option]);
        for error in [db.get_error("s", &["format=json", option]), stored, streamed.unwrap_err()] {
            let text = format!("{error:?}");
            assert!(error.code == "22023" && text.contains(says), "{option:.50}: {text:.500}");
            assert!(text.len() < 1000, "{option:.50}: the error repeats too much of it");
        }
    }
}

/// The fuzzer in `fuzz/` has no server, so the server's own parsers get their share here.
#[test]
fn any_value_of_any_option_is_stored_or_refused_as_a_bad_option() {
    const OPTIONS: &str = "delay delay-until hold-after hold-deletes hold-truncates max-value-size \
        origins tables exclude-columns actions add-msg-prefixes format format-version add-tables";
    const PIECES: &str = "0|1|-|+|.|:|e|9999999999|2147483648|9223372036854775807|1e308|NaN|infinity| |\t|\n|\
        ,|\"|'|\\|*|%s|%n|é|\u{10FFE9}|s|min|mons|years|ago|P1Y|T|2027-01-15|24:00|BC|UTC|Mars/Olympus|now|\
        epoch|J|kB|PB|on|t|id|local|insert|json|0x";
    let (_cluster, db) = start();
    db.exec("CREATE TABLE t (id int)");
    db.create_slot("s");
    let mut rng = seeded(21);
    let (options, pieces): (Vec<_>, Vec<_>) =
        (OPTIONS.split(' ').collect(), PIECES.split('|').collect());
    let mut stored = 0;
    for _ in 0..500 {
        let name = rng.choice(&options).unwrap();
        let value: String = (0..rng.u8(1..5)).map(|_| *rng.choice(&pieces).unwrap()).collect();
        match db.try_rows(&format!("SELECT walgate.configure('s', '{name}', {})", literal(&value)))
        {
            Ok(_) => {
                stored += 1;
                db.exec("SELECT * FROM walgate.slots; SELECT walgate.reset('s')");
            }
            Err(error) => assert_eq!(error.code, "22023", "{name} = {value:?}: {error:?}"),
        }
    }
    assert!(stored > 20, "only {stored} values were accepted");
}
