//! The chart of writes over time.

use serde::{Deserialize, Serialize};

use crate::failure::Result;
use crate::line::{Line, Tone, glyph};
use crate::screen::Screen;
use crate::session::Session;
use crate::times::{self, Period};
use crate::words::{duration, number};

const HEIGHT: u64 = 4;
const WIDEST: usize = 100;
/// The room for the axis and its numbers.
const MARGIN: usize = 16;

/// At most `$4` steps of a round length. With no `since`, they start at the first commit, or a minute ago.
const STEPS: &str = "
    WITH seconds AS (
        SELECT pg_catalog.date_trunc('second', commit_time) AS at, pg_catalog.sum(inserts) AS inserts,
               pg_catalog.sum(updates) AS updates, pg_catalog.sum(deletes) AS deletes,
               pg_catalog.count(*) FILTER (WHERE ddl IN ('drop', 'truncate', 'drop column') AND undoes IS NULL) AS drops
        FROM walgate.log($1, $2, $3) GROUP BY 1
    ), period AS (
        SELECT COALESCE($1, LEAST(first, last - '59s'::interval)) AS first, last
        FROM (SELECT pg_catalog.min(at), LEAST($2, pg_catalog.clock_timestamp()) FROM seconds) AS found (first, last)
    ), scale AS (
        SELECT first, last, step
        FROM period, pg_catalog.unnest('{1s,2s,5s,10s,15s,30s,1min,2min,5min,10min,15min,30min,1h,2h,3h,6h,12h,24h,168h,8760h}'::interval[]) AS step
        WHERE step * ($4::int - 1) >= last - first OR step = '8760h' ORDER BY step LIMIT 1
    ), binned AS (
        SELECT pg_catalog.date_bin(step, at, pg_catalog.date_trunc('day', first)) AS start, seconds.* FROM scale, seconds
    )
    SELECT start, pg_catalog.date_part('epoch', step)::bigint AS seconds,
           COALESCE(pg_catalog.sum(inserts), 0) AS inserts, COALESCE(pg_catalog.sum(updates), 0) AS updates,
           COALESCE(pg_catalog.sum(deletes), 0) AS deletes, COALESCE(pg_catalog.sum(drops), 0) AS drops
    FROM scale CROSS JOIN pg_catalog.generate_series(pg_catalog.date_bin(step, first, pg_catalog.date_trunc('day', first)), last, step) AS start
    LEFT JOIN binned USING (start) GROUP BY start, step ORDER BY start";

#[derive(Deserialize, Serialize)]
pub struct Step {
    start: String,
    seconds: u64,
    inserts: u64,
    updates: u64,
    deletes: u64,
    /// The objects that were dropped or truncated, or lost a column.
    drops: u64,
}

impl Step {
    fn rows(&self) -> u64 {
        self.inserts + self.updates + self.deletes
    }

    /// Only a step that stands out has a colour, which tells what it has too much of.
    fn tone(&self, usual: &Usual) -> Tone {
        let excess = self.rows().saturating_sub(usual.rows);
        match excess / 2 {
            _ if excess <= usual.rows / 2 => Tone::Faint,
            half if self.deletes.saturating_sub(usual.deletes) > half => Tone::Bad,
            half if self.updates.saturating_sub(usual.updates) > half => Tone::Caution,
            _ => Tone::Plain,
        }
    }
}

/// The medians of the steps.
struct Usual {
    rows: u64,
    updates: u64,
    deletes: u64,
}

impl Usual {
    fn of(steps: &[Step]) -> Self {
        let median = |of: fn(&Step) -> u64| {
            *Vec::from_iter(steps.iter().map(of)).select_nth_unstable(steps.len() / 2).1
        };
        Self {
            rows: median(Step::rows),
            updates: median(|it| it.updates),
            deletes: median(|it| it.deletes),
        }
    }
}

fn columns(screen: &Screen) -> usize {
    screen.width.min(WIDEST) - MARGIN
}

pub fn read(
    session: &Session,
    screen: &Screen,
    period: &Period,
    tables: Option<&str>,
) -> Result<Vec<Step>> {
    let most = columns(screen).to_string();
    session.rows(STEPS, &[period.since.as_deref(), period.until.as_deref(), tables, Some(&most)])
}

pub fn draw(screen: &Screen, steps: &[Step]) -> Result<()> {
    let Some(first) = steps.first() else { return Ok(()) };
    let peak = steps.iter().map(Step::rows).max().unwrap_or(0).max(1);
    let usual = Usual::of(steps);
    let stretch = (columns(screen) / steps.len()).max(1);
    let margin = 2 + number(peak).len();
    let axis = |label: String, mark| {
        Line::toned(Tone::Faint, label).right_aligned(margin).with(Tone::Faint, mark)
    };
    let blocks = Vec::from_iter(glyph(" ▁▂▃▄▅▆▇█", " ___===##").chars());
    for level in (0..HEIGHT).rev() {
        let start = match level == HEIGHT - 1 {
            true => axis(number(peak), glyph(" ┤", " +")),
            false => axis(String::new(), glyph(" │", " |")),
        };
        screen.line(steps.iter().fold(start, |line, step| {
            let eighths =
                (step.rows() * HEIGHT * 8).div_ceil(peak).saturating_sub(level * 8).min(8);
            let tone = if eighths == 0 { Tone::Plain } else { step.tone(&usual) };
            line.with(tone, blocks[eighths as usize].to_string().repeat(stretch))
        }))?;
    }
    let (rule, mark) = (glyph("─", "-"), glyph("▲", "^"));
    screen.line(steps.iter().fold(axis(String::new(), glyph(" └", " +")), |line, step| {
        let line =
            if step.drops > 0 { line.with(Tone::Bad, mark) } else { line.with(Tone::Faint, rule) };
        line.with(Tone::Faint, rule.repeat(stretch - 1))
    }))?;
    screen.line(Line::default().padded(margin + 2).then(labels(
        steps,
        stretch,
        screen.width - margin - 2,
    )))?;

    let unit = match first.seconds {
        1 => "second".into(),
        60 => "minute".into(),
        3600 => "hour".into(),
        other => duration(other),
    };
    let mut legend =
        Line::default().padded(margin + 2).with(Tone::Faint, format!("rows written per {unit}"));
    if steps.iter().any(|it| it.drops > 0) {
        legend = legend.plain("   ").with(Tone::Bad, mark).with(Tone::Faint, " a drop or truncate");
    }
    Ok(screen.line(legend)?)
}

/// Each label starts under its step.
fn labels(steps: &[Step], stretch: usize, width: usize) -> Line {
    let label = |step: &Step| match step.seconds {
        0..60 => times::clock(&step.start).to_owned(),
        60..1800 => times::clock(&step.start).chars().take(5).collect(),
        _ => times::dated(&step.start).chars().skip(5).take(11).collect(),
    };
    let every = 15_usize.div_ceil(stretch);
    let labelled = steps.iter().enumerate().step_by(every);
    let labelled = labelled.filter(|(nth, step)| nth * stretch + label(step).len() <= width);
    labelled.fold(Line::default(), |line, (nth, step)| {
        line.padded(nth * stretch).with(Tone::Faint, label(step))
    })
}
