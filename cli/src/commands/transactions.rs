//! The transactions that `show` and `rescue` are about. They are fixed once, before anything is previewed.

use serde::{Deserialize, Serialize};

use crate::arguments::Selection;
use crate::failure::{Exit, Failure, Result};
use crate::line::{Line, Tone};
use crate::screen::Screen;
use crate::session::Session;
use crate::times::{self, Period};
use crate::words::{self, Change, count};

const OF_FIRST: &str = "
    SELECT COALESCE((
        SELECT xids::text::bigint[] FROM walgate.accidents($1, $2, $3) WHERE rank = 1 AND NOT is_rescue AND undone_by IS NULL
    ), '{}') AS xids, 0 AS left_out, true AS has_authors";

/// A job starts at its given transaction, even if the period now shows more before that.
const OF_JOB: &str = "
    SELECT COALESCE((
        SELECT xids[pg_catalog.array_position(xids, $4::xid):]::text::bigint[] FROM walgate.accidents($1, $2, $3) WHERE $4::xid = ANY (xids)
    ), '{}') AS xids, 0 AS left_out, true AS has_authors";

/// To undo a rescue would bring its accident back, and creating the extension is a step of this rescue.
const OF_PERIOD: &str = "
    WITH entries AS (
        SELECT xid::text::bigint AS id, undoes IS NOT NULL OR undone_by IS NOT NULL AS is_settled, role,
               relation = 'extension walgate' AS is_own,
               ($4::text IS NULL OR role = $4) AND ($5::text IS NULL OR application_name = $5) AS is_chosen
        FROM walgate.log($1, $2, $3)
    ), chosen AS (
        SELECT id, is_settled FROM entries GROUP BY id, is_settled
        HAVING pg_catalog.bool_or(is_chosen) AND pg_catalog.bool_or(is_own) IS NOT TRUE
    )
    SELECT ARRAY(SELECT id FROM chosen WHERE NOT is_settled ORDER BY id) AS xids,
           (SELECT pg_catalog.count(*) FROM chosen WHERE is_settled) AS left_out,
           EXISTS (SELECT FROM entries WHERE role IS NOT NULL) OR NOT EXISTS (TABLE entries) AS has_authors";

const SUMMARY: &str = "
    WITH entries AS (SELECT * FROM walgate.log(xids => $1) WITH ORDINALITY)
    SELECT pg_catalog.min(commit_time) AS first_commit, pg_catalog.max(commit_time) AS last_commit,
        ARRAY(SELECT pg_catalog.to_json(it) FROM (
            SELECT relation, pg_catalog.sum(inserts) AS inserts, pg_catalog.sum(updates) AS updates, pg_catalog.sum(deletes) AS deletes, ddl
            FROM entries GROUP BY relation, ddl ORDER BY pg_catalog.sum(inserts + updates + deletes) DESC, pg_catalog.min(ordinality)
        ) AS it) AS changes,
        ARRAY(SELECT pg_catalog.to_json(it) FROM (
            SELECT role, application_name, client_addr FROM entries WHERE role IS NOT NULL
            GROUP BY 1, 2, 3 ORDER BY pg_catalog.count(*) DESC, 1, 2, 3 LIMIT 10
        ) AS it) AS authors,
        ARRAY(
            SELECT statement FROM entries WHERE statement IS NOT NULL
            GROUP BY 1 ORDER BY pg_catalog.sum(inserts + updates + deletes) DESC, 1 LIMIT 3
        ) AS statements,
        ARRAY(SELECT DISTINCT undone_by::text::bigint FROM entries WHERE undone_by IS NOT NULL ORDER BY 1 LIMIT 10) AS undone_by,
        COALESCE(pg_catalog.bool_and(undone_by IS NOT NULL), false) AS is_undone,
        COALESCE(pg_catalog.bool_and(undoes IS NOT NULL), false) AS is_rescue
    FROM entries";

#[derive(Deserialize)]
pub struct Chosen {
    pub xids: Vec<u64>,
    /// The period's rescues, and what those have undone.
    pub left_out: u64,
    has_authors: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Summary {
    first_commit: Option<String>,
    last_commit: Option<String>,
    changes: Vec<Change>,
    authors: Vec<Author>,
    statements: Vec<String>,
    pub undone_by: Vec<u32>,
    pub is_undone: bool,
    is_rescue: bool,
}

#[derive(Deserialize, Serialize)]
struct Author {
    role: Option<String>,
    application_name: Option<String>,
    client_addr: Option<String>,
}

pub fn choose(session: &Session, selection: &Selection, tables: Option<&str>) -> Result<Chosen> {
    if !selection.xids.is_empty() {
        let mut xids = selection.xids.clone();
        xids.sort_unstable();
        xids.dedup();
        return Ok(Chosen { xids, left_out: 0, has_authors: true });
    }
    let period = Period::parse(session, &selection.times)?;
    let (since, until) = (period.since.as_deref(), period.until.as_deref());
    let chosen: Chosen =
        session.notices.during("Finding the transactions", || match selection.job {
            Some(job) => session.row(OF_JOB, &[since, until, tables, Some(&job.to_string())]),
            None if selection.first => session.row(OF_FIRST, &[since, until, tables]),
            None => session.row(
                OF_PERIOD,
                &[
                    since,
                    until,
                    tables,
                    selection.role.as_deref(),
                    selection.application.as_deref(),
                ],
            ),
        })?;
    if !chosen.xids.is_empty() {
        return Ok(chosen);
    }
    let start = since
        .map_or("in the last hour".into(), |it| format!("since {}", times::span(session, it, it)));
    let start = start
        + &until.map(|it| format!(" and until {}", times::brief(session, it))).unwrap_or_default();
    let (message, hint) = match selection.job {
        Some(job) => (
            format!("there is no job {job} {start}"),
            "Give an earlier --since, or find it again with `walgate log`.",
        ),
        None => (
            format!("no transaction {start} matches"),
            match chosen {
                Chosen { left_out: 1.., .. } => {
                    "There are only rescues, and what they have undone. To take a rescue back, give its XID."
                }
                Chosen { has_authors: false, .. }
                    if selection.role.is_some() || selection.application.is_some() =>
                {
                    "The server records roles and applications only under walgate.keep. Choose by --tables or --condition instead."
                }
                _ => "See what there is with `walgate log`.",
            },
        ),
    };
    Err(Failure::new(Exit::Problem, message, hint))
}

/// As the text of an SQL array.
pub fn array(xids: &[u64]) -> String {
    format!("{{{}}}", Vec::from_iter(xids.iter().map(u64::to_string)).join(","))
}

pub fn summarise(session: &Session, xids: &[u64]) -> Result<Summary> {
    session.notices.during("Reading the WAL", || session.row(SUMMARY, &[Some(&array(xids))]))
}

pub fn draw(session: &Session, screen: &Screen, chosen: &Chosen, summary: &Summary) -> Result<()> {
    let name = match chosen.xids[..] {
        [xid] => format!("Transaction {xid}"),
        _ => count(chosen.xids.len() as u64, "transaction"),
    };
    let mut title =
        Line::toned(Tone::Strong, name).plain(format!(" in {}", session.server.database));
    if let (Some(first), Some(last)) = (&summary.first_commit, &summary.last_commit) {
        title = title.plain(format!(", {}", times::span(session, first, last)));
    }
    screen.line(title)?;

    let mut lines = words::deeds(&summary.changes, false);
    lines.extend(summary.statements.iter().map(|it| Line::toned(Tone::Faint, words::flat(it))));
    let authors = Vec::from_iter(summary.authors.iter().map(|it| {
        let address = it.client_addr.as_ref().map(|it| format!(" from {it}"));
        words::author(&it.role, &it.application_name) + &address.unwrap_or_default()
    }));
    lines.extend(
        (!authors.is_empty())
            .then(|| Line::toned(Tone::Faint, format!("by {}", authors.join(", ")))),
    );
    lines
        .extend(summary.is_rescue.then(|| Line::toned(Tone::Caution, "This was itself a rescue.")));
    if !summary.undone_by.is_empty() {
        let rescues = Vec::from_iter(summary.undone_by.iter().map(u32::to_string)).join(", ");
        let extent = if summary.is_undone { "Undone" } else { "Partly undone" };
        lines.push(Line::toned(Tone::Good, format!("{extent} by transaction {rescues}.")));
    }
    if chosen.left_out > 0 {
        let text =
            format!("Left out, as rescues or undone: {}.", count(chosen.left_out, "transaction"));
        lines.push(Line::toned(Tone::Faint, text));
    }
    Ok(screen.table(lines.into_iter().map(|it| vec![it]).collect())?)
}
