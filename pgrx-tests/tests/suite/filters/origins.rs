//! `only-local`, `origins` and `exclude-origins`.

use walgate_tests::Cluster;

use super::{EVERY_FORMAT, JSON, PGOUTPUT, Source, TEXT, insert, under_origin};

#[test]
fn origins_are_chosen_by_name_local_and_wildcard() {
    let source = Source::start("");
    source.db.exec(&insert("here"));
    for (origin, mark) in
        [("App1", "one"), ("App2", "two"), ("app1", "lower"), ("local", "named"), ("a, *", "odd")]
    {
        under_origin(&source.cluster, origin, &insert(mark));
    }
    source.expect(EVERY_FORMAT, &[], "here one two lower named odd");
    source.expect(EVERY_FORMAT, &["only-local"], "here");
    source.expect(EVERY_FORMAT, &["origins= App2 , LOCAL"], "here two");
    source.expect(EVERY_FORMAT, &["exclude-origins=App*"], "here lower named odd");
    for (filter, expected) in [
        (&["origins=App1"][..], "one"),
        (&["origins=*"], "one two lower named odd"),
        (&["exclude-origins=*"], "here"),
        (&["exclude-origins=local"], "one two lower named odd"),
        (&["origins=*1"], "one lower"),
        (&[r#"origins="local","a, *""#], "named odd"),
        (&["origins=App*,local", "exclude-origins=App1"], "here two"),
        (&["origins=App1,local", "only-local"], "here"),
        (&["origins=nothing*"], ""),
    ] {
        source.expect(&[TEXT, PGOUTPUT], filter, expected);
    }

    for option in ["origins", "exclude-origins"] {
        let error = source.db.get_error("s", &[&format!("{option}=App1,APP2")]);
        assert_eq!(error.code, "22023");
        assert!(error.message.contains(option) && error.message.contains("APP2"), "{error:?}");
    }
    source.expect(&[TEXT], &["origins=local"], "here");
}

#[test]
fn a_dropped_transaction_leaves_no_begin_or_commit() {
    let source = Source::start("");
    under_origin(&source.cluster, "app", &insert("row"));
    under_origin(&source.cluster, "app", "CREATE TABLE only_ddl ()");
    for format in EVERY_FORMAT {
        assert_eq!(source.records(format, &["origins=other*"]), [[0; 0]; 0], "{format:?}");
    }
}

#[test]
fn a_reused_id_goes_by_the_name_that_it_had_at_the_commit() {
    let source = Source::start("");
    // Origins are shared by all databases, and the slot decodes only its own.
    let elsewhere = source.cluster.create_database("elsewhere").connect();
    for (origin, admin) in [("first", &source.db), ("second", &elsewhere), ("third", &source.db)] {
        assert_eq!(admin.value(&format!("SELECT pg_replication_origin_create('{origin}')")), "1");
        under_origin(&source.cluster, origin, &insert(origin));
        admin.exec(&format!("SELECT pg_replication_origin_drop('{origin}')"));
    }
    under_origin(&source.cluster, "current", &insert("current"));
    source.db.exec("VACUUM pg_replication_origin");

    source.expect(EVERY_FORMAT, &["origins=current"], "current");
    source.expect(EVERY_FORMAT, &["origins=second*"], "second");
    source.expect(&[TEXT, PGOUTPUT], &["exclude-origins=*ir*"], "second current");
}

#[test]
fn an_origin_created_in_the_transaction_has_its_name() {
    let source = Source::start("");
    under_origin(&source.cluster, "former", &insert("former"));
    source.db.exec("SELECT pg_replication_origin_drop('former')");
    source.db.exec(&format!(
        "SELECT pg_replication_origin_create('fresh');
         SELECT pg_replication_origin_session_setup('fresh'); {}",
        insert("fresh")
    ));
    source.db.exec("SELECT pg_replication_origin_session_reset()");
    source.expect(EVERY_FORMAT, &["origins=fresh"], "fresh");
    source.expect(EVERY_FORMAT, &["exclude-origins=fresh"], "former");
}

#[test]
fn an_origin_created_after_the_first_change_names_the_whole_transaction() {
    let source = Source::start("SELECT pg_replication_origin_create('former')");
    source.db.exec(&format!(
        "{}; SELECT pg_replication_origin_drop('former');
         SELECT pg_replication_origin_create('late');
         SELECT pg_replication_origin_session_setup('late'); {}",
        insert("before"),
        insert("after")
    ));
    source.db.exec("SELECT pg_replication_origin_session_reset()");

    source.db.exec(&format!("BEGIN; {}", insert("open")));
    source.cluster.exec("SELECT pg_replication_origin_create('later')");
    source.db.exec("SELECT pg_replication_origin_session_setup('later'); COMMIT");
    source.db.exec("SELECT pg_replication_origin_session_reset()");

    source.expect(EVERY_FORMAT, &["origins=late"], "before after");
    source.expect(EVERY_FORMAT, &["exclude-origins=late"], "open");
    source.expect(&[TEXT], &["origins=later,former*"], "open");
}

#[test]
fn messages_go_by_their_origin() {
    let source = Source::start("");
    let emit = |mark: &str| {
        format!(
            "SELECT pg_logical_emit_message(false, 'p', '<<{mark}_now>>');
             SELECT pg_logical_emit_message(true, 'p', '<<{mark}_commit>>')"
        )
    };
    source.db.exec(&emit("here"));
    under_origin(&source.cluster, "former", &emit("former"));
    source.db.exec("SELECT pg_replication_origin_drop('former')");
    under_origin(&source.cluster, "app", &emit("app"));
    // A commit that wrote only messages does not wait for its WAL.
    source.db.exec("CREATE TABLE flushed ()");

    source.expect(EVERY_FORMAT, &["only-local"], "here_now here_commit");
    source.expect(EVERY_FORMAT, &["origins=app"], "app_now app_commit");
    source.expect(EVERY_FORMAT, &["exclude-origins=app,local"], "former_now former_commit");
}

#[test]
fn a_subscription_name_covers_its_table_copy_and_its_stream() {
    let source = Source::start("");
    let upstream = Cluster::start();
    upstream.exec("CREATE TABLE t (mark text); CREATE PUBLICATION p FOR TABLE t");
    upstream.exec(&insert("copied"));
    let subscription = source.cluster.subscribe("from_east", &upstream, "p", "");
    subscription.wait_for_copy();
    upstream.exec(&insert("applied"));
    subscription.catch_up();
    source.db.wait_until("SELECT count(*) = 1 FROM pg_replication_origin");
    // This one takes the id that the table copy had.
    under_origin(&source.cluster, "app", &insert("app"));
    source.db.exec(&insert("here"));

    source.expect(EVERY_FORMAT, &["origins=from_east"], "copied applied");
    source.expect(&[TEXT, PGOUTPUT], &["exclude-origins=From_East"], "app here");
    source.expect(&[TEXT, PGOUTPUT], &["origins=from_*"], "copied applied");
    source.expect(&[TEXT, PGOUTPUT], &["origins=app"], "app");
    let own_origin = source.db.value("SELECT 'origins=pg_' || oid FROM pg_subscription");
    source.expect(&[TEXT], &[&own_origin], "applied");

    subscription.alter("RENAME TO moved");
    upstream.exec(&insert("renamed"));
    source.db.wait_until("SELECT count(*) = 1 FROM t WHERE mark = '<<renamed>>'");
    source.db.exec("DROP SUBSCRIPTION moved");
    source.expect(&[TEXT, PGOUTPUT, JSON], &["origins=from_*"], "copied applied");
    source.expect(&[TEXT, PGOUTPUT, JSON], &["origins=move*"], "renamed");
}
