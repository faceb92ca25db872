//! When a transaction may leave, as a pure decision.

use serde::{Deserialize, Serialize};

use crate::model::{Counts, Span, Timestamp, Xid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Moment(Timestamp),
    Lag(Span),
}

/// The gate options.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    pub delay: Option<Span>,
    pub until: Option<Until>,
    pub hold_after: Option<Timestamp>,
    pub max_deletes: Option<u64>,
    pub max_updates: Option<u64>,
    pub hold_truncates: Option<bool>,
}

impl Conditions {
    pub fn overlaid_with(self, stored: Self) -> Self {
        Self {
            delay: stored.delay.or(self.delay),
            until: stored.until.or(self.until),
            hold_after: stored.hold_after.or(self.hold_after),
            max_deletes: stored.max_deletes.or(self.max_deletes),
            max_updates: stored.max_updates.or(self.max_updates),
            hold_truncates: stored.hold_truncates.or(self.hold_truncates),
        }
    }

    /// The date and time among the conditions, if there is one.
    pub fn moment(&self) -> Option<Timestamp> {
        match self.until {
            Some(Until::Moment(moment)) => Some(moment),
            _ => self.hold_after,
        }
    }

    /// The duration among the conditions, if there is one.
    pub fn duration(&self) -> Option<Span> {
        match self.until {
            Some(Until::Lag(lag)) => Some(lag),
            _ => self.delay,
        }
    }

    fn lags(&self) -> impl Iterator<Item = Span> {
        let until = match self.until {
            Some(Until::Lag(lag)) => Some(lag),
            _ => None,
        };
        self.delay.into_iter().chain(until).filter(|&lag| lag != Span::default())
    }

    fn limits_rows(&self) -> bool {
        self.max_deletes.is_some()
            || self.max_updates.is_some()
            || self.hold_truncates == Some(true)
    }
}

/// What asks to pass the gate.
#[derive(Clone, Copy, Debug)]
pub enum Candidate {
    /// A transaction, with its counts once all its changes have been seen.
    Transaction { xid: Xid, time: Timestamp, counts: Option<Counts> },
    /// COMMIT PREPARED or ROLLBACK PREPARED, after its PREPARE was sent.
    Outcome { xid: Xid, time: Timestamp },
    /// A message outside any transaction.
    Message,
}

impl Candidate {
    pub fn xid_and_time(&self) -> Option<(Xid, Timestamp)> {
        match *self {
            Self::Transaction { xid, time, .. } | Self::Outcome { xid, time } => Some((xid, time)),
            Self::Message => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Paused,
    HoldTruncates,
    HoldDeletes,
    HoldUpdates,
    HoldAfter,
    Delay,
    DelayUntil,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::HoldTruncates => "hold-truncates",
            Self::HoldDeletes => "hold-deletes",
            Self::HoldUpdates => "hold-updates",
            Self::HoldAfter => "hold-after",
            Self::Delay => "delay",
            Self::DelayUntil => "delay-until",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Send,
    Skip,
    /// The row limits need the transaction's counts.
    Count,
    /// With no `release_at`, only a person ends the hold.
    Hold {
        reason: Reason,
        release_at: Option<Timestamp>,
    },
}

pub struct Clock {
    pub now: fn() -> Timestamp,
    pub add: fn(Timestamp, Span) -> Timestamp,
}

#[derive(Debug, Default)]
pub struct Policy {
    pub conditions: Conditions,
    pub paused: bool,
    pub approved: Vec<Xid>,
    pub skipped: Vec<Xid>,
}

impl Policy {
    /// Whether any transaction could be held.
    pub fn can_hold(&self) -> bool {
        let conditions = &self.conditions;
        self.paused
            || conditions.lags().next().is_some()
            || conditions.moment().is_some()
            || conditions.limits_rows()
    }

    pub fn decide(&self, candidate: &Candidate, clock: &Clock) -> Verdict {
        let endless = |reason| Verdict::Hold { reason, release_at: None };
        let mut exceeded = None;
        if let Candidate::Transaction { xid, counts, .. } = candidate {
            if self.skipped.contains(xid) {
                return Verdict::Skip;
            }
            if self.conditions.limits_rows() && !self.approved.contains(xid) {
                let Some(counts) = counts else { return Verdict::Count };
                exceeded = self.exceeded_limit(counts);
            }
        }
        if let Some(reason) = self.paused.then_some(Reason::Paused).or(exceeded) {
            return endless(reason);
        }
        let Some((_, time)) = candidate.xid_and_time() else { return Verdict::Send };
        if self.conditions.hold_after.is_some_and(|moment| time > moment) {
            return endless(Reason::HoldAfter);
        }
        match self.due(time, clock) {
            Some((Timestamp::INFINITY, reason)) => endless(reason),
            Some((due, reason)) if due > (clock.now)() => {
                Verdict::Hold { reason, release_at: Some(due) }
            }
            _ => Verdict::Send,
        }
    }

    fn exceeded_limit(&self, counts: &Counts) -> Option<Reason> {
        let limits = &self.conditions;
        let max_truncates = (limits.hold_truncates == Some(true)).then_some(0);
        [
            (counts.truncates, max_truncates, Reason::HoldTruncates),
            (counts.deletes, limits.max_deletes, Reason::HoldDeletes),
            (counts.updates, limits.max_updates, Reason::HoldUpdates),
        ]
        .into_iter()
        .find_map(|(count, limit, reason)| (count > limit?).then_some(reason))
    }

    /// The latest moment that a time condition asks for.
    fn due(&self, time: Timestamp, clock: &Clock) -> Option<(Timestamp, Reason)> {
        let after = |lag: Span| (lag != Span::default()).then(|| (clock.add)(time, lag));
        let delay = self.conditions.delay.and_then(after).map(|due| (due, Reason::Delay));
        let until = self.conditions.until.and_then(|until| match until {
            Until::Moment(moment) => Some(moment),
            Until::Lag(lag) => after(lag),
        });
        let until = until.map(|due| (due, Reason::DelayUntil));
        delay.into_iter().chain(until).max_by_key(|&(due, _)| due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Clock =
        Clock { now: || Timestamp(100), add: |time, lag| Timestamp(time.0 + lag.micros) };

    fn lag(micros: i64) -> Option<Span> {
        Some(Span { months: 0, micros })
    }

    fn transaction(time: i64, deletes: Option<u64>) -> Candidate {
        let counts = deletes.map(|deletes| Counts { deletes, ..Counts::default() });
        Candidate::Transaction { xid: 7, time: Timestamp(time), counts }
    }

    fn hold(reason: Reason, release_at: Option<i64>) -> Verdict {
        Verdict::Hold { reason, release_at: release_at.map(Timestamp) }
    }

    fn policy(conditions: Conditions) -> Policy {
        Policy { conditions, ..Policy::default() }
    }

    #[test]
    fn the_latest_time_condition_decides() {
        let until = Some(Until::Moment(Timestamp(105)));
        let policy = policy(Conditions { delay: lag(10), until, ..Conditions::default() });
        assert_eq!(policy.decide(&transaction(99, None), &CLOCK), hold(Reason::Delay, Some(109)));
        assert_eq!(
            policy.decide(&transaction(9, None), &CLOCK),
            hold(Reason::DelayUntil, Some(105))
        );
    }

    #[test]
    fn a_limit_holds_only_above_its_count() {
        let policy = policy(Conditions { max_deletes: Some(2), ..Conditions::default() });
        assert_eq!(policy.decide(&transaction(0, None), &CLOCK), Verdict::Count);
        assert_eq!(policy.decide(&transaction(0, Some(2)), &CLOCK), Verdict::Send);
        assert_eq!(
            policy.decide(&transaction(0, Some(3)), &CLOCK),
            hold(Reason::HoldDeletes, None)
        );
    }

    #[test]
    fn approval_lifts_the_limits_but_not_the_delay() {
        let mut policy =
            policy(Conditions { max_deletes: Some(0), delay: lag(10), ..Conditions::default() });
        policy.approved.push(7);
        assert_eq!(policy.decide(&transaction(90, Some(9)), &CLOCK), Verdict::Send);
        assert_eq!(
            policy.decide(&transaction(91, Some(9)), &CLOCK),
            hold(Reason::Delay, Some(101))
        );
    }

    #[test]
    fn a_skip_never_takes_the_outcome_of_a_prepare_that_was_sent() {
        let policy = Policy { skipped: vec![7], ..Policy::default() };
        assert_eq!(policy.decide(&transaction(0, None), &CLOCK), Verdict::Skip);
        let outcome = Candidate::Outcome { xid: 7, time: Timestamp(0) };
        assert_eq!(policy.decide(&outcome, &CLOCK), Verdict::Send);
    }
}
