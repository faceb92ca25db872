//! What `share` does for a table or a schema, and for the tables that come later.

use walgate_tests::wait_until;

use super::mending::follow_hint;
use super::{
    ROWS, STOCK, assert_equal_everywhere, assert_everywhere, assert_restores, concurrently,
    link_both_ways, nodes, settle, wait_for_problem,
};

const RENTALS: &str = "
    CREATE ROLE app; CREATE SCHEMA shop AUTHORIZATION app; SET ROLE app; SET search_path = shop;
    CREATE SEQUENCE receipts;
    CREATE TABLE customer (id serial PRIMARY KEY, name text);
    CREATE TABLE film (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, title text);
    CREATE TABLE rental (id bigserial PRIMARY KEY, customer int REFERENCES customer, state text);
    CREATE TABLE old_rental () INHERITS (rental);
    CREATE TABLE payment (id serial, month int, amount numeric, PRIMARY KEY (id, month)) PARTITION BY LIST (month);
    CREATE TABLE payment_1 PARTITION OF payment FOR VALUES IN (1);
    INSERT INTO customer (name) VALUES ('first'); INSERT INTO old_rental (state) VALUES ('first')";
const PROBLEMS: &str = "SELECT kind || ':' || object FROM walgate_mesh.problems ORDER BY 1";

#[test]
fn one_call_shares_a_schema_and_the_tables_that_it_gets_later() {
    let [a, b] = nodes(RENTALS);
    a.exec("SET ROLE app; SELECT walgate_mesh.share('shop', 1, 2)");
    b.exec("SET ROLE app; SELECT walgate_mesh.share('SHOP.*', 2, 2)");
    link_both_ways(&a, &b);
    let writes = "SET search_path = shop; INSERT INTO customer (name) VALUES (walgate_mesh.node());
                  INSERT INTO film (title) VALUES (nextval('receipts')); INSERT INTO payment (month) VALUES (1);
                  UPDATE rental SET state = walgate_mesh.node()";
    concurrently(&[(&a, writes), (&b, writes)]);
    assert_everywhere(&[&a, &b], "SELECT title FROM shop.film ORDER BY 1", "1 2");
    assert_everywhere(&[&a, &b], "SELECT state FROM shop.rental", "b");

    // Each node runs the whole batch, and writes, before the other has any of it.
    let migration = "SET ROLE app; SET search_path = shop;
        CREATE TABLE review (id serial PRIMARY KEY, draft text); INSERT INTO review (draft) VALUES ('early');
        ALTER TABLE review DROP draft, ADD stars int DEFAULT 3; INSERT INTO review DEFAULT VALUES;
        CREATE TABLE tag (id serial); ALTER TABLE tag ADD PRIMARY KEY (id); INSERT INTO tag DEFAULT VALUES;
        CREATE TABLE payment_2 PARTITION OF payment FOR VALUES IN (2);
        CREATE TABLE payment_3 (LIKE payment INCLUDING ALL); ALTER TABLE payment ATTACH PARTITION payment_3 FOR VALUES IN (3);
        INSERT INTO payment (month) VALUES (2), (3);
        ALTER TABLE payment DETACH PARTITION payment_1; UPDATE payment_1 SET amount = 1;
        CREATE TABLE new_rental () INHERITS (rental); INSERT INTO new_rental (state) VALUES ('new')";
    a.exec(migration);
    wait_for_problem(&b, "does not exist");
    b.exec(migration);
    for (table, count) in [
        ("customer", 3),
        ("review", 4),
        ("tag", 2),
        ("payment", 4),
        ("payment_1", 2),
        ("rental", 3),
    ] {
        assert_equal_everywhere(&[&a, &b], &format!("shop.{table}"));
        assert_eq!(a.value(&format!("SELECT count(*) FROM shop.{table}")), count.to_string());
    }
    assert_everywhere(&[&a, &b], PROBLEMS, "");
    assert_restores(&a);

    a.exec("SET ROLE app; SELECT walgate_mesh.unshare('shop'); CREATE TABLE shop.free (id int PRIMARY KEY)");
    assert_eq!(a.value("SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'walgate%'"), "0");
    assert_eq!(a.error("SET ROLE app; SELECT walgate_mesh.share('public')").code, "42501");
}

#[test]
fn no_two_nodes_insert_the_same_drawn_key() {
    let [a, b] =
        nodes("CREATE TABLE t (id serial PRIMARY KEY, v text); SELECT walgate_mesh.share('t')");
    link_both_ways(&a, &b);
    let insert = "INSERT INTO t (v) VALUES (walgate_mesh.node())";
    assert!(a.error(insert).message.contains("a sequence that is not split"));
    assert_eq!(a.error("SELECT walgate_mesh.share('t', 3, 2)").code, "22023");
    a.exec("SELECT walgate_mesh.split_sequence('t_id_seq', 1, 2)");
    b.exec("SELECT walgate_mesh.share('t', 1, 2)");
    a.exec(insert);
    wait_for_problem(&b, "draws the same keys as this node");
    b.exec("SELECT walgate_mesh.share('t', 2, 2)");
    b.exec(insert);
    assert_everywhere(&[&a, &b], "SELECT v FROM t ORDER BY v", "a b");
}

#[test]
fn a_row_of_an_unshared_table_that_both_nodes_update_stops_the_link() {
    let [a, b] = nodes(STOCK);
    link_both_ways(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'a')");
    for node in [&b, &a] {
        settle(&[&a, &b]);
        node.exec("UPDATE t SET v = 'in turn'");
    }
    concurrently(&[(&a, "UPDATE t SET v = 'earlier'"), (&b, "UPDATE t SET v = 'later'")]);
    wait_for_problem(&b, "have both written a row of table \"public.t\", which is not shared");
    assert_eq!(b.connect().column(ROWS), ["1=later"]);
    [&a, &b].iter().for_each(|node| node.exec("SELECT walgate_mesh.share('t')"));
    wait_for_problem(&b, "would replace a later write");
    follow_hint(&b);
    assert_everywhere(&[&a, &b], ROWS, "1=later");
}

#[test]
fn an_update_of_a_keyless_table_that_finds_no_row_stops_the_link_until_a_mend() {
    for (rival, outcome) in
        [("UPDATE t SET v = 'other'", "1=other 2=a"), ("DELETE FROM t", "1=one 2=a")]
    {
        let [a, b] = nodes("CREATE TABLE t (id int, v text); ALTER TABLE t REPLICA IDENTITY FULL");
        link_both_ways(&a, &b);
        a.exec("INSERT INTO t VALUES (1, 'a'), (2, 'a')");
        for node in [&b, &a] {
            settle(&[&a, &b]);
            node.exec("ALTER TABLE t ENABLE TRIGGER ALL; UPDATE t SET v = walgate_mesh.node()");
        }
        assert_everywhere(&[&a, &b], ROWS, "1=a 2=a");
        concurrently(&[
            (&a, "UPDATE t SET v = 'a' WHERE id = 2; UPDATE t SET v = 'one' WHERE id = 1"),
            (&b, &format!("{rival} WHERE id = 1")),
        ]);
        let stop = "a row of table \"public.t\" that this one has changed or lacks";
        wait_for_problem(&b, stop);
        // The rival must arrive before the primary key, by which it would find its row.
        if rival.starts_with("UPDATE") {
            wait_for_problem(&a, stop);
        } else {
            settle(&[&b]);
        }
        for node in [&a, &b] {
            node.exec("ALTER TABLE t ADD PRIMARY KEY (id); SELECT walgate_mesh.share('t')");
        }
        // Sharing alone does not let the update be dropped.
        let stops = || b.log().matches("CALL walgate_mesh.mend(").count();
        let before = stops();
        wait_until("two more attempts", || stops() > before + 1);
        follow_hint(&b);
        assert_everywhere(&[&a, &b], ROWS, outcome);
    }
}

#[test]
fn a_table_of_migrations_stays_on_its_node() {
    let [a, b] = nodes(&format!(
        "{STOCK}; CREATE TABLE django_migrations (id serial PRIMARY KEY, name text); CREATE TABLE cache (name text PRIMARY KEY)"
    ));
    for (node, n) in [(&a, 1), (&b, 2)] {
        node.exec(&format!(
            "SELECT walgate_mesh.keep_local('cache'); SELECT walgate_mesh.share('public', {n}, 2)"
        ));
    }
    link_both_ways(&a, &b);
    a.exec(
        "CREATE TABLE alembic_version (name text PRIMARY KEY); INSERT INTO alembic_version VALUES ('a');
         INSERT INTO django_migrations (name) VALUES ('a'); INSERT INTO cache VALUES ('a'); INSERT INTO t VALUES (1, 'a')",
    );
    assert_everywhere(&[&a, &b], ROWS, "1=a");
    assert!(
        b.connect().column("SELECT name FROM django_migrations UNION ALL TABLE cache").is_empty()
    );
    assert_everywhere(&[&a, &b], PROBLEMS, "");
    assert!(a.error("TRUNCATE cache").message.contains("is kept local"));
    assert_restores(&a);

    [&a, &b].iter().for_each(|node| node.exec("SELECT walgate_mesh.share('cache')"));
    a.exec("UPDATE cache SET name = 'shared'");
    assert_everywhere(&[&a, &b], "TABLE cache", "shared");
}
