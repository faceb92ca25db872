//! The counts and a sample of `walgate.preview`, from one call whose rows stay on the server.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::rows::{self, Row};
use super::transactions::array;
use crate::arguments::{Choices, OnConflict, joined};
use crate::failure::Result;
use crate::line::{Line, Tone};
use crate::screen::Screen;
use crate::session::Session;
use crate::words::{self, count, number};

/// The sample has the first row of each table and action before a second of any. What stops the rescue comes
/// first among the conflicts. `$n` is the length of each sample.
const PREVIEW: &str = "
    WITH preview AS (SELECT * FROM walgate.preview(ARGUMENTS) WITH ORDINALITY),
    groups AS (
        SELECT relation, action, conflict IS NOT NULL OR action = 'fail' AS is_conflict, pg_catalog.count(*), pg_catalog.min(ordinality) AS first
        FROM preview WHERE action <> 'undo' GROUP BY 1, 2, 3
    ), lines AS NOT MATERIALIZED (
        SELECT relation, action, key, old, new, now, conflict, conflict_xid::text::bigint, ordinality,
               ordinality NOT IN (SELECT first FROM groups) AS is_further
        FROM preview
    )
    SELECT
        ARRAY(SELECT pg_catalog.to_json(it) FROM (SELECT relation, action, is_conflict, count FROM groups ORDER BY first) AS it) AS counts,
        ARRAY(SELECT pg_catalog.to_json(it) FROM (
            SELECT * FROM lines WHERE conflict IS NULL AND action IN ('insert', 'update', 'delete') ORDER BY is_further, ordinality LIMIT $n
        ) AS it ORDER BY ordinality) AS rows,
        ARRAY(SELECT pg_catalog.to_json(it) FROM (
            SELECT * FROM lines WHERE (conflict IS NOT NULL OR action = 'fail') AND action <> 'undo'
            ORDER BY action <> 'fail', is_further, ordinality LIMIT $n
        ) AS it ORDER BY ordinality) AS conflicts,
        ARRAY(SELECT conflict_xid::text::bigint FROM preview WHERE action = 'undo') AS cascade";

#[derive(Deserialize, Serialize)]
pub struct Preview {
    counts: Vec<Count>,
    pub rows: Vec<Entry>,
    conflicts: Vec<Entry>,
    /// The later transactions that `cascade` adds.
    pub cascade: Vec<u64>,
}

#[derive(Deserialize, Serialize)]
struct Count {
    relation: Option<String>,
    action: String,
    is_conflict: bool,
    count: u64,
}

#[derive(Deserialize, Serialize)]
pub struct Entry {
    pub relation: Option<String>,
    pub action: String,
    pub key: Option<Row>,
    pub old: Option<Row>,
    pub new: Option<Row>,
    pub now: Option<Row>,
    conflict: Option<String>,
    conflict_xid: Option<u32>,
}

impl Entry {
    fn reason_starts(&self, words: &str) -> bool {
        self.conflict.as_ref().is_some_and(|it| it.starts_with(words))
    }

    /// A counter may differ too, and be no part of the conflict.
    fn is_in_conflict(&self, column: &str) -> bool {
        let list = self.conflict.as_ref().and_then(|it| it.strip_prefix("changed since: "));
        let spellings = [column.into(), format!("\"{}\"", column.replace('"', "\"\""))];
        list.is_none_or(|list| {
            spellings.iter().any(|it| format!(", {list}, ").contains(&format!(", {it}, ")))
        })
    }

    /// Each column that has been written since, or the row that stands in a deleted one's way.
    fn conflicting_values(&self, width: usize) -> Vec<Line> {
        const MOST_COLUMNS: usize = 3;
        let Some(new) = &self.new else {
            let rival = self.now.is_some().then(|| rows::whole(&self.now, &None, width));
            return Vec::from_iter(
                rival.map(|it| Line::toned(Tone::Faint, "in its way: ").then(it)),
            );
        };
        let columns =
            new.iter().filter(|it| self.is_in_conflict(it.0)).filter_map(|(column, new)| {
                let now = rows::value(&self.now, column).filter(|now| now != new.get())?;
                let states = [
                    ("was", rows::value(&self.old, column)),
                    ("became", Some(new.get().into())),
                    ("is now", Some(now)),
                ];
                let states = states.into_iter().filter_map(|(word, value)| {
                    Some(Line::toned(Tone::Faint, format!(" {word} ")).then(rows::toned(
                        Tone::Plain,
                        &value?,
                        width / 4,
                    )))
                });
                Some(
                    Line::from(column)
                        .then(states.reduce(|line, next| line.with(Tone::Faint, ",").then(next))?),
                )
            });
        columns.take(MOST_COLUMNS).collect()
    }
}

/// The arguments that `preview`, `rescue` and `undo` share.
pub struct Call {
    pub sql: String,
    values: Vec<String>,
}

impl Call {
    pub fn new(xids: &[u64], choices: &Choices) -> Self {
        let mut sql = String::from("xid => $1::bigint[], on_conflict => $2");
        let mut values = vec![array(xids), choices.on_conflict.name()];
        for (name, value) in [
            ("tables", joined(&choices.tables, ",")),
            ("columns", joined(&choices.columns, ",")),
            ("exclude_columns", joined(&choices.exclude_columns, ",")),
            ("condition", joined(&choices.condition, "\n;")),
            ("counters", joined(&choices.counters, ",")),
        ] {
            if let Some(value) = value {
                values.push(value);
                sql += &format!(", {name} => ${}", values.len());
            }
        }
        Self { sql, values }
    }

    pub fn parameters(&self) -> Vec<Option<&str>> {
        self.values.iter().map(|it| Some(it.as_str())).collect()
    }
}

/// Each action of the preview, its verb, and whether it counts rows.
const ACTIONS: [(&str, &str, bool); 8] = [
    ("remove", "remove", false),
    ("restore", "bring back", false),
    ("alter", "change back", false),
    ("advance", "advance", false),
    ("insert", "put back", true),
    ("update", "restore", true),
    ("delete", "remove", true),
    ("skip", "skip", true),
];

impl Preview {
    pub fn read(session: &Session, call: &Call, limit: u32) -> Result<Self> {
        let sql = PREVIEW.replace("$n", &limit.to_string()).replace("ARGUMENTS", &call.sql);
        session.notices.during("Previewing the undo", || session.row(&sql, &call.parameters()))
    }

    fn total(&self, is_counted: impl Fn(&Count) -> bool) -> u64 {
        self.counts.iter().filter(|it| is_counted(it)).map(|it| it.count).sum()
    }

    pub fn would_fail(&self) -> bool {
        self.total(|it| it.action == "fail") > 0
    }

    pub fn would_change(&self) -> bool {
        self.total(|it| !["skip", "fail"].contains(&it.action.as_str())) > 0
    }

    pub fn has_row_conflicts(&self) -> bool {
        self.conflicts.is_empty()
            || self
                .conflicts
                .iter()
                .any(|it| it.key.is_some() || it.old.is_some() || it.new.is_some())
    }

    /// Those whose DDL is taken back.
    pub fn objects(&self) -> BTreeSet<&Option<String>> {
        let is_object = |it: &&Count| ["restore", "remove", "alter"].contains(&it.action.as_str());
        self.counts.iter().filter(is_object).map(|it| &it.relation).collect()
    }

    pub fn conflict_count(&self) -> u64 {
        self.total(|it| it.is_conflict)
    }

    pub fn has_changed_columns(&self) -> bool {
        self.conflicts.is_empty() || self.conflicts.iter().any(|it| it.reason_starts("changed "))
    }

    /// `overwrite` gets past no other row's constraint. Of the conflicts over objects, it gets past only later
    /// writes to one that is to be removed.
    pub fn can_overwrite(&self) -> bool {
        let is_write = |it: &Entry| it.conflict.as_ref().is_some_and(|it| it.contains("written"));
        let is_final = |it: &Entry| {
            let reasons = ["value taken", "parent gone", "still referenced", "moved to"];
            reasons.iter().any(|reason| it.reason_starts(reason))
        };
        (self.has_row_conflicts() || self.conflicts.iter().any(is_write))
            && !self.conflicts.iter().any(is_final)
    }

    /// The rows beyond the sample.
    pub fn more_rows(&self) -> u64 {
        let is_row = |it: &Count| ["insert", "update", "delete"].contains(&it.action.as_str());
        self.total(|it| is_row(it) && !it.is_conflict) - self.rows.len() as u64
    }

    /// A line for each action, such as "put back 500 rows in orders".
    pub fn draw_counts(&self, screen: &Screen) -> Result<()> {
        const MOST_TABLES: usize = 5;
        let mut lines = vec![];
        if !self.cascade.is_empty() {
            let xids = Vec::from_iter(self.cascade.iter().take(screen.width).map(u64::to_string))
                .join(", ");
            let later = count(self.cascade.len() as u64, "later transaction");
            lines.push(Line::toned(Tone::Caution, "also undo").plain(format!(" {later}: {xids}")));
        }
        for (action, verb, has_rows) in ACTIONS {
            let mut tables: Vec<(&str, u64)> = vec![];
            for it in self.counts.iter().filter(|it| it.action == action) {
                // The rows come table by table, so a table's conflicts are next to its other rows.
                match tables.last_mut().filter(|last| last.0 == words::name(&it.relation)) {
                    Some(last) => last.1 += it.count,
                    None => tables.push((words::name(&it.relation), it.count)),
                }
            }
            tables.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
            let tone = if matches!(verb, "remove" | "skip") { Tone::Caution } else { Tone::Good };
            let line = |text: String| Line::toned(tone, verb).plain(" ").plain(text);
            let rest = tables.split_off(if tables.len() > MOST_TABLES {
                MOST_TABLES - 1
            } else {
                tables.len()
            });
            lines.extend(tables.iter().map(|(name, rows)| match has_rows {
                true => line(format!("{} in {name}", count(*rows, "row"))),
                false => line(name.to_string()),
            }));
            let others = number(rest.len() as u64);
            lines.extend((!rest.is_empty()).then(|| match has_rows {
                true => line(format!(
                    "{} in {others} more tables",
                    count(rest.iter().map(|it| it.1).sum(), "row")
                )),
                false => line(format!("{others} more objects")),
            }));
        }
        Ok(screen.table(lines.into_iter().map(|it| vec![it]).collect())?)
    }

    /// The sample, as the rescue would change it.
    pub fn draw_rows(&self, screen: &Screen) -> Result<()> {
        let mut table = vec![];
        let width = room_for_values(screen, &self.rows);
        for it in &self.rows {
            let (sign, details) = match it.action.as_str() {
                "insert" => {
                    (Line::toned(Tone::Good, "+"), vec![rows::whole(&it.old, &it.key, width)])
                }
                "delete" => {
                    (Line::toned(Tone::Bad, "-"), vec![rows::whole(&it.new, &it.key, width)])
                }
                _ => (
                    Line::toned(Tone::Caution, "~"),
                    rows::differences(&it.now, &it.old, width, [Tone::Plain, Tone::Good]),
                ),
            };
            table.extend(rows::block(
                vec![sign.plain(" ").then(rows::identity(&it.relation, &it.key))],
                details,
            ));
        }
        draw_sample(screen, table, self.more_rows())
    }

    pub fn draw_conflicts(&self, screen: &Screen, on_conflict: OnConflict) -> Result<()> {
        let all = self.conflict_count();
        if all == 0 {
            return Ok(());
        }
        screen.blank()?;
        screen.line(Line::toned(
            if self.would_fail() { Tone::Bad } else { Tone::Caution },
            count(all, "conflict"),
        ))?;
        for it in &self.conflicts {
            let fate = match it.action.as_str() {
                "fail" => "",
                "skip" => " It stays as it is.",
                _ if on_conflict == OnConflict::Merge => " That write is kept.",
                _ => " That write would be lost.",
            };
            let later =
                it.conflict_xid.map(|xid| format!(" (transaction {xid})")).unwrap_or_default();
            let reason =
                it.conflict.as_deref().unwrap_or("it cannot be undone").trim_end_matches('.');
            let start = Line::from("  ").then(rows::identity(&it.relation, &it.key)).plain(": ");
            screen.paragraph(start, 4, Tone::Plain, &format!("{reason}{later}.{fate}"))?;
            for line in it.conflicting_values(screen.width - 4) {
                screen.line(Line::from("    ").then(line))?;
            }
        }
        if let more @ 1.. = all - self.conflicts.len() as u64 {
            screen.line(Line::toned(Tone::Faint, format!("  and {} more", number(more))))?;
        }
        Ok(())
    }
}

/// What is left of a line beside the widest table and key.
pub fn room_for_values(screen: &Screen, entries: &[Entry]) -> usize {
    let widest = entries.iter().map(|it| rows::identity(&it.relation, &it.key).width()).max();
    screen.width.saturating_sub(widest.unwrap_or(0) + 6).max(24)
}

pub fn draw_sample(screen: &Screen, table: Vec<Vec<Line>>, more: u64) -> Result<()> {
    if !table.is_empty() {
        screen.blank()?;
        screen.table(table)?;
        if more > 0 {
            screen
                .line(Line::toned(Tone::Faint, format!("    and {}", count(more, "more row"))))?;
        }
    }
    Ok(())
}
