//! A condition may not read a table as it runs. So each subquery is run once beforehand, as the caller's
//! own query, and the condition gets its values as a constant.

use std::ffi::CString;
use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::limits::HoldRules;
use walgate_core::options::Choice;
use walgate_core::rules::{Formula, Subquery, SubqueryKind, subqueries};
use walgate_core::user_text;

use crate::pg::backend::{setting, transaction};
use crate::pg::catalog::Catalog;

const AS_NUMERIC: &str =
    "CASE WHEN typelem OPERATOR(pg_catalog.=) ANY ('{20,21,23}') THEN '_numeric' ELSE typname END";

pub fn replace(catalog: Catalog, rules: &mut HoldRules) -> Result<()> {
    let mut last: Option<[Rc<str>; 2]> = None;
    for (_, formula) in &mut rules.rules {
        // A rule that names several tables has an entry for each.
        let text = match last.take().filter(|[given, _]| *given == formula.text) {
            Some([_, replaced]) => replaced,
            None => with_values(catalog, &formula.text)?.into(),
        };
        last = Some([formula.text.clone(), text.clone()]);
        let table = formula.table.clone();
        *formula = Rc::new(Formula { option: formula.option, text, table, column: None });
    }
    Ok(())
}

fn with_values(catalog: Catalog, text: &str) -> Result<String> {
    let mut replaced = String::from(text);
    for subquery in subqueries(text).into_iter().rev() {
        replaced.replace_range(subquery.place.clone(), &constant(catalog, &subquery)?);
    }
    Ok(replaced)
}

fn constant(catalog: Catalog, subquery: &Subquery) -> Result<String> {
    let (array, operator) = match subquery.kind {
        SubqueryKind::In => ("ARRAY", "= ANY"),
        SubqueryKind::NotIn => ("ARRAY", "<> ALL"),
        SubqueryKind::Value => ("", ""),
    };
    // The server hashes a list only if its type is that of the other side. Any integer becomes a numeric.
    let common = if array.is_empty() { "typname" } else { AS_NUMERIC };
    // The type is named by its schema, since the condition has a search_path of its own.
    let query = format!(
        "SELECT pg_catalog.format('%L::%s.%I', v, typnamespace::pg_catalog.regnamespace, {common}) \
         FROM (SELECT {array}({}\n) AS v OFFSET 0) subquery \
         JOIN pg_catalog.pg_type ON oid OPERATOR(pg_catalog.=) pg_catalog.pg_typeof(v)",
        subquery.query
    );
    let query = CString::new(user_text::to_bytes(&query)).or(Err(Error::MismatchedDeclaration))?;
    // Under these, a value's text reads back the same. The rule list was split by these rules for quotes.
    let settings = [
        (c"standard_conforming_strings", c"on"),
        (c"DateStyle", c"ISO"),
        (c"IntervalStyle", c"postgres"),
        (c"extra_float_digits", c"1"),
    ];
    let run = || setting::with(&settings, || catalog.read_only(&query));
    let rows = transaction::attempt(run)?.map_err(|error: Error| {
        Choice::invalid(
            "condition",
            Some(format!("A subquery failed: {error}.")),
            "A subquery is run once, by itself. It gives one column, and cannot read old or new."
                .into(),
        )
    })?;
    Ok(format!(" {operator} ({}) ", user_text::from_bytes(&rows.concat().concat())))
}
