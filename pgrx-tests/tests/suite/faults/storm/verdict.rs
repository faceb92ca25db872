//! Compares what each reader received with what was committed.

use std::time::{Duration, SystemTime};

use walgate_tests::Session;

use super::operator::Decisions;
use super::reader::{Arrival, Feed};
use super::records::{Assembler, Change, Spelling};
use super::{Pause, Storm};

pub const ORACLE: &str = "oracle";

pub struct Committed {
    xid: u32,
    time: SystemTime,
    pub changes: Vec<Change>,
}

/// Every transaction that changed something, in commit order.
pub fn history(db: &Session) -> Vec<Committed> {
    // On 18, test_decoding crashes on an aborted transaction that has outgrown this memory.
    db.exec("SET logical_decoding_work_mem = '1GB'");
    let mut assembler = Assembler::new(Spelling::Text);
    let records = db.peek_changes(ORACLE, &["skip-empty-xacts"]);
    let transactions = records.iter().filter_map(|it| assembler.feed(it.lsn, it.data.as_bytes()));
    let commit_time = |xid| {
        let sql = format!("SELECT pg_xact_commit_timestamp('{xid}')");
        db.client().query_one(&sql, &[]).unwrap().get(0)
    };
    transactions
        .map(|it| Committed { xid: it.xid, time: commit_time(it.xid), changes: it.changes })
        .collect()
}

pub fn check(
    storm: &Storm,
    feed: &Feed,
    history: &[Committed],
    arrivals: &[Arrival],
    decisions: &Decisions,
    pauses: &[Pause],
) {
    let slot = feed.slot;
    let mut arrivals = arrivals.iter();
    for Committed { xid, time, changes } in history {
        let is_carried =
            |change: &&Change| feed.spelling != Spelling::Wal2json1 || change.action != b'T';
        let changes: Vec<_> = changes.iter().filter(is_carried).cloned().collect();
        let decision = decisions.get(&(slot.into(), *xid));
        assert_eq!(decision.is_some(), is_over_a_limit(feed, &changes), "{slot}: was {xid} held?");
        if let Some(decision) = decision {
            storm.add(if decision.is_skip { "gate: skipped" } else { "gate: approved" }, 1);
        }
        if changes.is_empty() || decision.is_some_and(|decision| decision.is_skip) {
            continue;
        }

        let arrival = arrivals.next().unwrap_or_else(|| panic!("{slot}: {xid} never came"));
        assert_eq!(arrival.transaction.xid, *xid, "{slot}: another transaction came instead");
        assert_eq!(arrival.transaction.changes, changes, "{slot}: {xid} is not whole");

        if let Some(delay) = feed.option("delay=") {
            let delay = Duration::from_millis(delay.strip_suffix("ms").unwrap().parse().unwrap());
            assert!(
                arrival.time >= *time + delay,
                "{slot}: {xid} came before its delay had passed"
            );
            storm.add("gate: delayed", 1);
        }
        assert!(decision.is_none_or(|it| arrival.time >= it.time), "{slot}: {xid} came unapproved");
        for pause in pauses.iter().filter(|it| it.slot == slot && it.during.contains(time)) {
            assert!(arrival.time >= pause.during.end, "{slot}: {xid} came during a pause");
            storm.add("gate: paused", 1);
        }
    }
    assert_eq!(arrivals.next().map(|it| it.transaction.xid), None, "{slot}: never committed");
}

fn is_over_a_limit(feed: &Feed, changes: &[Change]) -> bool {
    let count = |action| changes.iter().filter(|change| change.action == action).count();
    let exceeds = |option, action| {
        feed.option(option).is_some_and(|limit| count(action) > limit.parse().unwrap())
    };
    exceeds("hold-deletes=", b'D')
        || exceeds("hold-updates=", b'U')
        || (feed.option("hold-truncates").is_some() && count(b'T') > 0)
}
