//! Subscriptions that receive only the transactions of chosen origins.

use walgate_tests::{Cluster, major};

use super::guide::Guide;
use super::{wait_for_readers, wait_for_rows};
use crate::filters::under_origin;

fn on_slot(slot: &str) -> String {
    format!("create_slot = false, slot_name = '{slot}', copy_data = false")
}

#[test]
fn each_subscriber_of_a_hub_gets_just_its_own_sources() {
    let [hub, pg1, pg2, pg3, pg4] = [(); 5].map(|()| Cluster::start());
    let events = "SELECT id || ':' || (body = 'edited') FROM events ORDER BY id COLLATE \"C\"";
    for server in [&hub, &pg1, &pg2, &pg3, &pg4] {
        server.exec("CREATE TABLE events (id text PRIMARY KEY, body text); CREATE PUBLICATION p FOR TABLE events");
    }
    hub.exec("CREATE EXTENSION walgate");
    hub.subscribe("from_pg1", &pg1, "p", "");
    hub.subscribe("from_pg2", &pg2, "p", "");
    Guide::new(include_str!("../../../../docs/filters.md"), &[("hub", &hub)])
        .run("Route by origin");
    pg3.subscribe("from_hub", &hub, "p", &on_slot("to_pg3"));
    pg4.subscribe("from_hub", &hub, "p", &on_slot("to_pg4"));

    let insert = |id| format!("INSERT INTO events VALUES ('{id}', 'new')");
    pg1.exec(&insert("pg1"));
    pg2.exec(&insert("pg2"));
    under_origin(&hub, "App1", &insert("App1"));
    under_origin(&hub, "App2", &insert("App2"));
    hub.exec(&insert("hub"));
    wait_for_rows(&hub, "SELECT count(*) FROM events", "5");
    wait_for_readers(&hub);
    assert_eq!(pg3.connect().column(events), ["App2:false", "pg1:false"]);
    assert_eq!(pg4.connect().column(events), ["App1:false", "pg2:false"]);

    hub.restart();
    pg1.exec("UPDATE events SET body = 'edited'");
    pg2.exec("DELETE FROM events");
    under_origin(&hub, "App1", "UPDATE events SET body = 'edited' WHERE id IN ('App1', 'App2')");
    wait_for_rows(&hub, events, "App1:true App2:true hub:false pg1:true");
    wait_for_readers(&hub);
    assert_eq!(pg3.connect().column(events), ["App2:false", "pg1:true"]);
    assert_eq!(pg4.connect().column(events), ["App1:true"]);
}

#[test]
fn two_servers_that_subscribe_to_each_other_converge_and_nothing_loops() {
    let [east, west] = [(); 2].map(|()| Cluster::with(&[("logical_decoding_work_mem", "64kB")]));
    for server in [&east, &west] {
        // With no key, a row that came back would be there twice.
        server.psql(
            "CREATE EXTENSION walgate; CREATE TABLE stock (item text, count int);
             ALTER TABLE stock REPLICA IDENTITY FULL; CREATE PUBLICATION p FOR TABLE stock;
             SELECT pg_create_logical_replication_slot('to_peer', 'walgate');
             SELECT walgate.configure('to_peer', 'only-local', 'on');",
        );
    }
    east.subscribe("from_peer", &west, "p", &on_slot("to_peer"));
    west.subscribe("from_peer", &east, "p", &on_slot("to_peer"));
    east.exec("INSERT INTO stock VALUES ('bolts', 10)");
    west.exec("INSERT INTO stock VALUES ('nuts', 20)");
    let converge = |expected: &str| {
        let stock = "SELECT item || '=' || sum(count) FROM stock GROUP BY item ORDER BY item";
        // An echo would have gone there and back by the second round.
        for server in [&east, &west, &east, &west] {
            wait_for_rows(server, stock, expected);
            wait_for_readers(server);
        }
    };
    converge("bolts=10 nuts=20");

    west.exec("UPDATE stock SET count = count + 1 WHERE item = 'bolts'");
    east.exec("DELETE FROM stock WHERE item = 'nuts'");
    converge("bolts=11");

    for server in [&east, &west] {
        server.psql(
            "SELECT walgate.configure('to_peer', 'exclude-origins', 'from_peer');
             SELECT walgate.reset('to_peer', 'only-local');
             SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots;",
        );
    }
    crate::filters::under_origin(&east, "third", "INSERT INTO stock VALUES ('pins', 1)");
    converge("bolts=11 pins=1");
    west.exec("DELETE FROM stock WHERE item = 'pins'");
    converge("bolts=11");

    for server in [&east, &west] {
        server.exec("ALTER SUBSCRIPTION from_peer SET (streaming = on)");
    }
    west.restart();
    for (server, item) in [(&east, "pins"), (&west, "screws")] {
        server.exec(&format!("INSERT INTO stock SELECT '{item}', 1 FROM generate_series(1, 2000)"));
    }
    converge("bolts=11 pins=2000 screws=2000");
}

#[test]
fn prepared_transactions_go_both_ways_without_looping() {
    let servers = [(); 2].map(|()| Cluster::start());
    for server in &servers {
        server.psql(
            "CREATE EXTENSION walgate; CREATE TABLE t (id int); CREATE PUBLICATION p FOR TABLE t;
             SELECT pg_create_logical_replication_slot('s', 'walgate');
             SELECT walgate.configure('s', 'only-local', 'on');",
        );
    }
    let [east, west] = &servers;
    // Before PostgreSQL 15 a subscription receives a prepared transaction at its commit.
    let (two_phase, prepared) = if major() >= 15 { (", two_phase = on", "2") } else { ("", "1") };
    let with = format!("create_slot = false, slot_name = 's', copy_data = false{two_phase}");
    east.subscribe("from_peer", west, "p", &with).catch_up();
    west.subscribe("from_peer", east, "p", &with).catch_up();

    east.exec("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'kept'");
    west.exec("BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'undone'");
    for server in [east, west, east, west] {
        wait_for_rows(server, "SELECT count(*) FROM pg_prepared_xacts", prepared);
        wait_for_readers(server);
    }
    west.restart();
    east.exec("COMMIT PREPARED 'kept'");
    west.exec("ROLLBACK PREPARED 'undone'");
    for server in [east, west, east, west] {
        wait_for_rows(server, "SELECT count(*) FROM pg_prepared_xacts", "0");
        wait_for_readers(server);
        assert_eq!(server.connect().column("TABLE t"), ["1"]);
        assert!(!server.log().contains("does not exist"), "{}", server.log());
    }
}
