//! A slot that is made anew after a promotion is refused, but only if it has lost something.

use walgate_tests::{Cluster, Session, wait_until};

use super::{EXCLUDED, Masked, REPLACED, USERS};

fn is_refused(db: &Session, slot: &str) -> bool {
    let outcome = db.try_rows(&format!("SELECT data FROM walgate.peek_changes('{slot}')"));
    outcome.is_err_and(|refusal| {
        assert!(refusal.code == "55000" && refusal.hint.contains("walgate.reset"), "{refusal:?}");
        true
    })
}

fn recreate(db: &Session, slot: &str) {
    db.exec(&format!("SELECT pg_drop_replication_slot('{slot}')"));
    db.create_slot(slot);
}

fn promoted(standby: &Cluster, primary: &Cluster) -> Session {
    standby.catch_up_with(primary);
    standby.promote();
    standby.connect()
}

#[test]
fn only_a_name_that_had_options_on_an_earlier_timeline_is_refused() {
    let masked = Masked::start(USERS, &[REPLACED]);
    let standby = masked.cluster.standby();
    for slot in ["was_reset", "recreated"] {
        masked.add_slot(slot, &[EXCLUDED]);
    }
    masked.db.exec("SELECT walgate.reset('was_reset')");
    recreate(&masked.db, "recreated");
    assert!(!is_refused(&masked.db, "recreated"));
    masked.db.create_slot("rolled_back");
    masked.db.exec("BEGIN READ ONLY; SELECT walgate.configure('rolled_back', 'delay', '1s')");
    assert_eq!(masked.db.value("SELECT pg_current_xact_id_if_assigned() IS NULL"), "t");
    masked.db.exec("ROLLBACK");

    let db = promoted(&standby, &masked.cluster);
    for slot in ["s", "rolled_back", "was_reset", "recreated", "fresh"] {
        db.create_slot(slot);
        assert_eq!(is_refused(&db, slot), ["s", "rolled_back"].contains(&slot), "{slot}");
    }
    db.exec("SELECT walgate.pause('s'), walgate.resume('s')");
    recreate(&db, "s");
    standby.crash();
    let db = standby.connect();
    assert!(is_refused(&db, "s"));
    db.exec("SELECT walgate.configure('s', 'delay', '1s'), walgate.reset('rolled_back')");
    for slot in ["s", "rolled_back"] {
        assert!(!is_refused(&db, slot));
        recreate(&db, slot);
        assert!(!is_refused(&db, slot));
    }
}

#[test]
fn a_declaration_stands_in_for_no_stored_mask_or_ruling() {
    let declared = r#"'{"*": {"exclude-columns": "users.email"}}'"#;
    let masked = Masked::start(
        &format!("{USERS}; ALTER DATABASE postgres SET walgate.slot_options = {declared}"),
        &["replace=users.name: 'x'"],
    );
    masked.add_slot("delayed", &["delay=1s"]);
    masked.db.create_slot("ruled");
    masked.db.exec("INSERT INTO users VALUES (1, 'Ann', 'hush1')");
    masked.poll("ruled");
    masked.db.exec("ALTER TABLE users ADD email_new text");
    masked.db.exec("SELECT walgate.mask('ruled', 'users.email_new')");

    let standby = masked.cluster.standby();
    let db = promoted(&standby, &masked.cluster);
    for slot in ["s", "ruled", "delayed"] {
        db.create_slot(slot);
        assert_eq!(is_refused(&db, slot), slot != "delayed", "{slot}");
    }
}

#[test]
fn a_reader_records_options_that_were_stored_on_another_timeline() {
    let masked = Masked::start(USERS, &[REPLACED]);
    masked.cluster.restart_and_promote();
    let db = masked.cluster.connect();
    assert!(!is_refused(&db, "s"));
    recreate(&db, "s");
    assert!(!is_refused(&db, "s"));
}

#[test]
fn more_names_than_fit_on_a_page_are_remembered() {
    let primary = Cluster::with(&[("max_replication_slots", "70")]);
    let create =
        "SELECT pg_create_logical_replication_slot(rpad(n::text, 63, '_')::name, 'walgate')
                  FROM generate_series(1, 70) n";
    let db = primary.connect();
    db.exec("CREATE EXTENSION walgate");
    db.exec(create);
    db.exec("SELECT walgate.configure(slot_name, 'delay', '1s') FROM pg_replication_slots");
    db.exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    primary.restart_and_promote();
    let db = primary.connect();
    db.exec(create);
    let slots = db.column("SELECT slot_name FROM pg_replication_slots");
    assert_eq!(slots.iter().filter(|slot| is_refused(&db, slot)).count(), 70);
}

#[test]
fn since_16_a_standby_stores_no_mask_that_a_failover_would_lose() {
    let masked = Masked::start(USERS, &[REPLACED]);
    let standby = masked.cluster.standby();
    let db = standby.connect();
    std::thread::scope(|scope| {
        let creator = scope.spawn(|| ["s", "own"].map(|slot| standby.connect().create_slot(slot)));
        wait_until("the slots", || {
            masked.db.exec("SELECT pg_log_standby_snapshot(), pg_switch_wal()");
            creator.is_finished()
        });
    });
    let mask =
        |slot| format!("SELECT walgate.configure('{slot}', 'exclude-columns', 'users.email')");
    assert!(db.error(&mask("own")).hint.contains("walgate.slot_options"));
    db.exec("SELECT walgate.configure('own', 'delay', '1s')");
    db.exec(&mask("s"));
}

#[test]
fn a_pause_is_not_lost_in_a_failover() {
    let masked = Masked::start(USERS, &["delay=1s"]);
    masked.db.exec("SELECT walgate.pause('s')");
    let standby = masked.cluster.standby();
    let db = promoted(&standby, &masked.cluster);
    db.create_slot("s");
    db.exec("SELECT walgate.configure('s', 'delay', '1s')");
    let read = "SELECT walgate.get_changes('s')";
    assert!(db.error(read).message.contains("was paused before a promotion"));
    db.exec("SELECT walgate.resume('s')");
    db.exec(read);
}
