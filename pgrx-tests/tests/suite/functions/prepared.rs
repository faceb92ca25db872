//! Prepared transactions at the gate.

use walgate_tests::{Options, major};

use super::{NOTHING, Shop, assert_report, insert};

/// The formats that have two-phase records, and whose records name the transaction's `gid`.
fn formats() -> Vec<(&'static str, Options<'static>)> {
    let pgoutput: Options = &["proto_version=3", "publication_names=everything", "two_phase"];
    let own: [(&str, Options); 2] = [("text", &[]), ("json", &["format=json"])];
    own.into_iter().chain((major() >= 15).then_some(("pgoutput", pgoutput))).collect()
}

impl Shop {
    fn with_two_phase_slots() -> Self {
        let shop = Self::open();
        shop.insert("old");
        formats().iter().for_each(|(slot, _)| shop.create_two_phase_slot(slot, "walgate"));
        shop
    }

    /// Its `gid` is a mark too.
    fn prepare(&self, sql: &str) -> u32 {
        let xid = self.value("BEGIN; SELECT pg_current_xact_id()::xid");
        self.exec(&format!("{sql}; PREPARE TRANSACTION 'mark:gid;'"));
        xid.parse().unwrap()
    }
}

#[test]
fn skipping_a_prepared_transaction_skips_its_outcome_even_after_a_crash() {
    let mut shop = Shop::with_two_phase_slots();
    shop.for_every_slot("configure(slot_name, 'hold-deletes', '0')");
    for outcome in ["ROLLBACK", "COMMIT"] {
        let xid = shop.prepare("DELETE FROM t WHERE id = 1");
        shop.insert("between");
        for (slot, options) in formats() {
            let mut reader = shop.read(slot, options);
            reader.expect_hold(&shop, &[], xid, "hold-deletes");
            let sql = format!("SELECT xid, deletes FROM walgate.pending('{slot}') LIMIT 1");
            assert_eq!(shop.rows(&sql), [[xid.to_string(), "1".into()]]);
            shop.exec(&format!("SELECT walgate.skip('{slot}', {xid})"));
            reader.expect(&shop, &["between"]);
            drop(reader);
            shop.wait_for_free_slot(slot);
            assert_eq!(shop.poll(slot, options), ["between"]);
        }
        shop.exec("CHECKPOINT");
        shop.crash();
        shop.exec(&format!("{outcome} PREPARED 'mark:gid;'"));
        shop.insert("after");
        for (slot, options) in formats() {
            assert_eq!(shop.poll(slot, options), ["after"], "{slot}, {outcome}");
        }
    }
}

#[test]
fn skip_refuses_a_transaction_whose_prepare_has_been_sent() {
    let shop = Shop::with_two_phase_slots();
    let xid = shop.prepare(&insert("row"));
    for (slot, options) in formats() {
        assert!(shop.poll(slot, options).contains(&"row".into()), "{slot}");
    }
    shop.for_every_slot("pause(slot_name)");
    shop.exec("COMMIT PREPARED 'mark:gid;'");
    for (slot, options) in formats() {
        let mut reader = shop.read(slot, options);
        reader.expect_hold(&shop, &[], xid, "paused");
        let refusal = shop.error(&format!("SELECT walgate.skip('{slot}', {xid})"));
        assert_report(&refusal, "55000", &format!("PREPARE of transaction {xid} has already been"));
        let shown = shop.value(&format!(
            "SELECT inserts = 1 AND commit_lsn >= confirmed_flush_lsn AND commit_time = held_commit_time
             FROM walgate.pending('{slot}'), walgate.slots JOIN pg_replication_slots USING (slot_name)
             WHERE slot_name = '{slot}'"
        ));
        assert_eq!(shown, "t");
        shop.exec(&format!("SELECT walgate.resume('{slot}')"));
        reader.expect(&shop, &["gid"]);
    }
}

#[test]
fn without_two_phase_decoding_a_prepared_transaction_is_pending_from_its_commit() {
    let shop = Shop::with_slot("s");
    let xid = shop.prepare(&insert("row"));
    assert_eq!(shop.column("SELECT xid FROM walgate.pending('s')"), NOTHING);
    assert_eq!(shop.poll("s", &[]), NOTHING);
    shop.exec("COMMIT PREPARED 'mark:gid;'");
    shop.insert("after");
    shop.exec(&format!("SELECT walgate.skip('s', {xid})"));
    assert_eq!(shop.poll("s", &[]), ["after"]);
}
