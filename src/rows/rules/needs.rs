//! What a table's rules need beyond the record of a change, and the errors where that is nowhere.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, TableName};
use walgate_core::options::Options;
use walgate_core::user_text::{self, quoted_bytes};

use super::compiled::{self, Compiled};
use super::table::TableRules;
use super::validation;
use crate::pg::catalog::Catalog;
use crate::pg::datum::table::ReplicaIdentity;
use crate::pg::expression;

/// Whether the options need old rows that the records of the present tables lack. A slot must retain WAL
/// for those beforehand.
pub fn foresee_old_rows(catalog: Catalog, options: &Options) -> Result<bool> {
    if options.filter.whole_rows {
        return Ok(true);
    }
    let tables = std::cell::LazyCell::new(|| catalog.tables());
    for (formula, pattern, _) in validation::rules(options).filter(|it| it.2.is_none()) {
        let names = expression::names_in(catalog, &user_text::to_bytes(&formula.text))
            .map_err(|mistake| validation::refusal(formula, "", mistake))?;
        let is_hold = formula.option == "hold-where";
        let of_old_row = names.iter().filter(|parts| {
            !is_hold || parts.first().is_none_or(|it| ![&b"op"[..], b"new"].contains(&&it[..]))
        });
        // By itself, `old` is the whole row even where a column has that name.
        let columns = Vec::from_iter(
            of_old_row.map(|parts| parts.last().filter(|_| !is_hold || parts.len() > 1)),
        );
        if columns.is_empty() {
            continue;
        }
        let named = tables.iter().filter(|(_, name)| pattern.matches(name)).map(|(oid, _)| *oid);
        let mut covered =
            named.flat_map(|oid| [oid].into_iter().chain(catalog.descendants(oid))).peekable();
        // A rule that names no table may be following one through a rename.
        if covered.peek().is_none() || covered.any(|table| !logs(catalog, table, &columns)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the records of a table's changes, if it has any, tell what these columns were.
fn logs(catalog: Catalog, table: Oid, columns: &[Option<&Vec<u8>>]) -> bool {
    let is_partly_logged = catalog.class(table).is_some_and(|class| {
        class.file.is_some() && ReplicaIdentity::of(class.replica_identity) != ReplicaIdentity::Full
    });
    is_partly_logged.then(|| catalog.streamed_schema(table)).flatten().is_none_or(|schema| {
        let key = Vec::from_iter(schema.identity_key.iter().map(|&at| &schema.columns[at].name));
        columns.iter().all(|name| name.is_some_and(|name| key.contains(&name)))
    })
}

impl TableRules {
    /// Whether a condition reads more of the old row than its key.
    #[inline]
    pub fn needs_old_row(&self) -> bool {
        let mut others = self.inputs.columns.iter().filter(|column| !column.in_identity_index);
        others.any(|column| self.conditions.iter().any(|it| reads(it, column.number())))
    }

    /// Whether the rules need a TOASTed value of the new row, or of the old, to decide or to replace.
    pub fn needs_value(&self, is_new: bool, number: i16) -> bool {
        // A replacement whose only input is unchanged is unchanged itself.
        let mut mixed =
            self.replacements.iter().flatten().filter(|it| it.expression.columns().count() > 1);
        let is_key = |it: &&_| self.inputs.is_key(it);
        self.conditions.iter().any(|it| reads(it, number))
            || (is_new && mixed.any(|it| reads(it, number)))
            || (!is_new
                && self.inputs.columns.iter().filter(is_key).any(|it| it.number() == number))
    }
}

fn reads(rule: &Compiled, number: i16) -> bool {
    rule.expression.columns().any(|it| it == number)
}

#[cold]
pub fn missing_whole_value(table: &TableName, column: Option<&[u8]>) -> Error {
    let need = match column {
        Some(name) => format!("it has to be sent, in column {}", quoted_bytes(name)),
        None => "it has to be sent".into(),
    };
    compiled::missing_value("whole-rows", table, &need)
}
