//! `log`, and the functions that it draws: `walgate.accidents` and `walgate.search`.

use serde_json::{Value, json};
use walgate_tests::Terminal;

use super::{assert_has, job, shop};

fn xids(list: &Value) -> Vec<u32> {
    list.as_array().unwrap().iter().map(|it| it["xid"].as_u64().unwrap() as u32).collect()
}

#[test]
fn the_likeliest_accidents_come_first_and_a_job_is_one_line() {
    let (cluster, db) = shop();
    let tables = Vec::from_iter((1..=93).map(|it| format!("t{it}")));
    db.exec(&String::from_iter(tables.iter().map(|it| format!("CREATE TABLE {it} ();"))));
    db.exec("CREATE TABLE staging (); CREATE TABLE big AS SELECT generate_series(1, 3000) AS id");
    let undone = db.transaction("DELETE FROM big");
    let rescue = db.transaction(&format!("SELECT walgate.rescue({undone})"));
    let truncate = db.transaction(&format!("TRUNCATE {}", tables.join(", ")));
    job(&cluster, "cron", "1..30", "TRUNCATE staging");
    job(&cluster, "deploy", "1..150", "UPDATE users SET name = 'x' WHERE id = i");
    // It has the job's author and shape, but not its size.
    let app = cluster.as_user("app").connect();
    app.exec("SET application_name = deploy");
    let update = app.transaction("UPDATE users SET name = 'y'");
    // Only some of these cascade.
    job(&cluster, "purge", "91..110", "DELETE FROM users WHERE id = i");

    let log = cluster.walgate_json(&["log", "--limit", "100"]);
    let order = xids(&log["accidents"]);
    assert_eq!(order[..2], [truncate, update]);
    assert_eq!(order[order.len() - 2..], [rescue, undone]);
    let lines = log["accidents"].as_array().unwrap();
    let jobs = lines.iter().filter(|it| it["transactions"] != 1);
    let jobs = Vec::from_iter(jobs.map(|it| json!([it["application_name"], it["transactions"]])));
    assert_eq!(json!(jobs), json!([["cron", 30], ["purge", 20], ["deploy", 150]]));
    let chart = log["chart"].as_array().unwrap();
    for column in ["inserts", "updates", "deletes"] {
        let charted: u64 = chart.iter().map(|it| it[column].as_u64().unwrap()).sum();
        assert_eq!(
            charted.to_string(),
            db.value(&format!("SELECT sum({column}) FROM walgate.log()"))
        );
    }

    let drawn = Terminal::start(&cluster.walgate_command(&["log", "-n", "20"]), 80).exits(0);
    assert_has(
        &drawn,
        &[
            "truncated 93 tables: t1, t2, t3, …",
            "150 transactions in",
            "walgate rescue --job ",
            "undone: deleted 3,000 rows from big",
            "rescue: inserted 3,000 rows into big",
            "UPDATE users SET name = 'y'",
            "app (deploy)",
            "(UTC)",
            "█",
            "▲",
            &format!("walgate rescue {truncate}"),
        ],
    );
    assert!(drawn.lines().all(|it| it.chars().count() <= 80), "{drawn}");
    assert_has(&cluster.walgate(&["log", "-n", "1"]).ok(), &["There are more"]);
}

#[test]
fn a_table_stands_for_its_partitions_and_its_earlier_names() {
    let (cluster, db) = shop();
    db.exec(
        "CREATE TABLE events (n int) PARTITION BY HASH (n);
         CREATE TABLE even PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
    );
    job(&cluster, "feed", "1..20", "INSERT INTO events VALUES (i)");
    let delete = db.transaction("DELETE FROM users WHERE id <= 10");
    db.exec("ALTER TABLE orders RENAME TO purchases");

    let events = cluster.walgate_json(&["log", "--table", "events"]);
    let first =
        events["accidents"].as_array().unwrap().iter().find(|it| it["role"] == "app").unwrap();
    assert_eq!(
        (&first["transactions"], first["changes"].as_array().unwrap().len()),
        (&json!(20), 2)
    );
    for name in ["orders", "public.purch*"] {
        let first = &cluster.walgate_json(&["log", "--table", name])["accidents"][0];
        assert_eq!(
            first["changes"],
            json!([{"relation": "public.orders", "inserts": 0, "updates": 0, "deletes": 10, "ddl": null}])
        );
        assert_eq!(first["rescue"], json!(["rescue", delete.to_string(), "--tables", name]));
    }
    let listed = format!("SELECT xid, relation FROM walgate.log(xids => '{{{delete}}}')");
    assert_eq!(
        db.rows(&listed),
        ["public.users", "public.orders"].map(|it| [delete.to_string(), it.into()])
    );
    assert_has(&cluster.walgate(&["log", "--table", "absent"]).ok(), &["Nothing was written"]);
    assert_has(&cluster.walgate(&["log", "--table", "a b"]).exits(2).stderr, &["for --tables"]);
}

#[test]
fn grep_finds_values_with_their_keys_and_statements() {
    let (cluster, db) = shop();
    let renamed = db.transaction(r#"UPDATE users SET name = 'say "hi"' WHERE id = 7"#);
    let anonymised = db.transaction("UPDATE users SET email = 'anon' || id /* ticket 4711 */");
    let grep = |text: &str| cluster.walgate_json(&["log", "--grep", text])["matches"].clone();

    let found = grep("USER7@example.com");
    assert_eq!(xids(&found)[..2], [anonymised, renamed]);
    assert_eq!(
        json!([found[0]["key"], found[0]["column"], found[0]["new"]["email"]]),
        json!([{"id": 7}, "email", "anon7"])
    );
    assert_eq!(xids(&grep("Ticket 4711")), [anonymised]);
    assert_eq!(xids(&grep(r#"y "hi"#)), [anonymised, renamed]);
    // Neither a column's name nor a wildcard matches.
    assert_eq!(grep("\"total\""), json!([]));
    assert_eq!(grep("user%.org"), json!([]));
    assert_eq!(grep("anon").as_array().unwrap().len(), 3);

    let drawn = cluster.walgate(&["log", "--grep", "user7@"]).ok();
    assert_has(
        &drawn,
        &["3 transactions with", r#"updated  users id=7  email "user7@example.com" → "anon7""#],
    );
    assert_has(&cluster.walgate(&["log", "--grep", "anon"]).ok(), &["and 197 more rows"]);
}

/// A test cannot wait for an hour, so `walgate.log` reads a table here.
#[test]
fn steady_and_recurring_work_ranks_below_a_small_accident() {
    let cluster = walgate_tests::Cluster::start();
    cluster.exec(
        "CREATE EXTENSION walgate; CREATE TABLE hour AS SELECT * FROM walgate.log() LIMIT 0;
         INSERT INTO hour (xid, commit_time, relation, inserts, updates, deletes, ddl, application_name)
         SELECT (1000 + row_number() OVER (ORDER BY ago DESC))::text::xid, now() - ago * interval '1s', relation, 0, updates, deletes, ddl, name
         FROM (SELECT generate_series(1, 3590), 'public.carts', 20, 0, NULL, 'web'
               UNION ALL SELECT generate_series(300, 3000, 300), 'public.sessions', 0, 300, NULL, 'expire'
               UNION ALL SELECT generate_series(310, 3010, 300), 'public.staging', 0, 0, 'truncate', 'load'
               UNION ALL SELECT 1000, 'public.sessions', 0, 90000, NULL, 'expire'
               UNION ALL SELECT 2000, 'public.prices', 40, 0, NULL, 'psql'
         ) AS work (ago, relation, updates, deletes, ddl, name) ORDER BY ago DESC;
         ALTER FUNCTION walgate.log RENAME TO real_log;
         CREATE FUNCTION walgate.log(timestamptz, timestamptz, text) RETURNS SETOF hour LANGUAGE sql AS 'TABLE public.hour'",
    );
    let lines = cluster
        .connect()
        .column("SELECT application_name || ' ' || cardinality(xids) FROM walgate.accidents()");
    assert_eq!(lines, ["expire 1", "psql 1", "expire 10", "load 10", "web 3590"]);
}
