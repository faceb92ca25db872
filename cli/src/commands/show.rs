//! `show`: the author, the counts, rows before and after, and the conflicts.

use serde::Serialize;

use super::preview::{self, Call, Preview};
use super::rows;
use super::transactions::{self, Summary};
use crate::arguments::{Choices, OnConflict, Show, joined};
use crate::failure::{Exit, Result};
use crate::line::{Line, Tone};
use crate::screen::Screen;
use crate::session::Session;

#[derive(Serialize)]
struct Document<'a> {
    xids: &'a [u64],
    transactions: &'a Summary,
    /// `None` once they have been undone.
    preview: &'a Option<Preview>,
}

pub fn run(session: &Session, flags: &Show, is_json: bool) -> Result<Exit> {
    let screen = Screen::output();
    let chosen =
        transactions::choose(session, &flags.selection, joined(&flags.tables, ",").as_deref())?;
    let summary = transactions::summarise(session, &chosen.xids)?;
    if !is_json {
        transactions::draw(session, &screen, &chosen, &summary)?;
    }
    let call =
        Call::new(&chosen.xids, &Choices { tables: flags.tables.clone(), ..Choices::default() });
    let preview =
        (!summary.is_undone).then(|| Preview::read(session, &call, flags.limit)).transpose()?;
    if is_json {
        screen.json(&Document { xids: &chosen.xids, transactions: &summary, preview: &preview })?;
    } else if let Some(preview) = preview {
        draw_rows(&screen, &preview)?;
        preview.draw_conflicts(&screen, OnConflict::Fail)?;
        if !preview.would_fail() {
            screen.blank()?;
            screen.line(
                Line::toned(Tone::Good, "No conflicts.").plain(" A rescue would undo all of it."),
            )?;
        }
    }
    Ok(Exit::Done)
}

/// The sample, as the transactions changed it. The preview's actions are the opposite of theirs.
fn draw_rows(screen: &Screen, preview: &Preview) -> Result<()> {
    let mut table = vec![];
    let width = preview::room_for_values(screen, &preview.rows);
    for it in &preview.rows {
        let (sign, details) = match it.action.as_str() {
            "insert" => (Line::toned(Tone::Bad, "-"), vec![rows::whole(&it.old, &it.key, width)]),
            "delete" => (Line::toned(Tone::Good, "+"), vec![rows::whole(&it.new, &it.key, width)]),
            _ => (
                Line::toned(Tone::Caution, "~"),
                rows::differences(&it.old, &it.new, width, [Tone::Plain, Tone::Caution]),
            ),
        };
        table.extend(rows::block(
            vec![sign.plain(" ").then(rows::identity(&it.relation, &it.key))],
            details,
        ));
    }
    preview::draw_sample(screen, table, preview.more_rows())
}
