//! One table as a consumer knows it, and what a change to it means for the rows that the consumer holds.

use std::rc::Rc;

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::model::{Oid, Xid};
use walgate_core::schema::{Column, Declared, Difference, TableSchema, diff};

use super::renames::Verdict;
use super::rules::Compiled;
use crate::format::value::write_json;
use crate::format::{ColumnShape, Shape};
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::transaction;
use crate::pg::catalog::{Catalog, oids};
use crate::pg::datum::table::{Identity, ReplicaIdentity};
use crate::pg::datum::types::Types;
use crate::pg::datum::value::Value;

/// `text` and `varchar`, between which a value's text stays the same.
const TEXT_TYPES: [Oid; 2] = [oids::TEXTOID, oids::VARCHAROID];

pub struct Known {
    oid: Oid,
    pub schema: TableSchema,
    /// The positions of the columns that are sent.
    shown: Vec<usize>,
    /// Those among them that are replaced, each with the type that it is sent as.
    replaced: Vec<(usize, Oid)>,
    /// `None` if the filter drops the table, or sends it under another's name.
    pub shape: Option<Rc<Shape>>,
    /// That other table.
    pub sent_as: Option<Oid>,
}

impl Known {
    /// This uses the system caches. `verdict` is `None` for a table that is not sent.
    pub fn new(
        catalog: Catalog,
        oid: Oid,
        schema: TableSchema,
        verdict: Option<Verdict>,
    ) -> Result<Self> {
        let columns = &schema.columns;
        let is_shown = |it: &Column| {
            !it.is_dropped
                && !it.is_virtual
                && verdict.as_ref().is_some_and(|verdict| !verdict.left_out.contains(&it.name))
        };
        let shown: Vec<_> = (0..columns.len()).filter(|&at| is_shown(&columns[at])).collect();
        let mut replaced = vec![];
        for (verdict, &at) in
            verdict.iter().flat_map(|verdict| shown.iter().map(move |at| (verdict, at)))
        {
            let Column { name, ty, .. } = &columns[at];
            if let Some(formula) = verdict.formulas.replacement(name) {
                // A rule that does not fit this definition stops the stream only if a row meets it.
                let compile = || {
                    Compiled::require(
                        catalog,
                        formula,
                        (oid, &verdict.lineage),
                        Some((name, ty.oid)),
                    )
                };
                replaced.push((
                    at,
                    transaction::attempt(compile)?.map_or(ty.oid, |it| it.expression.ty()),
                ));
            }
        }
        let column = |&position: &usize| {
            let (attribute, id) = (&columns[position], position as i16 + 1);
            let stored = ColumnShape {
                id,
                name: attribute.name.clone(),
                type_name: catalog.portable_name(attribute.ty),
                is_nullable: !attribute.is_not_null,
                is_key: schema.identity_key.contains(&position),
                is_generated: attribute.is_generated,
                identity: Identity::of(attribute.identity),
                default: catalog.default_text(attribute),
            };
            match replaced.iter().find(|it| it.0 == position) {
                Some(&(_, oid)) => ColumnShape {
                    type_name: catalog.portable_name(Declared { oid, typmod: -1 }),
                    is_nullable: true,
                    identity: None,
                    default: None,
                    ..stored
                },
                None => stored,
            }
        };
        let shape = verdict.as_ref().filter(|it| !it.goes_by_root).map(|_| Shape {
            id: oid,
            name: schema.name.clone(),
            replica_identity: ReplicaIdentity::of(schema.replica_identity),
            columns: shown.iter().map(column).collect(),
        });
        let sent_as = verdict.filter(|it| it.goes_by_root).map(|_| schema.root);
        Ok(Self { oid, shape: shape.map(Rc::new), sent_as, shown, replaced, schema })
    }

    fn is_replaced(&self, position: usize) -> bool {
        self.replaced.iter().any(|it| it.0 == position)
    }

    /// Whether the transaction with these `xids` may have changed values that the stream does not show.
    pub fn is_stale_since(&self, earlier: &Self, catalog: Catalog, xids: &[Xid]) -> bool {
        let [old, new] = [&earlier.schema, &self.schema];
        let is_harmless = |difference| match difference {
            Difference::ColumnAdded(at) => !self.is_replaced(at),
            Difference::Relabelled(at) if self.shown.contains(&at) => {
                let bases = [old, new].map(|it| it.columns[at].parts.base);
                bases[0] == bases[1] || bases.iter().all(|it| TEXT_TYPES.contains(it))
            }
            Difference::Relabelled(at)
            | Difference::ColumnFilled(at)
            | Difference::ColumnRestored(at)
            | Difference::Converted(at)
            | Difference::Respelled(at) => !self.shown.contains(&at),
            // The schema record itself tells the consumer of these.
            Difference::ColumnDropped(_) | Difference::KeyChanged | Difference::Dropped => true,
            // The stream has its own record of a TRUNCATE, and a decoder cannot tell that from a copy.
            Difference::Copied | Difference::Rewritten | Difference::Truncated => true,
            // The caller judges a table that comes into the stream or leaves it.
            Difference::Persistence | Difference::Reparented => true,
        };
        let is_sent_otherwise = |&at: &usize| {
            at < old.columns.len()
                && (!earlier.shown.contains(&at) || earlier.is_replaced(at) != self.is_replaced(at))
        };
        self.shown.iter().any(is_sent_otherwise)
            || !diff(old, Some(new), || catalog.decoded_rewrite([old, new], xids))
                .into_iter()
                .all(is_harmless)
    }

    /// The value that each added column has in the existing rows, unless a rewrite gave them one each.
    pub fn fills_since(
        &self,
        earlier: &Self,
        catalog: Catalog,
        numbers_as_strings: bool,
    ) -> Vec<(i16, Vec<u8>)> {
        let (old, new) = (&earlier.schema, &self.schema);
        let added = self.shown.iter().filter(|&&at| {
            at >= old.columns.len() && old.file == new.file && !self.is_replaced(at)
        });
        // A partitioned table stores no rows, and leaves the value to its partitions.
        // One that is newer than the column has none.
        let stores = |name: &Vec<u8>| match new.file {
            Some(_) => Some(new.clone()),
            None => catalog
                .descendants(self.oid)
                .into_iter()
                .filter_map(|oid| catalog.table_schema(oid))
                .find(|it| it.columns.iter().any(|it| it.name == *name && it.missing.is_some())),
        };
        let (mut types, memory) = (Types::new(false), MemoryContext::new(c"walgate fill"));
        let fill = |&at: &usize| {
            let name = &new.columns[at].name;
            let (storing, mut json) = (stores(name), Buffer::default());
            let attribute = storing.iter().flat_map(|it| &it.columns).find(|it| it.name == *name);
            let ty = types.get(catalog, new.columns[at].ty.oid);
            match attribute.and_then(|attribute| Value::missing(attribute, &ty, &memory, catalog)) {
                Some(value) => write_json(&mut json, value, numbers_as_strings),
                None => json.extend(b"null"),
            }
            (at as i16 + 1, json.into_vec())
        };
        added.map(fill).collect()
    }
}
