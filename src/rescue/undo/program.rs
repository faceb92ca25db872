//! The fixed statements of the script.

use walgate_core::error::Result;
use walgate_core::model::{Counts, Xid};

use super::statements::Emit;

const OPENING: &str = include_str!("sql/begin.sql");
const FUNCTIONS: [&str; 6] = [
    include_str!("sql/catalog.sql"),
    include_str!("sql/execute.sql"),
    include_str!("sql/plan.sql"),
    include_str!("sql/write.sql"),
    include_str!("sql/constraints.sql"),
    include_str!("sql/run.sql"),
];
const CLOSING: &str = include_str!("sql/end.sql");

pub fn emit_opening(xid: Xid, counts: Counts, emit: Emit) -> Result<()> {
    let Counts { inserts, updates, deletes, .. } = counts;
    let mut title = Some(format!(
        "/* Undoes transaction {xid} (inserts: {inserts}, updates: {updates}, deletes: {deletes}) */ "
    ));
    statements(OPENING)
        .try_for_each(|statement| emit((title.take().unwrap_or_default() + &statement).as_bytes()))
}

/// `lines` is how many the temporary tables have been given.
pub fn emit_closing(lines: u64, emit: Emit) -> Result<()> {
    (FUNCTIONS.into_iter().flat_map(statements))
        .chain([format!("SELECT * FROM pg_temp.undo_run({lines});")])
        .chain(statements(CLOSING))
        .try_for_each(|statement| emit(statement.as_bytes()))
}

/// Puts each statement on one line. In these files a comment has a line to itself, and a statement
/// ends at the first line that is not indented and ends with a semicolon.
fn statements(file: &str) -> impl Iterator<Item = String> {
    let is_code = |line: &&str| !(line.is_empty() || line.trim_start().starts_with("--"));
    let mut lines = file.lines().filter(is_code);
    std::iter::from_fn(move || {
        let mut statement = vec![];
        loop {
            let line = lines.next()?;
            statement.push(line.trim());
            if line.ends_with(';') && !line.starts_with(' ') {
                return Some(statement.join(" "));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_is_one_statement_and_is_dropped_again() {
        for statement in FUNCTIONS.into_iter().flat_map(statements) {
            let definition = statement.strip_prefix("CREATE OR REPLACE FUNCTION ").unwrap();
            assert!(CLOSING.contains(definition.split('(').next().unwrap()), "{statement}");
            assert_eq!(statement.matches("$$").count(), 2, "{statement}");
            assert!(!statement.contains("--") && !statement.contains('\\'), "{statement}");
        }
    }
}
