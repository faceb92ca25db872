//! Brings one slot's alerts up to date, and logs the new ones.

use std::time::{Duration, Instant};

use walgate_core::alerts::{Alert, Lookahead};
use walgate_core::error::Result;
use walgate_core::limits::Limit;
use walgate_core::store::state::State;
use walgate_core::store::unflushed::ALERTS;
use walgate_core::store::window::StoredWindow;
use walgate_core::user_text::{quoted, quoted_bytes};

use super::scan::{self, Rules, Stop};
use crate::gate::{decisions, messages};
use crate::pg::backend::{latch, report, setting, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::publications::Publications;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::Slot;

/// A long check stores what it has found this often, so that the first alerts do not wait for it.
const SLICE: Duration = Duration::from_secs(1);

/// A commit becomes visible at once, unless it waits for a synchronous standby. Then a later check goes on.
const VISIBILITY_NAP: Duration = Duration::from_millis(20);
const MOST_NAPS: u32 = 25;

/// For a slot of this database. It reads to the end of the WAL, unless `deadline` comes first.
pub fn check(catalog: Catalog, slot: &Slot, deadline: Option<Instant>) -> Result<()> {
    let mut naps = 0;
    loop {
        let slot = slot.refreshed()?;
        let stop = match transaction::attempt(|| check_slice(catalog, &slot))? {
            // The slot has moved on, and the server may have removed the WAL that was being read.
            Err(_) if slot.refreshed()?.restart_lsn() != slot.restart_lsn() => Stop::Deadline,
            outcome => outcome?,
        };
        let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        match stop {
            Stop::Deadline if !is_late => naps = 0,
            Stop::InvisibleCommit if !is_late && naps < MOST_NAPS => {
                latch::sleep(VISIBILITY_NAP);
                naps += 1;
            }
            _ => return Ok(()),
        }
    }
}

fn check_slice(catalog: Catalog, slot: &Slot) -> Result<Stop> {
    let directory = slot.directory();
    if slot.require_valid().is_err()
        || !slot.options_in_force()?.limits(&ServerLiterals)?.are_active()
    {
        return Ok(Stop::EndOfWal);
    }
    let file = ALERTS.of(slot.is_physical().then(|| slot.database()));
    let _turn = file.lock(directory, latch::sleep)?;
    let slot = &slot.refreshed()?;
    let state = State::read(directory)?;
    let options = slot.options_in_force()?;
    let settings = options.limit_settings();
    let limits = options.limits(&ServerLiterals)?;
    let [mut decided, skipped] =
        decisions::in_force(&state, slot.restart_lsn(), slot.catalog_xmin());
    decided.extend(skipped);

    let mut lookahead: Lookahead = file.read(directory);
    let before = (lookahead.position, lookahead.alerts.size());
    let is_outdated = lookahead.alerts.prune(slot.restart_lsn(), |it| decided.contains(&it.xid))
        || lookahead.limits != settings;
    if is_outdated {
        lookahead.start_again(settings);
    }
    if lookahead.position < slot.restart_lsn() {
        lookahead.position = slot.restart_lsn();
        lookahead.open = Default::default();
    }
    // The gate's own window is exact, as far as it has come.
    let passed = StoredWindow::open(directory, slot.confirmed_lsn(), false)?.window;
    if passed.through >= lookahead.window.through {
        lookahead.window = passed;
    }
    let names = options.publication_names().and_then(|it| it.value.as_deref());
    let publications = names.map(Publications::parse);
    let rules =
        Rules { slot, limits: &limits, publications: publications.as_ref(), decided: &decided };
    let stop = scan::run(catalog, rules, &mut lookahead, SLICE)?;

    for alert in lookahead.alerts.all.iter_mut().filter(|alert| !alert.is_logged) {
        alert.is_logged = true;
        log(catalog, slot, options.has_keep(), alert);
    }
    if is_outdated || before != (lookahead.position, lookahead.alerts.size()) {
        file.write(directory, &lookahead)?;
    }
    Ok(stop)
}

fn log(catalog: Catalog, slot: &Slot, has_keep: bool, alert: &Alert) {
    // Any other slot's name tells its database.
    let database = catalog.database_name(slot.database()).filter(|_| slot.is_physical());
    let place =
        database.map_or(String::new(), |name| format!(" in database {}", quoted_bytes(&name)));
    let slot = slot.name();
    let Some(first) = alert.transactions.iter().find(|it| it.is_held) else { return };
    let xid = first.xid;
    let rows = first.rows;
    let table = alert.relation.as_ref().map_or(String::new(), |name| format!(" {name}"));
    let deed = match alert.limit() {
        Limit::Drops => {
            format!("dropped or detached table{table}, or may have destroyed values in it")
        }
        Limit::Where => format!(
            "made {rows} changes that the rules catch or cannot judge, chiefly in table{table}"
        ),
        Limit::Truncates => format!("truncated table{table}"),
        Limit::Deletes => format!("deleted {rows} rows, chiefly in table{table}"),
        Limit::Updates => format!("updated {rows} rows, chiefly in table{table}"),
    };
    let mut message = format!(
        "walgate alert for slot \"{slot}\": transaction {xid} exceeds {}: it {deed}{place}",
        alert.limit().option()
    );
    if first.is_counted {
        message += &format!(", which with the others in hold-window is more than {}", alert.most);
    }
    if let Some(author) = &alert.author {
        let address = author.client_addr.map_or("local".into(), |address| address.to_string());
        let [role, application] = [&author.role, &author.application_name].map(|it| quoted(it));
        let statement = match author.statement.is_empty() {
            true => String::new(),
            false => format!(", statement {}", quoted(&author.statement)),
        };
        message +=
            &format!(" (role {role}, application {application}, client {address}{statement})");
    }
    let remedy = match alert.limit() {
        Limit::Drops | Limit::Truncates if has_keep => messages::how_to_rescue_ddl(slot, xid),
        _ if has_keep => messages::how_to_rescue(slot, xid),
        Limit::Drops | Limit::Truncates => messages::how_to_decide_ddl(slot, xid),
        _ => messages::how_to_decide(slot, xid),
    };
    let hint = match alert.is_run && alert.limit() != Limit::Drops {
        true => format!(
            "More may follow in the same run. To list them: \
             SELECT xids FROM walgate.alerts WHERE slot_name = '{slot}' AND xid = '{xid}'; \
             Give that array in place of the number to act on them all. {remedy}"
        ),
        false => remedy,
    };
    let hint = if place.is_empty() { hint } else { format!("Connect to that database. {hint}") };
    // It is for the server's log, whichever session happens to make the check.
    setting::with(&[(c"client_min_messages", c"error")], || report::warning(&message, Some(&hint)));
}
