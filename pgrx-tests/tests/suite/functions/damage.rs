//! Stored state that cannot be read never opens the gate.

use std::fs;
use std::path::PathBuf;

use super::{Shop, assert_report};

fn file(shop: &Shop, name: &str) -> PathBuf {
    shop.cluster.data_dir().join("pg_replslot/s").join(name)
}

#[test]
fn a_damaged_file_stops_the_stream_until_a_full_reset() {
    let shop = Shop::with_slot("s");
    shop.create_slot("sound");
    shop.configure("s", &["delay=9h"]);
    let xid = shop.insert("a");
    let mut reader = shop.read("s", &[]);
    reader.expect_hold(&shop, &[], xid, "delay");

    let path = file(&shop, "walgate.state");
    let stored = fs::read_to_string(&path).unwrap();
    for damaged in [&stored.replace("9h", "0h"), &stored[..stored.len() / 2], ""] {
        fs::write(&path, damaged).unwrap();
        shop.wait_for_free_slot("s");
        assert_report(&shop.get_error("s", &[]), "XX001", "stored state of slot \"s\" is damaged");
    }
    let stop = reader.stream.error();
    assert_report(&stop, "XX001", "is damaged");
    assert!(stop.hint.contains("SELECT walgate.reset('s')"), "{stop:#?}");

    let skip = format!("skip('s', {xid})");
    for call in ["configure('s', 'delay', '0')", "reset('s', 'delay')", "resume('s')", &skip] {
        assert_report(&shop.error(&format!("SELECT walgate.{call}")), "XX001", "is damaged");
    }
    shop.notices();
    let view = shop.rows("SELECT slot_name, paused, options FROM walgate.slots ORDER BY 1");
    assert_eq!(view, [["s", "NULL", "NULL"], ["sound", "f", "{}"]]);
    assert_report(&shop.notices()[0], "01000", "stored state of slot \"s\" is damaged");
    assert_eq!(shop.value("SELECT xid FROM walgate.pending('s')"), xid.to_string());

    shop.exec("SELECT walgate.reset('s')");
    assert_report(&shop.notices()[0], "01000", "was replaced by an empty one");
    assert_eq!(shop.poll("s", &[]), ["a"]);
}

#[test]
fn a_reader_at_a_hold_stops_when_the_file_disappears() {
    let shop = Shop::with_slot("s");
    shop.configure("s", &["delay=9h"]);
    let xid = shop.insert("a");
    let mut reader = shop.read("s", &[]);
    reader.expect_hold(&shop, &[], xid, "delay");
    fs::remove_file(file(&shop, "walgate.state")).unwrap();
    let stop = reader.stream.error();
    assert_report(&stop, "XX001", "is damaged");
    assert!(format!("{stop:?}").contains("it has disappeared"), "{stop:#?}");
}

#[test]
fn a_file_of_a_later_release_is_neither_used_nor_overwritten() {
    let shop = Shop::with_slot("s");
    shop.configure("s", &["delay=1h"]);
    let path = file(&shop, "walgate.state");
    let later = fs::read_to_string(&path).unwrap().replace("walgate 2 ", "walgate 3 ");
    fs::write(&path, &later).unwrap();
    for call in ["get_changes('s')", "reset('s')", "pause('s')"] {
        assert_report(&shop.error(&format!("SELECT walgate.{call}")), "55000", "format version 3");
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), later);
}

#[test]
fn a_full_reset_also_clears_a_damaged_list_of_withheld_prepares() {
    let shop = Shop::with_slot("s");
    shop.insert("a");
    fs::write(file(&shop, "walgate.withheld"), "rubbish\n").unwrap();
    assert_report(&shop.get_error("s", &[]), "XX001", "is damaged");
    shop.exec("SELECT walgate.reset('s')");
    assert_report(&shop.notices()[0], "01000", "was emptied");
    assert_eq!(shop.poll("s", &[]), ["a"]);
}

#[test]
fn a_damaged_list_of_pins_stops_a_stream_that_has_a_list_of_columns() {
    let shop = Shop::with_slot("s");
    shop.insert("a");
    fs::write(file(&shop, "walgate.pins"), "walgate 2 0 {}\n").unwrap();
    assert_report(&shop.get_error("s", &["exclude-columns=t.id"]), "XX001", "is damaged");
    shop.exec("SELECT walgate.reset('s')");
    assert_report(&shop.notices()[0], "01000", "list of pinned columns");
    assert_eq!(shop.poll("s", &["exclude-columns=t.id"]), ["a"]);
}
