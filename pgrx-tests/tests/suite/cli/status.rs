//! `status`, `preserve` and `release`.

use walgate_tests::{Cluster, wait_until};

use super::{assert_has, shop};

#[test]
fn preserve_creates_the_extension_and_holds_the_past_until_release() {
    let cluster = Cluster::with(&[("wal_level", "replica")]);
    let slots = || cluster.value("SELECT count(*) FROM pg_replication_slots");
    assert_has(&cluster.walgate(&["log"]).exits(1).stderr, &["run `walgate preserve`"]);

    let drawn = cluster.walgate(&["preserve"]).ok();
    assert_has(
        &drawn,
        &["Created the extension", "It reaches back to", "Do not restart", "walgate release"],
    );
    assert_eq!(slots(), "1");
    let again = cluster.walgate_json(&["preserve"]);
    assert!(again["created_extension"] == false && again["reaches_back"].is_string(), "{again}");
    assert_has(&cluster.walgate(&["status"]).exits(1).stdout, &["`walgate release`"]);

    assert_eq!(cluster.walgate_json(&["release"])["released"], true);
    assert_eq!(slots(), "0");
    assert_has(&cluster.walgate(&["status"]).exits(1).stdout, &["not protected", "walgate.keep"]);

    cluster.exec("CREATE ROLE clerk LOGIN");
    let denied = cluster.as_user("clerk").walgate(&["log", "--json"]).exits(1);
    assert_has(&denied.stderr, &["Connect as a superuser, with -U."]);
    assert_eq!(denied.json()["error"]["sqlstate"], "42501");
}

#[test]
fn status_fails_for_an_alert_a_hold_or_a_pause_but_not_for_a_delay() {
    let (cluster, db) = shop();
    db.create_slot("feed");
    db.exec("SELECT walgate.configure('feed', 'delay', '1h')");
    db.exec("UPDATE users SET name = 'x' WHERE id = 1");
    let _reader = cluster.stream("feed", &[]);
    db.wait_until("SELECT held_xid IS NOT NULL FROM walgate.slots WHERE slot_name = 'feed'");
    assert_has(
        &cluster.walgate(&["status"]).ok(),
        &["protected  back to", "feed  holds", "No problems."],
    );

    db.exec("SELECT walgate.pause('feed')");
    assert_has(&cluster.walgate(&["status"]).exits(1).stdout, &["slot feed is paused"]);
    db.exec("SELECT walgate.resume('feed'), walgate.configure('walgate', 'hold-deletes', '10')");
    let xid = db.transaction("DELETE FROM orders");
    wait_until("only the alert", || {
        let status = cluster.walgate(&["status", "--json"]).json();
        status["alerts"][0]["xid"] == xid && status["problems"].as_array().unwrap().len() == 1
    });
    let drawn = cluster.walgate(&["status"]).exits(1).stdout;
    assert_has(&drawn, &["hold-deletes: 100 rows, orders", &format!("`walgate rescue {xid}`")]);
}
