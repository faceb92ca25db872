//! Whether a table's key tells apart all the rows that go by one name.

use pgrx::pg_sys;
use walgate_core::model::Oid;

use super::scan::Index;
use super::schema::INDEXES;
use super::token::Catalog;

/// `pg_partitioned_table`, by table.
const PARTITION_KEYS: Index = Index::by_oid(3350, 3351, 1);

/// How its rows start.
#[repr(C)]
struct PartitionKey {
    _table: Oid,
    _strategy: u8,
    count: i16,
    _default: Oid,
    /// 0 stands for an expression.
    columns: pg_sys::int2vector,
}

impl Catalog<'_> {
    /// Whether the columns of these names decide which partition a row is in, at every level above `table`.
    pub fn decide_partition(self, table: Oid, names: &[&[u8]]) -> bool {
        self.ancestors(table).into_iter().all(|parent| {
            let (numbers, mut decides) = (self.numbers_of(parent, names), false);
            // SAFETY: the index starts with the table's oid, and a row has `count` columns.
            unsafe {
                self.scan(PARTITION_KEYS, parent.into(), |key: &PartitionKey| {
                    let columns = key.columns.values.as_slice(key.count as usize);
                    decides = columns.iter().all(|it| numbers.contains(it));
                });
            }
            decides
        })
    }

    fn numbers_of(self, table: Oid, names: &[&[u8]]) -> Vec<i16> {
        self.columns(table)
            .into_iter()
            .filter(|it| names.contains(&&it.1[..]))
            .map(|it| it.0)
            .collect()
    }

    /// Whether a unique index keeps any two rows of the table, with its partitions, from having the
    /// same values in the columns of these names, even for a moment.
    pub fn is_unique(self, table: Oid, names: &[&[u8]]) -> bool {
        const INDPRED: i32 = pg_sys::Anum_pg_index_indpred as i32;
        let numbers = self.numbers_of(table, names);
        let is_given = |number: &i16| numbers.contains(number);
        let mut is_unique = false;
        // SAFETY: the index starts with the table's oid, and the rows are those of pg_index, in which
        // `indkey` has an entry for each key column.
        unsafe {
            self.scan_tuples(std::ptr::null_mut(), INDEXES, table.into(), |tuple| {
                let index = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(tuple);
                is_unique |= index.indisunique
                    && index.indimmediate
                    && index.indisvalid
                    && pg_sys::heap_attisnull(tuple, INDPRED, std::ptr::null_mut())
                    && index
                        .indkey
                        .values
                        .as_slice(index.indnkeyatts as usize)
                        .iter()
                        .all(is_given);
            });
        }
        is_unique
    }
}
