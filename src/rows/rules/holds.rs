//! `hold-where`, compiled for one table.

use walgate_core::error::Result;
use walgate_core::filter::tables::Member;
use walgate_core::limits::HoldRules;
use walgate_core::model::Xid;

use super::compiled::Compiled;
use super::images::Images;
use crate::pg::catalog::Catalog;
use crate::pg::datum::relation::Relation;
use crate::pg::datum::row::Memory;
use crate::pg::datum::table::{Column, Table};
use crate::pg::datum::types::Types;

pub struct Holds {
    /// With the columns that the conditions read, whatever the stream leaves out.
    pub inputs: Table,
    conditions: Vec<Compiled>,
}

impl Holds {
    /// `None` if no rule names the table.
    pub fn compile(
        relation: Relation,
        lineage: &[Member],
        rules: &HoldRules,
    ) -> Result<Option<Self>> {
        let compile = |formula| {
            Compiled::require(relation.catalog(), formula, (relation.oid(), lineage), None)
        };
        let conditions = rules.of(lineage).map(compile).collect::<Result<Vec<_>>>()?;
        Ok((!conditions.is_empty()).then(|| {
            let mut inputs = relation.describe();
            relation.add_columns(&mut inputs, &mut Types::new(false), &[]);
            inputs.columns.retain(|column| {
                conditions
                    .iter()
                    .any(|it| it.expression.columns().any(|number| number == column.number()))
            });
            Self { inputs, conditions }
        }))
    }

    /// The transactions that gave the columns, the key and the functions their present definitions.
    pub fn definers(&self, catalog: Catalog) -> Vec<Xid> {
        let columns = Vec::from_iter(self.inputs.columns.iter().map(Column::number));
        let has_functions = self.conditions.iter().any(|it| it.expression.calls_users_functions());
        catalog.definers(self.inputs.oid, &columns, has_functions)
    }

    /// Whether a condition is true of the change, or cannot be decided. `images` are of [`Self::inputs`].
    pub fn catch<'a>(&self, images: &Images<'a>, memory: Memory<'a>) -> Result<bool> {
        self.judge(images, memory).map(|verdict| verdict != Some(false))
    }

    /// As [`Self::catch`], with `None` if that depends on a value which `images` lack.
    pub fn judge<'a>(&self, images: &Images<'a>, memory: Memory<'a>) -> Result<Option<bool>> {
        let mut verdict = Some(false);
        for condition in &self.conditions {
            let outcome = condition
                .expression
                .is_true(memory, images.action, |side, number| images.cell(side, number));
            match outcome.map_err(|error| condition.failure(&self.inputs.name, error))? {
                Some(true) => return Ok(Some(true)),
                outcome => verdict = verdict.and(outcome),
            }
        }
        Ok(verdict)
    }
}
