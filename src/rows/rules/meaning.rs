//! What a rule makes of a table's rows, in a form that can be compared across a migration.

use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::filter::tables::Member;
use walgate_core::model::Oid;
use walgate_core::rules::Formula;

use super::compiled::Compiled;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;

#[derive(PartialEq)]
pub struct Meaning {
    digest: u64,
    pub ty: Oid,
    /// The numbers of the columns that it reads.
    columns: Vec<i16>,
}

impl Meaning {
    /// `None` if the rule does not fit the table. That stops the stream only if a row meets it.
    pub fn of(
        catalog: Catalog,
        formula: &Rc<Formula>,
        table: (Oid, &[Member]),
        column: Option<(&[u8], Oid)>,
    ) -> Result<Option<Self>> {
        let compiled = transaction::attempt(|| Compiled::require(catalog, formula, table, column))?;
        Ok(compiled.ok().map(|Compiled { expression, .. }| Self {
            digest: expression.digest(catalog, table.0),
            ty: expression.ty(),
            columns: expression.columns().collect(),
        }))
    }

    pub fn reads(&self, position: usize) -> bool {
        self.columns.contains(&(position as i16 + 1))
    }
}
