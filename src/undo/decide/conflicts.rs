//! The reports of rows that are not as the transactions left them.

use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;
use walgate_core::user_text::{self, quoted_bytes};

use super::later::{LaterWriters, MOST_NAMED};
use crate::pg::backend::report;
use crate::pg::backend::strings::sql_name;
use crate::pg::catalog::Catalog;
use crate::pg::datum::printer::Printer;
use crate::undo::plan::{Conflict, Loaded, OnConflict, TablePlan};

const MOST_REPORTED: usize = 1000;
const MOST_VALUES_SHOWN: usize = 12;

#[derive(Default)]
pub struct Conflicts {
    pub count: u64,
    /// Further rows, which stay although they have no value for a `NOT NULL` column.
    pub kept: u64,
    /// Some of those that wrote the rows which are in the way.
    writers: Vec<Xid>,
    /// A sentence for each of the first, with whether the row is written all the same.
    details: Vec<(Conflict, bool, String)>,
}

impl Conflicts {
    /// `row` has the values that name it.
    #[cold]
    pub fn add(
        &mut self,
        catalog: Catalog,
        table: &TablePlan,
        row: &Loaded,
        conflict: Conflict,
        is_written: bool,
    ) -> Result<()> {
        self.count += 1;
        if self.details.len() < MOST_REPORTED {
            self.details.push((conflict, is_written, describe(catalog, table, row, conflict)?));
        }
        Ok(())
    }

    pub fn note_xid(&mut self, writer: Option<Xid>) {
        let is_new = |xid: &Xid| self.writers.len() < MOST_NAMED && !self.writers.contains(xid);
        self.writers.extend(writer.filter(is_new));
    }

    pub fn append(&mut self, other: Self) {
        self.writers.extend(other.writers);
        self.count += other.count;
        self.details.extend(other.details);
        self.details.truncate(MOST_REPORTED);
    }

    pub fn require_bearable(
        &self,
        table: &TablePlan,
        on_conflict: OnConflict,
        later: &mut LaterWriters,
    ) -> Result<()> {
        match self.details.first().filter(|_| on_conflict == OnConflict::Fail) {
            None => Ok(()),
            Some((.., first)) => Err(refusal(
                table,
                format!(
                    "{first} Rows in conflict: {}.{}",
                    self.count,
                    later.sentence(self.writers.iter().copied())?
                ),
                "Nothing was changed. Unless it has been undone before, give 'merge', 'skip', \
                 'overwrite' or 'cascade' as on_conflict. walgate.preview shows what each would do.",
            )),
        }
    }

    pub fn warn(&self, table: &TablePlan, on_conflict: OnConflict) {
        let name = sql_name(&table.schema.name);
        for (conflict, is_written, detail) in &self.details {
            let fate = match on_conflict {
                OnConflict::Merge if *is_written => "merged",
                OnConflict::Overwrite if !conflict.is_final() => "overwritten",
                _ => "skipped",
            };
            let message = format!("a row of table {name} is in conflict, and is {fate}");
            report::detailed_warning(&message, detail);
        }
        if let more @ 1.. = self.count - self.details.len() as u64 {
            report::warning(&format!("table {name} has {more} more rows in conflict"), None);
        }
    }
}

/// The error for a row that `overwrite` would put back, if all its values were known.
pub fn lost_row(catalog: Catalog, table: &TablePlan, row: &Loaded, conflict: Conflict) -> Error {
    describe(catalog, table, row, conflict).map_or_else(
        |error| error,
        |detail| {
            refusal(
                table,
                format!("{detail} Not all of its values are known, so it cannot be put back."),
                "Nothing was changed. Try again, with a new script if this is one, or give 'skip' \
                 as on_conflict.",
            )
        },
    )
}

pub fn refusal(table: &TablePlan, detail: String, hint: &str) -> Error {
    let name = sql_name(&table.schema.name);
    Error::Inexact {
        message: format!("table {name} is not as the transaction left it"),
        detail: Some(detail),
        hint: hint.into(),
    }
}

fn describe(
    catalog: Catalog,
    table: &TablePlan,
    row: &Loaded,
    conflict: Conflict,
) -> Result<String> {
    let shown = table.locators.iter().filter(|&&position| row.columns.contains(position));
    let text = |&position: &usize| {
        let Some(value) = &row.values[position] else { return Ok(String::new()) };
        let text = Printer::new(catalog, table.schema.columns[position].ty.oid).text(value)?;
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(byte);
        let is_bare = (1..64).contains(&text.len()) && text.iter().all(is_plain);
        Ok(if is_bare { user_text::from_bytes(&text) } else { quoted_bytes(&text) })
    };
    let values = shown.take(MOST_VALUES_SHOWN).map(text).collect::<Result<Vec<_>>>()?.join(",");
    let subject = if table.is_keyless { "Row" } else { "The row with key" };
    Ok(format!("{subject} ({values}) {}.", conflict.predicate()))
}
