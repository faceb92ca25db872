//! Numbers, names and what transactions did, in plain English.

use serde::{Deserialize, Serialize};

use crate::line::{Line, Tone, glyph};

/// "12,345"
pub fn number(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// "1 row", "2 rows"
pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// "45 s", "5 min", "2 h", rounded down.
pub fn duration(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Without the schema `public`.
pub fn name(relation: &Option<String>) -> &str {
    let relation = relation.as_deref().unwrap_or("?");
    relation.strip_prefix("public.").unwrap_or(relation)
}

/// Text on one line.
pub fn flat(text: &str) -> String {
    Vec::from_iter(text.split_ascii_whitespace()).join(" ")
}

/// "dev (psql)", or nothing if the server did not record it.
pub fn author(role: &Option<String>, application: &Option<String>) -> String {
    match (role, application.as_deref().filter(|it| !it.is_empty())) {
        (Some(role), Some(application)) => format!("{role} ({application})"),
        (role, _) => role.clone().unwrap_or_default(),
    }
}

/// What some transactions did to one object.
#[derive(Deserialize, Serialize)]
pub struct Change {
    pub relation: Option<String>,
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    pub ddl: Option<String>,
}

enum Deed {
    /// As `walgate.log` names it, and what it is done to.
    Ddl(&'static str, &'static str),
    /// How many, and the word before the table.
    Rows(fn(&Change) -> u64, &'static str),
}

/// The worst first.
const DEEDS: [(&str, Tone, Deed); 9] = [
    ("dropped", Tone::Bad, Deed::Ddl("drop", "object")),
    ("truncated", Tone::Bad, Deed::Ddl("truncate", "table")),
    ("dropped a column of", Tone::Bad, Deed::Ddl("drop column", "table")),
    ("deleted", Tone::Bad, Deed::Rows(|it| it.deletes, "from")),
    ("updated", Tone::Caution, Deed::Rows(|it| it.updates, "in")),
    ("rewrote", Tone::Caution, Deed::Ddl("rewrite", "table")),
    ("inserted", Tone::Plain, Deed::Rows(|it| it.inserts, "into")),
    ("altered", Tone::Plain, Deed::Ddl("alter", "object")),
    ("created", Tone::Plain, Deed::Ddl("create", "object")),
];

/// A phrase for each kind of change, such as "deleted 500 rows from orders". Faint ones have no colour.
pub fn deeds(changes: &[Change], is_faint: bool) -> Vec<Line> {
    let found = DEEDS.iter().map(|(verb, tone, deed)| {
        let concerned = changes.iter().filter(|change| match deed {
            Deed::Ddl(ddl, _) => change.ddl.as_deref() == Some(ddl),
            Deed::Rows(rows, _) => rows(change) > 0,
        });
        (verb, *tone, deed, Vec::from_iter(concerned))
    });
    let found = Vec::from_iter(found.filter(|(.., concerned)| !concerned.is_empty()));
    let phrases = found.iter().map(|(verb, tone, deed, concerned)| {
        let names = |noun| names(concerned, noun, found.len() == 1);
        let rest = match deed {
            Deed::Ddl(_, noun) => names(noun),
            Deed::Rows(rows, word) => {
                let rows = count(concerned.iter().map(|it| rows(it)).sum(), "row");
                format!("{rows} {word} {}", names("table"))
            }
        };
        let [tone, plain] = if is_faint { [Tone::Faint; 2] } else { [*tone, Tone::Plain] };
        Line::toned(tone, verb).with(plain, format!(" {rest}"))
    });
    phrases.collect()
}

fn names(changes: &[&Change], noun: &str, has_room: bool) -> String {
    let names = Vec::from_iter(changes.iter().take(3).map(|it| name(&it.relation)));
    let all = count(changes.len() as u64, noun);
    match changes.len() {
        0..=2 => names.join(" and "),
        _ if !has_room => all,
        3 => format!("{}, {} and {}", names[0], names[1], names[2]),
        _ => format!("{all}: {}, {}", names.join(", "), glyph("…", "...")),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().map(|it| it.to_ascii_uppercase()).into_iter().chain(letters).collect()
}
