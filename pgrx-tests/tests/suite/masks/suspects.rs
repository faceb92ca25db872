//! Likely copies, at which the stream holds and asks.

use super::{EXCLUDED, Masked, REPLACED, SECRET, UNLISTED, USERS, ending};

fn start(options: &[&str]) -> Masked {
    let tables = "CREATE TABLE staff (email text); INSERT INTO users VALUES (1, 'Ann', 'hush1')";
    Masked::start(&format!("{USERS}; {tables}"), options)
}

/// The statement in the last alert's hint that calls this function.
fn hinted(masked: &Masked, function: &str) -> String {
    let log = masked.cluster.log();
    let statement = &log[log.rfind(&format!("SELECT walgate.{function}(")).expect("no hint")..];
    statement.split_inclusive(");").next().unwrap().into()
}

#[test]
fn each_kind_of_copy_is_held_whole_until_one_call_masks_it() {
    for mask in [REPLACED, EXCLUDED, UNLISTED, "exclude-tables=users"] {
        let masked = start(&[mask]);
        for (copy, table) in [
            ("CREATE TABLE \"Ann's\" AS TABLE users", "public.\"Ann's\""),
            (
                "CREATE TABLE next (LIKE users INCLUDING ALL); INSERT INTO next TABLE users;
                 DROP TABLE users; ALTER TABLE next RENAME TO users",
                "public.next",
            ),
            (
                "ALTER TABLE staff ADD email_new text; UPDATE staff SET email_new = 'hush2'",
                "public.staff",
            ),
        ] {
            if mask.starts_with("exclude-tables") && table == "public.staff" {
                continue;
            }
            masked.db.exec("INSERT INTO staff VALUES ('before')");
            masked.db.exec(&format!("INSERT INTO staff VALUES ('within'); {copy}"));
            let sent = masked.poll("s");
            assert!(sent.contains("before") && !sent.contains("within"), "{mask}, {copy}: {sent}");
            assert_eq!(masked.poll("s"), "");
            assert_eq!(masked.alerts(), [format!("s hold-copies {table}")]);
            masked.db.exec(&hinted(&masked, "mask"));
            assert_eq!(masked.alerts(), [""; 0]);
            let sent = masked.poll("s");
            assert!(
                sent.contains("within") && sent.contains(":'x5'") == (mask == REPLACED),
                "{mask}: {sent}"
            );
        }
        assert!(!masked.cluster.log().contains(SECRET));
    }
}

#[test]
fn a_connected_reader_waits_for_the_ruling_and_goes_on() {
    let masked = start(&[REPLACED]);
    let mut reader = masked.cluster.recvlogical("s", &["format=json"]);
    let await_hold = |sql: &str| {
        let xid = masked.db.transaction(sql);
        masked.db.wait_until(&format!(
            "SELECT held_xid = '{xid}' AND held_reason = 'hold-copies' FROM walgate.slots"
        ));
        xid
    };
    masked
        .db
        .exec("ALTER TABLE users ADD email_new text, ADD email_seen bool, ADD email_kind text");
    let xid =
        await_hold("UPDATE users SET email_new = email, email_seen = true, email_kind = 'work'");
    masked.db.exec(&format!("SELECT walgate.approve('s', {xid})"));
    assert!(masked.exposure("public.users").contains("email f replaced, email_new f held"));
    let refusal = masked.db.error("SELECT walgate.snapshot('s', 'users')");
    assert!(
        refusal.code == "55000" && refusal.hint.contains("public.users.email_new"),
        "{refusal:?}"
    );
    masked.db.exec("SELECT walgate.expose('s', 'users.email_kind'), walgate.mask('s', '*.*')");
    reader.wait_for_line(r#""email":"x5","email_new":"x5","email_kind":"work"}"#);

    let xid = await_hold(
        "INSERT INTO staff VALUES ('skipped'); CREATE TABLE saved AS SELECT email FROM users",
    );
    masked.db.exec(&format!("SELECT walgate.skip('s', {xid})"));
    await_hold("INSERT INTO saved VALUES ('hush333')");
    masked.configure(&[&format!("{REPLACED}; saved.email: 'own'")]);
    reader.wait_for_line(r#""email":"own""#);
    let sent = reader.lines().concat();
    assert!(!sent.contains(SECRET) && !sent.contains("skipped"), "{sent}");
}

#[test]
fn a_clients_mask_holds_too_and_the_option_turns_that_off() {
    let masked = start(&[]);
    masked.db.exec("INSERT INTO staff VALUES ('older')");
    assert!(masked.db.get("s", &[EXCLUDED]).concat().contains("older"));
    masked.db.exec("CREATE TABLE saved AS SELECT email FROM users, generate_series(1, 2000)");
    let mut stream = masked.cluster.stream("s", &[EXCLUDED, "stream-changes"]);
    assert!(ending(&mut stream).hint.starts_with("Reconnect"));
    drop(stream);
    masked.db.wait_for_free_slot("s");
    let refusal = masked.db.get_error("s", &[EXCLUDED, "stream-changes"]);
    assert!(refusal.detail.contains("walgate.mask('s', 'public.saved.email')"), "{refusal:?}");
    assert!(masked.db.peek("s", &[EXCLUDED, "hold-copies=off"]).concat().contains(SECRET));
    masked.db.exec(&hinted(&masked, "mask"));
    assert_eq!(masked.db.get("s", &[EXCLUDED]).concat().matches("saved: INSERT").count(), 2000);
}

#[test]
fn neither_storing_the_mask_again_nor_a_backfill_gets_a_copy_past() {
    let masked = start(&[EXCLUDED, "format=json"]);
    masked.db.exec("ALTER TABLE users ADD old_email text DEFAULT 'hu' || 'sh'; CREATE TABLE shops (phone text)");
    masked.db.exec("CREATE TABLE calls (phone text)");
    masked.configure(&["exclude-columns=users.email, calls.phone"]);
    masked.db.exec("INSERT INTO shops VALUES ('older than its mask')");
    masked.db.exec("CALL walgate.backfill('s', 'users')");
    assert!(masked.poll("s").contains("older than its mask"));
    assert_eq!(masked.alerts(), ["s hold-copies public.users"]);
    masked.db.exec(&hinted(&masked, "mask"));
    assert!(masked.poll("s").contains("Ann"));
}

#[test]
fn a_column_that_is_added_while_a_transaction_is_open_holds_that() {
    let masked = start(&[EXCLUDED]);
    let writer = masked.cluster.connect();
    writer.exec("BEGIN; INSERT INTO staff VALUES ('first')");
    masked.db.exec("ALTER TABLE users ADD email2 text");
    writer.exec("UPDATE users SET email2 = email; COMMIT");
    assert!(!masked.poll("s").contains("first"));
    masked.db.exec(&hinted(&masked, "expose"));
    assert!(masked.poll_in_clear("s").contains("email2[text]:'hush1'"));
}

#[test]
fn a_reset_and_a_new_list_lose_neither_a_ruling_nor_a_suspect() {
    let masked = start(&["exclude-columns=users.email, users.name"]);
    masked.db.exec("ALTER TABLE users ADD email_a text, ADD email_b text");
    masked.db.exec("SELECT walgate.mask('s', 'users.email_a'), walgate.reset('s')");
    masked.configure(&[EXCLUDED]);
    assert_eq!(masked.exposure("public.users"), "id t clear, name t clear, email_b f held");
}

const TAKES_A_LISTED_NAME: &str =
    "ALTER TABLE users RENAME name TO former; ALTER TABLE users RENAME email TO name";

#[test]
fn an_unlisted_column_that_takes_a_listed_name_is_held() {
    let masked = start(&[UNLISTED, "tables=users"]);
    masked.db.create_slot("client");
    masked.db.exec(TAKES_A_LISTED_NAME);
    masked.db.exec("UPDATE users SET id = 2");
    let refusal = masked.db.get_error("client", &[UNLISTED]);
    assert!(refusal.detail.contains("public.users.name"), "{refusal:?}");
    masked.db.exec("SELECT pg_drop_replication_slot('client')");
    // Storing the list again settles nothing, whether or not a reader has met the rename.
    for list in ["columns=users.id, users.name, staff.email", UNLISTED] {
        masked.configure(&[list]);
        assert!(!masked.poll("s").contains("UPDATE"));
        assert_eq!(masked.exposure("public.users"), "id t clear, name f held");
    }
    assert_eq!(masked.db.error("SELECT walgate.snapshot('s', 'users')").code, "55000");
    masked.db.exec(&hinted(&masked, "mask"));
    assert!(masked.poll("s").contains("UPDATE"));
    masked.db.exec("SELECT walgate.expose('s', 'users.name'); UPDATE users SET id = 3");
    assert!(masked.poll_in_clear("s").contains("name[text]:'hush1'"));
}

#[test]
fn a_column_that_the_list_has_named_is_not_held() {
    let masked = start(&[UNLISTED]);
    masked.db.exec("ALTER TABLE users RENAME name TO former; UPDATE users SET id = 2");
    masked.db.exec("ALTER TABLE users RENAME former TO name; UPDATE users SET id = 3");
    assert!(masked.poll("s").contains("id[integer]:3 name[text]:'Ann'"));
    masked.db.exec("ALTER TABLE users ADD draft text DEFAULT 'Rome'");
    masked.db.exec("ALTER TABLE users RENAME draft TO city; UPDATE users SET id = 4");
    masked.configure(&[&format!("{UNLISTED}, users.city")]);
    assert!(masked.poll("s").contains("city[text]:'Rome'"));
}

#[test]
fn a_copy_that_the_rule_does_not_fit_is_left_out() {
    let masked = start(&["replace=users.email: length(email || name)"]);
    for (migration, expected) in [
        ("ALTER TABLE users ADD email_seen bool; UPDATE users SET id = 2", "email[integer]:8\n"),
        (
            "CREATE TABLE saved AS TABLE users",
            "saved: INSERT: id[integer]:2 name[text]:'Ann' email[integer]:8\n",
        ),
        ("CREATE TABLE letters AS SELECT id, email FROM users", "letters: INSERT: id[integer]:2\n"),
    ] {
        masked.db.exec(migration);
        masked.poll("s");
        masked.db.exec(&hinted(&masked, "mask"));
        let sent = masked.poll("s");
        assert!(sent.contains(expected), "{sent}");
    }
    masked.db.exec("CREATE TABLE orders (n int, buyer text REFERENCES users (email))");
    masked.db.exec("INSERT INTO orders VALUES (7, 'hush1')");
    assert!(masked.poll("s").contains("orders: INSERT: n[integer]:7\n"));
}

#[test]
fn a_table_with_only_some_columns_of_an_excluded_one_is_held() {
    let masked = start(&["exclude-tables=users"]);
    masked.db.exec("CREATE TABLE shops AS SELECT 1 AS id, 'Deli' AS name, 'Rome' AS city");
    masked.db.exec("CREATE TABLE slimmer AS SELECT id, email FROM users");
    assert!(masked.poll("s").contains("Deli"));
    assert_eq!(masked.alerts(), ["s hold-copies public.slimmer"]);
}

#[test]
fn an_excluded_table_that_is_rebuilt_with_another_column_is_held() {
    let masked = start(&["exclude-tables=users"]);
    masked.db.exec("CREATE TABLE rebuilt AS SELECT id, email, true AS active FROM users");
    masked.poll("s");
    assert_eq!(masked.alerts(), ["s hold-copies public.rebuilt"]);
}

#[test]
fn a_schema_record_has_no_value_of_a_likely_copy() {
    let masked = start(&[REPLACED, "format=json", "include-schema-changes=on"]);
    masked.db.exec("ALTER TABLE users ADD email_new text DEFAULT 'hush', ADD rank int DEFAULT 7");
    let sent = masked.poll("s");
    assert!(sent.contains(r#""stale":true"#) && sent.contains(r#""fill":7"#), "{sent}");
}
