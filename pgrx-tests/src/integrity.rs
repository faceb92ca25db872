//! Checks of a database's indexes, heaps, catalog and files.

use std::collections::BTreeSet;
use std::fs;

use crate::{Cluster, Database, major};

/// Creates what [`check`] needs.
pub const INSTALL: &str = "CREATE SCHEMA checks; CREATE EXTENSION amcheck SCHEMA checks";

/// The major whose Debian packages include `pg_catcheck`.
const CATCHECK_MAJOR: u32 = 15;

/// What it says of any row of `pg_publication_namespace`, a catalog that is newer than it is.
const UNKNOWN_CATALOG: &str =
    r#"notice: pg_depend row has invalid classid "6237": not a system catalog OID"#;

const INDEXES: &str = "
    SET maintenance_work_mem = '1MB';
    SELECT checks.bt_index_check(c.oid, true)
    FROM pg_class c JOIN pg_index i ON i.indexrelid = c.oid JOIN pg_am a ON a.oid = c.relam
    WHERE c.relkind = 'i' AND a.amname = 'btree' AND i.indisvalid AND c.relpersistence <> 't'";

const HEAPS: &str = "
    SELECT format('%s: (%s,%s): %s', c.oid::regclass, blkno, offnum, msg)
    FROM pg_class c JOIN pg_am a ON a.oid = c.relam, checks.verify_heapam(c.oid, check_toast => true)
    WHERE c.relkind IN ('r', 'm', 't') AND a.amname = 'heap' AND c.relpersistence <> 't' LIMIT 5";

/// Runs amcheck on every B-tree and heap, the catalogs' too, and `pg_catcheck` where there is one.
pub fn check(database: &Database) -> Result<(), String> {
    let db = database.connect();
    match db.try_rows(INDEXES).and_then(|_| db.try_rows(HEAPS)) {
        Ok(rows) if rows.is_empty() => check_catalog(database),
        other => Err(format!("amcheck: {other:?}")),
    }
}

fn check_catalog(database: &Database) -> Result<(), String> {
    if major() != CATCHECK_MAJOR {
        return Ok(());
    }
    let output = database.client("pg_catcheck").arg("--postgresql").output();
    let output = output.expect("cannot run pg_catcheck: see scripts/require.sh");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let is_problem = |line: &str| line.starts_with("notice:") && line != UNKNOWN_CATALOG;
    if text.contains(" 0 warnings, 0 errors)") && !text.lines().any(is_problem) {
        return Ok(());
    }
    Err(format!("pg_catcheck: {text:.1500}"))
}

/// The files in the database's folder that no relation has.
///
/// The server itself leaves a dropped relation's first file until the next checkpoint.
pub fn stray_files(cluster: &Cluster, database: &str) -> Vec<String> {
    let db = cluster.database(database).connect();
    let in_use = BTreeSet::from_iter(db.column("SELECT pg_relation_filenode(oid) FROM pg_class"));
    let oid = db.value("SELECT oid FROM pg_database WHERE datname = current_database()");
    let entries = fs::read_dir(cluster.data_dir().join("base").join(oid)).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let is_stray = |name: &String| {
        let number = name.split(['_', '.']).next().unwrap();
        number.parse::<u32>().is_ok() && !in_use.contains(number)
    };
    names.filter(is_stray).collect()
}
