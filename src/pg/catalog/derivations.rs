//! Where the catalog says that a column's values come from. It is read past the system caches.

use std::ptr;

use memchr::memmem;
use pgrx::pg_sys;
use walgate_core::model::Oid;

use super::oids;
use super::scan::Index;
use super::tables::{ATTRIBUTES, CLASSES_BY_OID, is_users_table};
use super::token::Catalog;
use super::type_parts::TYPES;

/// `pg_rewrite`, by relation and name.
const RULES: Index = Index::by_oid(oids::RewriteRelationId, oids::RewriteRelRulenameIndexId, 3);
/// `pg_depend`, by the dependent object.
const DEPENDENCIES: (Oid, Oid) = (oids::DependRelationId, oids::DependDependerIndexId);
/// Where the length and the elements are in an array of one dimension with no nulls.
const ARRAY_LENGTH: usize = 16;
const ARRAY_HEADER: usize = 24;

#[derive(Clone, Copy)]
pub enum Source {
    /// The column is generated from this one, of the same table.
    Generated(i16),
    /// A foreign key gives it the values of this column.
    Referenced(Oid, i16),
    /// Its type is this relation's row type, or has that in it.
    Row(Oid),
}

struct ForeignKey {
    table: Oid,
    referenced: Oid,
    /// Each with the column that it references.
    columns: Vec<(i16, i16)>,
}

impl Catalog<'_> {
    /// The number and the type of each column of a table.
    pub fn column_types(self, table: Oid) -> Vec<(i16, Oid)> {
        self.read_attributes(table, |it| (it.attnum, it.atttypid.to_u32()))
    }

    fn read_attributes<T>(
        self,
        table: Oid,
        read: impl Fn(&pg_sys::FormData_pg_attribute) -> T,
    ) -> Vec<T> {
        let mut found = vec![];
        let visit = |column: &pg_sys::FormData_pg_attribute| {
            found.extend((column.attnum > 0 && !column.attisdropped).then(|| read(column)))
        };
        // SAFETY: the index starts with the table's oid, and the rows are those of pg_attribute.
        unsafe { self.scan(ATTRIBUTES, table.into(), visit) };
        found
    }

    /// Each of [`Self::tables`], with the number of its last column.
    pub fn last_columns(self) -> Vec<(Oid, i16)> {
        let mut found = vec![];
        let visit = |class: &pg_sys::FormData_pg_class| {
            found.extend(is_users_table(class).then_some((class.oid.to_u32(), class.relnatts)))
        };
        // SAFETY: the rows are those of pg_class.
        unsafe { self.scan_all(CLASSES_BY_OID.catalog, visit) };
        found
    }

    /// Each source with the number of its column. A partition's foreign keys are its parent's.
    pub fn sources(self, table: Oid) -> Vec<(i16, Source)> {
        let columns =
            self.read_attributes(table, |it| (it.attnum, it.atttypid.to_u32(), it.attgenerated));
        let mut sources = vec![];
        for &(number, ty, _) in &columns {
            sources.extend(self.row_types_in(ty).into_iter().map(|it| (number, Source::Row(it))));
        }
        let has_generated = columns.iter().any(|column| column.2 != 0);
        let schema = has_generated.then(|| self.table_schema(table)).flatten();
        for (number, column) in (1..).zip(schema.iter().flat_map(|it| &it.columns)) {
            let expression = column.default.as_deref().filter(|_| column.is_generated);
            let read = columns_in(expression.unwrap_or_default());
            sources.extend(read.map(|it| (number, Source::Generated(it))));
        }
        for key in self.foreign_keys(Some(table)) {
            let source =
                |&(own, other): &(i16, i16)| (own, Source::Referenced(key.referenced, other));
            sources.extend(key.columns.iter().map(source));
        }
        sources
    }

    /// The tables that have a foreign key to one that is wanted.
    pub fn referencing_tables(self, is_wanted: impl Fn(Oid) -> bool) -> Vec<Oid> {
        let keys = self.foreign_keys(None).into_iter();
        keys.filter(|key| is_wanted(key.referenced)).map(|key| key.table).collect()
    }

    /// Those of one table or of all, but for the ones that the server derives for partitions.
    fn foreign_keys(self, table: Option<Oid>) -> Vec<ForeignKey> {
        let lock = pg_sys::AccessShareLock as i32;
        let mut keys = vec![];
        // SAFETY: each column is found by its name and read as its type. The arrays of a foreign key
        // have one dimension and no nulls.
        unsafe {
            let relation = pg_sys::table_open(oids::ConstraintRelationId.into(), lock);
            let descriptor = (*relation).rd_att;
            let [kind, parent, own, other, own_key, other_key] =
                [c"contype", c"conparentid", c"conrelid", c"confrelid", c"conkey", c"confkey"]
                    .map(|name| pg_sys::SPI_fnumber(descriptor, name.as_ptr()));
            let visit = |tuple: &mut pg_sys::HeapTupleData| {
                let tuple = &raw mut *tuple;
                let read = |number| pg_sys::heap_getattr(tuple, number, descriptor, &mut false);
                let numbers = |number| {
                    let array = pg_sys::pg_detoast_datum(read(number).cast_mut_ptr()).cast::<u8>();
                    let length = array.add(ARRAY_LENGTH).cast::<i32>().read() as usize;
                    std::slice::from_raw_parts(array.add(ARRAY_HEADER).cast::<i16>(), length)
                        .to_vec()
                };
                if read(kind).value() as u8 == b'f' && read(parent).value() as Oid == 0 {
                    keys.push(ForeignKey {
                        table: read(own).value() as Oid,
                        referenced: read(other).value() as Oid,
                        columns: numbers(own_key).into_iter().zip(numbers(other_key)).collect(),
                    });
                }
            };
            let (catalog, index) =
                (oids::ConstraintRelationId, oids::ConstraintRelidTypidNameIndexId);
            match table {
                Some(table) => self.scan_by_oids(
                    ptr::null_mut(),
                    (catalog, index),
                    [(own as u32, table)],
                    visit,
                ),
                None => super::scan::scan_rows(ptr::null_mut(), catalog, None, &mut [], visit),
            }
            pg_sys::table_close(relation, lock);
        }
        keys
    }

    /// The tables and views whose row types are in a type, through arrays, domains and composites.
    fn row_types_in(self, ty: Oid) -> Vec<Oid> {
        let mut relations = vec![];
        let mut open = vec![ty];
        while let Some(ty) = open.pop() {
            if ty < pg_sys::FirstNormalObjectId {
                continue;
            }
            let mut relation = 0;
            let visit = |row: &pg_sys::FormData_pg_type| {
                open.extend([row.typelem.to_u32(), row.typbasetype.to_u32()]);
                relation = row.typrelid.to_u32();
            };
            // SAFETY: the key is an oid, and the rows are those of pg_type.
            unsafe { self.scan(TYPES, ty.into(), visit) };
            match self.class(relation) {
                Some(class) if class.is_composite_type() => {
                    open.extend(self.column_types(relation).into_iter().map(|it| it.1))
                }
                class => relations.extend(class.map(|it| it.oid)),
            }
        }
        relations
    }

    /// All that a view or a materialized view reads, through other views and through those functions
    /// whose bodies the server has parsed. Empty for any other relation.
    pub fn relations_read_by(self, view: Oid) -> Vec<Oid> {
        let classes = CLASSES_BY_OID.catalog;
        let functions = pg_sys::ProcedureRelationId.to_u32();
        let mut found = vec![(classes, view)];
        let mut next = 0;
        while let Some(&(catalog, oid)) = found.get(next) {
            next += 1;
            let mut add = |object| found.extend((!found.contains(&object)).then_some(object));
            let is_view = || self.read_class(oid, |it| b"vm".contains(&(it.relkind as u8)));
            // SAFETY: a row of pg_rewrite starts with its oid. One of pg_depend has the dependent
            // object and then the other, each as a catalog, an oid and a column.
            unsafe {
                if catalog != classes {
                    let keys = [(1, catalog), (2, oid)];
                    self.scan_by_oids(ptr::null_mut(), DEPENDENCIES, keys, |tuple| {
                        let [.., of, other] = *pg_sys::heap_tuple_get_struct::<[Oid; 5]>(tuple);
                        if of == classes || of == functions {
                            add((of, other));
                        }
                    });
                } else if is_view() == Some(true) {
                    self.scan(RULES, oid.into(), |&rule: &Oid| add((RULES.catalog, rule)));
                }
            }
        }
        found.into_iter().skip(1).filter(|it| it.0 == classes).map(|it| it.1).collect()
    }
}

/// The columns that a stored expression reads. Its constants are stored as numbers and the spaces in
/// its names are escaped, so no user's text can look like this field.
fn columns_in(tree: &[u8]) -> impl Iterator<Item = i16> {
    const FIELD: &[u8] = b" :varattno ";
    memmem::find_iter(tree, FIELD).filter_map(|at| {
        let number = tree[at + FIELD.len()..].split(|&byte| byte == b' ').next()?;
        str::from_utf8(number).ok()?.parse().ok()
    })
}
