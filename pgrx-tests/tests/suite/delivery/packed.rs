//! `message-size` puts several records in a message, and changes nothing else.

use std::fs;

use walgate_tests::{Cluster, Event, Lsn, Options, Session, XLogData};

use super::{AHEAD, sent_before_sleep, set_up, wait_for_full_socket};

const FORMATS: &[Options] = &[
    &["format=text"],
    &["format=json"],
    &["format-version=2"],
    &["format-version=1", "write-in-chunks=on"],
];

/// Transactions of many sizes, some with a row that is larger than a message.
fn write(db: &Session) {
    db.exec(
        r"DO $$BEGIN FOR n IN 1..300 LOOP
             INSERT INTO t SELECT n, repeat(E'x\n', CASE WHEN n % 50 = 0 THEN 40000 ELSE n % 7 END)
             FROM generate_series(0, n % 13 * (n % 5));
             COMMIT;
         END LOOP; END$$",
    );
}

/// Only a walsender that reads ahead puts several transactions in one message.
fn read_ahead(cluster: &Cluster, from: Lsn, options: Options) -> Vec<XLogData> {
    let (db, mut stream) =
        (cluster.connect(), cluster.replication_with(&[("walgate.fast_paths", "on")]));
    stream.start("s", from, options).unwrap();
    let messages = stream.data_until(db.flush_lsn());
    drop(stream);
    db.wait_for_free_slot("s");
    messages
}

fn file_of(cluster: &Cluster, options: Options, fast_paths: &str) -> Vec<u8> {
    let (db, path) = (cluster.connect(), cluster.dir().join("out"));
    db.exec("SELECT pg_copy_logical_replication_slot('s', 'copy')");
    let mut client = cluster.recvlogical_command("copy", options);
    client.env("PGOPTIONS", format!("-c walgate.fast_paths={fast_paths}"));
    client.arg(format!("--endpos={}", db.flush_lsn())).stdout(fs::File::create(&path).unwrap());
    assert!(client.status().unwrap().success());
    db.drop_slot("copy");
    fs::read(path).unwrap()
}

#[test]
fn pg_recvlogical_writes_the_same_file() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    write(&db);
    for &format in FORMATS {
        let expected = file_of(&cluster, format, "on");
        assert!(expected.len() > 500_000);
        for (size, fast_paths) in
            [("0", "on"), ("300", "on"), (" 64 KB", "on"), ("1GB", "on"), ("8kB", "off")]
        {
            let size = format!("message-size={size}");
            let file = file_of(&cluster, &[format, &[&size]].concat(), fast_paths);
            assert!(file == expected, "{format:?}, {size}, {fast_paths}");
        }
    }
}

#[test]
fn a_message_keeps_to_the_size_and_its_position_loses_nothing() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    // Its rows are sent last, and have the earliest positions.
    let early = cluster.connect();
    early.exec("BEGIN; INSERT INTO t SELECT generate_series(1, 200)");
    write(&db);
    early.exec("COMMIT");
    let read = |from| read_ahead(&cluster, from, &["format=json", "message-size=4kB"]);
    let commits = |messages: &[XLogData]| -> Vec<String> {
        let lines =
            messages.iter().flat_map(|it| Vec::from_iter(it.text().lines().map(String::from)));
        lines.filter(|line| line.starts_with(r#"{"op":"commit""#)).collect()
    };
    let all = read(Lsn(0));
    assert!(all.iter().all(|it| it.data.len() <= 4096 || !it.data.contains(&b'\n')));
    assert!(all.iter().any(|it| commits(std::slice::from_ref(it)).len() > 1));
    assert_eq!(commits(&all).len(), 301);
    for taken in (1..all.len()).step_by(all.len() / 12).chain(all.len() - 6..all.len()) {
        let acknowledged = all[..taken].iter().map(|it| it.lsn).max().unwrap();
        assert_eq!(commits(&read(acknowledged)), commits(&all[taken..]), "{acknowledged}");
    }
}

/// A client that acknowledged less would be sent the message's transactions again.
#[test]
fn a_message_has_the_furthest_position_of_its_records() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    let early = cluster.connect();
    for rows in 0..200 {
        early.exec(&format!("BEGIN; INSERT INTO t SELECT generate_series(0, {rows} % 7)"));
        db.exec("INSERT INTO t VALUES (1)");
        early.exec("COMMIT");
    }
    let [single, packed] = ["message-size=0", "message-size=1kB"]
        .map(|size| read_ahead(&cluster, Lsn(0), &["format=json", size]));
    let (mut positions, mut has_stepped_back) = (single.iter().map(|it| it.lsn), false);
    for message in packed {
        let own = Vec::from_iter(positions.by_ref().take(message.text().lines().count()));
        assert_eq!(own.iter().max(), Some(&message.lsn));
        has_stepped_back |= own.last() < Some(&message.lsn);
    }
    assert!(has_stepped_back && positions.next().is_none());
}

#[test]
fn a_lone_commit_does_not_wait_for_more() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    let mut stream = cluster.stream("s", &["message-size=1MB", "hide-xids"]);
    for id in 0..10 {
        stream.status(AHEAD, false);
        db.exec(&format!("INSERT INTO t VALUES ({id})"));
        let events = sent_before_sleep(&db, &mut stream);
        let texts = events
            .iter()
            .filter_map(|it| if let Event::Data(data) = it { Some(data.text()) } else { None });
        let expected =
            format!("BEGIN\ntable public.t: INSERT: id[integer]:{id} note[text]:null\nCOMMIT");
        assert_eq!(Vec::from_iter(texts).join("\n"), expected);
    }
}

#[test]
fn what_comes_before_a_hold_or_an_error_arrives_without_what_follows() {
    let (cluster, db) = set_up();
    db.exec("CREATE EXTENSION walgate; DROP PUBLICATION p");
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES (1), (2)");
    let held = db.transaction("DELETE FROM t");
    db.exec("INSERT INTO t VALUES (3)");
    db.exec("INSERT INTO t VALUES (0)");
    let options = ["message-size=1MB", "hide-xids", "hold-deletes=1", "replace=t.note: 1 / id"];
    let mut stream = cluster.stream("s", &options);
    let first = Vec::from_iter(stream.data_through("COMMIT").iter().map(XLogData::text)).join("\n");
    assert!(first.ends_with("COMMIT") && !first.contains("DELETE"), "{first}");
    db.wait_until(&format!("SELECT held_xid = '{held}' FROM walgate.slots"));
    db.exec(&format!("SELECT walgate.approve('s', {held})"));
    let mut rest = String::new();
    let error = loop {
        match stream.significant_event() {
            Event::Data(data) => rest += &(data.text() + "\n"),
            Event::Error(error) => break error,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(error.code, "22012");
    assert!(
        rest.starts_with("BEGIN\ntable public.t: DELETE") && rest.matches("COMMIT").count() == 2,
        "{rest}"
    );
}

#[test]
fn an_sql_function_still_has_a_row_for_each_record_and_pgoutput_is_refused() {
    let (_cluster, db) = set_up();
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES (1)");
    assert_eq!(db.peek("s", &["message-size=64kB"]), db.peek("s", &[]));
    for options in
        [&["message-size=-1"][..], &["proto_version=1", "publication_names=p", "message-size=1kB"]]
    {
        assert!(db.get_error("s", options).message.contains("message-size"));
    }
}

#[test]
fn slow_rows_that_fill_no_message_wait_for_a_client_that_is_not_reading() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    db.exec("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 3000) n");
    let end = db.flush_lsn();
    let mut stream =
        cluster.stream("s", &["message-size=4MB", "where=t: md5(repeat(note, 100)) <> ''"]);
    wait_for_full_socket(&db, end);
    let lines = stream.data_until(end).into_iter().map(|it| it.text().lines().count());
    assert_eq!(lines.sum::<usize>(), 3002);
}
