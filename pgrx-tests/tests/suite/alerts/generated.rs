//! Generated migrations. The gate reads the catalog's past from a decoder, and all else from the WAL.

use walgate_tests::migrations::Generator;
use walgate_tests::{Cluster, seeded};

const PREPARE: &str =
    "CREATE EXTENSION walgate; SELECT pg_create_logical_replication_slot('s', 'walgate');
                       SELECT walgate.configure('s', 'hold-drops', 'on')";

#[test]
fn the_gate_the_alerts_and_the_log_agree_on_drops() {
    let cluster = Cluster::start();
    let mut generator = Generator::new(&cluster, seeded(23).u64(..), PREPARE);
    let mut drops = 0;
    for _ in 0..60 {
        generator.step();
        let db = generator.db();
        let alerts = db.column("SELECT xid FROM walgate.alerts");
        let is_held = || {
            db.exec("SELECT pg_logical_emit_message(true, 'end of step', '')");
            let sent =
                "SELECT count(*) FROM walgate.get_changes('s') WHERE data LIKE '%end of step%'";
            db.value(sent) == "0"
        };
        if !is_held() {
            assert_eq!(alerts, [""; 0], "the gate has let these through");
            continue;
        }
        let since = &generator.steps().iter().nth_back(1).unwrap().snapshot.moment;
        let logged = db.rows(&format!(
            "SELECT xid, bool_or(ddl = 'rewrite') FROM walgate.log('{since}') WHERE ddl IS NOT NULL GROUP BY 1"
        ));
        // The decoder does not know the order of a rewrite and of the other writes to a column's row.
        assert!(
            !alerts.is_empty() || logged.iter().any(|row| row[1] == "t"),
            "a hold has no alert"
        );
        assert!(alerts.iter().all(|xid| logged.iter().any(|row| row[0] == *xid)), "{logged:?}");
        logged.iter().for_each(|row| db.exec(&format!("SELECT walgate.approve('s', {})", row[0])));
        assert!(!is_held());
        drops += alerts.len();
    }
    assert!(drops > 0);
}
