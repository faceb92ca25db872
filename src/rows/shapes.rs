//! One table as a consumer knows it, and what a change to it means for the rows that the consumer holds.

use std::collections::BTreeSet;
use std::rc::Rc;

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::model::{Oid, TableName, Xid};
use walgate_core::schema::{Column, Declared, Difference, TableSchema, diff};

use super::renames::Verdict;
use super::rules::Meaning;
use crate::format::value::write_json;
use crate::format::{ColumnShape, Fill, Shape};
use crate::pg::backend::memory::MemoryContext;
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
    /// Those among them that await a ruling as likely copies, so that none of their values may be shown.
    held: Vec<usize>,
    /// Those that are replaced, and the rules of `where`. A rule that does not fit is `None`.
    replaced: Vec<(usize, Option<Meaning>)>,
    conditions: Vec<Option<Meaning>>,
    /// What it inherits from. The lists go by those names too.
    pub ancestry: Vec<(Oid, Option<TableName>)>,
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
        let is_held = |&at: &usize| {
            let mut suspects = verdict.iter().flat_map(|it| &it.suspects);
            suspects.any(|it| it.column.as_ref().is_none_or(|name| *name == columns[at].name))
        };
        let held = Vec::from_iter(shown.iter().copied().filter(is_held));
        let (mut replaced, mut conditions) = (vec![], vec![]);
        if let Some(Verdict { formulas, lineage, .. }) = &verdict {
            let meaning = |formula, column| Meaning::of(catalog, formula, (oid, lineage), column);
            for &at in &shown {
                let Column { name, ty, .. } = &columns[at];
                if let Some(formula) = formulas.replacement(name) {
                    replaced.push((at, meaning(formula, Some((&name[..], ty.oid)))?));
                }
            }
            conditions =
                formulas.conditions.iter().map(|it| meaning(it, None)).collect::<Result<_>>()?;
        }
        let key_names = Vec::from_iter(schema.identity_key.iter().map(|&at| &columns[at].name[..]));
        // A deferrable primary key tells no rows apart while they are being written.
        let has_key = schema.replica_identity != b'f' || catalog.is_unique(oid, &key_names);
        let column = |&position: &usize| {
            let (attribute, id) = (&columns[position], position as i16 + 1);
            let stored = ColumnShape {
                id,
                name: attribute.name.clone(),
                type_name: catalog.portable_name(attribute.ty),
                is_nullable: !attribute.is_not_null,
                is_key: has_key && schema.identity_key.contains(&position),
                is_generated: attribute.is_generated,
                identity: Identity::of(attribute.identity),
                default: catalog.default_text(attribute).filter(|_| !held.contains(&position)),
            };
            match replaced.iter().find(|it| it.0 == position) {
                Some((_, meaning)) => ColumnShape {
                    type_name: catalog.portable_name(Declared {
                        oid: meaning.as_ref().map_or(attribute.ty.oid, |it| it.ty),
                        typmod: -1,
                    }),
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
        let ancestry = Self::ancestry_of(catalog, oid);
        Ok(Self {
            oid,
            shape: shape.map(Rc::new),
            sent_as,
            shown,
            held,
            replaced,
            conditions,
            ancestry,
            schema,
        })
    }

    pub fn ancestry_of(catalog: Catalog, table: Oid) -> Vec<(Oid, Option<TableName>)> {
        catalog.ancestors(table).into_iter().map(|it| (it, catalog.table_name(it))).collect()
    }

    pub fn has_rules(&self) -> bool {
        !(self.replaced.is_empty() && self.conditions.is_empty())
    }

    /// Whether the rules may select other rows or give other values, even if no stored value has changed.
    fn has_other_rules_than(&self, earlier: &Self) -> bool {
        let differs = |(at, new): &(usize, _)| {
            earlier.replaced.iter().any(|(of, old)| of == at && old != new)
        };
        self.conditions != earlier.conditions || self.replaced.iter().any(differs)
    }

    fn is_read(&self, position: usize) -> bool {
        let rules = self.conditions.iter().chain(self.replaced.iter().map(|it| &it.1));
        rules.flatten().any(|it| it.reads(position))
    }

    fn is_replaced(&self, position: usize) -> bool {
        self.replaced.iter().any(|it| it.0 == position)
    }

    /// Whether the transaction with these `xids` may have changed values that the stream does not show.
    pub fn is_stale_since(
        &self,
        earlier: &Self,
        catalog: Catalog,
        xids: &[Xid],
        is_sharded: bool,
    ) -> bool {
        let [old, new] = [&earlier.schema, &self.schema];
        let [old_key, new_key] = [old, new].map(|it| BTreeSet::from_iter(&it.identity_key));
        let matters = |at| {
            self.shown.contains(&at) || self.is_read(at) || (is_sharded && new_key.contains(&at))
        };
        let is_harmless = |difference| match difference {
            Difference::ColumnAdded(at) => {
                !(self.is_replaced(at)
                    || self.held.contains(&at) && new.columns[at].missing.is_some())
            }
            Difference::Relabelled(at) if matters(at) => {
                let bases = [old, new].map(|it| it.columns[at].parts.base);
                bases[0] == bases[1] || bases.iter().all(|it| TEXT_TYPES.contains(it))
            }
            Difference::Relabelled(at)
            | Difference::ColumnFilled(at)
            | Difference::ColumnRestored(at)
            | Difference::Converted(at)
            | Difference::Respelled(at) => !matters(at),
            // Rows go to their shares by the key, and a part of a key does not tell them apart.
            Difference::KeyChanged if old_key != new_key => {
                !is_sharded && new_key.iter().all(|at| self.shown.contains(at))
            }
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
        // The record of a top-level table cannot say that one partition has lost a column.
        let is_hidden = |at: &usize| {
            self.sent_as.is_some()
                && !self.shown.contains(at)
                && new.columns.get(*at).is_some_and(Column::is_stored)
        };
        self.shown.iter().any(is_sent_otherwise)
            || earlier.shown.iter().any(is_hidden)
            || self.has_other_rules_than(earlier)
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
    ) -> Vec<Fill> {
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
            let value =
                attribute.and_then(|attribute| Value::missing(attribute, &ty, &memory, catalog));
            if value.is_some() && self.held.contains(&at) {
                return None;
            }
            let json = value.map(|value| {
                write_json(&mut json, value, numbers_as_strings);
                json.into_vec()
            });
            Some((at as i16 + 1, json))
        };
        added.filter_map(fill).collect()
    }
}
