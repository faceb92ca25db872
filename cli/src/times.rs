//! Times as people type and read them. The server does all the parsing, and gives each moment in ISO form,
//! in the session's time zone.

use serde::{Deserialize, Serialize};

use crate::arguments::Times;
use crate::failure::{Exit, Failure, Result};
use crate::session::Session;

const MOMENT: &str = "$1::pg_catalog.timestamptz";
/// "2h", "2h ago" and "-2h" are all in the past.
const DURATION: &str = "LEAST(pg_catalog.now() - $1::interval, pg_catalog.now() + $1::interval)";
/// The last time that the clock showed it. The end of a period is instead the first after its start, `$2`.
const CLOCK: &str = "(
    SELECT COALESCE(pg_catalog.min(at) FILTER (WHERE at >= $2::pg_catalog.timestamptz AND last < $2::pg_catalog.timestamptz), pg_catalog.max(last))
    FROM (
        SELECT at, pg_catalog.max(at) FILTER (WHERE at <= pg_catalog.now()) OVER () AS last
        FROM pg_catalog.generate_series(-2, 1) AS days,
             CAST(pg_catalog.concat(CURRENT_DATE + days, ' ', $1::pg_catalog.text) AS pg_catalog.timestamptz) AS at
    ) AS candidates)";

#[derive(Serialize, Default)]
pub struct Period {
    pub since: Option<String>,
    pub until: Option<String>,
}

#[derive(Deserialize)]
struct Moment {
    at: String,
    is_future: bool,
    is_before_start: Option<bool>,
}

impl Period {
    pub fn parse(session: &Session, times: &Times) -> Result<Self> {
        let wrong = |message: String, hint: &str| Err(Failure::new(Exit::Usage, message, hint));
        let since =
            times.since.as_deref().map(|it| parse(session, "--since", it, None)).transpose()?;
        let start = since.as_ref().map(|it| it.at.as_str());
        let until =
            times.until.as_deref().map(|it| parse(session, "--until", it, start)).transpose()?;
        let zone = &session.server.time_zone;
        if let Some(since) = since.as_ref().filter(|it| it.is_future) {
            let hint = format!(
                "It is now {} in {zone}. For another zone, add it, or set PGTZ.",
                dated(&session.server.now)
            );
            return wrong(format!("--since is in the future: {}", dated(&since.at)), &hint);
        }
        if let Some(until) = until.as_ref().filter(|it| it.is_before_start == Some(true)) {
            return match start {
                Some(start) => wrong(
                    format!(
                        "--until is before --since: {} and {} ({zone})",
                        dated(&until.at),
                        dated(start)
                    ),
                    "Exchange them, or give their dates.",
                ),
                None => wrong(
                    format!("--until is over an hour ago: {} ({zone})", dated(&until.at)),
                    "Give --since too.",
                ),
            };
        }
        Ok(Self { since: since.map(|it| it.at), until: until.map(|it| it.at) })
    }

    /// The flags that mean the same period at any later time.
    pub fn flags(&self) -> Vec<String> {
        let flags = [("--since", &self.since), ("--until", &self.until)];
        flags
            .into_iter()
            .filter_map(|(flag, at)| Some([flag.into(), at.clone()?]))
            .flatten()
            .collect()
    }
}

fn parse(session: &Session, flag: &str, text: &str, start: Option<&str>) -> Result<Moment> {
    let text = &with_minutes(&Vec::from_iter(text.split_whitespace()).join(" "));
    let wrong = |hint: &str| {
        Failure::new(Exit::Usage, format!("cannot read {flag} \"{text}\" as a time"), hint)
    };
    let is_clock = text.split_once(':').is_some_and(|(hour, _)| hour.parse::<u8>().is_ok());
    let starts_with_day_or_month = |word: &str| {
        let parts = Vec::from_iter(word.split(['/', '.', '-']));
        parts.len() == 3 && parts.iter().all(|it| it.parse::<u32>().is_ok()) && parts[0].len() <= 2
    };
    if text.split_whitespace().any(starts_with_day_or_month) {
        return Err(wrong(
            "Day and month could be mistaken. Write the year first, as in '2027-01-15 10:00'.",
        ));
    }
    // The server would take the last number of "10" or "14h05" for seconds.
    let has_unit = text.ends_with(|it: char| it.is_alphabetic());
    let forms = match (is_clock, has_unit) {
        (true, _) => &[CLOCK, MOMENT][..],
        (false, true) if text.contains(':') => &[MOMENT],
        (false, true) => &[DURATION, MOMENT],
        (false, false) => &[MOMENT],
    };
    for form in forms {
        // A period's end takes in the whole of a second, so that a time from the log includes its transaction.
        let has_whole_seconds = text.split(':').nth(2).is_some_and(|it| !it.contains('.'))
            && !text.split(':').nth(1).is_some_and(|it| it.contains(['+', '-']));
        let rounded = match *form {
            DURATION => "pg_catalog.date_trunc('second', at)",
            _ if flag == "--until" && has_whole_seconds => "at + '0.999999s'",
            _ => "at",
        };
        let sql = format!(
            "SELECT {rounded} AS at, at > pg_catalog.now() AS is_future,
                    {rounded} < COALESCE($2::pg_catalog.timestamptz, pg_catalog.now() - '1h'::interval) AS is_before_start
             FROM (SELECT {form}) AS given (at) WHERE pg_catalog.isfinite(at)"
        );
        match session.rows(&sql, &[Some(text), start]) {
            Err(failure)
                if failure.report.code.as_deref().is_some_and(|it| it.starts_with("22")) => {}
            found => return found?.pop().ok_or_else(|| wrong(FORMS)),
        }
    }
    Err(wrong(FORMS))
}

/// The server reads "10:00am", but not "10am".
fn with_minutes(text: &str) -> String {
    let lower = text.to_lowercase();
    let Some(start) = lower.strip_suffix("am").or(lower.strip_suffix("pm")) else {
        return text.into();
    };
    match start.trim_end().rsplit(' ').next().is_some_and(|hour| hour.parse::<u8>().is_ok()) {
        true => format!("{}:00 {}", start.trim_end(), &lower[start.len()..]),
        false => text.into(),
    }
}

const FORMS: &str = "Give a duration with its unit (10min, 2h), a time of day (14:05), or a moment ('yesterday 10:00', 2027-01-15T10:00).";

/// "2027-01-15 14:05:00"
pub fn dated(moment: &str) -> String {
    moment.get(..19).unwrap_or(moment).replace('T', " ")
}

/// "14:05:00"
pub fn clock(moment: &str) -> &str {
    moment.get(11..19).unwrap_or(moment)
}

/// With its date only if that is not today's.
pub fn brief(session: &Session, moment: &str) -> String {
    match moment.get(..10) == session.server.now.get(..10) {
        true => clock(moment).into(),
        false => dated(moment),
    }
}

/// "14:05:00 to 14:09:12 UTC"
pub fn span(session: &Session, first: &str, last: &str) -> String {
    let zone = &session.server.time_zone;
    match (brief(session, first), brief(session, last)) {
        (first, last) if first == last => format!("{first} {zone}"),
        (first, last) => format!("{first} to {last} {zone}"),
    }
}
