//! The connection's settings neither change the output nor are changed by it.

use walgate_tests::{Cluster, XLogData, literal, seeded};

use super::Feed;
use crate::generate::{Identity, Schema};

const ODD_SETTINGS: &[(&str, &str)] = &[
    ("DateStyle", "German, DMY"),
    ("TimeZone", "Asia/Kathmandu"),
    ("IntervalStyle", "iso_8601"),
    ("extra_float_digits", "-5"),
    ("bytea_output", "escape"),
    ("quote_all_identifiers", "on"),
    ("search_path", "information_schema"),
    ("xmlbinary", "hex"),
    ("lc_monetary", "POSIX"),
];

/// Reads each setting through something that depends on it, as well as by name.
const PROBE: &str = "SELECT '2020-02-03 04:05+00'::timestamptz, '1 day'::interval, 1 / 3::float8,
    'a'::bytea, quote_ident('a'), 'information_schema.tables'::regclass,
    (SELECT string_agg(name || setting || source, ',') FROM pg_settings
     WHERE name <> 'debug_discard_caches')";

fn set_odd_settings(feed: &Feed) {
    for (name, value) in ODD_SETTINGS {
        feed.exec(&format!("SELECT set_config('{name}', '{value}', false)"));
    }
}

#[test]
fn the_output_is_the_same_under_any_settings_and_leaves_them_as_they_were() {
    let feed = Feed::start();
    let mut rng = seeded(5);
    let mut schema = Schema::new(&mut rng, 6, &Identity::ALL);
    feed.exec(&schema.ddl());
    for table in &mut schema.tables {
        feed.exec(&table.insert(&mut rng, 20));
    }
    let options = ["format=json", "include-relations"];
    let expected = feed.pending(&options);

    set_odd_settings(&feed);
    feed.exec("BEGIN");
    let before = feed.rows(PROBE);
    assert_eq!(feed.pending(&options), expected);
    assert_eq!(feed.rows(PROBE), before);
    feed.exec("COMMIT");
    assert_eq!(feed.rows(PROBE), before);

    let mut stream = feed.cluster.replication_with(ODD_SETTINGS);
    stream.start("s", Default::default(), &options).unwrap();
    let streamed: Vec<_> = stream.data_until(feed.flush_lsn()).iter().map(XLogData::text).collect();
    assert_eq!(streamed, expected);
}

#[test]
fn the_settings_are_as_they_were_after_an_output_function_has_failed() {
    let feed = Feed::start();
    // An array that does not start at 1 goes to its output function, which recurses over the path.
    feed.exec(
        "CREATE TYPE pair AS (r regclass, p jsonpath); CREATE TABLE t (v pair[]);
         INSERT INTO t VALUES (array_fill(ROW('t', '$' || repeat('.a', 3000))::pair, '{1}', '{0}'))",
    );
    feed.exec("SET max_stack_depth = '100kB'");
    set_odd_settings(&feed);
    let before = feed.rows(PROBE);
    assert_eq!(feed.get_error("s", &["format=json"]).code, "54001");
    assert_eq!(feed.rows(PROBE), before);
    feed.exec("RESET max_stack_depth");
    assert_eq!(feed.take(&[]).len(), 3);
}

#[test]
fn money_reads_back_under_the_databases_locale() {
    let mut cluster = Cluster::start();
    let locales = cluster.dir().join("locales");
    std::fs::create_dir(&locales).unwrap();
    let mut localedef = std::process::Command::new("localedef");
    localedef.args(["-i", "ja_JP", "-f", "UTF-8"]).arg(locales.join("ja_JP.UTF-8"));
    assert!(localedef.status().unwrap().success());
    cluster.restart_with("LOCPATH", locales);
    cluster.exec("ALTER DATABASE postgres SET lc_monetary = 'ja_JP.UTF-8'");
    let db = cluster.connect();
    db.exec("CREATE TABLE t (price money, prices money[], odd money[])");
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES ('1500', '{-7,1234567}', '[0:0]={8}')");
    let record = db.peek("s", &["format=json"]).remove(1);
    let read_back = format!("json_populate_record(NULL::t, {}::json->'new')", literal(&record));
    assert_eq!(db.value(&format!("SELECT t = {read_back} FROM t")), "t", "{record}");
    assert_eq!(cluster.stream("s", &["format=json"]).data_through("price")[1].text(), record);
    db.wait_for_free_slot("s");
    db.exec("SET lc_monetary = 'C'");
    assert_eq!(db.peek("s", &["format=json"])[1], record);
}

#[test]
fn xml_keeps_its_declaration() {
    let feed = Feed::start();
    let document = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<a/>";
    feed.exec("CREATE TABLE t (one xml, several xml[])");
    feed.exec(&format!("INSERT INTO t VALUES ('{document}', ARRAY['{document}'::xml])"));
    let record: serde_json::Value = feed.pending(&["format=json"])[1].parse().unwrap();
    assert_eq!(record["new"], serde_json::json!({"one": document, "several": [document]}));
}
