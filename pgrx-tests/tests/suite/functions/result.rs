//! The rows that walgate itself forms for the server's SQL functions.

use walgate_tests::{compile_library, option_arguments};

use super::{FORMATS, Shop};

const PEERS: [(usize, &str); 2] = [(0, "test_decoding"), (4, "pgoutput")];

fn with_peers() -> Shop {
    let shop = Shop::open();
    for (format, peer) in PEERS {
        shop.create_slot(FORMATS[format].0);
        shop.create_slot_with(&format!("{}_peer", FORMATS[format].0), peer);
    }
    shop
}

#[test]
fn a_row_of_any_length_can_be_spilled_sorted_and_stored() {
    let shop = with_peers();
    shop.exec("INSERT INTO t (note) SELECT repeat('x', n) FROM generate_series(0, 140) n");
    shop.exec("INSERT INTO t (note) SELECT repeat('é', 1 << n) FROM generate_series(9, 17) n");
    shop.exec("SET work_mem = '64kB'");
    let end = shop.flush_lsn();
    for (slot, options) in PEERS.map(|(format, _)| FORMATS[format]) {
        // How often pgoutput describes the table depends on the server's caches.
        let stored = |slot: &str| {
            shop.rows(&format!(
                "CREATE TEMP TABLE {slot} AS
                     SELECT * FROM pg_logical_slot_get_binary_changes('{slot}', '{end}', NULL{}) ORDER BY data;
                 SELECT lsn, xid, length(data), md5(data) FROM pg_temp.{slot}
                 WHERE chr(get_byte(data, 0)) <> 'R'",
                option_arguments(options)
            ))
        };
        let expected = stored(&format!("{slot}_peer"));
        assert!(expected.len() > 150);
        assert_eq!(stored(slot), expected, "{slot}");
    }
}

#[test]
fn upto_nchanges_stops_where_it_does_for_the_peer() {
    let shop = with_peers();
    (0..6).for_each(|_| shop.exec("INSERT INTO t (note) VALUES ('a'), ('b')"));
    for (slot, options) in PEERS.map(|(format, _)| FORMATS[format]) {
        let batches = |slot: &str, gate: &[&str]| {
            [1, 7, 100].map(|most| {
                shop.column(&format!(
                    "SELECT lsn FROM pg_logical_slot_peek_binary_changes('{slot}', NULL, {most}{})",
                    option_arguments(&[options, gate].concat())
                ))
            })
        };
        let expected = batches(&format!("{slot}_peer"), &[]);
        assert!(expected.is_sorted_by(|short, long| short.len() < long.len()));
        assert_eq!(batches(slot, &[]), expected, "{slot}");
        assert_eq!(batches(slot, &["hold-deletes=0"]), expected, "{slot}, spooled");
    }
}

#[test]
fn a_result_past_temp_file_limit_is_an_error_that_consumes_nothing() {
    let shop = Shop::open();
    shop.create_format_slots();
    shop.exec("INSERT INTO t (note) SELECT repeat('x', 1500) FROM generate_series(1, 200)");
    for (slot, options) in FORMATS {
        let whole = shop.peek_binary(slot, options);
        shop.exec("SET work_mem = '64kB'; SET temp_file_limit = '64kB'");
        assert_eq!(shop.get_error(slot, options).code, "53400", "{slot}");
        shop.exec("RESET temp_file_limit");
        assert!(!whole.is_empty() && shop.get_binary(slot, options) == whole, "{slot}");
    }
}

#[test]
fn another_extensions_writer_gets_the_records_itself() {
    let shop = Shop::open();
    // A name that servers with a list of allowed plugins have on it.
    compile_library(include_str!("other_writer.c"), &shop.cluster.dir().join("wal2json.so"));
    shop.exec(&format!("SET dynamic_library_path = '{}:$libdir'", shop.cluster.dir().display()));
    shop.create_slot("plain");
    shop.create_slot_with("other", "wal2json");
    shop.insert("a");

    for options in [&["format=json"][..], &["format=json", "hold-deletes=0"]] {
        let expected: Vec<_> =
            shop.peek("plain", options).iter().map(|it| format!("> {it}")).collect();
        assert_eq!(expected.len(), 3);
        assert!(shop.peek("other", options).is_empty());
        assert_eq!(shop.notices().into_iter().map(|it| it.message).collect::<Vec<_>>(), expected);
    }
}
