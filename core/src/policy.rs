//! When a transaction may leave, as a pure decision.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::limits::{Limit, Limits, Tally, Window};
use crate::model::{Lsn, Span, Timestamp, Xid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Moment(Timestamp),
    Lag(Span),
}

/// The gate options.
#[derive(Clone, Default)]
pub struct Conditions {
    pub delay: Option<Span>,
    pub until: Option<Until>,
    pub hold_after: Option<Timestamp>,
    pub limits: Limits,
}

impl Conditions {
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
            _ => self.delay.or(self.limits.window),
        }
    }

    fn lags(&self) -> impl Iterator<Item = Span> {
        let until = match self.until {
            Some(Until::Lag(lag)) => Some(lag),
            _ => None,
        };
        self.delay.into_iter().chain(until).filter(|&lag| lag != Span::default())
    }
}

/// What asks to pass the gate.
#[derive(Clone, Copy)]
pub enum Candidate<'a> {
    /// A transaction, with its tally once all its changes have been seen.
    Transaction { xid: Xid, lsn: Lsn, time: Timestamp, tally: Option<&'a Tally> },
    /// COMMIT PREPARED or ROLLBACK PREPARED, after its PREPARE was sent.
    Outcome { xid: Xid, time: Timestamp },
    /// A message outside any transaction.
    Message,
}

impl Candidate<'_> {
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
    HoldDrops,
    HoldTruncates,
    HoldDeletes,
    HoldUpdates,
    HoldWhere,
    HoldCopies,
    HoldAfter,
    Delay,
    DelayUntil,
}

impl From<Limit> for Reason {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Drops => Self::HoldDrops,
            Limit::Truncates => Self::HoldTruncates,
            Limit::Deletes => Self::HoldDeletes,
            Limit::Updates => Self::HoldUpdates,
            Limit::Where => Self::HoldWhere,
        }
    }
}

impl Reason {
    pub fn limit(self) -> Option<Limit> {
        Limit::ALL.into_iter().find(|&limit| Self::from(limit) == self)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::HoldDrops => Limit::Drops.option(),
            Self::HoldTruncates => Limit::Truncates.option(),
            Self::HoldDeletes => Limit::Deletes.option(),
            Self::HoldUpdates => Limit::Updates.option(),
            Self::HoldWhere => Limit::Where.option(),
            Self::HoldCopies => "hold-copies",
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

#[derive(Default)]
pub struct Policy {
    pub conditions: Conditions,
    pub paused: bool,
    pub approved: FxHashSet<Xid>,
    pub skipped: FxHashSet<Xid>,
}

impl Policy {
    /// Whether any transaction could be held.
    pub fn can_hold(&self) -> bool {
        let conditions = &self.conditions;
        self.paused
            || conditions.lags().next().is_some()
            || conditions.moment().is_some()
            || conditions.limits.are_active()
    }

    pub fn decide(&self, candidate: &Candidate, window: &Window, clock: &Clock) -> Verdict {
        let endless = |reason| Verdict::Hold { reason, release_at: None };
        let mut exceeded = None;
        if let Candidate::Transaction { xid, lsn, time, tally } = *candidate {
            let limits = &self.conditions.limits;
            if self.skipped.contains(&xid) {
                return Verdict::Skip;
            } else if limits.are_active() && !self.approved.contains(&xid) {
                let Some(tally) = tally else { return Verdict::Count };
                let charges = limits.charges(tally);
                exceeded =
                    limits.breach(&charges, window, (lsn, time)).map(|it| it.counter.limit.into());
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
    use crate::limits::RowLimit;

    const CLOCK: Clock =
        Clock { now: || Timestamp(100), add: |time, lag| Timestamp(time.0 + lag.micros) };

    fn lag(micros: i64) -> Option<Span> {
        Some(Span { months: 0, micros })
    }

    fn decide(policy: &Policy, time: i64, deletes: Option<u64>) -> Verdict {
        let mut tally = Tally::default();
        tally.add(&[].into(), Limit::Deletes, deletes.unwrap_or(0));
        let tally = deletes.map(|_| &tally);
        let candidate =
            Candidate::Transaction { xid: 7, lsn: Lsn(1), time: Timestamp(time), tally };
        policy.decide(&candidate, &Window::default(), &CLOCK)
    }

    fn most_deletes(count: u64) -> Limits {
        let limit = RowLimit { tables: vec![], others: Some(count) };
        Limits { deletes: Some(limit.into()), ..Limits::default() }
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
        assert_eq!(decide(&policy, 99, None), hold(Reason::Delay, Some(109)));
        assert_eq!(decide(&policy, 9, None), hold(Reason::DelayUntil, Some(105)));
    }

    #[test]
    fn a_limit_holds_only_above_its_count() {
        let policy = policy(Conditions { limits: most_deletes(2), ..Conditions::default() });
        assert_eq!(decide(&policy, 0, None), Verdict::Count);
        assert_eq!(decide(&policy, 0, Some(2)), Verdict::Send);
        assert_eq!(decide(&policy, 0, Some(3)), hold(Reason::HoldDeletes, None));
    }

    #[test]
    fn approval_lifts_the_limits_but_not_the_delay() {
        let mut policy =
            policy(Conditions { limits: most_deletes(0), delay: lag(10), ..Conditions::default() });
        policy.approved.insert(7);
        assert_eq!(decide(&policy, 90, Some(9)), Verdict::Send);
        assert_eq!(decide(&policy, 91, Some(9)), hold(Reason::Delay, Some(101)));
    }

    #[test]
    fn a_skip_never_takes_the_outcome_of_a_prepare_that_was_sent() {
        let policy = Policy { skipped: [7].into_iter().collect(), ..Policy::default() };
        assert_eq!(decide(&policy, 0, None), Verdict::Skip);
        let outcome = Candidate::Outcome { xid: 7, time: Timestamp(0) };
        assert_eq!(policy.decide(&outcome, &Window::default(), &CLOCK), Verdict::Send);
    }
}
