//! What happens between transactions.

use super::draw::{Draw, Kind, Statement};
use super::families::detach;

pub(super) const KINDS: &[Kind] = &[
    Kind::new(6, "checkpoint", |_| Some(Statement::harmless("CHECKPOINT".into()))),
    Kind::new(1, "switch the WAL", |_| Some(Statement::harmless("SELECT pg_switch_wal()".into()))),
    Kind::new(4, "vacuum", vacuum),
    Kind::new(6, "vacuum full", vacuum_full),
    Kind::new(2, "vacuum the catalogs", vacuum_catalogs),
    Kind::new(3, "rewrite a catalog", rewrite_catalog),
    Kind::new(1, "reindex concurrently", reindex),
    Kind::new(1, "detach concurrently", |draw| detach(draw, "CONCURRENTLY")),
];

fn vacuum(draw: &mut Draw) -> Option<Statement> {
    let command = draw.one_of(&["VACUUM", "VACUUM FREEZE", "VACUUM ANALYZE"]);
    Some(Statement::harmless(format!("{command} {}", draw.any_table()?.name)))
}

fn vacuum_full(draw: &mut Draw) -> Option<Statement> {
    Some(Statement::harmless(format!("VACUUM FULL {}", draw.any_table()?.name)))
}

fn vacuum_catalogs(_: &mut Draw) -> Option<Statement> {
    let catalogs = "pg_class, pg_attribute, pg_type, pg_inherits, pg_enum, pg_index, pg_attrdef";
    Some(Statement::harmless(format!("VACUUM {catalogs}")))
}

fn rewrite_catalog(draw: &mut Draw) -> Option<Statement> {
    let sql = draw.one_of(&[
        "VACUUM FULL pg_class",
        "VACUUM FULL pg_attribute",
        "CLUSTER pg_class USING pg_class_oid_index",
        "CLUSTER pg_attribute USING pg_attribute_relid_attnum_index",
        "VACUUM FULL pg_type, pg_inherits, pg_enum",
    ]);
    Some(Statement::harmless(sql.into()))
}

fn reindex(draw: &mut Draw) -> Option<Statement> {
    Some(Statement::harmless(format!("REINDEX TABLE CONCURRENTLY {}", draw.stored_table()?.name)))
}
