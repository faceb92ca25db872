//! The look-ahead reads raw WAL and the gate reads decoded changes. They must agree on what is held.

use std::collections::BTreeSet;

use walgate_tests::seeded;

use super::{Shop, delete};

#[test]
fn the_alerts_are_exactly_the_transactions_that_the_gate_holds() {
    let mut rng = seeded(16);
    for window in ["0", "1 hour"] {
        let limits = [
            "hold-deletes=40; events: 25; sessions: off",
            "hold-updates=payments: 20; *s: 60",
            "hold-truncates",
        ];
        let shop = Shop::start(&[&limits[..], &[&format!("hold-window={window}")]].concat());
        shop.exec("CREATE TABLE scratch ()");
        for _ in 0..60 {
            let mut sql = String::new();
            for _ in 0..rng.u8(1..4) {
                let table =
                    rng.choice(["orders", "sessions", "payments", "events", "events_1"]).unwrap();
                let rows = rng.u32(1..if window == "0" { 35 } else { 6 });
                sql += &match rng.u8(..40) {
                    0 => "TRUNCATE scratch;".into(),
                    1..3 => "SELECT walgate.expect('');".into(),
                    3..8 => format!("SAVEPOINT s; {} ROLLBACK TO s;", delete(table, 99)),
                    8..12 => format!(
                        "UPDATE events SET id = id + 5000 WHERE id IN (SELECT id FROM events ORDER BY 1 LIMIT {rows});"
                    ),
                    12..24 => format!(
                        "SAVEPOINT s; UPDATE {table} SET n = n + 1 WHERE id IN (SELECT id FROM {table} LIMIT {rows});"
                    ),
                    _ => delete(table, rows),
                };
            }
            shop.transaction(&sql);
            if rng.u8(..5) == 0 {
                shop.alerts();
            }
        }
        let set = |sql| BTreeSet::from_iter(shop.column(sql));
        let listed = set("SELECT unnest(xids) FROM walgate.alerts");
        let (first, mut held) = (set("SELECT xid FROM walgate.alerts"), BTreeSet::new());
        while let Some(xid) = shop.poll() {
            assert!(
                set("SELECT xid FROM walgate.alerts").contains(&xid.to_string()),
                "{xid} has no alert"
            );
            held.insert(xid.to_string());
            shop.decide("approve", xid);
        }
        assert!((5..55).contains(&held.len()), "{} were held", held.len());
        // Under a window, a transaction that was listed can pass once an earlier one is approved.
        assert!(held.is_subset(&listed));
        assert!(window != "0" || first == held);
        assert_eq!(shop.alerts(), [""; 0]);
    }
}
