//! `log --grep`: what `walgate.search` finds, newest first.

use serde::{Deserialize, Serialize};

use super::log::{further_back, title};
use super::rows::{self, Row};
use crate::arguments::{Log, joined};
use crate::failure::{Exit, Result};
use crate::line::{Line, Tone};
use crate::screen::{Screen, aligned};
use crate::session::Session;
use crate::times::{self, Period};
use crate::words::{self, count};

/// The first three matches of each of the latest transactions.
const MATCHES: &str = "
    WITH found AS (SELECT *, xid::text::bigint AS id FROM walgate.search($5, $1, $2, $3) WITH ORDINALITY),
    transactions AS (
        SELECT id, pg_catalog.count(op) AS matching_rows, pg_catalog.count(*) OVER () AS all_transactions
        FROM found GROUP BY id ORDER BY pg_catalog.max(commit_time) DESC LIMIT $4
    )
    SELECT id AS xid, commit_time, role, application_name, statement, relation, op, key, column_name AS column, old, new,
           matching_rows, all_transactions
    FROM (
        SELECT *, pg_catalog.row_number() OVER (PARTITION BY id ORDER BY ordinality) AS nth FROM transactions JOIN found USING (id)
    ) AS numbered
    WHERE nth <= 3 ORDER BY commit_time DESC, id, nth";

#[derive(Deserialize, Serialize)]
struct Match {
    xid: u32,
    commit_time: String,
    role: Option<String>,
    application_name: Option<String>,
    statement: Option<String>,
    relation: Option<String>,
    /// `None` where the statement matched.
    op: Option<String>,
    key: Option<Row>,
    column: Option<String>,
    old: Option<Row>,
    new: Option<Row>,
    /// Those of its transaction.
    matching_rows: u64,
    #[serde(skip_serializing)]
    all_transactions: u64,
}

#[derive(Serialize)]
struct Document<'a> {
    database: &'a str,
    time_zone: &'a str,
    #[serde(flatten)]
    period: &'a Period,
    transactions: u64,
    matches: &'a [Match],
}

pub fn run(session: &Session, flags: &Log, text: &str, is_json: bool) -> Result<Exit> {
    let period = Period::parse(session, &flags.times)?;
    let tables = joined(&flags.tables, ",");
    let limit = flags.limit.max(1).to_string();
    let parameters = [
        period.since.as_deref(),
        period.until.as_deref(),
        tables.as_deref(),
        Some(&limit),
        Some(text),
    ];
    let matches: Vec<Match> =
        session.notices.during("Searching the WAL", || session.rows(MATCHES, &parameters))?;
    let transactions = matches.first().map_or(0, |it| it.all_transactions);

    let screen = Screen::output();
    if is_json {
        let (database, time_zone) = (&session.server.database, &session.server.time_zone);
        screen.json(&Document {
            database,
            time_zone,
            period: &period,
            transactions,
            matches: &matches,
        })?;
        return Ok(Exit::Done);
    }
    screen.line(title(session, &period))?;
    let Some(latest) = matches.first() else {
        screen.blank()?;
        screen.say(&format!(
            "No changed row or recorded statement has \"{text}\". {}",
            further_back(session)
        ))?;
        return Ok(Exit::Done);
    };
    screen
        .heading(format!("{} with \"{text}\", newest first", count(transactions, "transaction")))?;
    let digits = matches.iter().map(|it| it.xid.to_string().len()).max().unwrap_or(0);
    for matches in matches.chunk_by(|a, b| a.xid == b.xid) {
        draw_transaction(session, &screen, matches, digits)?;
    }
    if transactions > flags.limit.max(1).into() {
        screen.line(Line::toned(
            Tone::Faint,
            "  There are more. Give --limit, --table or --until.",
        ))?;
    }
    let xid = latest.xid.to_string();
    screen.blank()?;
    screen.commands(&[
        ("Look at the first", session.advice.command(&["show", &xid])),
        ("Preview its undo", session.advice.command(&["rescue", &xid])),
    ])?;
    Ok(Exit::Done)
}

fn draw_transaction(
    session: &Session,
    screen: &Screen,
    matches: &[Match],
    digits: usize,
) -> Result<()> {
    let first = &matches[0];
    let start = Line::from("  ").with(Tone::Strong, format!("{:<digits$}", first.xid)).plain("  ");
    let indent = start.width() - 2;
    let author = Line::toned(Tone::Faint, words::author(&first.role, &first.application_name));
    screen.line(start.plain(times::brief(session, &first.commit_time)).plain("  ").then(author))?;
    let below = |line: Line| Line::default().padded(indent + 2).then(line);
    if let Some(statement) = &first.statement {
        screen.line(below(Line::toned(Tone::Faint, words::flat(statement))))?;
    }
    let mut table = vec![];
    let mut shown = 0;
    for it in matches {
        let (Some(op), Some(column)) = (&it.op, &it.column) else { continue };
        let identity = rows::identity(&it.relation, &it.key);
        let width = screen.width.saturating_sub(indent + identity.width() + 14);
        let mut details = match op.as_str() {
            "update" => rows::differences(&it.old, &it.new, width, [Tone::Plain, Tone::Caution]),
            _ => vec![],
        };
        let [old, new] = [&it.old, &it.new].map(|row| rows::value(row, column));
        if op != "update" || old == new {
            details.insert(
                0,
                rows::pair(Line::default(), column, &old.or(new).unwrap_or_default(), width),
            );
        }
        let verb = match op.as_str() {
            "delete" => Line::toned(Tone::Bad, "deleted"),
            "update" => Line::toned(Tone::Caution, "updated"),
            _ => "inserted".into(),
        };
        table.extend(rows::block(vec![verb, identity], details));
        shown += 1;
    }
    for line in aligned(table) {
        screen.line(Line::default().padded(indent).then(line))?;
    }
    if let more @ 1.. = first.matching_rows - shown {
        screen.line(below(Line::toned(Tone::Faint, format!("and {}", count(more, "more row")))))?;
    }
    Ok(())
}
