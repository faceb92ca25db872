//! `rescue`: the preview, the question, and the undo. No transaction is open while it asks.

use std::io::{self, BufWriter, IsTerminal, Write};

use serde::{Deserialize, Serialize};

use super::preview::{Call, Preview};
use super::transactions::{self, Chosen, Summary};
use crate::arguments::{Choices, OnConflict, Rescue, joined};
use crate::failure::{Exit, Failure, Result};
use crate::line::{Line, Tone};
use crate::screen::{Screen, safe_json};
use crate::session::Session;
use crate::words::{count, number};

const RESCUE: &str = "
    WITH done AS (SELECT * FROM walgate.rescue(ARGUMENTS))
    SELECT ARRAY(SELECT pg_catalog.to_json(done) FROM done) AS tables";
const OWN_XID: &str =
    "SELECT pg_catalog.pg_current_xact_id_if_assigned()::xid::text::bigint AS xid";

#[derive(Serialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Rescued,
    DryRun,
    NothingToUndo,
    Conflicts,
    Declined,
}

#[derive(Serialize)]
struct Document<'a> {
    outcome: Outcome,
    xids: &'a [u64],
    transactions: &'a Summary,
    preview: Option<&'a Preview>,
    rescue: Option<&'a Rescued>,
}

#[derive(Deserialize, Serialize, Default)]
#[serde(default)]
struct Rescued {
    xid: Option<u32>,
    tables: Vec<Table>,
}

#[derive(Deserialize, Serialize)]
struct Table {
    relation: Option<String>,
    inserted: u64,
    updated: u64,
    deleted: u64,
    conflicts: u64,
}

pub fn require_a_way_to_confirm(flags: &Rescue) -> Result<()> {
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
    match can_ask || flags.yes || flags.dry_run || flags.script {
        true => Ok(()),
        false => Err(Failure::new(
            Exit::Usage,
            "there is no terminal on which to confirm the rescue",
            "Look at it with --dry-run, and then give --yes.",
        )),
    }
}

pub fn run(session: &Session, flags: &Rescue, is_json: bool) -> Result<Exit> {
    let asks = !flags.yes && !flags.dry_run;
    if session.server.is_standby && !flags.script && !flags.dry_run {
        let hint =
            "Connect to the primary, or write the undo here with --script and run that there.";
        return Err(Failure::new(Exit::Problem, "this server is a standby", hint));
    }
    let chosen = transactions::choose(
        session,
        &flags.selection,
        joined(&flags.choices.tables, ",").as_deref(),
    )?;
    let call = Call::new(&chosen.xids, &flags.choices);
    if flags.script {
        return write_script(session, &call, is_json);
    }
    // Whoever is asked must see the preview, wherever the output goes.
    let screen = match asks && (is_json || !Screen::output().is_terminal()) {
        true => Some(Screen::errors()),
        false => (!is_json).then(Screen::output),
    };
    let summary = transactions::summarise(session, &chosen.xids)?;
    if let Some(screen) = &screen {
        transactions::draw(session, screen, &chosen, &summary)?;
    }
    // A retry must not put back the rows that have been deleted on purpose since the first run.
    let preview = (flags.again || !summary.is_undone)
        .then(|| Preview::read(session, &call, flags.limit))
        .transpose()?;
    if let (Some(screen), Some(preview)) = (&screen, &preview) {
        draw_preview(screen, preview, flags.choices.on_conflict)?;
    }
    let mut rescued = None;
    let outcome = match &preview {
        Some(preview) if preview.would_fail() => Outcome::Conflicts,
        Some(preview) if preview.would_change() => match flags.dry_run {
            true => Outcome::DryRun,
            false if asks && !confirm(&chosen, preview)? => Outcome::Declined,
            false => {
                let call = if asks { as_confirmed(&chosen, preview, &flags.choices) } else { call };
                rescued = Some(undo(session, &call)?);
                Outcome::Rescued
            }
        },
        _ => Outcome::NothingToUndo,
    };

    let document = Document {
        outcome,
        xids: &chosen.xids,
        transactions: &summary,
        preview: preview.as_ref(),
        rescue: rescued.as_ref(),
    };
    let mut written =
        screen.map_or(Ok(()), |screen| draw_outcome(session, &screen, &document, &flags.choices));
    if is_json {
        written = written.and(Screen::output().json(&document));
    }
    // A script must not take a rescue that has committed for one that failed.
    if rescued.is_none() {
        written?;
    }
    Ok(match outcome {
        Outcome::Conflicts => Exit::Conflicts,
        Outcome::Declined => Exit::Declined,
        _ => Exit::Done,
    })
}

/// `cascade` could reach further by now than the preview showed. With its transactions named, that is a conflict.
fn as_confirmed(chosen: &Chosen, preview: &Preview, choices: &Choices) -> Call {
    match choices.on_conflict {
        OnConflict::Cascade => Call::new(
            &[&chosen.xids[..], &preview.cascade].concat(),
            &Choices { on_conflict: OnConflict::Fail, ..choices.clone() },
        ),
        _ => Call::new(&chosen.xids, choices),
    }
}

fn confirm(chosen: &Chosen, preview: &Preview) -> Result<bool> {
    let question = match chosen.xids.len() + preview.cascade.len() {
        1 => "Undo it?".into(),
        all => format!("Undo these {} transactions?", number(all as u64)),
    };
    let screen = Screen::errors();
    screen.blank()?;
    loop {
        screen.prompt(Line::toned(Tone::Strong, &question).plain(" [y/N]"))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(true),
            "" | "n" | "no" => return Ok(false),
            _ => {}
        }
    }
}

fn undo(session: &Session, call: &Call) -> Result<Rescued> {
    let sql = RESCUE.replace("ARGUMENTS", &call.sql);
    session.notices.during("Undoing", || {
        session.transaction(|| {
            let Rescued { tables, .. } = session.row(&sql, &call.parameters())?;
            Ok(Rescued { tables, ..session.row(OWN_XID, &[])? })
        })
    })
}

fn draw_preview(screen: &Screen, preview: &Preview, on_conflict: OnConflict) -> Result<()> {
    if preview.would_change() {
        screen.heading(if preview.would_fail() {
            "Apart from the conflicts, the rescue would"
        } else {
            "The rescue would"
        })?;
        preview.draw_counts(screen)?;
        preview.draw_rows(screen)?;
    }
    preview.draw_conflicts(screen, on_conflict)
}

fn draw_outcome(
    session: &Session,
    screen: &Screen,
    document: &Document,
    choices: &Choices,
) -> io::Result<()> {
    screen.blank()?;
    match (document.outcome, document.rescue) {
        (_, Some(rescued)) => {
            screen.paragraph(
                Line::toned(Tone::Good, "Undone. "),
                0,
                Tone::Plain,
                &totals(rescued, document.preview, choices.on_conflict),
            )?;
            let conflicts: u64 = rescued.tables.iter().map(|it| it.conflicts).sum();
            if let new @ 1.. =
                conflicts.saturating_sub(document.preview.map_or(0, Preview::conflict_count))
            {
                screen.line(Line::toned(
                    Tone::Caution,
                    format!("{} arose after the preview.", count(new, "conflict")),
                ))?;
            }
            let Some(xid) = rescued.xid else { return Ok(()) };
            let command = session.advice.command(&["rescue", &xid.to_string()]);
            screen.whole_line(
                Line::toned(Tone::Faint, "To take this back: ").with(Tone::Command, command),
            )
        }
        (Outcome::Conflicts, _) => draw_ways_past(screen, document, choices),
        (Outcome::DryRun, _) => {
            screen.line("Nothing was changed. To undo it, leave out --dry-run.")
        }
        (Outcome::NothingToUndo, _) if document.preview.is_none() => {
            screen.say("There is nothing to undo. For rows that were skipped then, give --again.")
        }
        (Outcome::NothingToUndo, _) => screen.line("There is nothing to undo."),
        _ => screen.line("Nothing was changed."),
    }
}

fn draw_ways_past(screen: &Screen, document: &Document, given: &Choices) -> io::Result<()> {
    let has_rows = document.preview.is_some_and(Preview::has_row_conflicts);
    let ways = [
        (OnConflict::Merge, "restore the columns not written since"),
        (OnConflict::Skip, "leave those rows as they are"),
        (OnConflict::Cascade, "undo the later transactions too"),
        (OnConflict::Overwrite, "restore them, and lose the later writes"),
    ];
    let ways = ways.iter().filter(|(way, _)| match way {
        _ if *way == given.on_conflict => false,
        OnConflict::Merge | OnConflict::Skip => has_rows,
        OnConflict::Overwrite => document.preview.is_some_and(Preview::can_overwrite),
        _ => true,
    });
    let row = |flag: String, effect: &str| vec![Line::toned(Tone::Command, flag), effect.into()];
    let mut rows = Vec::from_iter(
        ways.map(|(way, effect)| row(format!("--on-conflict {}", way.name()), effect)),
    );
    let may_count =
        given.counters.is_empty() && document.preview.is_some_and(Preview::has_changed_columns);
    rows.extend(
        may_count
            .then(|| row("--counters TABLE.COLUMN".into(), "subtract, and keep later increments")),
    );
    screen.line("Nothing was changed. Run it again with one of these:")?;
    screen.table(rows)
}

/// "Put back 500 rows and restored 2."
fn totals(rescued: &Rescued, preview: Option<&Preview>, on_conflict: OnConflict) -> String {
    let sum = |of: fn(&Table) -> u64| rescued.tables.iter().map(of).sum::<u64>();
    // A table of which no row was chosen has no counts either.
    let objects = preview.map(Preview::objects).unwrap_or_default();
    let is_whole = |it: &&Table| {
        it.inserted + it.updated + it.deleted + it.conflicts == 0 && objects.contains(&it.relation)
    };
    let whole = rescued.tables.iter().filter(is_whole).count() as u64;
    let fate = match on_conflict {
        OnConflict::Merge => "merged or skipped",
        OnConflict::Overwrite => "overwritten or skipped",
        _ => "skipped",
    };
    let parts = [
        (whole, "object", "restored"),
        (sum(|it| it.inserted), "row", "put back"),
        (sum(|it| it.updated), "row", "restored"),
        (sum(|it| it.deleted), "row", "removed"),
        (sum(|it| it.conflicts), "conflict", fate),
    ];
    let parts = parts
        .iter()
        .filter(|it| it.0 > 0)
        .map(|(amount, noun, state)| format!("{} {state}", count(*amount, noun)));
    Vec::from_iter(parts).join(", ") + "."
}

/// The script is ASCII with no control characters, and goes out a statement at a time.
fn write_script(session: &Session, call: &Call, is_json: bool) -> Result<Exit> {
    let mut out = BufWriter::new(io::stdout());
    let mut separator = "{\"script\":[";
    let mut write = || {
        session.for_each(
            &format!("SELECT walgate.undo({})", call.sql),
            &call.parameters(),
            |statement| {
                match is_json {
                    true => write!(
                        out,
                        "{}{}",
                        std::mem::replace(&mut separator, ","),
                        safe_json(&statement)?
                    )?,
                    false => writeln!(out, "{statement}")?,
                }
                Ok(())
            },
        )
    };
    // A bar would be drawn over the script.
    if Screen::output().is_terminal() {
        write()
    } else {
        session.notices.during("Writing the script", write)
    }?;
    if is_json {
        writeln!(out, "]}}")?;
    }
    out.flush()?;
    Ok(Exit::Done)
}
