//! `examples/consumer.py`.

use std::fs;

use walgate_tests::{Cluster, wait_until};

use crate::{Client, connected, in_checkout, installed};

#[test]
fn the_example_consumer_repeats_and_misses_nothing_when_it_is_killed() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE TABLE t (id serial PRIMARY KEY, v text DEFAULT E'é\\n')");
    db.create_slot("feed");
    db.create_slot("witness");
    let path = cluster.dir().join("changes.jsonl");
    let stored = || fs::read(&path).unwrap_or_default();
    let start = || {
        db.wait_for_free_slot("feed");
        let mut python = connected(installed("requirements/bin/python"), &cluster);
        python.arg(in_checkout("examples/consumer.py"));
        Client::spawn(python.args([&cluster.conninfo(), "feed"]).arg(&path))
    };
    let insert = |rows: u32| format!("INSERT INTO t SELECT FROM generate_series(1, {rows})");

    // One transaction is always open across a kill, and began before what has been stored.
    let open = cluster.connect();
    for round in 0..6 {
        open.exec(&format!("COMMIT; BEGIN; {}", insert(2)));
        for rows in [1, 3000, 1, 3000] {
            db.exec(&insert(rows));
        }
        let before = stored().len();
        let consumer = start();
        wait_until("more records", || stored().len() > before + round * 50_000);
        drop(consumer);
    }
    open.exec("COMMIT");

    let whole_stream = || db.peek("witness", &["format=json"]).join("\n") + "\n";
    let expected = whole_stream();
    assert_eq!(expected.matches(r#""op":"insert""#).count(), 6 * 6004);
    let consumer = start();
    let last = format!("{}\n", expected.lines().last().unwrap());
    wait_until("the last commit", || stored().ends_with(last.as_bytes()));
    drop(consumer);
    assert!(stored() == expected.as_bytes(), "the file is not the stream");

    // A kill can also leave half a commit record.
    db.wait_for_free_slot("feed");
    db.exec(&insert(1));
    let whole = whole_stream();
    fs::write(&path, &whole[..whole.len() - 5]).unwrap();
    let _consumer = start();
    wait_until("the repaired file", || stored() == whole.as_bytes());
}
