//! A migration that would give the replica other values stops the stream, and no other does.

use super::pair::{PAGE, Pair};
use super::{wait_for_holds, wait_for_rows};
use crate::runbook::blocks_of;

const TABLES: &str = "
    CREATE TABLE t (id int PRIMARY KEY, n int, s text); CREATE TABLE marker (id serial PRIMARY KEY);
    CREATE TABLE empty (id int); CREATE DOMAIN stamp AS timestamptz DEFAULT now();
    CREATE TABLE parts (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parts DEFAULT;
    INSERT INTO t VALUES (1, 1, '1'); INSERT INTO parts VALUES (1)";
const PRELOADED: &[(&str, &str)] = &[("shared_preload_libraries", "walgate")];
const STOP: &str = "SELECT concat_ws(' ', held_reason, held_xid) FROM walgate.slots";

/// Runs each on the primary, and checks whether the stream stops there, and for what.
#[track_caller]
fn check(pair: &Pair, cases: &[(&str, Option<&str>)]) {
    pair.delay("0");
    for (count, (sql, deed)) in cases.iter().enumerate() {
        let xid = pair.shop.connect().transaction(sql);
        pair.shop.exec("INSERT INTO marker DEFAULT VALUES");
        let markers = "SELECT count(*) FROM marker";
        if let Some(deed) = deed {
            pair.shop.wait_for_log(&format!("since transaction {xid} has {deed}\n"));
            wait_for_rows(&pair.shop, STOP, &format!("needs-values {xid}"));
            assert_eq!(pair.replica.value(markers), count.to_string(), "{sql}");
            pair.shop.exec(&format!("SELECT walgate.approve('delayed', {xid})"));
        }
        wait_for_rows(&pair.replica, markers, &(count + 1).to_string());
    }
}

fn values(column: &str, table: &str) -> String {
    format!("computed the values of column \"{column}\" of table \"public.{table}\"")
}

const CONVERTED: &str = "converted the values of column \"n\" of table \"public.t\"";

/// The catalog shows all of these.
fn check_with_any_settings(pair: &Pair) {
    let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(|column| values(column, "t"));
    let dropped =
        "CREATE FUNCTION f() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
                   ALTER TABLE t ADD e int DEFAULT f(); DROP FUNCTION f CASCADE";
    let later = "ALTER TABLE t ADD i timestamptz, ALTER id TYPE bigint; ALTER TABLE t ALTER i SET DEFAULT now()";
    let undone = "SAVEPOINT s; ALTER TABLE t ADD j float8 DEFAULT random(); ROLLBACK TO s; ALTER TABLE t ADD j int";
    check(
        pair,
        &[
            ("ALTER TABLE t ADD a timestamptz DEFAULT now()", Some(&a)),
            (
                "ALTER TABLE t ADD b float8 DEFAULT random(); ALTER TABLE t ALTER b SET DEFAULT 0",
                Some(&b),
            ),
            ("ALTER TABLE t ADD c int GENERATED ALWAYS AS IDENTITY", Some(&c)),
            ("ALTER TABLE t ADD d stamp", Some(&d)),
            (dropped, Some(&e)),
            ("ALTER TABLE parts ADD a date DEFAULT current_date", Some(&values("a", "parts"))),
            ("ALTER TABLE t ALTER n TYPE int USING n * 100", Some(CONVERTED)),
            ("ALTER TABLE part SET UNLOGGED", Some("made table \"public.part\" unlogged")),
            ("ALTER TABLE part ADD CHECK (id > 0); ALTER TABLE part SET LOGGED", None),
            (
                "ALTER TABLE t ADD f text DEFAULT lower('A'); ALTER TABLE t ALTER f SET DEFAULT now()",
                None,
            ),
            ("ALTER TABLE t ADD g int GENERATED ALWAYS AS (n + 1) STORED, ADD h int", None),
            (later, None),
            (undone, None),
            ("ALTER TABLE t ALTER s TYPE int USING s::varchar::int", None),
            ("CLUSTER t USING t_pkey; ALTER TABLE t ALTER s SET NOT NULL", None),
            ("ALTER TABLE t ADD k serial; ALTER TABLE t DROP k", None),
            ("CREATE TABLE fresh (id serial, n int); ALTER TABLE fresh ALTER n TYPE bigint", None),
            ("CREATE TEMP TABLE brief AS SELECT 1; ALTER TABLE brief ADD n serial", None),
        ],
    );
}

#[test]
fn a_default_that_is_not_immutable_or_an_unlogged_table_stops_the_stream() {
    check_with_any_settings(&Pair::start(TABLES, "FOR ALL TABLES"));
}

#[test]
fn that_needs_no_preloading() {
    check_with_any_settings(&Pair::with(&[], TABLES, "FOR ALL TABLES"));
}

#[test]
fn a_conversion_is_judged_by_its_clause_and_an_empty_table_passes() {
    let pair = Pair::start(TABLES, "FOR TABLE t, marker, empty");
    pair.shop.exec("SELECT walgate.configure('delayed', 'hold-deletes', '10')");
    let private = "ALTER TABLE parts ADD a serial; ALTER TABLE part SET UNLOGGED";
    check(
        &pair,
        &[
            ("ALTER TABLE t ALTER s TYPE uuid USING gen_random_uuid()", Some(&values("s", "t"))),
            ("ALTER TABLE t ALTER n TYPE bigint USING n + 1", Some(CONVERTED)),
            (
                "ALTER TABLE t ADD a int; ALTER TABLE t ALTER a TYPE int USING random()",
                Some(&values("a", "t")),
            ),
            ("ALTER TABLE t ALTER s SET STORAGE PLAIN; CLUSTER t USING t_pkey", None),
            ("ALTER TABLE empty ADD a timestamptz DEFAULT now(), ADD b serial", None),
            ("ALTER TABLE empty ALTER id TYPE int USING random()", None),
            (private, None),
        ],
    );
    let error = pair.shop.error("ALTER TABLE t ALTER n TYPE int USING missing");
    assert_eq!(error.code, "42703");
    pair.shop.exec("ALTER TABLE IF EXISTS missing ALTER n TYPE int USING n + 1");
}

#[test]
fn since_15_a_column_that_is_not_published_passes() {
    let pair = Pair::start(TABLES, "FOR TABLE t (id, n), marker");
    check(&pair, &[("ALTER TABLE t ADD a serial, ALTER s TYPE text USING random()", None)]);
}

#[test]
fn since_15_publishing_more_of_a_table_stops_the_stream() {
    let pair = Pair::start(TABLES, "FOR TABLE t (id) WHERE (id > 5), marker");
    let set = |table| format!("ALTER PUBLICATION shop SET TABLE marker, {table}");
    let again = "ALTER PUBLICATION shop DROP TABLE t; ALTER PUBLICATION shop ADD TABLE t (id) WHERE ( id>5 )";
    let column = |name| format!("published column \"{name}\" of table \"public.t\"");
    let filter = "changed the row filter of table \"public.t\"";
    check(
        &pair,
        &[
            (again, None),
            (&set("t (id, n) WHERE (id > 5)"), Some(&column("n"))),
            (&format!("ALTER TABLE t ADD a int; {}", set("t (id, n, a) WHERE (id > 5)")), None),
            (&set("t WHERE (id > 5)"), Some(&column("s"))),
            (&set("t WHERE (id > 4)"), Some(filter)),
            (&set("t"), Some(filter)),
            (&set("t (id) WHERE (id > 5), empty"), None),
        ],
    );
}

#[test]
fn since_15_a_table_is_copied_anew_for_a_wider_row_filter() {
    let pair =
        Pair::start("CREATE TABLE orders (id int PRIMARY KEY)", "FOR TABLE orders WHERE (id > 5)");
    pair.shop.exec("INSERT INTO orders VALUES (2), (6)");
    pair.shop.exec("ALTER PUBLICATION shop SET TABLE orders");
    pair.shop.exec("INSERT INTO orders VALUES (3)");
    pair.delay("0");
    wait_for_rows(&pair.shop, "SELECT held_reason FROM walgate.slots", "needs-values");
    pair.run(blocks_of(PAGE, "Copy a table anew")[0]);
    pair.approve_as_hinted("would come to differ");
    pair.shop.exec("INSERT INTO orders VALUES (4)");
    wait_for_rows(&pair.replica, "SELECT id FROM orders ORDER BY id", "2 3 4 6");
}

#[test]
fn a_table_that_is_published_again_stops_the_stream_unless_it_is_copied() {
    let pair = Pair::start(TABLES, "FOR TABLE t, marker, parts");
    let again = |table| format!("published table \"public.{table}\" again");
    let (drop, add) = ("ALTER PUBLICATION shop DROP TABLE t", "ALTER PUBLICATION shop ADD TABLE t");
    let detach = "ALTER TABLE parts DETACH PARTITION part";
    let attach = "ALTER TABLE parts ATTACH PARTITION part DEFAULT";
    check(
        &pair,
        &[
            (&format!("{detach}; {attach}; ALTER PUBLICATION shop ADD TABLE empty"), None),
            (detach, None),
            (attach, Some(&again("part"))),
            (drop, None),
            (add, Some(&again("t"))),
        ],
    );
    pair.delay("1 hour");
    pair.replica.exec("TRUNCATE t");
    for sql in [drop, add] {
        pair.shop.exec(sql);
        pair.subscription.alter("REFRESH PUBLICATION");
    }
    pair.shop.exec("INSERT INTO t VALUES (2); INSERT INTO marker DEFAULT VALUES");
    pair.delay("0");
    wait_for_rows(&pair.replica, "SELECT count(*) FROM marker", "6");
    wait_for_rows(&pair.replica, "SELECT id FROM t ORDER BY id", "1 2");
}

#[test]
fn a_partition_that_brings_rows_to_a_published_root_stops_the_stream() {
    let tables = format!(
        "{TABLES}; CREATE TABLE root (id int) PARTITION BY LIST (id); CREATE TABLE loaded AS SELECT 1 AS id"
    );
    let pair = Pair::start(&tables, "FOR TABLE root, marker WITH (publish_via_partition_root)");
    let attach =
        |table, id| format!("ALTER TABLE root ATTACH PARTITION {table} FOR VALUES IN ({id})");
    check(
        &pair,
        &[
            (&attach("loaded", 1), Some("attached table \"public.loaded\" with its rows")),
            (&attach("empty", 2), None),
            ("CREATE TABLE fresh PARTITION OF root FOR VALUES IN (3)", None),
        ],
    );
}

#[test]
fn the_hinted_steps_make_the_servers_equal() {
    let pair = Pair::start(TABLES, "FOR TABLE t");
    let add = "ALTER TABLE t ADD created timestamptz DEFAULT now()";
    pair.shop.exec("INSERT INTO t VALUES (2)");
    pair.on_both(add);
    pair.shop.exec("INSERT INTO t VALUES (3)");
    pair.delay("0");
    wait_for_rows(&pair.replica, "SELECT id FROM t ORDER BY id", "1 2");
    pair.shop.exec("UPDATE t SET created = created");
    pair.approve_as_hinted("would come to differ");
    pair.drain();
    let rows = "SELECT * FROM t ORDER BY id";
    assert_eq!(pair.shop.connect().rows(rows), pair.replica.connect().rows(rows));
}

#[test]
fn a_conversion_at_which_a_person_has_held_the_stream_passes() {
    let pair = Pair::start(TABLES, "FOR TABLE t");
    let convert = "ALTER TABLE t ALTER n TYPE int USING n * 100";
    pair.shop.exec("SELECT walgate.configure('delayed', 'delay', '0', 'hold-after', 'now')");
    pair.shop.exec(convert);
    pair.shop.exec("INSERT INTO t VALUES (2, 200)");
    wait_for_holds(&pair.shop, 1);
    pair.replica.exec(convert);
    pair.shop.exec("SELECT walgate.reset('delayed', 'hold-after')");
    wait_for_rows(&pair.replica, "SELECT n FROM t ORDER BY id", "100 200");
}

#[test]
fn a_migration_that_is_streamed_or_prepared_stops_the_stream_too() {
    let settings = [PRELOADED, &[("logical_decoding_work_mem", "64kB")]].concat();
    let pair = Pair::with(&settings, TABLES, "FOR TABLE t, marker, empty");
    pair.delay("0");
    pair.subscription.alter("SET (streaming = on)");
    pair.shop.connect().wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE query ~ 'START_REPLICATION.*streaming ''on' AND pid <> pg_backend_pid()");
    let large = "INSERT INTO empty SELECT generate_series(1, 2000); ALTER TABLE t ADD a serial";
    check(&pair, &[(large, Some(&values("a", "t")))]);
    assert_eq!(pair.shop.value("SELECT stream_txns > 0 FROM pg_stat_replication_slots"), "t");
    assert_eq!(pair.replica.value("SELECT count(*) FROM empty"), "2000");

    pair.shop.psql("BEGIN; ALTER TABLE t ALTER n TYPE int USING random(); PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p';");
    pair.shop.wait_for_log(&values("n", "t"));
}
