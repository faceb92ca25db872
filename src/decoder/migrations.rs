//! Finds the DDL that changes a published table's values with no change that a subscription is sent.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::{Oid, TableName, Xid};
use walgate_core::schema::TableSchema;
use walgate_core::wal::mark::{Altered, Mark};
use walgate_core::wal::record::Record;

use crate::pg::backend::worker;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::publications::Publications;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::stages::{self, Stage, Staged};
use crate::wal::Reader;

/// What a subscriber would not get.
#[derive(Clone, PartialEq, Eq)]
pub struct Unsent {
    /// The top-level table, for a partition's column.
    pub table: TableName,
    pub what: What,
}

#[derive(Clone, PartialEq, Eq)]
pub enum What {
    /// The writes to a table that has been made unlogged.
    Writes,
    /// The rows that a table had when it became a partition of one whose name its rows go by.
    Rows,
    /// The values of this column, for which the same statement may give others there.
    Values(Vec<u8>),
    /// A conversion of this column, which gives the same values only at this point of the stream.
    Conversion(Vec<u8>),
    /// The values that this column had when it was published.
    Column(Vec<u8>),
    /// The rows that an earlier row filter has left out.
    FilteredRows,
    /// The writes to a table while it was not published.
    Lapse,
}

/// How much of a table is published. `None` stands for all.
struct Extent {
    columns: Option<Vec<Vec<u8>>>,
    filters: Option<Vec<Vec<u8>>>,
}

/// A column that the catalog alone does not clear.
struct Doubt {
    table: Oid,
    root: TableName,
    position: usize,
    name: Vec<u8>,
    has_mutable_fill: bool,
    /// Whether a rewrite may have converted it to the type that it had, as only a `USING` clause does.
    keeps_type: bool,
}

/// For the end of a transaction that has DDL. `attend` keeps the client waiting.
pub fn find(
    (context, txn): (Context, Txn),
    publications: &Publications,
    attend: impl FnMut() -> Result<()>,
) -> Result<Vec<Unsent>> {
    let xids = txn.xids();
    let relations = BTreeSet::from_iter(txn.invalidated_relations());
    let (mut found, mut doubts, mut partial) = (vec![], vec![], vec![]);
    let mut attached = stages::at(context, &xids, Stage::After, |Staged { catalog }| {
        let with_root = |&table: &Oid| {
            let root = publications.send_as(catalog, None, table).filter(|&it| it != table)?;
            Some((table, root, catalog.table_name(table)?))
        };
        let partitions = relations.iter().filter(|&&it| catalog.is_partition(it));
        Vec::from_iter(partitions.filter_map(with_root))
    });
    let (earlier, rewritten) = stages::at(context, &xids, Stage::Before, |Staged { catalog }| {
        // A subscriber has the rows of a table that was published, and copies those of a new root.
        let was_published = |table| publications.send_as(catalog, None, table).is_some();
        attached.retain(|&(table, root, _)| !was_published(table) && was_published(root));
        let mut earlier = vec![];
        for &table in &relations {
            if catalog.class(table).is_none() {
                earlier.push((table, None));
            } else if let Some(old) = catalog.streamed_schema(table).filter(|it| it.file.is_some())
                && publications.send_as(catalog, None, table).is_some()
            {
                if catalog.was_unlogged_by(&xids, table) {
                    found.push(Unsent { table: old.name.clone(), what: What::Writes });
                }
                let extent = Extent::of(catalog, publications, table);
                partial.extend(extent.filter(|it| !it.is_whole()).map(|it| (earlier.len(), it)));
                earlier.push((table, Some(old)));
            }
        }
        (earlier, BTreeSet::from_iter(relations.iter().filter_map(|&it| catalog.copied_table(it))))
    });
    stages::at(context, &xids, Stage::After, |staged| {
        for (table, old) in &earlier {
            let Some(new) = staged.catalog.streamed_schema(*table) else { continue };
            let change = (old.as_ref(), &new, rewritten.contains(table));
            doubts.extend(doubts_of(staged, change, publications, &xids));
        }
        for (at, before) in &partial {
            let Some(old) = &earlier[*at].1 else { continue };
            for unsent in newly_published(staged.catalog, publications, old, before) {
                found.extend((!found.contains(&unsent)).then_some(unsent));
            }
        }
    });
    if doubts.is_empty() && attached.is_empty() {
        return Ok(found);
    }
    let mut marked = vec![];
    for mark in marks(txn, &xids, attend)? {
        match mark {
            Mark::Alters(all) => marked.extend(all),
            Mark::AttachesRows(table) => {
                let tables = attached.iter().filter(|it| it.0 == table);
                found.extend(tables.map(|it| Unsent { table: it.2.clone(), what: What::Rows }));
            }
            _ => {}
        }
    }
    marked.sort_by_key(|it| it.table);
    // Only a session that has loaded walgate writes marks.
    let has_marks = !marked.is_empty() || worker::has_launcher();
    for doubt in doubts {
        let own = marked[marked.partition_point(|it| it.table < doubt.table)..].iter();
        let own = own.take_while(|it| it.table == doubt.table);
        let was = |how| own.clone().any(|it| (it.position, it.how) == (doubt.position, how));
        let what = if was(Altered::Mutable) || doubt.has_mutable_fill && !was(Altered::AddedToEmpty)
        {
            What::Values(doubt.name)
        } else if was(Altered::Immutable) || doubt.keeps_type && !has_marks {
            What::Conversion(doubt.name)
        } else {
            continue;
        };
        let unsent = Unsent { table: doubt.root, what };
        found.extend((!found.contains(&unsent)).then_some(unsent));
    }
    Ok(found)
}

/// The tables that a transaction has taken out of the publications, and the older ones that it has put in.
pub fn moves(
    (context, txn): (Context, Txn),
    publications: &Publications,
) -> (Vec<Oid>, Vec<(Oid, TableName)>) {
    let (xids, relations) = (txn.xids(), BTreeSet::from_iter(txn.invalidated_relations()));
    let [before, after] = [Stage::Before, Stage::After].map(|stage| {
        stages::at(context, &xids, stage, |Staged { catalog }| {
            let state = |&table: &Oid| {
                catalog.class(table).filter(|it| it.is_logged())?.table_kind()?;
                Some((publications.send_as(catalog, None, table), catalog.table_name(table)?))
            };
            Vec::from_iter(relations.iter().map(state))
        })
    });
    let (mut left, mut joined) = (vec![], vec![]);
    for (&table, states) in relations.iter().zip(before.into_iter().zip(after)) {
        match states {
            (Some((Some(_), _)), Some((None, _))) => left.push(table),
            (Some((None, _)), Some((Some(_), name))) => joined.push((table, name)),
            _ => {}
        }
    }
    (left, joined)
}

impl Extent {
    fn of(catalog: Catalog, publications: &Publications, table: Oid) -> Option<Self> {
        let sent_as = publications.send_as(catalog, None, table)?;
        Some(Self {
            columns: publications.column_list(catalog, sent_as),
            filters: publications.row_filters(catalog, table, sent_as),
        })
    }

    fn is_whole(&self) -> bool {
        self.columns.is_none() && self.filters.is_none()
    }

    fn has_column(&self, name: &Vec<u8>) -> bool {
        self.columns.as_ref().is_none_or(|it| it.contains(name))
    }
}

/// No refresh copies what a table that the subscription has already gains in its publications.
fn newly_published(
    catalog: Catalog,
    publications: &Publications,
    old: &TableSchema,
    before: &Extent,
) -> Vec<Unsent> {
    let after = Extent::of(catalog, publications, old.oid);
    let (Some(after), Some(new)) = (after, catalog.streamed_schema(old.oid)) else { return vec![] };
    let mut gains = vec![];
    for position in new.stored_columns() {
        let column = &new.columns[position];
        let was_left_out = old.columns.get(position).is_some_and(|it| !before.has_column(&it.name));
        if was_left_out && !column.is_generated && after.has_column(&column.name) {
            gains.push(What::Column(column.name.clone()));
        }
    }
    if let Some(known) = &before.filters
        && after.filters.is_none_or(|all| all.iter().any(|it| !known.contains(it)))
    {
        gains.push(What::FilteredRows);
    }
    let table = catalog.table_name(new.root).unwrap_or_else(|| new.name.clone());
    gains.into_iter().map(|what| Unsent { table: table.clone(), what }).collect()
}

/// `old` is `None` for a table that the transaction has created.
fn doubts_of(
    staged @ Staged { catalog }: Staged,
    (old, new, is_rewritten): (Option<&TableSchema>, &TableSchema, bool),
    publications: &Publications,
    xids: &[Xid],
) -> Vec<Doubt> {
    let count = old.map(|it| it.columns.len());
    let count = count.or_else(|| catalog.first_column_count(new.oid, xids)).unwrap_or_default();
    if new.file.is_none() || (count == new.columns.len() && !is_rewritten) {
        return vec![];
    }
    let Some(sent_as) = publications.send_as(catalog, None, new.oid) else { return vec![] };
    let listed = publications.column_list(catalog, sent_as);
    let retyped = if is_rewritten { catalog.retyped_columns(new.oid, xids) } else { vec![] };
    let doubt = |position: usize| {
        let column = &new.columns[position];
        // A subscriber computes its generated columns itself.
        if column.is_generated || listed.as_ref().is_some_and(|it| !it.contains(&column.name)) {
            return None;
        }
        let is_mutable = |it: Catalog| it.has_mutable_fill(new, position, is_rewritten, xids);
        let may_be_filled = position >= count && (is_rewritten || column.missing.is_some());
        let has_mutable_fill = may_be_filled && staged.with_caches(is_mutable);
        let is_retyped = retyped.contains(&position);
        let earlier = old.and_then(|it| it.columns.get(position));
        (has_mutable_fill || is_retyped).then(|| Doubt {
            table: new.oid,
            root: catalog.table_name(new.root).unwrap_or_else(|| new.name.clone()),
            position,
            name: column.name.clone(),
            has_mutable_fill,
            keeps_type: is_retyped && earlier.is_some_and(|it| it.ty == column.ty),
        })
    };
    new.stored_columns().filter_map(doubt).collect()
}

/// The server gives a plugin no mark, so this reads the transaction's WAL again.
fn marks(txn: Txn, xids: &[Xid], mut attend: impl FnMut() -> Result<()>) -> Result<Vec<Mark>> {
    let mut reader = Reader::new(txn.first_lsn())?;
    let mut found = vec![];
    while let Some(wal) = reader.read()?.filter(|it| it.lsn < txn.commit_lsn()) {
        if let Record::Mark(content) = wal.record
            && xids.contains(&wal.xid)
        {
            found.extend(Mark::parse(content));
        }
        attend()?;
    }
    Ok(found)
}
