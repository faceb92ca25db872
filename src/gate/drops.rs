//! The tables for which `hold-drops` holds a decoded transaction.

use std::collections::BTreeSet;

use walgate_core::filter::tables::Member;
use walgate_core::limits::Lineage;
use walgate_core::model::{Oid, Xid};
use walgate_core::schema::{Difference, Former, NewFile, TableSchema, diff};

use crate::pg::catalog::Catalog;
use crate::pg::catalog::publications::Publications;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::stages::{self, Stage, Staged};
use crate::rows::table_lookup::repacked_table;

/// `before` shows the catalog as the transaction found it. A partition's drop is not one of its parent, so
/// each lineage has only the table itself. With `publications`, only their tables count.
pub fn of(
    context: Context,
    txn: Txn,
    Staged { catalog: before }: Staged,
    publications: Option<&Publications>,
) -> Vec<Lineage> {
    let xids = txn.xids();
    let describe =
        |relation| (relation, before.streamed_schema(relation), before.columns(relation));
    let relations = BTreeSet::from_iter(txn.invalidated_relations());
    let rewritten = BTreeSet::from_iter(relations.iter().filter_map(|&it| before.copied_table(it)));
    let relations = Vec::from_iter(relations.into_iter().map(describe));
    let (mut dropped, mut narrowed) = (BTreeSet::new(), vec![]);
    stages::at(context, &xids, Stage::After, |Staged { catalog: after }| {
        for (relation, schema, columns) in &relations {
            if schema
                .as_ref()
                .is_some_and(|it| is_drop(after, it, rewritten.contains(relation), &xids))
            {
                dropped.insert(*relation);
            }
            if has_lost_column(after, *relation, columns) {
                narrowed.push(*relation);
            }
        }
    });
    // A column of a composite type loses the values of an attribute that is dropped.
    dropped.extend(before.dependent_relations(narrowed.into_iter(), vec![]));
    dropped.retain(|&oid| publications.is_none_or(|it| it.send_as(before, None, oid).is_some()));
    let lineage = |oid| {
        let name = before.streamed_schema(oid)?.name;
        let is_copy = repacked_table(before, &name).is_some();
        (!is_copy).then(|| [Member { oid, name, columns: vec![] }].into())
    };
    dropped.into_iter().filter_map(lineage).collect()
}

fn is_drop(after: Catalog, old: &TableSchema, is_rewritten: bool, xids: &[Xid]) -> bool {
    let new = after.table_schema(old.oid);
    let new_file = || {
        let Some(new) = new.as_ref().filter(|_| is_rewritten) else { return NewFile::Truncate };
        let has_new_expression = |&at: &usize| {
            new.columns
                .get(at)
                .is_some_and(|it| it.is_generated && it.default != old.columns[at].default)
        };
        let mut retyped = after.retyped_columns(old.oid, xids);
        retyped.extend((0..old.columns.len()).filter(has_new_expression));
        retyped.retain(|&at| at < old.columns.len());
        // A decoder cannot tell `CLUSTER` from an `ALTER TABLE` that converts no column.
        if retyped.is_empty() {
            NewFile::Copy
        } else {
            NewFile::Rewrite { retyped, computed: vec![] }
        }
    };
    let mut differences = diff(old, new.as_ref(), new_file);
    differences.extend(after.was_unlogged_by(xids, old.oid).then_some(Difference::Persistence));
    let former = Former { is_partition: old.is_partition, columns: old.columns.len() };
    differences.into_iter().any(|difference| former.is_drop(difference))
}

fn has_lost_column(after: Catalog, relation: Oid, columns: &[(i16, Vec<u8>)]) -> bool {
    let left = BTreeSet::from_iter(after.columns(relation).into_iter().map(|(number, _)| number));
    after.class(relation).is_some() && columns.iter().any(|(number, _)| !left.contains(number))
}
