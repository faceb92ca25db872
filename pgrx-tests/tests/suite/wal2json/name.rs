//! A slot whose plugin is named `wal2json`.

use walgate_tests::Cluster;

use super::alias::stand_in;

#[test]
fn under_the_name_wal2json_that_format_is_the_default_and_the_rest_still_works() {
    let cluster = Cluster::start();
    stand_in(&cluster, "postgres");
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE TABLE t (id int)");
    db.create_slot_with("s", "wal2json");
    db.exec("INSERT INTO t VALUES (1)");

    let insert = r#"{"change":[{"kind":"insert","schema":"public","table":"t","columnnames":["id"],"columntypes":["integer"],"columnvalues":[1]}]}"#;
    assert_eq!(db.peek("s", &[]), [insert]);
    assert_eq!(db.peek("s", &["format=text"])[1], "table public.t: INSERT: id[integer]:1");

    db.exec("SELECT walgate.configure('s', 'delay', '1 hour')");
    assert_eq!(db.column("SELECT data FROM walgate.get_changes('s')"), [""; 0]);
    db.exec("SELECT walgate.reset('s')");
    assert_eq!(cluster.drain("s", &[]), [insert]);
}
