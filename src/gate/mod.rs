//! The gate: follows the slot's stored state and makes each transaction wait its turn.

pub mod policy;

use std::time::{Duration, Instant};

use self::policy::{Candidate, Clock, Conditions, Policy, Reason, Verdict};
use crate::error::{Error, Result};
use crate::model::{Lsn, Timestamp, Xid};
use crate::options::Options;
use crate::pg::client::{Client, Presence};
use crate::pg::context::Context;
use crate::pg::literals::ServerLiterals;
use crate::pg::{report, time};
use crate::store::follower::Follower;
use crate::store::state::{Decision, LEASE, LOCK_RETRY, State, Writer};
use crate::store::status::{Status, StatusFile};
use crate::store::{Lock, SlotDirectory};

/// How often a hold looks at the stored state, the client and the server.
const HOLD_TICK: Duration = Duration::from_millis(100);
/// A hold this long is recorded durably.
const LONG_HOLD: Duration = Duration::from_secs(1);

const CLOCK: Clock = Clock { now: time::now, add: time::add };

/// How long a reader will wait at the gate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// A replication connection.
    Endless,
    /// The server's SQL functions, which can neither stop short nor be left hanging.
    UntilRelease,
    /// `walgate.get_changes`.
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Send,
    Skip,
    /// Ask again with the transaction's counts, having sent none of it.
    Count,
    /// The reader is leaving. Nothing from here on may be sent or confirmed.
    Halt,
}

/// The right to act on the policy: see [`crate::store::state`].
enum Claim {
    Leased,
    Locked { _lock: Lock },
}

pub struct Gate {
    context: Context,
    directory: SlotDirectory,
    patience: Patience,
    client_conditions: Conditions,
    policy: Policy,
    stored: Follower,
    decisions: (Vec<Decision>, Vec<Decision>),
    /// Whether the policy neither holds nor skips anything.
    is_open: bool,
    lease_ends: Option<Instant>,
    status: StatusFile,
    logged: Option<(Lsn, Reason)>,
    passed: Lsn,
}

impl Gate {
    pub fn open(
        context: Context,
        directory: SlotDirectory,
        client_conditions: Conditions,
        patience: Patience,
    ) -> Result<Self> {
        let status = StatusFile::open(&directory);
        let mut gate = Self {
            context,
            logged: status.get().and_then(|status| Some((status.lsn, status.reason?))),
            status,
            stored: Follower::open(&directory)?,
            directory,
            patience,
            client_conditions,
            policy: Policy { conditions: client_conditions, ..Policy::default() },
            decisions: Default::default(),
            is_open: false,
            lease_ends: None,
            passed: Lsn::default(),
        };
        gate.load()?;
        gate.succeed_last_reader();
        Ok(gate)
    }

    /// Whether a transaction may be sent before its commit has been judged.
    pub fn allows_streaming(&self) -> bool {
        self.is_open
    }

    /// As [`Self::admit`], where there is nothing to decide, read or record. If not, ask that.
    #[inline]
    pub fn waves_through(&mut self) -> bool {
        let passes = self.is_open && self.status.get().is_none() && self.is_leased(Instant::now());
        if passes {
            self.passed = self.context.record_lsn();
        }
        passes
    }

    /// Whether any transaction could be held, by the state as it is now.
    pub fn can_hold(&mut self) -> Result<bool> {
        self.claim()?;
        Ok(self.policy.can_hold())
    }

    /// Waits until `candidate`, which ends at the reader's current record, may leave.
    pub fn admit(&mut self, candidate: &Candidate, client: &mut Client) -> Result<Pass> {
        let lsn = self.context.record_lsn();
        // A PREPARE that was decoded at its COMMIT PREPARED has passed for both.
        if lsn == self.passed {
            return Ok(Pass::Send);
        }
        let mut held_since = None;
        loop {
            let presence = match self.judge(candidate)? {
                Some(Verdict::Send) => return Ok(Pass::Send),
                Some(Verdict::Skip) => return Ok(Pass::Skip),
                Some(Verdict::Count) => return Ok(Pass::Count),
                Some(Verdict::Hold { reason, release_at }) => {
                    let since = *held_since.get_or_insert_with(Instant::now);
                    if release_at.is_none() {
                        self.report_endless_hold(candidate, reason)?;
                    }
                    if self.patience == Patience::None {
                        return Ok(Pass::Halt);
                    } else if since.elapsed() >= LONG_HOLD {
                        self.status.make_durable();
                    }
                    client
                        .hold(release_at.map_or(HOLD_TICK, |due| time::until(due).min(HOLD_TICK)))?
                }
                None => client.retry(LOCK_RETRY)?,
            };
            if presence == Presence::Gone {
                return Ok(Pass::Halt);
            }
        }
    }

    /// Judges the commit of a transaction that was streamed in progress, which cannot be held: a
    /// parallel apply worker would keep its locks. Returns whether it may leave.
    pub fn admit_streamed(&mut self, candidate: &Candidate, client: &mut Client) -> Result<bool> {
        loop {
            if let Some(_claim) = self.claim_in_turn(candidate)? {
                let may_leave = self.policy.decide(candidate, &CLOCK) == Verdict::Send;
                self.withdraw_status();
                return Ok(may_leave);
            } else if client.retry(LOCK_RETRY)? == Presence::Gone {
                return Ok(false);
            }
        }
    }

    /// Reads the stored state in an idle moment, so that the next commit need not wait for that.
    pub fn renew_lease(&mut self) -> Result<()> {
        if self.lease_ends.take_if(|end| Instant::now() + LEASE * 3 / 4 > *end).is_some() {
            self.claim()?;
        }
        Ok(())
    }

    /// Tells other backends that nothing of `candidate` has been sent yet.
    pub fn announce_arrival(&mut self, candidate: &Candidate) {
        if self.own_status().is_none() {
            self.announce(candidate, None, None);
        }
    }

    /// Keeps in-progress streaming off for the readers that will decode the current record again.
    pub fn forbid_streaming_here(&self, client: &mut Client) -> Result<()> {
        let writer = Writer::lock(&self.directory, |pause| match client.retry(pause)? {
            Presence::Waiting => Ok(()),
            Presence::Gone => Err(Error::ClientGone),
        })?;
        let unstreamed_through = self.context.record_lsn();
        let state = State { unstreamed_through, ..State::read(&self.directory)? };
        writer.write(state, self.context.restart_lsn())
    }

    /// Decides, and brings the status in line while the decision still stands. `None` if the
    /// state is being changed.
    fn judge(&mut self, candidate: &Candidate) -> Result<Option<Verdict>> {
        let Some(_claim) = self.claim_in_turn(candidate)? else { return Ok(None) };
        let verdict = self.policy.decide(candidate, &CLOCK);
        match verdict {
            Verdict::Send => {
                self.withdraw_status();
                self.passed = self.context.record_lsn();
            }
            Verdict::Skip => {
                self.withdraw_status();
                self.log_skip(candidate);
            }
            Verdict::Count if self.own_status().is_some() => self.announce(candidate, None, None),
            Verdict::Count => {}
            Verdict::Hold { reason, release_at } => {
                self.announce(candidate, Some(reason), release_at)
            }
        }
        Ok(Some(verdict))
    }

    #[inline]
    fn is_leased(&self, now: Instant) -> bool {
        self.lease_ends.is_some_and(|end| now < end)
    }

    /// As [`Self::claim`], and until that succeeds, makes further writers let this reader go first.
    fn claim_in_turn(&mut self, candidate: &Candidate) -> Result<Option<Claim>> {
        let claim = self.claim()?;
        if claim.is_none() {
            self.announce_arrival(candidate);
        }
        self.status.set_queued(claim.is_none());
        Ok(claim)
    }

    fn claim(&mut self) -> Result<Option<Claim>> {
        let now = Instant::now();
        // Others rely on a status of ours, so it may only be withdrawn under the lock.
        if self.is_leased(now) && self.own_status().is_none() {
            return Ok(Some(Claim::Leased));
        }
        let Some(lock) = self.stored.try_lock()? else { return Ok(None) };
        self.load()?;
        self.lease_ends = Some(now + LEASE);
        Ok(Some(Claim::Locked { _lock: lock }))
    }

    fn load(&mut self) -> Result<()> {
        self.stored.follow(|state| {
            let options = Options::parse(state.options.iter(), &ServerLiterals)?;
            self.policy.conditions = self.client_conditions.overlaid_with(options.gate);
            self.policy.paused = state.paused;
            self.decisions = (state.approved, state.skipped);
            Ok(())
        })?;
        let restart_lsn = self.context.restart_lsn();
        let current = |decisions: &[Decision]| -> Vec<Xid> {
            let current = decisions.iter().filter(|decision| decision.still_applies(restart_lsn));
            current.map(|decision| decision.xid).collect()
        };
        self.policy.approved = current(&self.decisions.0);
        self.policy.skipped = current(&self.decisions.1);
        self.is_open = !self.policy.can_hold() && self.policy.skipped.is_empty();
        if self.policy.can_hold() && self.context.is_synchronous_standby() {
            return Err(Error::SynchronousStandby { slot: self.directory.slot().into() });
        }
        Ok(())
    }

    fn own_status(&self) -> Option<Status> {
        self.status.get().filter(|status| status.pid.is_some())
    }

    fn announce(
        &mut self,
        candidate: &Candidate,
        reason: Option<Reason>,
        release_at: Option<Timestamp>,
    ) {
        self.status.set(Some(Status {
            pid: Some(std::process::id()),
            lsn: self.context.record_lsn(),
            transaction: candidate.xid_and_time(),
            reason,
            release_at,
        }));
    }

    fn withdraw_status(&mut self) {
        if self.status.get().is_some_and(|status| status.lsn <= self.context.record_lsn()) {
            self.status.set(None);
        }
    }

    /// Takes over the status that the last reader left, and warns if this one starts beyond it.
    fn succeed_last_reader(&mut self) {
        let Some(status) = self.status.get() else { return };
        if !self.context.starts_beyond(status.lsn) {
            return self.status.set(Some(Status { pid: None, ..status }));
        }
        if let (Some((xid, _)), Some(reason)) = (status.transaction, status.reason)
            && !self.policy.skipped.contains(&xid)
        {
            let message = format!(
                "the reader of slot \"{}\" starts beyond transaction {xid} at {}, which was held by \
                 {} and never sent",
                self.directory.slot(),
                status.lsn,
                reason.as_str(),
            );
            let hint = "The slot was advanced, or a client acknowledged or asked for a position \
                        that it had not been sent.";
            report::warning(&message, Some(hint));
        }
        self.status.set(None);
    }

    fn report_endless_hold(&mut self, candidate: &Candidate, reason: Reason) -> Result<()> {
        let slot = self.directory.slot();
        let xid = candidate.xid_and_time().map(|(xid, _)| xid);
        let held = match xid {
            Some(xid) => format!("transaction {xid}"),
            None => "a message".into(),
        };
        let hold = Some((self.context.record_lsn(), reason));
        let release = || how_to_release(slot, xid.unwrap_or_default(), reason);
        if std::mem::replace(&mut self.logged, hold) != hold && !self.context.is_stand_in() {
            let message = format!("walgate holds {held} of slot \"{slot}\": {}", reason.as_str());
            report::log(&message, Some(&release()));
        }
        if self.patience != Patience::UntilRelease {
            return Ok(());
        }
        Err(Error::HeldWithNoEnd {
            slot: slot.into(),
            held,
            reason: reason.as_str(),
            upto_lsn: self.context.upto_lsn_before_record(),
            release: release(),
        })
    }

    fn log_skip(&self, candidate: &Candidate) {
        if let Some((xid, _)) = candidate.xid_and_time()
            && !self.context.is_stand_in()
        {
            let (slot, lsn) = (self.directory.slot(), self.context.record_lsn());
            report::log(
                &format!("walgate skipped transaction {xid} of slot \"{slot}\" at {lsn}"),
                None,
            );
        }
    }
}

fn how_to_release(slot: &str, xid: Xid, reason: Reason) -> String {
    match reason {
        Reason::Paused => format!("To carry on: SELECT walgate.resume('{slot}');"),
        Reason::HoldTruncates | Reason::HoldDeletes | Reason::HoldUpdates => format!(
            "To send it: SELECT walgate.approve('{slot}', {xid}); \
             To leave it out: SELECT walgate.skip('{slot}', {xid}); \
             Either ends your chance to save its undo script: SELECT walgate.undo('{slot}', {xid});"
        ),
        Reason::HoldAfter | Reason::Delay | Reason::DelayUntil => format!(
            "To carry on, change the client's option or the stored one: \
             SELECT walgate.reset('{slot}', '{}');",
            reason.as_str()
        ),
    }
}
