//! The library under the names `wal2json` and `pgoutput`, beside a server that has the real ones.

use walgate_tests::{Cluster, identifier};

/// Makes those names mean walgate in a database's new connections.
pub fn stand_in(cluster: &Cluster, database: &str) {
    let database = identifier(database);
    cluster.exec(&format!(
        "ALTER DATABASE {database} SET dynamic_library_path = '$libdir/walgate:$libdir'"
    ));
}
