//! `preserve` and `release`.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::failure::{Exit, Failure, Result};
use crate::line::{Line, Tone};
use crate::screen::Screen;
use crate::session::Session;
use crate::times;

#[derive(Deserialize, Serialize)]
struct Preserved {
    reaches_back: Option<String>,
    /// Only with walgate in `shared_preload_libraries`.
    #[serde(default)]
    survives_restart: bool,
    #[serde(default)]
    created_extension: bool,
}

pub fn preserve(session: &Session, is_json: bool) -> Result<Exit> {
    let is_new = session.server.extension.is_none() && !session.server.is_standby;
    if !is_new {
        session.require_extension()?;
    }
    // The slot cannot be rolled back, and is made outside a transaction that has written.
    if is_new {
        session.transaction(|| {
            session.execute("CREATE EXTENSION IF NOT EXISTS walgate").map_err(not_installed)
        })?;
    }
    session.stop_taking_interrupts()?;
    let mut preserved: Preserved = session.notices.during("Saving the WAL", || {
        session.row("SELECT walgate.preserve() AS reaches_back", &[])
    })?;
    preserved.created_extension = is_new;
    preserved.survives_restart = !session.notices.is_until_restart.get();

    let screen = Screen::output();
    if is_json {
        screen.json(&preserved)?;
        return Ok(Exit::Done);
    }
    if is_new {
        screen.say(&format!(
            "Created the extension walgate in database {}.",
            session.server.database
        ))?;
    }
    let reach = match &preserved.reaches_back {
        Some(at) => format!(" It reaches back to {}.", times::span(session, at, at)),
        None => " It starts at the next checkpoint.".into(),
    };
    screen.line(Line::toned(Tone::Good, "The past is preserved.").plain(reach))?;
    if !preserved.survives_restart {
        screen.say("Do not restart the server. If you must, preserve again at once.")?;
    }
    screen.blank()?;
    screen.commands(&[
        ("Find the accident", session.advice.command(&["log"])),
        ("When you are done", session.advice.command(&["release"])),
    ])?;
    Ok(Exit::Done)
}

fn not_installed(mut failure: Failure) -> Failure {
    if matches!(failure.report.code.as_deref(), Some("0A000" | "58P01")) {
        let hint =
            "Install walgate on the server's machine, which needs no restart, and run this again.";
        failure.report.hint = Some(hint.into());
    }
    failure
}

pub fn release(session: &Session, is_json: bool) -> Result<Exit> {
    session.stop_taking_interrupts()?;
    session.execute("SELECT walgate.release()")?;
    match is_json {
        true => Screen::output().json(&json!({ "released": true }))?,
        false => Screen::output().say("Released. The server lets its old WAL go as usual.")?,
    }
    Ok(Exit::Done)
}
