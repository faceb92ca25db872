//! The caller's names are those from before the undo, though taking back DDL may change them.

use rustc_hash::FxHashMap;
use walgate_core::filter::tables::Member;
use walgate_core::model::{Oid, TableName};

use crate::past::{Past, TableHistory};
use crate::rows::table_lookup::names_in_lineage;

/// The default is for an undo that renames nothing.
#[derive(Default)]
pub struct Names {
    /// Each table's lineage, with its columns, from before the DDL was taken back.
    before: FxHashMap<Oid, Vec<Member>>,
    /// The names that relations would get back.
    regained: FxHashMap<Oid, TableName>,
}

impl Names {
    /// For a rescue that is about to take back DDL.
    pub fn remember(past: &Past) -> Self {
        let lineages = past.tables.iter().map(|it| (it.schema.oid, present_lineage(past, it)));
        Self { before: lineages.collect(), ..Self::default() }
    }

    /// For a preview, which takes none back.
    pub fn foreseen(regained: impl Iterator<Item = (Oid, TableName)>) -> Self {
        Self { regained: regained.collect(), ..Self::default() }
    }

    /// The table's lineage as the caller knows it, and as it is once the DDL has been taken back.
    pub(super) fn lineages(&self, past: &Past, table: &TableHistory) -> [Vec<Member>; 2] {
        let mut after = present_lineage(past, table);
        let before = self.before.get(&table.schema.oid).unwrap_or(&after).clone();
        for member in &mut after {
            if let Some(name) = self.regained.get(&member.oid) {
                member.name = name.clone();
            }
        }
        [before, after]
    }
}

/// The catalog no longer has a dropped partition's ancestors.
fn present_lineage(past: &Past, table: &TableHistory) -> Vec<Member> {
    let (catalog, schema) = (past.period.catalog, &table.schema);
    let mut lineage = names_in_lineage(catalog, schema.oid, schema.name.clone()).to_vec();
    let columns =
        schema.stored_columns().map(|at| (at as i16 + 1, schema.columns[at].name.clone()));
    lineage[0].columns = columns.collect();
    if table.is_dropped {
        let root = past.tables.iter().find(|it| it.schema.oid == schema.root);
        let name =
            root.map(|it| it.schema.name.clone()).or_else(|| catalog.table_name(schema.root));
        lineage.extend(name.map(|name| Member { oid: schema.root, name, columns: vec![] }));
    }
    lineage
}
