//! `relation` records: a table's definition, sent whenever the client may not have it.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::model::{Oid, TableName};

use super::layout::{ColumnLayout, Definition, Layout};
use super::shape::write_shape;
use crate::format::event::{ColumnShape, Shape};
use crate::output::Output;
use crate::pg::catalog::Catalog;
use crate::pg::datum::table::Table;

/// Nothing says that a table was dropped, so past this many bytes all are announced anew.
const MOST_REMEMBERED: usize = 8 << 20;

/// What the client was last told under each name. A table's cache entry is rebuilt far more often
/// than its definition changes, and partitions may share a name but not a definition.
#[derive(Default)]
pub struct Announced {
    by_name: FxHashMap<TableName, (Oid, Rc<[u8]>)>,
    bytes: usize,
    /// Advances whenever something that the client had is replaced or forgotten.
    epoch: u64,
}

impl Announced {
    /// Sends the table's definition unless the client has it.
    pub fn ensure(&mut self, out: &mut Output, table: &Table, catalog: Catalog) -> Result<()> {
        let layout = Layout::of(table);
        let definition = layout.definition.get_or_init(|| Definition::new(table, layout, catalog));
        if definition.known_in.get() == Some(self.epoch) {
            return Ok(());
        }
        let current = (table.root.unwrap_or(table.oid), Rc::clone(&definition.record));
        if self.by_name.get(&table.name) != Some(&current) {
            if self.bytes > MOST_REMEMBERED {
                self.forget();
            }
            self.bytes += definition.record.len();
            if self.by_name.insert(table.name.clone(), current).is_some() {
                self.epoch += 1;
            }
            out.start_partial().extend(&definition.record);
            out.send()?;
        }
        definition.known_in.set(Some(self.epoch));
        Ok(())
    }

    pub fn forget(&mut self) {
        *self = Self { epoch: self.epoch + 1, ..Self::default() };
    }
}

impl Definition {
    fn new(table: &Table, layout: &Layout, catalog: Catalog) -> Self {
        let id = table.root.unwrap_or(table.oid);
        let declared = catalog.table_schema(id).map(|it| it.columns).unwrap_or_default();
        let column = |field: &ColumnLayout| {
            let column = &table.columns[field.position];
            let declared = declared.get(column.id as usize - 1).filter(|_| !column.is_replaced());
            ColumnShape {
                id: column.id,
                name: column.name.clone(),
                type_name: catalog.portable_name(column.declared()),
                is_nullable: !column.not_null,
                is_key: field.is_key,
                is_generated: column.generated.is_some(),
                identity: column.identity,
                default: declared.and_then(|it| catalog.default_text(it)),
            }
        };
        let name = table.name.clone();
        let columns = layout.fields.iter().map(column).collect();
        let mut record = Buffer::default();
        record.extend(b"{\"op\":\"relation\",");
        write_shape(
            &mut record,
            &Shape { id, name, replica_identity: table.replica_identity, columns },
            &[],
        );
        record.push(b'}');
        Self { record: record.as_slice().into(), known_in: Cell::new(None) }
    }
}
