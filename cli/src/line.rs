//! A line of styled text. All that is drawn passes through [`Line::with`], so no text can drive the terminal.

use std::sync::LazyLock;

use console::{Style, measure_text_width, truncate_str};

/// A terminal with another encoding could take a byte of UTF-8 for a control character.
pub static IS_UTF8: LazyLock<bool> = LazyLock::new(|| {
    let mut settings = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().flat_map(std::env::var);
    let locale = settings.find(|it| !it.is_empty());
    locale.is_none_or(|it| it.to_lowercase().replace('-', "").contains("utf8"))
});

/// The first of these, or the second where the terminal has only ASCII.
pub fn glyph(unicode: &'static str, ascii: &'static str) -> &'static str {
    if *IS_UTF8 { unicode } else { ascii }
}

/// Control characters, those that reorder or break a line, and those that hide in one.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
        || !(character.is_ascii() || *IS_UTF8)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Caution,
    Bad,
    Command,
}

impl Tone {
    fn style(self) -> Style {
        let style = Style::new().force_styling(true);
        match self {
            Self::Plain => style,
            Self::Strong => style.bold(),
            Self::Faint => style.dim(),
            Self::Good => style.green(),
            Self::Caution => style.yellow(),
            Self::Bad => style.red(),
            Self::Command => style.cyan(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Line(Vec<(Tone, String)>);

impl Line {
    pub fn toned(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().with(tone, text)
    }

    pub fn with(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        if self.0.last().is_none_or(|(last, _)| *last != tone) {
            self.0.push((tone, String::new()));
        }
        let Some((_, safe)) = self.0.last_mut() else { return self };
        for character in text.as_ref().chars() {
            match is_unsafe(character) {
                true => safe.extend(character.escape_default()),
                false => safe.push(character),
            }
        }
        self
    }

    pub fn plain(self, text: impl AsRef<str>) -> Self {
        self.with(Tone::Plain, text)
    }

    pub fn then(self, other: Self) -> Self {
        other.0.into_iter().fold(self, |line, (tone, text)| line.with(tone, text))
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| measure_text_width(text)).sum()
    }

    pub fn padded(self, width: usize) -> Self {
        let spaces = " ".repeat(width.saturating_sub(self.width()));
        self.plain(spaces)
    }

    pub fn right_aligned(self, width: usize) -> Self {
        Self::default().padded(width.saturating_sub(self.width())).then(self)
    }

    /// Ends with an ellipsis if it was wider.
    pub fn cut(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let ellipsis = glyph("…", "...");
        let mut room = width.saturating_sub(measure_text_width(ellipsis));
        let mut line = Self::default();
        for (tone, text) in self.0 {
            line = line.with(tone, truncate_str(&text, room, ""));
            let Some(rest) = room.checked_sub(measure_text_width(&text)) else { break };
            room = rest;
        }
        line.with(Tone::Faint, ellipsis)
    }

    pub fn render(&self, has_colour: bool) -> String {
        let spans = self.0.iter().filter(|(_, text)| !text.is_empty()).map(|(tone, text)| {
            if has_colour { tone.style().apply_to(text).to_string() } else { text.clone() }
        });
        String::from_iter(spans).trim_end().into()
    }
}

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Self::toned(Tone::Plain, text)
    }
}
