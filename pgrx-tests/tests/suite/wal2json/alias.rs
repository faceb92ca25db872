//! The library under the name `wal2json`, beside a server that may have the real one.

use std::path::Path;

use walgate_tests::{Cluster, identifier, literal, program};

/// Makes `wal2json` mean walgate in a database's new connections.
pub fn stand_in_for_wal2json(cluster: &Cluster, database: &str) {
    let libraries = program("pg_config").arg("--pkglibdir").output().unwrap().stdout;
    let library = Path::new(str::from_utf8(&libraries).unwrap().trim()).join("walgate.so");
    std::os::unix::fs::symlink(library, cluster.dir().join("wal2json.so")).unwrap();
    let path = literal(&format!("{}:$libdir", cluster.dir().display()));
    let database = identifier(database);
    cluster.exec(&format!("ALTER DATABASE {database} SET dynamic_library_path = {path}"));
}
