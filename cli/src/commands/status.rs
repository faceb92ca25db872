//! `status`: protection, slots, holds and alerts.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::failure::{Exit, Result};
use crate::line::{Line, Tone};
use crate::screen::Screen;
use crate::session::Session;
use crate::times;
use crate::words::{self, count, duration, size};

const MOST_ALERTS: &str = "20";

const STATUS: &str = "
    WITH metrics AS (TABLE walgate.metrics), alerts AS (TABLE walgate.alerts)
    SELECT
        ARRAY(SELECT it FROM walgate.protection AS it ORDER BY database) AS protection,
        ARRAY(SELECT pg_catalog.to_json(it) FROM (
            SELECT slot_name, slots.active, slots.paused, held_xid::text::bigint, held_reason, held_commit_time, release_at,
                   slots.retained_bytes, slots.safe_wal_size, options, lag_seconds, gate_bypassed = 1 AS gate_bypassed
            FROM walgate.slots LEFT JOIN metrics USING (slot_name) ORDER BY slot_name
        ) AS it) AS slots,
        ARRAY(SELECT pg_catalog.to_json(it) FROM (
            SELECT slot_name, database, xid::text::bigint, pg_catalog.cardinality(xids) AS transactions, commit_time, reason,
                   relation, row_count, role, application_name, statement
            FROM alerts ORDER BY commit_time DESC LIMIT $1
        ) AS it) AS alerts,
        (SELECT pg_catalog.count(*) FROM alerts) AS alert_count,
        (SELECT pg_catalog.max(mesh_problems) FROM metrics) AS mesh_problems";

#[derive(Deserialize, Serialize)]
struct Status {
    #[serde(default)]
    problems: Vec<String>,
    protection: Vec<Protection>,
    slots: Vec<Slot>,
    alerts: Vec<Alert>,
    alert_count: u64,
    mesh_problems: Option<u64>,
}

#[derive(Deserialize, Serialize)]
struct Protection {
    database: String,
    protected: bool,
    reaches_back: Option<String>,
    kept_bytes: Option<u64>,
    problems: Vec<String>,
}

#[derive(Deserialize, Serialize)]
struct Slot {
    slot_name: String,
    active: bool,
    paused: Option<bool>,
    held_xid: Option<u32>,
    held_reason: Option<String>,
    held_commit_time: Option<String>,
    release_at: Option<String>,
    retained_bytes: Option<u64>,
    safe_wal_size: Option<i64>,
    options: Option<Box<RawValue>>,
    lag_seconds: Option<f64>,
    gate_bypassed: Option<bool>,
}

#[derive(Deserialize, Serialize)]
struct Alert {
    slot_name: String,
    database: Option<String>,
    xid: u32,
    transactions: Option<u64>,
    commit_time: Option<String>,
    reason: String,
    relation: Option<String>,
    row_count: Option<u64>,
    role: Option<String>,
    application_name: Option<String>,
    statement: Option<String>,
}

pub fn run(session: &Session, is_json: bool) -> Result<Exit> {
    let mut status: Status =
        session.notices.during("Checking", || session.row(STATUS, &[Some(MOST_ALERTS)]))?;
    // The slot of walgate.keep is what "protection" stands for, and has no reader.
    status.slots.retain(|it| is_json || it.slot_name != "walgate");
    status.problems = Vec::from_iter(
        problems(&status, &session.server.database).iter().map(|it| session.advice.reword(it)),
    );
    match is_json {
        true => Screen::output().json(&status)?,
        false => draw(session, &Screen::output(), &status)?,
    }
    Ok(if status.problems.is_empty() { Exit::Done } else { Exit::Problem })
}

fn problems(status: &Status, own_database: &str) -> Vec<String> {
    let mut all = vec![];
    for problem in status.protection.iter().flat_map(|it| &it.problems) {
        if !all.contains(problem) {
            all.push(problem.clone());
        }
    }
    if all.is_empty() && status.protection.iter().any(|it| !it.protected) {
        all.push("a database is not protected. Check walgate.keep and the server's log.".into());
    }
    all.extend(
        status.slots.iter().filter(|it| it.slot_name != "walgate").filter_map(problem_of_slot),
    );
    if let Some(alert) = status.alerts.first() {
        let Alert { slot_name, xid, database, .. } = alert;
        let ways = match database.as_deref().filter(|it| *it != own_database) {
            Some(other) => {
                format!("The latest is in database {other}: run this again with that after -d.")
            }
            None => format!(
                "Undo the latest with `walgate rescue {xid}`, or accept it with `SELECT walgate.approve('{slot_name}', {xid})`."
            ),
        };
        all.push(format!("{} to decide on. {ways}", count(status.alert_count, "alert")));
    }
    if let Some(problems @ 1..) = status.mesh_problems {
        all.push(format!(
            "the mesh has {}. See `SELECT * FROM walgate_mesh.problems`.",
            count(problems, "problem")
        ));
    }
    all
}

/// A hold that ends by itself is none.
fn problem_of_slot(slot: &Slot) -> Option<String> {
    let name = &slot.slot_name;
    Some(match (slot.paused, slot.held_xid) {
        _ if slot.retained_bytes.is_none() => format!(
            "slot {name} is lost. Create it again, and give its client a new copy of the data."
        ),
        _ if slot.gate_bypassed == Some(true) => format!(
            "the reader of slot {name} bypasses the gate. Check its dynamic_library_path, and reconnect it."
        ),
        (None, _) => {
            format!("the stored options of slot {name} cannot be read. See the warning above.")
        }
        (Some(true), _) => {
            format!("slot {name} is paused. To carry on, run `SELECT walgate.resume('{name}')`.")
        }
        (_, Some(xid)) if slot.release_at.is_none() => {
            format!(
                "slot {name} holds transaction {xid} until someone decides. The server's log has the ways past."
            )
        }
        _ => return None,
    })
}

fn draw(session: &Session, screen: &Screen, status: &Status) -> Result<()> {
    let kept = status.protection.iter().filter_map(|it| it.kept_bytes).max().filter(|&it| it > 0);
    let kept = kept.map_or(String::new(), |it| format!("{} kept, ", size(it)));
    let note = format!("  {kept}times in {}", session.server.time_zone);
    screen.line(Line::toned(Tone::Strong, "Protection").with(Tone::Faint, note))?;
    screen.table(protection_rows(session, &status.protection))?;
    if !status.slots.is_empty() {
        screen.heading("Slots")?;
        screen.table(status.slots.iter().map(|it| slot_row(session, it)).collect())?;
    }
    if !status.alerts.is_empty() {
        screen.heading("Alerts")?;
        screen.table(status.alerts.iter().map(|it| alert_row(session, it)).collect())?;
    }
    screen.blank()?;
    if status.problems.is_empty() {
        return Ok(screen.line(Line::toned(Tone::Good, "No problems."))?);
    }
    screen.line(Line::toned(Tone::Bad, count(status.problems.len() as u64, "problem")))?;
    for problem in &status.problems {
        screen.paragraph("  - ".into(), 4, Tone::Plain, problem)?;
    }
    Ok(())
}

/// Databases in the same state share a row.
fn protection_rows(session: &Session, databases: &[Protection]) -> Vec<Vec<Line>> {
    let mut groups: Vec<Vec<&Protection>> = vec![];
    for it in databases {
        let is_alike = |other: &Protection| {
            (other.protected, &other.reaches_back) == (it.protected, &it.reaches_back)
        };
        match groups.iter_mut().find(|group| is_alike(group[0])) {
            Some(group) => group.push(it),
            None => groups.push(vec![it]),
        }
    }
    let row = |group: Vec<&Protection>| {
        let state = match group[0].protected {
            true => Line::toned(Tone::Good, "protected"),
            false => Line::toned(Tone::Bad, "not protected"),
        };
        let reach = group[0]
            .reaches_back
            .as_ref()
            .map(|at| format!("back to {}", times::brief(session, at)));
        let names = Vec::from_iter(group.iter().map(|it| it.database.as_str())).join(", ");
        vec![state, reach.unwrap_or_default().into(), names.into()]
    };
    groups.into_iter().map(row).collect()
}

fn slot_row(session: &Session, slot: &Slot) -> Vec<Line> {
    let state = match (slot.held_xid, &slot.release_at) {
        _ if slot.retained_bytes.is_none() => Line::toned(Tone::Bad, "lost"),
        _ if slot.paused == Some(true) => Line::toned(Tone::Caution, "paused"),
        (Some(xid), Some(at)) => format!("holds {xid} until {}", times::brief(session, at)).into(),
        (Some(xid), None) => Line::toned(
            Tone::Caution,
            format!("holds {xid} for {}", slot.held_reason.as_deref().unwrap_or("?")),
        ),
        _ if slot.active => Line::toned(Tone::Good, "streaming"),
        _ => "no reader".into(),
    };
    let retained = slot.retained_bytes.map(|it| format!("{} retained", size(it)));
    let lag = slot
        .lag_seconds
        .filter(|&it| it >= 1.0)
        .map(|it| format!("{} behind", duration(it as u64)));
    let figures = Vec::from_iter(retained.into_iter().chain(lag)).join(", ");
    vec![Line::from(&slot.slot_name), state, Line::toned(Tone::Faint, figures)]
}

fn alert_row(session: &Session, alert: &Alert) -> Vec<Line> {
    let noun = if ["hold-truncates", "hold-drops"].contains(&alert.reason.as_str()) {
        "table"
    } else {
        "row"
    };
    let amount = alert.row_count.map(|it| count(it, noun));
    let what = Vec::from_iter(
        amount
            .into_iter()
            .chain(alert.relation.as_ref().map(|_| words::name(&alert.relation).into())),
    );
    vec![
        Line::toned(Tone::Strong, alert.xid.to_string()),
        alert.commit_time.as_ref().map(|it| times::brief(session, it)).unwrap_or_default().into(),
        alert.database.clone().unwrap_or_default().into(),
        Line::toned(Tone::Bad, &alert.reason).plain(format!(": {}", what.join(", "))),
        Line::toned(Tone::Faint, words::author(&alert.role, &alert.application_name)),
    ]
}
