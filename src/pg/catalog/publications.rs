//! What publications say of a table.

use std::ptr;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};
use walgate_core::error::Result;
use walgate_core::model::{Oid, TableName};
use walgate_core::store::roster::Entry;
use walgate_core::user_text;

use super::oids;
use super::scan::scan_rows;
use super::schema::Class;
use super::snapshot::Snapshot;
use super::tables::{CLASSES_BY_OID, INHERITS};
use super::token::Catalog;
use crate::pg::backend::list;
use crate::pg::backend::strings::{c_string, copied, name_bytes, quote_literal};

/// `pg_publication_rel.prqual`, which came with PostgreSQL 15.
const ROW_FILTER: i32 = 4;
/// `pg_publication_rel.prattrs`, likewise.
const COLUMN_LIST: i32 = 5;

/// `pg_publication_rel` and `pg_publication_namespace`, each by what is published and by publication.
const TABLES: (Oid, Oid) =
    (oids::PublicationRelRelationId, oids::PublicationRelPrrelidPrpubidIndexId);
const SCHEMAS: (Oid, Oid) =
    (oids::PublicationNamespaceRelationId, oids::PublicationNamespacePnnspidPnpubidIndexId);

/// The names of some publications.
pub struct Publications(pub Vec<Vec<u8>>);

impl Publications {
    /// As pgoutput reads `publication_names`. It refuses a list that is not well formed.
    pub fn parse(names: &str) -> Self {
        let mut text = c_string(&user_text::to_bytes(names)).into_bytes_with_nul();
        let mut parts = ptr::null_mut();
        // SAFETY: the server splits the string in place, and the list points into it.
        unsafe {
            pg_sys::SplitIdentifierString(text.as_mut_ptr().cast(), b',' as _, &mut parts);
            Self(list::cells(parts).iter().filter_map(|it| copied(it.ptr_value.cast())).collect())
        }
    }

    /// What a subscription to them would be told now.
    pub fn tables(&self, catalog: Catalog) -> Result<Vec<Entry>> {
        let names = Vec::from_iter(self.0.iter().map(|name| quote_literal(name))).join(&b',');
        let start = b"SELECT DISTINCT schemaname, tablename FROM pg_catalog.pg_publication_tables WHERE pubname = ANY (ARRAY[";
        catalog.tables_listed_by(&[&start[..], &names, b"]::name[])"].concat())
    }

    /// The table that this one's rows are sent as: itself or, under `publish_via_partition_root`, an
    /// ancestor. `None` if it is not published. With no snapshot, it goes by the usual one, past the caches.
    pub fn send_as(&self, catalog: Catalog, as_of: Option<&Snapshot>, table: Oid) -> Option<Oid> {
        let raw = as_of.map_or(ptr::null_mut(), |it| it.raw);
        let class = |oid| as_of.map_or_else(|| catalog.class(oid), |it| it.class(oid));
        let parents = |oid| as_of.map_or_else(|| catalog.ancestors(oid), |it| it.parents(oid));
        let mut lineage = vec![class(table).filter(|it| it.is_logged())?];
        while let Some(child) = lineage.last().filter(|it| it.is_partition)
            && let Some(parent) = parents(child.oid).first().and_then(|&oid| class(oid))
        {
            lineage.push(parent);
        }
        let level = |(publication, has_all, is_via_root)| {
            let top =
                lineage.iter().rposition(|it| has_all || lists(catalog, raw, publication, it));
            top.map(|top| if is_via_root { top } else { 0 })
        };
        self.rows(catalog, raw).into_iter().filter_map(level).max().map(|level| lineage[level].oid)
    }

    /// Whether one of them may have had the table at any time since a slot's `catalog_xmin`.
    pub fn may_have_had(&self, catalog: Catalog, table: Oid) -> bool {
        let any = &raw mut pg_sys::SnapshotAnyData;
        let mut family = vec![table];
        let mut versions = vec![];
        let mut next = 0;
        while let Some(&member) = family.get(next) {
            let known = versions.len();
            // SAFETY: both keys are the table's oid, and a row of pg_inherits starts with a child and its parent.
            unsafe {
                catalog.scan_as_of(any, CLASSES_BY_OID, member.into(), |it| {
                    versions.push(Class::of(it))
                });
                // A publication has a table's partitions, but lists each of its other children.
                if versions[known..].iter().any(|it| it.is_partition) {
                    catalog.scan_as_of(any, INHERITS, member.into(), |&[_, parent]: &[Oid; 2]| {
                        family.extend((!family.contains(&parent)).then_some(parent))
                    });
                }
            }
            next += 1;
        }
        let has = |(publication, has_all, _)| {
            has_all || versions.iter().any(|it| lists(catalog, any, publication, it))
        };
        versions.is_empty() || self.rows(catalog, any).into_iter().any(has)
    }

    /// The names of the table's published columns, unless all are. pgoutput refuses lists that differ.
    pub fn column_list(&self, catalog: Catalog, table: Oid) -> Option<Vec<Vec<u8>>> {
        if pg_sys::PG_MAJORVERSION_NUM < 15 {
            return None;
        }
        let mut numbers = vec![];
        for (publication, has_all, _) in self.rows(catalog, ptr::null_mut()) {
            // SAFETY: a column list is a vector of numbers.
            let list = read_listing(catalog, publication, table, COLUMN_LIST, |value| unsafe {
                let vector = pg_sys::pg_detoast_datum(value.cast_mut_ptr());
                let vector = &*vector.cast::<pg_sys::int2vector>();
                vector.values.as_slice(vector.dim1 as usize).to_vec()
            });
            if has_all || list == Some(None) {
                return None;
            }
            numbers.extend(list.into_iter().flatten().flatten());
        }
        let columns = catalog.columns(table).into_iter().filter(|it| numbers.contains(&it.0));
        (!numbers.is_empty()).then(|| columns.map(|it| it.1).collect())
    }

    /// The filters of which a row must pass one, unless all rows are published. `table` is sent as `sent_as`.
    pub fn row_filters(&self, catalog: Catalog, table: Oid, sent_as: Oid) -> Option<Vec<Vec<u8>>> {
        if pg_sys::PG_MAJORVERSION_NUM < 15 {
            return None;
        }
        let usual = ptr::null_mut();
        let mut filters = vec![];
        for one in self.0.iter().map(|name| Self(vec![name.clone()])) {
            let Some(&(publication, ..)) = one.rows(catalog, usual).first() else { continue };
            if one.send_as(catalog, None, table) != Some(sent_as) {
                continue;
            }
            let schema = [(3, catalog.class(sent_as)?.namespace), (2, publication)];
            // SAFETY: a filter is stored as text.
            let text =
                |value: Datum| unsafe { copied(pg_sys::text_to_cstring(value.cast_mut_ptr())) };
            let mut filter = read_listing(catalog, publication, sent_as, ROW_FILTER, text)??;
            // SAFETY: these are the two columns of that index.
            unsafe { catalog.scan_by_oids(usual, SCHEMAS, schema, |_| filter = None) };
            filters.push(without_locations(&filter?));
        }
        Some(filters)
    }

    /// Each one's oid, whether it has all tables, and whether it sends partitions as their root. `snapshot`
    /// is null or valid.
    fn rows(&self, _: Catalog, snapshot: pg_sys::Snapshot) -> Vec<(Oid, bool, bool)> {
        let mut found = vec![];
        let visit = |tuple: &mut pg_sys::HeapTupleData| {
            // SAFETY: the rows are those of pg_publication.
            let row = unsafe {
                &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_publication>(tuple)
            };
            if self.0.iter().any(|name| name == name_bytes(&row.pubname)) {
                found.push((row.oid.to_u32(), row.puballtables, row.pubviaroot));
            }
        };
        // SAFETY: there is no key.
        unsafe {
            scan_rows(snapshot, pg_sys::PublicationRelationId.to_u32(), None, &mut [], visit)
        };
        found
    }
}

/// Reads a column of a table's row in `pg_publication_rel`. `None` if it has no row, and `Some(None)` for a null.
fn read_listing<T>(
    catalog: Catalog,
    publication: Oid,
    table: Oid,
    column: i32,
    read: impl Fn(Datum) -> T,
) -> Option<Option<T>> {
    let (keys, lock) = ([(3, table), (2, publication)], pg_sys::AccessShareLock as i32);
    let mut found = None;
    // SAFETY: the keys are the two columns of that index, and the row is read with its own descriptor.
    unsafe {
        let relation = pg_sys::table_open(TABLES.0.into(), lock);
        catalog.scan_by_oids(ptr::null_mut(), TABLES, keys, |tuple| {
            let mut is_null = false;
            let value = pg_sys::heap_getattr(tuple, column, (*relation).rd_att, &mut is_null);
            found = Some((!is_null).then(|| read(value)));
        });
        pg_sys::table_close(relation, lock);
    }
    found
}

/// Before PostgreSQL 17 a stored expression says where each part of it stood in its statement.
fn without_locations(tree: &[u8]) -> Vec<u8> {
    let mut kept = vec![];
    for &byte in tree {
        if !(kept.ends_with(b":location ") && (byte.is_ascii_digit() || byte == b'-')) {
            kept.push(byte);
        }
    }
    kept
}

/// Whether a publication names the table or its schema. `snapshot` is null or valid.
fn lists(catalog: Catalog, snapshot: pg_sys::Snapshot, publication: Oid, table: &Class) -> bool {
    let has = |index, member: Oid| {
        let mut is_found = false;
        let keys = [(3, member), (2, publication)];
        // SAFETY: in both catalogs these are the two columns of that index.
        unsafe { catalog.scan_by_oids(snapshot, index, keys, |_| is_found = true) };
        is_found
    };
    has(TABLES, table.oid) || (pg_sys::PG_MAJORVERSION_NUM >= 15 && has(SCHEMAS, table.namespace))
}

impl Catalog<'_> {
    /// The tables in the result of a query whose first two columns are a schema and a name.
    pub fn tables_listed_by(self, query: &[u8]) -> Result<Vec<Entry>> {
        let start = b"SELECT DISTINCT c.oid, s, t FROM (";
        let end = b") AS listed (s, t) JOIN pg_catalog.pg_namespace n ON n.nspname = s
                    JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = t ORDER BY 1";
        let entry = |row: Vec<Vec<u8>>| {
            let [oid, schema, table]: [Vec<u8>; 3] = row.try_into().ok()?;
            let oid = str::from_utf8(&oid).ok()?.parse().ok()?;
            Some(Entry {
                oid,
                name: TableName { schema, table },
                may_have_gap: false,
                gone_since: None,
            })
        };
        Ok(self
            .execute(&[&start[..], query, end].concat())?
            .into_iter()
            .filter_map(entry)
            .collect())
    }

    /// Whether any publication has a row filter for the table. It asks the cache that pgoutput asks,
    /// because a scan would cut the decoding of an aborted transaction short where pgoutput does not.
    pub fn has_row_filter(self, table: Oid) -> bool {
        // SAFETY: the cache's first key is a table's oid, and the list is pinned until it is released.
        // With no descriptor, an attribute that a row lacks counts as null.
        unsafe {
            let list = pg_sys::SearchSysCacheList(
                Cache::PUBLICATIONRELMAP as i32,
                1,
                table.into(),
                Datum::null(),
                Datum::null(),
            );
            let rows = (*list).members.as_slice((*list).n_members as usize);
            let is_found = rows.iter().any(|&row| {
                !pg_sys::heap_attisnull(&raw mut (*row).tuple, ROW_FILTER, ptr::null_mut())
            });
            pg_sys::ReleaseCatCacheList(list);
            is_found
        }
    }
}
