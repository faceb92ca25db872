//! A slot that has been looked up by name.

use std::cell::OnceCell;

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid, STOOD_IN_FOR, Xid};
use walgate_core::options::{Declared, OptionsInForce, Setting};
use walgate_core::retention::settings::{KEEP, SLOT, parse_keep};
use walgate_core::store::directory::{self, SlotDirectory};
use walgate_core::store::roster::{Roster, Stop};
use walgate_core::store::state::{State, Writer};
use walgate_core::store::status::Status;
use walgate_core::store::unflushed::DECLARED_OPTIONS;
use walgate_core::store::{self, reader};
use walgate_core::user_text;

use super::{compat, declared, settings, wal};
use crate::pg::backend::strings::{c_string, name_bytes};
use crate::pg::backend::{latch, library, transaction, worker};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::decode::compat::{is_for_failover, is_synchronized, two_phase_since};
use crate::pg::internals::required::slots::{self, SlotEntry};
use crate::pg::internals::required::walsender;

/// One of walgate's slots, as it was at one moment.
///
/// The physical slot `walgate` counts as a slot of the current database, in which all that it retains is
/// pending. Every database sees the same directory.
pub struct Slot {
    directory: SlotDirectory,
    pub(super) shared: SlotEntry,
    passed_from: OnceCell<Option<Lsn>>,
}

/// An ephemeral slot is still being created, or is the copy that a function is reading.
fn look_up(name: &str) -> Result<SlotEntry> {
    let ephemeral = pg_sys::ReplicationSlotPersistency::RS_EPHEMERAL;
    let found = slots::find(&c_string(&user_text::to_bytes(name)))?;
    found
        .filter(|slot| slot.data.persistency != ephemeral)
        .ok_or_else(|| Error::NoSuchSlot(name.into()))
}

impl Slot {
    pub fn find(name: &str) -> Result<Self> {
        let slot = Self::of_any_plugin(name)?;
        if !slot.is_walgate() {
            let plugin = slot.is_logical().then(|| slot.plugin());
            return Err(Error::NotWalgateSlot { slot: slot.name().into(), plugin });
        }
        Ok(slot)
    }

    /// It may be no slot of walgate's.
    pub fn of_any_plugin(name: &str) -> Result<Self> {
        // Only the name of a slot that exists is safe as a path.
        look_up(name)?;
        Self::of(SlotDirectory::open(name)?)
    }

    /// In the order of their names. One at a time, as each has its directory open.
    pub fn all() -> Result<impl Iterator<Item = Result<Self>>> {
        Ok(directory::names()?.into_iter().map(|name| Self::find(&name)).filter(|found| {
            !matches!(
                found,
                Err(Error::NoSuchSlot(_) | Error::SlotDropped(_) | Error::NotWalgateSlot { .. })
            )
        }))
    }

    /// The same slot as it is now. An error if it has been dropped, whatever has its name since.
    pub fn refreshed(&self) -> Result<Self> {
        Self::of(self.directory.clone())
    }

    fn of(directory: SlotDirectory) -> Result<Self> {
        let shared = look_up(directory.slot())?;
        // The directory had this name before and after the entry was read, so they are one slot's.
        directory.require_not_dropped()?;
        Ok(Self { directory, shared, passed_from: OnceCell::new() })
    }

    pub fn name(&self) -> &str {
        self.directory.slot()
    }

    pub fn plugin(&self) -> String {
        user_text::from_bytes(name_bytes(&self.shared.data.plugin))
    }

    pub fn database(&self) -> Oid {
        if self.is_logical() { self.shared.data.database.to_u32() } else { worker::this_database() }
    }

    pub fn directory(&self) -> &SlotDirectory {
        &self.directory
    }

    /// Waits for the right to change its state.
    pub fn lock_state(&self) -> Result<Writer<'_>> {
        let sleep = |pause| {
            latch::sleep(pause);
            Ok(())
        };
        Writer::lock_unless_idle(&self.directory, sleep, || {
            Ok(self.refreshed()?.reader().is_none())
        })
    }

    /// Whether the standbys that a failover slot must not overtake have the WAL up to `end`.
    pub fn may_send_through(&self, end: Lsn) -> bool {
        compat::standbys_have(&self.shared.data, end.0)
    }

    /// Whether its plugin has a name that walgate answers to.
    pub fn has_known_plugin(&self) -> bool {
        let plugin = self.plugin();
        plugin == library::OWN_NAME || STOOD_IN_FOR.contains(&&*plugin)
    }

    pub fn is_for_failover(&self) -> bool {
        is_for_failover(&self.shared.data)
    }

    pub fn is_temporary(&self) -> bool {
        self.shared.data.persistency == pg_sys::ReplicationSlotPersistency::RS_TEMPORARY
    }

    pub fn is_logical(&self) -> bool {
        self.shared.data.database != pg_sys::InvalidOid
    }

    /// Whether it is the slot that protects the whole server. The server has no use for a physical
    /// slot's plugin name, so that tells ours from a standby's slot of the same name.
    pub fn is_physical(&self) -> bool {
        !self.is_logical() && self.name() == SLOT && self.plugin() == library::OWN_NAME
    }

    /// Under another name, that is so if walgate serves it, or if it has a gate that is being bypassed.
    /// A running subscription's slot can also be given its gate before the reader restarts.
    fn is_walgate(&self) -> bool {
        let plugin = self.plugin();
        self.is_physical()
            || self.is_logical()
                && (self.is_served()
                    || (plugin == "pgoutput" && self.is_on_library_path())
                    || State::read(self.directory()).is_ok_and(|it| it.asks_for_anything())
                    || (STOOD_IN_FOR.contains(&&*plugin)
                        && self.declared().map_or(true, |it| !it.options.is_empty())))
    }

    fn has_own_reader(&self) -> bool {
        self.reader().is_some_and(|pid| reader::last(self.directory()) == Some(pid))
    }

    /// Whether its plugin's name leads to this library, here or for some role in its database.
    fn is_on_library_path(&self) -> bool {
        let leads_here = |path: &[u8]| library::is_this(name_bytes(&self.shared.data.plugin), path);
        let defaults = || Catalog::open(|catalog| catalog.stored_defaults(library::SEARCH_PATH));
        leads_here(&library::search_path())
            || worker::this_database() != 0
                && defaults()
                    .iter()
                    .any(|it| [0, self.database()].contains(&it.database) && leads_here(&it.value))
    }

    /// Whether the slot has a reader that has loaded another plugin, which knows of no gate.
    pub fn is_bypassed(&self) -> bool {
        // On a standby, the process that has a synchronized slot only moves it.
        let is_being_synchronized = is_synchronized(&self.shared.data) && wal::is_standby();
        self.plugin() != library::OWN_NAME
            && self.reader().is_some()
            && !self.has_own_reader()
            && !is_being_synchronized
    }

    /// Whether its reader has loaded walgate or, with none, whether one can.
    pub fn is_served(&self) -> bool {
        self.plugin() == library::OWN_NAME
            || !self.is_bypassed() && (self.has_own_reader() || self.is_on_library_path())
    }

    /// What `walgate.slot_options` gives its reader or, with none, would give the next.
    pub fn declared(&self) -> Result<Declared> {
        let (reader, published): (u32, Declared) = DECLARED_OPTIONS.read(self.directory());
        // A process with no database cannot see what ALTER DATABASE has set.
        if self.reader() == Some(reader) || (worker::this_database() == 0 && self.is_logical()) {
            return Ok(published);
        }
        self.declared_for_next_reader()
    }

    pub fn declared_for_next_reader(&self) -> Result<Declared> {
        let text = match worker::this_database() {
            0 => declared::of_session(),
            _ => Catalog::open(|catalog| declared::of_database(catalog, self.database())),
        };
        let mut declared = Declared::for_slot(&text, self.name(), &ServerLiterals)?;
        if self.is_physical() {
            // With no valid duration the slot lets nothing go.
            let keep = settings::keep().and_then(|text| parse_keep(&text, &ServerLiterals).ok());
            let endless = || Setting { name: "keep".into(), value: Some("100 years".into()) };
            let overridden = declared.options.extract_if(.., |(option, _)| option.is_named("keep"));
            declared.displaced.extend(overridden.map(|(option, _)| option));
            declared.options.push((keep.map_or_else(endless, |(option, _)| option), KEEP.into()));
        }
        Ok(declared)
    }

    /// The options in force for a client that gives these.
    pub fn options_for(&self, client: &[Setting]) -> Result<OptionsInForce> {
        let stored = State::read(self.directory())?.options;
        Ok(OptionsInForce::merge(client, &self.declared()?, &stored))
    }

    /// The options in force for the slot's present consumer, or else its last one.
    pub fn options_in_force(&self) -> Result<OptionsInForce> {
        store::consumer_options(self.directory(), &self.declared()?)
    }

    pub fn require_this_database(&self) -> Result<()> {
        if self.database() != worker::this_database() {
            return Err(Error::SlotOfOtherDatabase(self.name().into()));
        }
        Ok(())
    }

    pub fn require_valid(&self) -> Result<()> {
        match compat::is_invalidated(&self.shared.data) {
            true => Err(Error::InvalidatedSlot(self.name().into())),
            false => Ok(()),
        }
    }

    /// Fails unless its pending transactions can be looked at from this database.
    pub fn require_readable(&self) -> Result<()> {
        self.require_this_database()?;
        self.require_valid()?;
        // With no confirmed position, it is still being created.
        match self.confirmed_lsn() {
            Lsn(0) => Err(Error::NoSuchSlot(self.name().into())),
            _ => Ok(()),
        }
    }

    /// The process that has the slot.
    pub fn active_pid(&self) -> Option<u32> {
        self.shared.active_pid.try_into().ok().filter(|&pid| pid != 0)
    }

    /// As [`Self::active_pid`], unless that is this process: a temporary slot is always active.
    pub fn reader(&self) -> Option<u32> {
        self.active_pid().filter(|&pid| pid != std::process::id())
    }

    /// Where the slot's reader stands at the gate. What an earlier reader left does not count.
    pub fn reader_status(&self) -> Option<Status> {
        let reader = self.reader()?;
        Status::read(&self.directory).filter(|status| status.pid == Some(reader))
    }

    /// Where its stream has ended with an error that needs a person, unless a reader holds elsewhere.
    pub fn stop(&self) -> Option<Stop> {
        let stop = Roster::read(&self.directory).ok()??.stop?;
        let holds = self.reader_status().is_some_and(|it| it.reason.is_some());
        (!holds && self.is_pending(stop.lsn)).then_some(stop)
    }

    pub fn restart_lsn(&self) -> Lsn {
        Lsn(self.shared.data.restart_lsn)
    }

    /// Where its pending transactions start.
    pub fn confirmed_lsn(&self) -> Lsn {
        match self.is_logical() {
            true => self.passed_from().unwrap_or(self.decodes_from()),
            false => self.restart_lsn(),
        }
    }

    /// The confirmed position as the server has it.
    pub fn decodes_from(&self) -> Lsn {
        Lsn(self.shared.data.confirmed_flush)
    }

    /// Where the pending transactions start, if some are before [`Self::decodes_from`].
    fn passed_from(&self) -> Option<Lsn> {
        *self.passed_from.get_or_init(|| {
            let passed = State::read(self.directory()).ok()?.passed?;
            passed.pending_from(self.restart_lsn(), self.decodes_from())
        })
    }

    /// The server has the status of every transaction from this one on. No earlier one is pending in a
    /// slot that can be decoded. Any other holds back neither statuses nor catalog rows.
    pub fn catalog_xmin(&self) -> Xid {
        match self.is_logical() && self.passed_from().is_none() {
            true => self.shared.data.catalog_xmin.into_inner(),
            false => transaction::oldest_with_status(),
        }
    }

    /// Whether a transaction that ends in the record at `lsn` is yet to be confirmed.
    pub fn is_pending(&self, lsn: Lsn) -> bool {
        lsn >= self.confirmed_lsn()
    }

    /// Where two-phase decoding began, if it has. An earlier PREPARE is sent with its commit.
    pub fn two_phase_since(&self) -> Option<Lsn> {
        let data = &self.shared.data;
        data.two_phase.then_some(Lsn(two_phase_since(data)))
    }

    /// The WAL that the slot keeps. `None` once it has been invalidated.
    pub fn retained_bytes(&self) -> Option<u64> {
        let is_valid = !compat::is_invalidated(&self.shared.data);
        is_valid.then(|| wal::end().0.saturating_sub(self.shared.data.restart_lsn))
    }

    /// The end of the last WAL record that the reader has dealt with, if it is a streaming one.
    pub fn sent_lsn(&self) -> Result<Option<Lsn>> {
        self.reader().map_or(Ok(None), walsender::sent_lsn)
    }
}
