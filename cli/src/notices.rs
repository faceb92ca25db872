//! What the server says while it works: its progress as a bar, and its warnings without repeats.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::advice::Advice;
use crate::libpq::Report;
use crate::line::{Line, Tone, glyph};
use crate::screen::Screen;
use crate::words::{capitalised, count};

const TICK: Duration = Duration::from_millis(120);
const MOST_ALIKE: usize = 3;
const MOST_SHOWN: usize = 20;

pub struct Notices {
    advice: Advice,
    bar: RefCell<Option<ProgressBar>>,
    /// The message and detail of each.
    shown: RefCell<Vec<(String, Option<String>)>>,
    left_out: Cell<u64>,
    /// Whether the server has said that its WAL has less than the last hour.
    pub is_wal_short: Cell<bool>,
    /// Whether it has said that a restart ends `preserve`.
    pub is_until_restart: Cell<bool>,
}

impl Notices {
    pub fn new(advice: Advice) -> Self {
        let (bar, shown, left_out, is_wal_short, is_until_restart) = Default::default();
        Self { advice, bar, shown, left_out, is_wal_short, is_until_restart }
    }

    /// Shows a spinner on a terminal, which becomes a bar once the server says how far it is.
    pub fn during<T>(&self, activity: &str, work: impl FnOnce() -> T) -> T {
        let bar = ProgressBar::new(100).with_style(style(false)).with_message(activity.to_owned());
        if !bar.is_hidden() {
            bar.enable_steady_tick(TICK);
            self.bar.replace(Some(bar.clone()));
        }
        let result = work();
        self.bar.take();
        bar.finish_and_clear();
        if let more @ 1.. = self.left_out.take() {
            let text = format!("{} like these not shown.", count(more, "more warning"));
            _ = Screen::errors().line(Line::toned(Tone::Faint, text));
        }
        result
    }

    pub fn receive(&self, report: Report) {
        let bar = self.bar.borrow();
        if report.message.starts_with("the WAL covers less than the last hour") {
            self.is_wal_short.set(true);
        } else if report.message.starts_with("the server retains its WAL until") {
            self.is_until_restart.set(true);
        } else if let Some((activity, amount)) = progress(&report) {
            match &*bar {
                Some(bar) => advance(bar, activity, amount),
                None => _ = Screen::errors().line(&report.message),
            }
        } else if !is_previewed(&report) && self.is_news(&report) {
            let label = match report.is_warning {
                true => Line::toned(Tone::Caution, "warning: "),
                false => Line::toned(Tone::Faint, "note: "),
            };
            let hint = report.hint.as_deref().map(|it| self.advice.reword(it));
            let show =
                || _ = Screen::errors().report(label, &report.message, &report.detail, &hint);
            match &*bar {
                Some(bar) => bar.suspend(show),
                None => show(),
            }
        }
    }

    fn is_news(&self, report: &Report) -> bool {
        let mut shown = self.shown.borrow_mut();
        let alike = Vec::from_iter(shown.iter().filter(|it| it.0 == report.message));
        if alike.iter().any(|it| it.1 == report.detail) {
            return false;
        }
        // A warning of a new kind is always shown. Only those about single rows come in thousands.
        if alike.len() >= MOST_ALIKE || (!alike.is_empty() && shown.len() >= MOST_SHOWN) {
            self.left_out.set(self.left_out.get() + 1);
            return false;
        }
        shown.push((report.message.clone(), report.detail.clone()));
        true
    }
}

/// A rescue warns of each row in conflict, which the preview has shown and the outcome counts.
fn is_previewed(report: &Report) -> bool {
    let endings = [
        "is in conflict, and is skipped",
        "is in conflict, and is overwritten",
        "is in conflict, and is merged",
        "more rows in conflict",
    ];
    endings.iter().any(|it| report.message.ends_with(it))
}

/// The two parts of "walgate is reading the old rows: 40% done".
fn progress(report: &Report) -> Option<(&str, &str)> {
    let parts = report.message.strip_prefix("walgate is ")?.split_once(": ");
    parts.filter(|(_, amount)| amount.ends_with("% done") || amount.ends_with(" so far"))
}

fn advance(bar: &ProgressBar, activity: &str, amount: &str) {
    let percent = amount.strip_suffix("% done").and_then(|it| it.parse().ok());
    let mut message = capitalised(activity);
    if percent.is_none() {
        message = format!("{message}, {amount}");
    }
    bar.set_style(style(percent.is_some()));
    bar.set_position(percent.unwrap_or(0));
    bar.set_message(Line::from(message).render(false));
}

fn style(has_bar: bool) -> ProgressStyle {
    let template = match has_bar {
        true => "{spinner:.cyan} {msg:30} {bar:24.cyan/dim} {percent:>3}%  {elapsed:.dim}",
        false => "{spinner:.cyan} {msg}  {elapsed:.dim}",
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    style.progress_chars(glyph("━╸─", "=>-")).tick_chars(glyph("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ", "|/-\\ "))
}
