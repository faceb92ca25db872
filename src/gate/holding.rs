//! Waiting at the gate. `walgate_core::policy` decides for how long.

use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::limits::{Limit, Limits};
use walgate_core::model::{Lsn, Timestamp, Xid};
use walgate_core::options::{Masks, Options, OptionsInForce, Setting};
use walgate_core::policy::{Candidate, Clock, Policy, Reason, Verdict};
use walgate_core::store::directory::{Lock, SlotDirectory};
use walgate_core::store::follower::Follower;
use walgate_core::store::state::{LEASE, LOCK_RETRY, State, Writer};
use walgate_core::store::status::{Status, StatusFile};
use walgate_core::store::window::StoredWindow;
use walgate_core::transaction::Pass;

use super::declared::DeclaredOptions;
use super::lookout::Lookout;
use super::masks::FollowedMasks;
use super::{decisions, messages};
use crate::output::{Client, Presence};
use crate::pg::backend::time;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::decode::context::Context;
use crate::pg::internals::required::record::RawRecord;
use crate::pg::internals::required::walsender;

/// How often a hold looks at the stored state, the client and the server.
pub(super) const HOLD_TICK: Duration = Duration::from_millis(100);
/// A hold this long is recorded durably.
pub(super) const LONG_HOLD: Duration = Duration::from_secs(1);
const CLOCK: Clock = Clock { now: time::now, add: time::add };

/// How a slot is being read, which decides what happens at a hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReaderKind {
    /// A replication connection. It waits for as long as the hold lasts.
    Stream,
    /// One of the server's SQL functions. It cannot return early, so it waits for a hold that has a
    /// release time, and fails at one that has none.
    ServerFunction,
    /// `walgate.get_changes` or its kin. It returns what it has, without waiting.
    Poll,
}

/// Shows that the policy is current, and stays so while this lives. See [`walgate_core::store::state`].
pub(super) enum Claim {
    Leased,
    Locked { _lock: Lock },
}

pub struct Gate {
    pub(super) directory: SlotDirectory,
    pub(super) reader_kind: ReaderKind,
    /// The client's gate options, with each moment fixed when the reader started.
    client_settings: Vec<Setting>,
    declared: DeclaredOptions,
    policy: Policy,
    stored: Follower,
    /// The stored state as it was last read.
    state: State,
    masks: FollowedMasks,
    /// The slot's `restart_lsn` and the number of committed rescues when the policy's approvals and skips
    /// were last worked out. They are worked out again when either changes.
    decided_at: Option<(Lsn, usize)>,
    window: StoredWindow,
    lookout: Lookout,
    lease_ends: Option<Instant>,
    pub(super) status: StatusFile,
    /// The last hold that was logged.
    logged: Option<(Lsn, Reason)>,
    /// The last WAL record that was let through.
    passed: Lsn,
}

impl Gate {
    pub fn open(
        context: Context,
        directory: SlotDirectory,
        given: &[Setting],
        declared: DeclaredOptions,
        masks: Masks,
        reader_kind: ReaderKind,
    ) -> Result<Self> {
        // They are parsed again whenever the state changes, and a moment must not move if the
        // session's time zone has changed by then.
        let client_settings = given
            .iter()
            .filter(|setting| setting.is_for_gate())
            .map(|setting| setting.for_storing(&ServerLiterals))
            .collect::<Result<_>>()?;
        let status = StatusFile::open(&directory);
        let mut gate = Self {
            logged: status.get().and_then(|status| Some((status.lsn, status.reason?))),
            status,
            stored: Follower::open(&directory)?,
            window: StoredWindow::open(
                &directory,
                context.confirmed_lsn(),
                reader_kind != ReaderKind::Stream,
            )?,
            directory,
            reader_kind,
            policy: Policy::default(),
            client_settings,
            declared,
            state: State::default(),
            masks: FollowedMasks::new(masks),
            decided_at: None,
            lookout: Lookout::default(),
            lease_ends: None,
            passed: Lsn::default(),
        };
        gate.adopt_state()?;
        gate.load(context)?;
        gate.take_over_status(context);
        Ok(gate)
    }

    /// Whether a transaction may be sent before its commit has been judged.
    pub fn allows_streaming(&self) -> bool {
        !self.policy.can_hold() && self.policy.skipped.is_empty()
    }

    /// Whether any transaction could be held, by the state as it is now.
    pub fn can_hold(&mut self, context: Context) -> Result<bool> {
        self.claim(context)?;
        Ok(self.policy.can_hold())
    }

    /// Waits until `candidate`, which ends at the reader's current record, may leave.
    pub fn admit(
        &mut self,
        context: Context,
        candidate: &Candidate,
        client: &mut Client,
    ) -> Result<Pass> {
        // A PREPARE that was decoded at its COMMIT PREPARED has passed for both.
        if context.record_lsn() == self.passed {
            return Ok(Pass::Send);
        }
        let mut held_since = None;
        loop {
            let presence = match self.judge(context, candidate)? {
                Some(Verdict::Send) => return Ok(Pass::Send),
                Some(Verdict::Skip) => return Ok(Pass::Skip),
                Some(Verdict::Count) => return Ok(Pass::Count),
                Some(Verdict::Hold { reason, release_at }) => {
                    let since = *held_since.get_or_insert_with(Instant::now);
                    if release_at.is_none() {
                        self.report_endless_hold(context, candidate, reason)?;
                    }
                    if self.reader_kind == ReaderKind::Poll {
                        return Ok(Pass::Halt);
                    } else if since.elapsed() >= LONG_HOLD {
                        self.status.make_durable();
                    }
                    let pause = release_at.map_or(HOLD_TICK, |due| time::until(due).min(HOLD_TICK));
                    client.hold(context, pause)?
                }
                None => client.retry(context, LOCK_RETRY)?,
            };
            if presence == Presence::Gone {
                return Ok(Pass::Halt);
            }
        }
    }

    /// By the state as it was last read.
    #[inline]
    pub fn has_newer_masks(&self) -> bool {
        self.masks.are_newer()
    }

    pub fn take_masks(&mut self) -> Masks {
        self.masks.take()
    }

    /// Judges the commit of a transaction that was streamed in progress, which cannot be held: a
    /// parallel apply worker would keep its locks. Returns whether it may leave.
    pub fn admit_streamed(
        &mut self,
        context: Context,
        candidate: &Candidate,
        client: &mut Client,
    ) -> Result<bool> {
        loop {
            if let Some(_claim) = self.claim_in_turn(context, candidate)? {
                let may_leave =
                    self.policy.decide(candidate, &self.window.window, &CLOCK) == Verdict::Send;
                self.withdraw_status(context);
                return Ok(may_leave);
            }
            retry(context, client, LOCK_RETRY)?;
        }
    }

    /// Tells other backends that nothing of `candidate` has been sent yet.
    pub fn announce_arrival(&mut self, context: Context, candidate: &Candidate) {
        if !self.has_announced() {
            self.announce(context, candidate, None, None);
        }
    }

    /// For a transaction whose rows are counted and not sent. If it is over a limit, another share holds it.
    pub fn count_unsent(&mut self, candidate: &Candidate) -> Result<()> {
        match candidate {
            Candidate::Transaction { xid, tally: Some(tally), .. }
                if self.limits().window_length().is_some()
                    && !self.skips(*xid)
                    && self.limits().charges(tally).iter().all(|it| it.rows <= it.most) =>
            {
                self.count_in_window(candidate)
            }
            _ => Ok(()),
        }
    }

    /// By the state as it was last read.
    #[inline]
    pub fn skips(&self, xid: Xid) -> bool {
        self.policy.skipped.contains(&xid)
    }

    pub fn approves(&self, xid: Xid) -> bool {
        self.policy.approved.contains(&xid)
    }

    /// Whether the last hold with no end was for this reason, at the record at `lsn`.
    pub fn has_held(&self, lsn: Lsn, reason: Reason) -> bool {
        self.logged == Some((lsn, reason))
    }

    /// For the end of the stream.
    pub fn settle(&mut self, confirmed: Lsn) -> Result<()> {
        self.window.settle(confirmed)
    }

    /// As [`Self::limits`], by the state as it is now. While a writer is at work, any limit may be about to apply.
    pub fn may_have(&mut self, context: Context, limit: Limit) -> Result<bool> {
        Ok(self.claim(context)?.is_none() || self.limits().has(limit))
    }

    pub fn limits(&self) -> &Limits {
        &self.policy.conditions.limits
    }

    /// Keeps in-progress streaming off for the readers that will decode the current record again.
    pub fn forbid_streaming_here(&self, context: Context, client: &mut Client) -> Result<()> {
        let writer = Writer::lock(&self.directory, |pause| retry(context, client, pause))?;
        let state =
            State { unstreamed_through: context.record_lsn(), ..State::read(&self.directory)? };
        writer.write(state, context.restart_lsn())
    }

    /// Decides, and records where the reader stands before a writer can change the state again.
    /// `None` if a writer is at work.
    #[inline]
    fn judge(&mut self, context: Context, candidate: &Candidate) -> Result<Option<Verdict>> {
        let Some(_claim) = self.claim_in_turn(context, candidate)? else { return Ok(None) };
        let verdict = self.policy.decide(candidate, &self.window.window, &CLOCK);
        match verdict {
            Verdict::Send => {
                self.count_in_window(candidate)?;
                self.withdraw_status(context);
                self.passed = context.record_lsn();
            }
            Verdict::Skip => {
                self.withdraw_status(context);
                if let Some((xid, _)) =
                    candidate.xid_and_time().filter(|_| !context.is_ephemeral_slot())
                {
                    messages::log_skip(self.directory.slot(), xid, context.record_lsn());
                }
            }
            Verdict::Count if self.has_announced() => self.announce(context, candidate, None, None),
            Verdict::Count => {}
            Verdict::Hold { reason, release_at } => {
                self.announce(context, candidate, Some(reason), release_at)
            }
        }
        Ok(Some(verdict))
    }

    #[inline]
    fn count_in_window(&mut self, candidate: &Candidate) -> Result<()> {
        let limits = &self.policy.conditions.limits;
        match (*candidate, limits.window_length()) {
            (Candidate::Transaction { xid, lsn, time, tally: Some(tally) }, Some(length))
                if !self.policy.approved.contains(&xid) =>
            {
                self.window.count(&limits.charges(tally), (lsn, time), length)
            }
            _ => Ok(()),
        }
    }

    /// As [`Self::claim`], and until that succeeds, makes further writers let this reader go first.
    #[inline]
    pub(super) fn claim_in_turn(
        &mut self,
        context: Context,
        candidate: &Candidate,
    ) -> Result<Option<Claim>> {
        let claim = self.claim(context)?;
        if claim.is_none() {
            self.announce_arrival(context, candidate);
        }
        self.status.set_queued(claim.is_none());
        Ok(claim)
    }

    /// `None` while a writer is at work.
    #[inline]
    fn claim(&mut self, context: Context) -> Result<Option<Claim>> {
        let now = Instant::now();
        // `walgate.skip` relies on an announced status, so that may be withdrawn only under the lock.
        if self.lease_ends.is_some_and(|end| now < end) && !self.has_announced() {
            return Ok(Some(Claim::Leased));
        }
        let Some(lock) = self.stored.try_lock()? else { return Ok(None) };
        self.load(context)?;
        self.lease_ends = Some(now + LEASE);
        Ok(Some(Claim::Locked { _lock: lock }))
    }

    #[cold]
    fn load(&mut self, context: Context) -> Result<()> {
        let mut is_changed = self.declared.follow()?;
        self.stored.follow(|state| {
            self.state = state;
            self.decided_at = None;
            is_changed = true;
            Ok(())
        })?;
        if is_changed {
            self.adopt_state()?;
            self.masks.adopt(&self.declared.current, &self.state);
        }
        let restart_lsn = context.restart_lsn();
        let catalog_xmin = context.catalog_xmin();
        let now =
            Some((restart_lsn, decisions::committed_rescues(&self.state, catalog_xmin).count()));
        if std::mem::replace(&mut self.decided_at, now) != now {
            [self.policy.approved, self.policy.skipped] =
                decisions::in_force(&self.state, restart_lsn, catalog_xmin);
        }
        if self.reader_kind == ReaderKind::Stream {
            self.lookout.ensure(self.policy.conditions.limits.are_active(), self.directory.slot());
        }
        if self.policy.can_hold() && walsender::is_synchronous_standby(context)? {
            return Err(Error::SynchronousStandby { slot: self.directory.slot().into() });
        }
        Ok(())
    }

    fn adopt_state(&mut self) -> Result<()> {
        let options = OptionsInForce::merge(
            &self.client_settings,
            &self.declared.current,
            &self.state.options,
        );
        // A slot with `keep` may only be peeked at. A poll that consumes has been refused by its caller.
        if options.has_keep() && self.reader_kind != ReaderKind::Poll {
            return Err(Error::KeptSlot(self.directory.slot().into()));
        } else if self.reader_kind == ReaderKind::Stream {
            self.declared.publish(&self.directory);
        }
        let gate_settings = options.settings().filter(|setting| setting.is_for_gate());
        self.policy.conditions = Options::parse(gate_settings, &ServerLiterals)?.gate;
        self.policy.paused = self.state.paused;
        // On a slot with `keep`, limits only raise alerts and a pause only preserves.
        if options.has_keep() {
            (self.policy.conditions, self.policy.paused) = Default::default();
        }
        Ok(())
    }

    /// Whether the status is this reader's, and not one that an earlier reader left.
    fn has_announced(&self) -> bool {
        self.status.get().is_some_and(|status| status.pid.is_some())
    }

    pub(super) fn announce(
        &mut self,
        context: Context,
        candidate: &Candidate,
        reason: Option<Reason>,
        release_at: Option<Timestamp>,
    ) {
        self.status.set(Some(Status {
            pid: Some(std::process::id()),
            lsn: context.record_lsn(),
            transaction: candidate.xid_and_time(),
            reason,
            release_at,
        }));
    }

    #[inline]
    pub(super) fn withdraw_status(&mut self, context: Context) {
        if self.status.get().is_some_and(|status| status.lsn <= context.record_lsn()) {
            self.status.set(None);
        }
    }

    /// Keeps the status that the last reader left, or warns if this one starts beyond it.
    fn take_over_status(&mut self, context: Context) {
        let Some(status) = self.status.get() else { return };
        if !context.starts_beyond(status.lsn) {
            return self.status.set(Some(Status { pid: None, ..status }));
        }
        if let (Some((xid, _)), Some(reason)) = (status.transaction, status.reason)
            && !self.policy.skipped.contains(&xid)
        {
            messages::warn_of_passed_hold(self.directory.slot(), xid, status.lsn, reason);
        }
        self.status.set(None);
    }

    /// Logs the hold once. It is an error for a reader that can neither wait for ever nor stop short.
    fn report_endless_hold(
        &mut self,
        context: Context,
        candidate: &Candidate,
        reason: Reason,
    ) -> Result<()> {
        let slot = self.directory.slot();
        let xid = candidate.xid_and_time().map(|(xid, _)| xid);
        let hold = Some((context.record_lsn(), reason));
        if std::mem::replace(&mut self.logged, hold) != hold && !context.is_ephemeral_slot() {
            messages::log_hold(slot, xid, reason);
        }
        if self.reader_kind != ReaderKind::ServerFunction {
            return Ok(());
        }
        Err(Error::HeldWithNoEnd {
            slot: slot.into(),
            held: messages::describe(xid),
            reason: reason.as_str(),
            upto_lsn: RawRecord::current(context).upto_lsn_before(),
            release: messages::how_to_release(slot, xid.unwrap_or_default(), reason),
        })
    }
}

/// Waits for the lock on the stored state where the stream cannot halt, and so must fail instead.
pub(super) fn retry(context: Context, client: &mut Client, pause: Duration) -> Result<()> {
    (client.retry(context, pause)? == Presence::Waiting).then_some(()).ok_or(Error::ClientGone)
}
