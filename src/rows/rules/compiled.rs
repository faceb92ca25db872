//! One rule's expression, compiled for one table, and the errors that it can give.

use std::rc::Rc;

use walgate_core::error::{Culprit, Error, Result, RuleError, may_have_secret};
use walgate_core::filter::tables::Member;
use walgate_core::model::{Oid, TableName};
use walgate_core::rules::Formula;
use walgate_core::user_text::{self, quoted_bytes};

use crate::pg::catalog::Catalog;
use crate::pg::expression::{Expression, Mistake, REFUSED, Scope, Wanted};

pub struct Compiled {
    pub expression: Expression,
    formula: Rc<Formula>,
}

impl Compiled {
    /// `column` is the name and the type of the column that it replaces, if it is not a condition.
    pub fn new(
        catalog: Catalog,
        formula: &Rc<Formula>,
        (table, lineage): (Oid, &[Member]),
        column: Option<(&[u8], Oid)>,
    ) -> Result<Self, Mistake> {
        // The rule's own names for its table and its column go on working after a rename.
        let scope = Scope {
            table,
            row_names: lineage
                .iter()
                .map(|it| &it.name.table[..])
                .chain(formula.table.as_deref())
                .collect(),
            has_sides: formula.option == "hold-where",
            alias: formula.column.as_deref().zip(column.map(|it| it.0)),
        };
        let wanted = column.map_or(Wanted::Condition, |it| Wanted::Value(it.1));
        let expression =
            Expression::compile(catalog, &user_text::to_bytes(&formula.text), &scope, wanted)?;
        Ok(Self { expression, formula: Rc::clone(formula) })
    }

    /// As [`Self::new`], for a stream, which a mistake stops.
    pub fn require(
        catalog: Catalog,
        formula: &Rc<Formula>,
        table: (Oid, &[Member]),
        column: Option<(&[u8], Oid)>,
    ) -> Result<Self> {
        Self::new(catalog, formula, table, column).map_err(|mistake| {
            match is_about_the_rule(&mistake.error) {
                true => failure(
                    formula.option,
                    &table.1[0].name,
                    mistake.error.sqlstate(),
                    explain(formula, &mistake),
                ),
                false => *mistake.error,
            }
        })
    }

    /// The server's message is left out unless it is known to quote no value.
    #[cold]
    pub fn failure(&self, table: &TableName, error: Error) -> Error {
        if !is_about_the_rule(&error) {
            return error;
        }
        let reason = match error.sqlstate() {
            "22012" | "42501" | "42883" | REFUSED => error.to_string(),
            code => format!(
                "error {code}, whose message is not shown because it may have the row's values"
            ),
        };
        let detail = format!("The rule {} failed on a row: {reason}.", label(&self.formula));
        failure(self.formula.option, table, error.sqlstate(), detail)
    }
}

/// A cancel, a lack of resources and the abort of a streamed transaction are the server's to handle.
pub(super) fn is_about_the_rule(error: &Error) -> bool {
    !["40", "53", "57"].iter().any(|class| error.sqlstate().starts_with(class))
}

pub(super) fn explain(formula: &Formula, mistake: &Mistake) -> String {
    let place =
        mistake.position.map_or("In".into(), |position| format!("At character {position} of"));
    // These messages quote a part of the rule.
    let cause = match mistake.error.sqlstate() {
        "42601" if may_have_secret(formula.option) => "syntax error".into(),
        code if code.starts_with("22") && may_have_secret(formula.option) => {
            format!("invalid constant ({code})")
        }
        _ => mistake.error.to_string(),
    };
    format!("{place} the rule {}: {cause}.", label(formula))
}

/// Tells a rule from the others without its text, which may have a secret and would reach the log.
fn label(formula: &Formula) -> String {
    match (&formula.table, &formula.column) {
        (Some(table), Some(column)) => {
            format!("for {}", quoted_bytes(&[&table[..], column].join(&b'.')))
        }
        (Some(name), None) | (None, Some(name)) => format!("for {}", quoted_bytes(name)),
        (None, None) => "with a wildcard".into(),
    }
}

pub(super) fn failure(
    option: &'static str,
    table: &TableName,
    sqlstate: &str,
    detail: String,
) -> Error {
    let approval =
        if option == "hold-where" { " send the transaction with walgate.approve," } else { "" };
    let hint = format!(
        "Change the option with walgate.configure or in the client,{approval} or leave the transaction out with walgate.skip. No change is lost."
    );
    let culprit = Culprit { place: Some(format!("table {table}")), xid: None };
    Error::Rule(Box::new(RuleError { option, culprit, sqlstate: sqlstate.into(), detail, hint }))
}

/// For an update that left a TOASTed value as it was. `need` says what that is needed for.
#[cold]
pub(super) fn missing_value(option: &'static str, table: &TableName, need: &str) -> Error {
    let detail = format!(
        "The row has a TOASTed value that the WAL lacks, and {need}. Its table has been truncated, \
         rewritten or dropped since, or the value was vacuumed and no image of its page is retained."
    );
    let mut error = failure(option, table, "55000", detail);
    if let Error::Rule(rule) = &mut error {
        rule.hint.push_str(" A column that no rule reads can be left out with exclude-columns.");
    }
    error
}

#[cold]
pub fn missing_old_row(option: &'static str, table: &TableName) -> Error {
    let detail = "An old row, or a TOASTed value of it, is no longer in the table, and the WAL lacks it. \
                  That WAL was let go before the slot needed old rows, or full_page_writes was off.";
    failure(option, table, "55000", detail.into())
}
