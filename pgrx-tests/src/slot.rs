//! Replication slots, through the server's SQL functions.

use std::fmt;
use std::str::FromStr;

use crate::{Report, Session, literal, wait_for};

/// Plugin options, each written as for `pg_recvlogical -o`: `name=value`, or a bare `name`.
pub type Options<'a> = &'a [&'a str];

/// The options as trailing SQL arguments: `, 'name', 'value'`. SQL has no bare name, so that is `on`.
pub fn option_arguments(options: Options) -> String {
    let pair = |option: &&str| {
        let (name, value) = option.split_once('=').unwrap_or((option, "on"));
        format!(", {}, {}", literal(name), literal(value))
    };
    options.iter().map(pair).collect()
}

/// A position in the WAL.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lsn = postgres::types::PgLsn::from_str(text);
        lsn.map(|lsn| Self(lsn.into())).map_err(|_| format!("not an LSN: {text}"))
    }
}

/// A row of the decoding functions: `Change` as text, `Change<Vec<u8>>` as binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change<Data = String> {
    pub lsn: Lsn,
    pub xid: u32,
    pub data: Data,
}

impl Session {
    /// Creates a walgate slot.
    #[track_caller]
    pub fn create_slot(&self, slot: &str) {
        self.create_slot_with(slot, "walgate");
    }

    #[track_caller]
    pub fn create_slot_with(&self, slot: &str, plugin: &str) {
        self.exec(&format!("SELECT pg_create_logical_replication_slot('{slot}', '{plugin}')"));
    }

    #[track_caller]
    pub fn create_two_phase_slot(&self, slot: &str, plugin: &str) {
        self.exec(&format!(
            "SELECT pg_create_logical_replication_slot('{slot}', '{plugin}', false, true)"
        ));
    }

    /// Drops a slot, once its reader has let go.
    #[track_caller]
    pub fn drop_slot(&self, slot: &str) {
        self.wait_for_free_slot(slot);
        self.exec(&format!("SELECT pg_drop_replication_slot('{slot}')"));
    }

    /// The `data` column, consuming nothing.
    #[track_caller]
    pub fn peek(&self, slot: &str, options: Options) -> Vec<String> {
        self.peek_changes(slot, options).into_iter().map(|change| change.data).collect()
    }

    /// The `data` column, consumed.
    #[track_caller]
    pub fn get(&self, slot: &str, options: Options) -> Vec<String> {
        self.get_changes(slot, options).into_iter().map(|change| change.data).collect()
    }

    #[track_caller]
    pub fn peek_changes(&self, slot: &str, options: Options) -> Vec<Change> {
        self.decode("peek", slot, options).unwrap()
    }

    #[track_caller]
    pub fn get_changes(&self, slot: &str, options: Options) -> Vec<Change> {
        self.decode("get", slot, options).unwrap()
    }

    #[track_caller]
    pub fn peek_binary(&self, slot: &str, options: Options) -> Vec<Change<Vec<u8>>> {
        self.decode("peek_binary", slot, options).unwrap()
    }

    #[track_caller]
    pub fn get_binary(&self, slot: &str, options: Options) -> Vec<Change<Vec<u8>>> {
        self.decode("get_binary", slot, options).unwrap()
    }

    /// As [`Self::peek_binary`], for options that may be refused.
    pub fn try_peek_binary(
        &self,
        slot: &str,
        options: Options,
    ) -> Result<Vec<Change<Vec<u8>>>, Report> {
        self.decode("peek_binary", slot, options)
    }

    /// The error from trying to consume the slot with these options.
    #[track_caller]
    pub fn get_error(&self, slot: &str, options: Options) -> Report {
        self.decode::<Vec<u8>>("get_binary", slot, options).expect_err("expected an error")
    }

    fn decode<Data: postgres::types::FromSqlOwned>(
        &self,
        function: &str,
        slot: &str,
        options: Options,
    ) -> Result<Vec<Change<Data>>, Report> {
        let sql = format!(
            "SELECT lsn::pg_catalog.text, xid::pg_catalog.text, data
             FROM pg_logical_slot_{function}_changes('{slot}', NULL, NULL{})",
            option_arguments(options)
        );
        let change = |row: &postgres::Row| Change {
            lsn: row.get::<_, &str>(0).parse().unwrap(),
            xid: row.get::<_, &str>(1).parse().unwrap(),
            data: row.get(2),
        };
        Ok(self.client().query(&sql, &[])?.iter().map(change).collect())
    }

    /// The end of the WAL that can be decoded now.
    pub fn flush_lsn(&self) -> Lsn {
        let sql = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                   ELSE pg_current_wal_flush_lsn() END";
        self.value(sql).parse().unwrap()
    }

    #[track_caller]
    pub fn confirmed_lsn(&self, slot: &str) -> Lsn {
        self.slot_column(slot, "confirmed_flush_lsn").parse().unwrap()
    }

    /// Waits until the slot has a reader, and returns that server process's id.
    #[track_caller]
    pub fn wait_for_reader(&self, slot: &str) -> u32 {
        wait_for("a reader of the slot", || self.slot_column(slot, "active_pid").parse().ok())
    }

    #[track_caller]
    pub fn wait_for_free_slot(&self, slot: &str) {
        crate::wait_until("a free slot", || self.slot_column(slot, "active") == "f");
    }

    #[track_caller]
    fn slot_column(&self, slot: &str, column: &str) -> String {
        self.value(&format!("SELECT {column} FROM pg_replication_slots WHERE slot_name = '{slot}'"))
    }
}
