//! Limits for single tables, and transactions that are expected.

use super::{Shop, delete};

#[test]
fn a_named_table_is_counted_on_its_own_and_the_others_together() {
    let shop = Shop::start(&["hold-deletes= 10 ; Sessions : OFF;public.payments:0; events: 20;"]);
    for (sql, alert) in [
        (delete("sessions", 500) + &delete("orders", 10) + &delete("events", 20), None),
        (delete("orders", 11), Some("public.orders 11")),
        (delete("orders", 5) + &delete("payments", 1), Some("public.payments 1")),
        (delete("events_0", 11) + &delete("events_1", 10), Some("public.events 21")),
        (
            format!(
                "CREATE TABLE more AS TABLE orders; {}{}",
                delete("orders", 5),
                delete("more", 6)
            ),
            Some("public.more 11"),
        ),
    ] {
        let xid = shop.transaction(&sql);
        assert_eq!(
            shop.alerts(),
            Vec::from_iter(alert.map(|it| format!("{xid} hold-deletes {it}"))),
            "{sql}"
        );
        assert_eq!(shop.poll(), alert.map(|_| xid), "{sql}");
        alert.inspect(|_| shop.decide("approve", xid));
        assert_eq!((shop.alerts(), shop.poll()), (vec![], None));
    }
}

#[test]
fn a_mistyped_rule_is_refused_or_warned_of() {
    let shop = Shop::start(&[]);
    for value in [
        "",
        ";",
        "10; 20",
        "10, sessions: off",
        "orders: -1",
        "orders: none",
        "orders",
        "orders = 5",
        ": 5",
        "\"orders: 5",
        "'orders': 5",
        "a.b.c: 5",
        "order%: 5",
    ] {
        let error =
            shop.error(&format!("SELECT walgate.configure('s', 'hold-updates', $${value}$$)"));
        assert!(error.code == "22023" && !error.hint.is_empty(), "{value}: {error:?}");
        assert_eq!(
            shop.get_error("s", &[&format!("hold-updates={value}")]).code,
            "22023",
            "{value}"
        );
    }
    shop.notices();
    shop.configure(&["hold-deletes=paymnets: 0"]);
    assert!(shop.notices()[0].message.contains("there is no table \"paymnets\""));

    shop.configure(&["hold-deletes=payments: 0"]);
    shop.exec("ALTER TABLE payments RENAME TO receipts");
    shop.poll();
    assert!(shop.notices().iter().any(|it| it.message.contains("there is no table \"payments\"")));
}

#[test]
fn an_expected_transaction_passes_but_only_while_its_note_stands() {
    let shop = Shop::start(&["hold-deletes=0", "hold-truncates"]);
    shop.exec("CREATE ROLE purger; GRANT ALL ON orders, sessions TO purger");
    let (expect, purge) = ("SELECT walgate.expect('the nightly purge');", delete("orders", 50));
    assert_eq!(shop.error(&format!("SET ROLE purger; {expect}")).code, "42501");
    shop.exec("GRANT EXECUTE ON FUNCTION walgate.expect TO purger");
    let forge = |note| format!("SELECT pg_logical_emit_message(true, 'walgate.note', {note})");
    for (sql, is_held) in [
        (format!("SET LOCAL ROLE purger; {expect} {purge} TRUNCATE sessions"), false),
        (format!("{purge} SAVEPOINT s; {expect} RELEASE s"), false),
        (format!("{purge} SAVEPOINT s; {expect} ROLLBACK TO s"), true),
        (format!("SAVEPOINT s; {expect} RELEASE s; {purge}"), false),
        (format!("{purge} {}", forge("'expect'")), true),
        (format!("{purge} {}", forge(r#"'{"expect":""}'"#)), true),
        (
            format!(
                "{purge} {} FROM generate_series(0, 9000, 8) back",
                forge(r#"format('{"expect-at":%s}', pg_current_wal_insert_lsn() - '0/0' - back)"#)
            ),
            true,
        ),
    ] {
        let xid = shop.transaction(&sql);
        assert_eq!(shop.alerts().len(), usize::from(is_held), "{sql}");
        assert_eq!(shop.poll(), is_held.then_some(xid), "{sql}");
        if is_held {
            shop.decide("skip", xid);
        }
    }
}

#[test]
fn no_format_sends_a_note_as_a_message() {
    let shop = Shop::start(&[]);
    shop.exec("CREATE PUBLICATION p");
    shop.exec("SELECT walgate.expect('x'), pg_logical_emit_message(true, 'ordinary', ''), pg_logical_emit_message(false, 'walgate.note', '')");
    for options in [
        &["format=text"][..],
        &["format=json"],
        &["format-version=1"],
        &["format-version=2"],
        &["proto_version=1", "publication_names=p", "messages"],
    ] {
        let records: Vec<u8> =
            shop.peek_binary("s", options).into_iter().flat_map(|it| it.data).collect();
        let text = String::from_utf8_lossy(&records);
        assert!(text.contains("ordinary") && !text.contains("walgate.note"), "{text}");
    }
}
