//! Rows, with each value spelled as the server's JSON has it, so that no digit is lost and null is not "null".

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::line::{Line, Tone, glyph};
use crate::words;

pub type Row = BTreeMap<String, Box<RawValue>>;

const WIDEST_KEY: usize = 48;
/// More of a value than any screen shows.
const LONGEST: usize = 400;
/// How much is kept of a long start that two values share.
const CONTEXT: usize = 8;

pub fn value(row: &Option<Row>, column: &str) -> Option<String> {
    Some(row.as_ref()?.get(column)?.get().into())
}

pub fn toned(tone: Tone, value: &str, width: usize) -> Line {
    Line::toned(tone, String::from_iter(value.chars().take(LONGEST))).cut(width)
}

/// "users id=7"
pub fn identity(relation: &Option<String>, key: &Option<Row>) -> Line {
    let line = Line::from(words::name(relation));
    let pairs = key.iter().flatten();
    pairs
        .fold(line, |line, (column, value)| pair(line.plain(" "), column, value.get(), WIDEST_KEY))
        .cut(WIDEST_KEY)
}

pub fn pair(line: Line, column: &str, value: &str, width: usize) -> Line {
    line.with(Tone::Faint, format!("{column}=")).then(toned(Tone::Plain, value, width))
}

/// The columns that are not in the key.
pub fn whole(row: &Option<Row>, key: &Option<Row>, width: usize) -> Line {
    let columns = row.iter().flatten().filter(|(column, _)| value(key, column).is_none());
    let pairs =
        columns.map(|(column, value)| pair(Line::default(), column, value.get(), width / 3));
    pairs.reduce(|line, next| line.plain(" ").then(next)).unwrap_or_default()
}

/// A line such as `email "a" → "b"` for each column that differs. `lost` and `gained` colour its two sides.
pub fn differences(
    from: &Option<Row>,
    to: &Option<Row>,
    width: usize,
    [lost, gained]: [Tone; 2],
) -> Vec<Line> {
    let columns = to.iter().flatten().filter_map(|(column, after)| {
        let before = value(from, column).unwrap_or_else(|| "?".into());
        let [before, after] = from_difference([&before, after.get()], width / 4)?;
        let line = Line::toned(Tone::Faint, format!("{column} "));
        let room = width.saturating_sub(line.width() + 3).max(16);
        let shorter = Line::from(&before).width().min(Line::from(&after).width());
        let most = (room / 2).max(room.saturating_sub(shorter));
        let arrow = Line::toned(Tone::Faint, glyph(" → ", " -> "));
        Some(line.then(toned(lost, &before, most)).then(arrow).then(toned(gained, &after, most)))
    });
    columns.collect()
}

/// Leaves out a shared start that is longer than `most`, which would hide the difference. `None` if they are equal.
fn from_difference(values: [&str; 2], most: usize) -> Option<[String; 2]> {
    let shared = values[0].chars().zip(values[1].chars()).take_while(|(a, b)| a == b).count();
    let skipped = if shared > most.max(2 * CONTEXT) { shared - CONTEXT } else { 0 };
    let start = if skipped > 0 { glyph("…", "...") } else { "" };
    (values[0] != values[1]).then(|| {
        values.map(|it| start.chars().chain(it.chars().skip(skipped).take(LONGEST)).collect())
    })
}

/// The rows of a table: the first has the cells `start`, and each has one of `details`.
pub fn block(start: Vec<Line>, mut details: Vec<Line>) -> Vec<Vec<Line>> {
    const MOST_DETAILS: usize = 4;
    if details.len() > MOST_DETAILS {
        let more = details.split_off(MOST_DETAILS - 1).len() as u64;
        details
            .push(Line::toned(Tone::Faint, format!("and {}", words::count(more, "more column"))));
    }
    let blank = vec![Line::default(); start.len()];
    let mut details = details.into_iter();
    let first = [start, vec![details.next().unwrap_or_default()]].concat();
    [first].into_iter().chain(details.map(|it| [blank.clone(), vec![it]].concat())).collect()
}
