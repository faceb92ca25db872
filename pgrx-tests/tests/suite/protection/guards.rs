//! `DROP DATABASE` of a protected database.

use super::*;

#[test]
fn it_is_refused_until_any_role_allows_it() {
    let cluster = protected(&[]);
    cluster.exec("CREATE ROLE owner LOGIN CREATEDB");
    let owner = cluster.as_user("owner");
    owner.exec("CREATE DATABASE shop");
    let error = owner.error("DROP DATABASE shop WITH (FORCE)");
    assert!(error.code == "55000" && error.hint.contains("walgate.allow_drop_database = on"));
    owner.exec("DROP DATABASE IF EXISTS missing");
    owner.exec("ALTER ROLE owner SET walgate.allow_drop_database = on");
    owner.exec("DROP DATABASE shop");
}

#[test]
fn a_logical_slot_guards_only_its_own_database() {
    let cluster = Cluster::with(&[PRELOAD]);
    let [kept, _] = ["kept", "plain"].map(|name| cluster.create_database(name));
    kept.exec(TABLE);
    kept.connect().create_slot("s");
    kept.exec("SELECT walgate.configure('s', 'keep', '1h')");
    assert_eq!(cluster.error("DROP DATABASE kept").code, "55000");
    cluster.exec("DROP DATABASE plain");
}

#[test]
fn the_view_says_so_where_nothing_would_refuse_it() {
    let cluster = Cluster::with(&[REPLICA]);
    cluster.exec(TABLE);
    cluster.exec("SELECT walgate.preserve()");
    wait_for_problem(&cluster, "DROP DATABASE is not refused", true);
    cluster.configure("shared_preload_libraries", "walgate");
    cluster.restart();
    assert!(!protection(&cluster, "problems").contains("DROP DATABASE"));
}
