//! Storing and removing masks, and where their text may show.

use super::{EXCLUDED, Masked, REPLACED, SECRET, UNLISTED, USERS, ending};

const TABLES: &str = "CREATE TABLE cards (n int, pan text)";

#[test]
fn a_list_that_would_uncover_something_is_refused() {
    let masked = Masked::start(&format!("{USERS}; {TABLES}"), &[]);
    for (first, second, named) in [
        (REPLACED, "replace=cards.pan: NULL", "column \"email\""),
        (EXCLUDED, "exclude-columns=cards.pan", "column \"email\""),
        (UNLISTED, "columns=cards.n", "column \"email\""),
        ("exclude-tables=users", "exclude-tables=cards", "table \"public.users\""),
    ] {
        let (option, list) = first.split_once('=').unwrap();
        let is_refused = || {
            let refusal = masked.refusal(second);
            assert!(
                refusal.message.contains(named) && refusal.hint.contains("reset"),
                "{refusal:?}"
            );
        };
        let declared =
            walgate_tests::literal(&serde_json::json!({"s": {option: list}}).to_string());
        masked.db.exec(&format!("ALTER DATABASE postgres SET walgate.slot_options = {declared}"));
        is_refused();
        masked.db.exec("ALTER DATABASE postgres RESET walgate.slot_options");

        let reader = masked.cluster.stream("s", &[first]);
        masked
            .db
            .wait_until("SELECT count(*) = 1 FROM pg_stat_replication WHERE state <> 'startup'");
        is_refused();
        drop(reader);
        masked.db.wait_for_free_slot("s");

        masked.configure(&[first]);
        is_refused();
        masked.db.exec(&format!("SELECT walgate.reset('s', '{option}')"));
        masked.configure(&[second]);
        masked.db.exec("SELECT walgate.reset('s')");
    }
    // A column can move to another mask, and an allow-list can grow.
    masked.configure(&[REPLACED, UNLISTED]);
    masked.configure(&["replace=cards.pan: NULL"]);
    masked.configure(&["columns=users.*"]);
}

#[test]
fn a_running_reader_takes_up_a_mask_at_once_and_keeps_one_that_is_removed() {
    let masked = Masked::start(&format!("{USERS}; {TABLES}"), &["format=json"]);
    let mut reader = masked.cluster.recvlogical("s", &[]);
    masked.db.exec("INSERT INTO users VALUES (1, 'Ann', 'open')");
    reader.wait_for_line("open");
    masked.db.notices();
    masked.configure(&[REPLACED]);
    assert_eq!(masked.db.notices(), []);
    masked.db.exec("UPDATE users SET email = 'hush1'");
    masked.db.exec("CALL walgate.backfill('s', 'users')");
    reader.wait_for_line(r#""op":"read""#);

    masked
        .db
        .exec("SELECT walgate.pause('s'); INSERT INTO cards VALUES (1, 'hush2'), (2, 'hush3')");
    masked.db.wait_until("SELECT held_reason = 'paused' FROM walgate.slots");
    masked.configure(&["exclude-columns=cards.pan"]);
    masked.db.exec("SELECT walgate.reset('s', 'replace'), walgate.resume('s')");
    masked.db.exec("UPDATE users SET name = 'Bo'");
    reader.wait_for_line(r#""name":"Bo","email":"x5""#);

    masked.cluster.set("walgate.slot_options", r#"{"s": {"columns": "users.id"}}"#);
    walgate_tests::wait_until("the reload", || {
        masked.db.exec("UPDATE users SET name = 'Cy'");
        reader.lines().iter().any(|line| line.contains(r#""new":{"id":1}"#))
    });
    let sent = reader.lines().concat();
    assert!(!sent.contains(SECRET) && sent.matches("cards").count() == 2, "{sent}");
}

/// The oracle is a slot that has had the mask all along.
#[test]
fn an_update_or_a_delete_that_waits_at_the_gate_is_made_again_under_a_new_mask() {
    let masked = Masked::start(
        "CREATE TABLE users (email text PRIMARY KEY, name text, notes text, story text);
         ALTER TABLE users ALTER notes SET STORAGE EXTERNAL, ALTER story SET STORAGE EXTERNAL",
        &[],
    );
    let replaced = "replace=users.email: length(email); users.notes: length(notes || name)";
    let excluded = "exclude-columns=users.email, users.notes";
    for base in ["whole-rows=on", "whole-rows=off", "where=users: length(notes) > 0"] {
        for mask in [replaced, excluded] {
            masked.db.exec(
                "INSERT INTO users VALUES ('hush1', 'Ann', repeat('hush', 900), repeat('tale', 900))",
            );
            for change in ["UPDATE users SET name = 'Bo'", "DELETE FROM users"] {
                masked
                    .db
                    .exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
                masked.add_slot("s", &["format=json", base]);
                masked.add_slot("oracle", &["format=json", base, mask]);
                let mut reader = masked.cluster.recvlogical("s", &[]);
                masked.db.exec(&format!("SELECT walgate.pause('s'); {change}"));
                masked.db.wait_until("SELECT bool_or(held_reason = 'paused') FROM walgate.slots");
                masked.configure(&[mask]);
                masked.db.exec("SELECT walgate.resume('s')");
                reader.wait_for_line(r#""op":"commit""#);
                let sent = reader.lines().join("\n");
                assert!(sent.contains("users"), "{sent}");
                assert_eq!(sent, masked.poll("oracle"), "{base}, {mask}, {change}");
                drop(reader);
                masked.db.wait_for_free_slot("s");
            }
        }
    }
}

#[test]
fn what_was_spooled_under_the_old_masks_is_not_sent() {
    let masked = Masked::start(USERS, &["hold-updates=0"]);
    let mut stream = masked.cluster.stream("s", &[]);
    let xid = masked
        .db
        .transaction("INSERT INTO users VALUES (1, 'Ann', 'hush1'); UPDATE users SET name = 'Bo'");
    masked.db.wait_until("SELECT held_reason = 'hold-updates' FROM walgate.slots");
    masked.configure(&[EXCLUDED]);
    masked.db.exec(&format!("SELECT walgate.approve('s', {xid})"));
    assert!(ending(&mut stream).hint.starts_with("Reconnect"));
    drop(stream);
    masked.db.wait_for_free_slot("s");
    assert!(masked.poll("s").contains("Bo"));
}

#[test]
fn no_message_has_a_masks_text_and_an_ordinary_role_cannot_show_it() {
    let masked = Masked::start(&format!("{USERS}; CREATE ROLE plain LOGIN"), &[]);
    masked.db.exec("INSERT INTO users VALUES (1, 'Ann', 'a')");
    for rules in [
        "users.email: ('hush' || email)::int",
        "users.email: md5('hush' || gone)",
        "users.email: id + 'hush'",
        "users.email: md5(email) 'hush' 'hush'",
        "users.email: 'hush",
        "users.email 'hush'",
    ] {
        for option in ["replace", "replce"] {
            let declared = serde_json::json!({"s": {option: rules}}).to_string();
            masked.cluster.set("walgate.slot_options", &declared);
            let failure = masked.cluster.connect().get_error("s", &[]);
            assert!(!format!("{failure:?}").contains(SECRET), "{failure:?}");
        }
    }
    let log = masked.cluster.log();
    assert!(log.lines().all(|line| !line.contains(SECRET) || line.contains("changed to")), "{log}");

    masked.cluster.configure("shared_preload_libraries", "walgate");
    masked.cluster.restart();
    let plain = masked.cluster.as_user("plain").connect();
    assert_eq!(plain.error("SHOW walgate.slot_options").code, "42501");
}
