//! How a command ends.

use std::io;

use serde_json::json;

use crate::advice::Advice;
use crate::libpq::Report;
use crate::line::{Line, Tone};
use crate::screen::Screen;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Problem = 1,
    Usage = 2,
    NoConnection = 3,
    Conflicts = 4,
    Declined = 5,
    Interrupted = 130,
    /// As a shell reports a process that SIGPIPE has ended.
    ClosedPipe = 141,
}

pub struct Failure {
    pub exit: Exit,
    pub report: Box<Report>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>, hint: impl Into<String>) -> Self {
        let report =
            Report { message: message.into(), hint: Some(hint.into()), ..Report::default() };
        Self { exit, report: Box::new(report) }
    }

    pub fn interrupted() -> Self {
        Self::new(Exit::Interrupted, "interrupted", "Nothing was changed.")
    }

    pub fn unknown_outcome() -> Self {
        Self::new(
            Exit::Problem,
            "the server has not said whether it has finished",
            "`walgate log` lists a rescue that has committed, and `walgate status` shows a preserved past.",
        )
    }

    /// There is nowhere to report a failure to write it.
    pub fn show(&self, advice: &Advice, is_json: bool) {
        if self.exit == Exit::ClosedPipe {
            return;
        }
        let Report { code, detail, .. } = &*self.report;
        let message = advice.message(&self.report);
        let hint = advice.hint(&self.report);
        if is_json {
            print_json(&message, detail.as_deref(), hint.as_deref(), code.as_deref());
        }
        let screen = Screen::errors();
        _ = match self.exit {
            Exit::Interrupted if screen.is_terminal() => {
                screen.blank().and(screen.line("Interrupted. Nothing was changed."))
            }
            _ => screen.report(Line::toned(Tone::Bad, "error: "), &message, detail, &hint),
        };
    }
}

pub fn print_json(message: &str, detail: Option<&str>, hint: Option<&str>, code: Option<&str>) {
    let error = json!({ "message": message, "detail": detail, "hint": hint, "sqlstate": code });
    _ = Screen::output().json(&json!({ "error": error }));
}

impl From<Report> for Failure {
    fn from(report: Report) -> Self {
        let exit = match report.code.as_deref() {
            None => Exit::NoConnection,
            Some("22023") => Exit::Usage,
            // A row has been written between the preview and the locks.
            Some(_) if report.message.ends_with("is not as the transaction left it") => {
                Exit::Conflicts
            }
            Some(_) => Exit::Problem,
        };
        Self { exit, report: Box::new(report) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let is_closed = error.kind() == io::ErrorKind::BrokenPipe;
        let exit = if is_closed { Exit::ClosedPipe } else { Exit::Problem };
        Self::new(
            exit,
            error.to_string(),
            "Check the terminal, or the file that the output goes to.",
        )
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::new(
            Exit::Problem,
            format!("cannot read the server's answer: {error}"),
            "Use the walgate command of the same release as the server's walgate.",
        )
    }
}
