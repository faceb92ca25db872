//! Nothing that walgate does makes a client, a shutdown or another session wait for ever.

mod clients;
mod locks;
mod positions;
mod timeouts;

use walgate_tests::{Cluster, Session, compile_library};

/// A cluster with a table `t`, a publication `p` of it, and a slot `s`.
fn set_up(settings: &[(&str, &str)]) -> (Cluster, Session) {
    let cluster = Cluster::with(settings);
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE TABLE t (n int); CREATE PUBLICATION p FOR TABLE t");
    db.create_slot("s");
    (cluster, db)
}

/// The `dynamic_library_path` under which a reader takes 10 ms over each change.
fn slow_decoding(cluster: &Cluster) -> String {
    let folder = cluster.dir().join("slow");
    compile_library(include_str!("slow_decoding.c"), &folder.join("walgate.so"));
    format!("{}:$libdir", folder.display())
}
