//! `log`: the chart, and what `walgate.accidents` ranks first.

use serde::{Deserialize, Serialize};

use super::chart::{self, Step};
use crate::arguments::{Log, joined};
use crate::failure::{Exit, Result};
use crate::line::{Line, Tone};
use crate::screen::{Screen, aligned};
use crate::session::Session;
use crate::times::{self, Period};
use crate::words::{self, Change, count, duration};

const WIDEST_AUTHOR: usize = 28;

const ACCIDENTS: &str = "
    SELECT xids[1]::text::bigint AS xid, pg_catalog.cardinality(xids) AS transactions, first_commit, last_commit,
           pg_catalog.date_part('epoch', last_commit - first_commit)::bigint AS seconds, changes, role, application_name,
           client_addr, statement, is_rescue, undone_by::text::bigint
    FROM walgate.accidents($1, $2, $3) ORDER BY rank LIMIT $4::bigint + 1";

#[derive(Deserialize, Serialize)]
struct Accident {
    /// The first of its transactions.
    xid: u32,
    transactions: u64,
    first_commit: String,
    last_commit: String,
    seconds: i64,
    changes: Vec<Change>,
    role: Option<String>,
    application_name: Option<String>,
    client_addr: Option<String>,
    statement: Option<String>,
    is_rescue: bool,
    undone_by: Option<u32>,
    /// The arguments of the command that undoes it.
    #[serde(default)]
    rescue: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Document<'a> {
    database: &'a str,
    time_zone: &'a str,
    #[serde(flatten)]
    period: &'a Period,
    accidents: Vec<Accident>,
    has_more: bool,
    chart: Vec<Step>,
}

pub fn run(session: &Session, flags: &Log, is_json: bool) -> Result<Exit> {
    let screen = Screen::output();
    let period = Period::parse(session, &flags.times)?;
    let tables = joined(&flags.tables, ",");
    let limit = flags.limit.to_string();
    let parameters =
        [period.since.as_deref(), period.until.as_deref(), tables.as_deref(), Some(&limit)];
    let (mut accidents, chart) = session.notices.during("Reading the WAL", || {
        let accidents: Vec<Accident> = session.rows(ACCIDENTS, &parameters)?;
        chart::read(session, &screen, &period, tables.as_deref()).map(|chart| (accidents, chart))
    })?;
    let has_more = accidents.len() > flags.limit as usize;
    accidents.truncate(flags.limit as usize);
    for accident in accidents.iter_mut().filter(|it| it.undone_by.is_none()) {
        accident.rescue = Some(rescue_of(accident, &period, &tables));
    }
    let server = &session.server;
    let document = Document {
        database: &server.database,
        time_zone: &server.time_zone,
        period: &period,
        accidents,
        has_more,
        chart,
    };
    match is_json {
        true => screen.json(&document)?,
        false => draw(session, &screen, &document, tables.is_some())?,
    }
    Ok(Exit::Done)
}

/// A job is found again by grouping the same period in the same way.
fn rescue_of(accident: &Accident, period: &Period, tables: &Option<String>) -> Vec<String> {
    let mut arguments = vec!["rescue".into(), accident.xid.to_string()];
    if accident.transactions > 1 {
        arguments.insert(1, "--job".into());
        arguments.extend(period.flags());
    }
    arguments.extend(tables.iter().flat_map(|it| ["--tables".into(), it.clone()]));
    arguments
}

/// "shop, 13:05:00 to 14:05:00 UTC"
pub fn title(session: &Session, period: &Period) -> Line {
    let zone = &session.server.time_zone;
    let time = |at| times::brief(session, at);
    let when = match (&period.since, &period.until) {
        (Some(since), Some(until)) => format!("{} to {}", time(since), time(until)),
        (Some(since), None) => format!("since {}", time(since)),
        (None, Some(until)) => format!("until {}", time(until)),
        (None, None) if session.notices.is_wal_short.get() => "all that the WAL has".into(),
        (None, None) => "the last hour".into(),
    };
    Line::toned(Tone::Strong, &session.server.database)
        .plain(format!(", {when}"))
        .with(Tone::Faint, format!(" ({zone})"))
}

/// What to try when nothing is found.
pub fn further_back(session: &Session) -> &'static str {
    match session.notices.is_wal_short.get() {
        true => {
            "The WAL reaches no further back. If it is archived, set restore_command on the server and reload."
        }
        false => "Look further back with --since, or in another database with -d.",
    }
}

fn draw(session: &Session, screen: &Screen, document: &Document, has_tables: bool) -> Result<()> {
    screen.line(title(session, document.period))?;
    screen.blank()?;
    let accidents = &document.accidents;
    if accidents.is_empty() && !document.has_more {
        let place = if has_tables { " to a table of that name" } else { "" };
        return Ok(screen.say(&format!("Nothing was written{place}. {}", further_back(session)))?);
    }
    chart::draw(screen, &document.chart)?;
    screen.heading("Likeliest accidents first")?;
    draw_list(session, screen, accidents)?;
    if document.has_more {
        screen
            .line(Line::toned(Tone::Faint, "  There are more. Give --limit, --table or --grep."))?;
    }
    let first = accidents.first().filter(|it| !it.is_rescue);
    if let Some(rescue) = first.and_then(|it| it.rescue.as_ref()) {
        let show = [&["show".into()], &rescue[1..]].concat();
        screen.blank()?;
        screen.commands(&[
            ("Look at the first", session.advice.command(&show)),
            ("Preview its undo", session.advice.command(rescue)),
        ])?;
    }
    Ok(())
}

fn draw_list(session: &Session, screen: &Screen, accidents: &[Accident]) -> Result<()> {
    let is_live = |it: &Accident| !it.is_rescue && it.undone_by.is_none();
    let starts = aligned(Vec::from_iter(accidents.iter().map(|it| {
        let (strong, plain) =
            if is_live(it) { (Tone::Strong, Tone::Plain) } else { (Tone::Faint, Tone::Faint) };
        let time = Line::toned(plain, times::brief(session, &it.first_commit));
        vec![Line::toned(strong, it.xid.to_string()), time, Line::default()]
    })));
    let authors = Vec::from_iter(accidents.iter().map(|it| {
        Line::toned(Tone::Faint, words::author(&it.role, &it.application_name))
            .cut(WIDEST_AUTHOR.min(screen.width / 4))
    }));
    let deeds = Vec::from_iter(accidents.iter().map(|it| {
        let start = match it.undone_by {
            Some(_) => Line::toned(Tone::Good, "undone: "),
            None if it.is_rescue => Line::toned(Tone::Good, "rescue: "),
            None => Line::default(),
        };
        let deeds = words::deeds(&it.changes, !is_live(it)).into_iter();
        start.then(deeds.reduce(|line, next| line.plain(", ").then(next)).unwrap_or_default())
    }));
    let widest = |lines: &[Line]| lines.iter().map(Line::width).max().unwrap_or(0);
    let indent = widest(&starts);
    let room = screen.width.saturating_sub(indent + widest(&authors) + 2).min(widest(&deeds));
    for (accident, ((start, deeds), author)) in
        accidents.iter().zip(starts.into_iter().zip(deeds).zip(authors))
    {
        screen.line(start.then(deeds.cut(room).padded(room)).plain("  ").then(author))?;
        let below = || Line::default().padded(indent);
        if let Some(statement) = accident.statement.as_ref().filter(|_| is_live(accident)) {
            screen.line(below().with(Tone::Faint, words::flat(statement)))?;
        }
        if let Some(rescue) = accident.rescue.as_ref().filter(|_| accident.transactions > 1) {
            let took = duration(accident.seconds.max(1).unsigned_abs());
            let job = format!("{} in {took}: ", count(accident.transactions, "transaction"));
            let start = below().with(Tone::Faint, job);
            let command = Line::toned(Tone::Command, session.advice.command(rescue));
            if start.width() + command.width() <= screen.width {
                screen.line(start.then(command))?;
            } else {
                screen.line(start)?;
                screen.whole_line(below().then(command))?;
            }
        }
    }
    Ok(())
}
