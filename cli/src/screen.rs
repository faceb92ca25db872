//! Standard output or standard error, and the layouts that are drawn on them.

use std::fmt::Write as _;
use std::io::{self, Write};

use console::Term;
use serde::Serialize;

use crate::line::{Line, Tone, is_unsafe};

const WIDTH_OF_A_FILE: usize = 120;
const NARROWEST: usize = 40;
/// Longer lines of prose are hard to read.
const WIDEST_PROSE: usize = 100;
const GAP: &str = "  ";

pub struct Screen {
    terminal: Term,
    has_colour: bool,
    pub width: usize,
}

impl Screen {
    pub fn output() -> Self {
        Self::new(Term::stdout())
    }

    pub fn errors() -> Self {
        Self::new(Term::stderr())
    }

    fn new(terminal: Term) -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
        let has_colour = !is_refused && terminal.features().colors_supported();
        let size = terminal.size_checked().filter(|_| terminal.is_term());
        let width = size.map_or(WIDTH_OF_A_FILE, |(_, columns)| columns.into()).max(NARROWEST);
        Self { terminal, has_colour, width }
    }

    pub fn is_terminal(&self) -> bool {
        self.terminal.is_term()
    }

    fn write(&self, text: &str) -> io::Result<()> {
        (&self.terminal).write_all(text.as_bytes())
    }

    /// Cut to the screen's width.
    pub fn line(&self, line: impl Into<Line>) -> io::Result<()> {
        self.whole_line(line.into().cut(self.width))
    }

    /// For a command, which must stay in one piece to be pasted.
    pub fn whole_line(&self, line: Line) -> io::Result<()> {
        self.write(&(line.render(self.has_colour) + "\n"))
    }

    pub fn blank(&self) -> io::Result<()> {
        self.write("\n")
    }

    /// Starts a part of the output.
    pub fn heading(&self, text: impl AsRef<str>) -> io::Result<()> {
        self.blank()?;
        self.line(Line::toned(Tone::Strong, text))
    }

    pub fn prompt(&self, line: Line) -> io::Result<()> {
        self.write(&(line.render(self.has_colour) + " "))
    }

    /// Indented rows whose cells line up. The last cell of a row takes the room that is left.
    pub fn table(&self, rows: Vec<Vec<Line>>) -> io::Result<()> {
        aligned(rows).into_iter().try_for_each(|line| self.line(line))
    }

    /// As [`Self::table`], for rows that end with a command.
    pub fn commands(&self, rows: &[(&str, String)]) -> io::Result<()> {
        let row = |(purpose, command): &(&str, String)| {
            vec![Line::from(purpose), Line::toned(Tone::Command, command)]
        };
        aligned(rows.iter().map(row).collect()).into_iter().try_for_each(|it| self.whole_line(it))
    }

    /// Wraps text after `start`, and indents its further lines. What is between backticks is never broken.
    pub fn paragraph(&self, start: Line, indent: usize, tone: Tone, text: &str) -> io::Result<()> {
        let width = if self.is_terminal() { self.width.min(WIDEST_PROSE) } else { usize::MAX };
        let mut line = start;
        for (nth, word) in words(text, tone).into_iter().enumerate() {
            if nth > 0 && line.width() + 1 + word.width() > width {
                self.whole_line(line)?;
                line = Line::default().padded(indent);
            } else if nth > 0 {
                line = line.with(tone, " ");
            }
            line = line.then(word);
        }
        self.whole_line(line)
    }

    pub fn say(&self, text: &str) -> io::Result<()> {
        self.paragraph(Line::default(), 0, Tone::Plain, text)
    }

    /// An error or a warning.
    pub fn report(
        &self,
        label: Line,
        message: &str,
        detail: &Option<String>,
        hint: &Option<String>,
    ) -> io::Result<()> {
        self.paragraph(label, GAP.len(), Tone::Strong, message)?;
        let mut rest = [detail, hint].into_iter().flatten();
        rest.try_for_each(|text| self.paragraph(GAP.into(), GAP.len(), Tone::Plain, text))
    }

    pub fn json(&self, document: &impl Serialize) -> io::Result<()> {
        self.write(&(safe_json(document)? + "\n"))
    }
}

/// JSON may have such characters only within strings, where an escape means the same.
pub fn safe_json(value: &impl Serialize) -> io::Result<String> {
    let mut safe = String::new();
    for character in serde_json::to_string(value)?.chars() {
        match is_unsafe(character) {
            true => character
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|it| _ = write!(safe, "\\u{it:04x}")),
            false => safe.push(character),
        }
    }
    Ok(safe)
}

pub fn aligned(rows: Vec<Vec<Line>>) -> Vec<Line> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(&row[..row.len().saturating_sub(1)]) {
            *width = cell.width().max(*width);
        }
    }
    let join = |row: Vec<Line>| {
        let last = row.len().saturating_sub(1);
        row.into_iter().enumerate().fold(Line::default(), |line, (nth, cell)| match widths[nth] {
            _ if nth == last => line.plain(GAP).then(cell),
            0 => line,
            width => line.plain(GAP).then(cell.padded(width)),
        })
    };
    rows.into_iter().map(join).collect()
}

fn words(text: &str, tone: Tone) -> Vec<Line> {
    let mut words = vec![Line::default()];
    let parts = Vec::from_iter(text.split('`'));
    let append = |words: &mut Vec<Line>, tone, text: &str| {
        let last = words.pop().unwrap_or_default();
        words.push(last.with(tone, text));
    };
    for (nth, part) in parts.iter().enumerate() {
        append(&mut words, tone, if nth == 0 { "" } else { "`" });
        if nth % 2 == 1 && nth + 1 < parts.len() {
            append(&mut words, Tone::Command, part);
            continue;
        }
        let mut pieces = part.split([' ', '\n', '\t']);
        append(&mut words, tone, pieces.next().unwrap_or_default());
        words.extend(pieces.map(|it| Line::toned(tone, it)));
    }
    words.retain(|it| it.width() > 0);
    words
}
