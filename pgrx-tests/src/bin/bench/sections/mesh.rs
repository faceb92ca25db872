//! A subscription's apply rate through the mesh, as a ratio to a plain one's, and the growth of the mesh's tables.

use walgate_tests::{Cluster, wait_until};

use super::Bench;
use crate::report::{DETAILS, Table, count};
use crate::stats::Sample;

const SCHEMA: &str = "
    CREATE TABLE t (id int PRIMARY KEY, account int, total numeric, note text, at timestamptz);
    ALTER TABLE t REPLICA IDENTITY FULL;
    CREATE TABLE done (id int)";
const INSERT: &str = "INSERT INTO t SELECT n, n % 1000, n * 1.25, md5(n::text), to_timestamp(1.7e9 + n * 1.001) FROM generate_series";

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Plain,
    Relayed,
    Shared,
}

struct Load {
    name: &'static str,
    /// With `$ROWS` for their number. The table has that many rows first, unless it inserts them.
    sql: String,
    rows: f64,
}

fn loads() -> [Load; 5] {
    let large = |name, sql: &str| Load { name, sql: sql.into(), rows: 100_000.0 };
    let small = |name, statement: &str| Load {
        name,
        sql: format!(
            "SET synchronous_commit = off; DO $$ BEGIN FOR i IN 1..$ROWS LOOP {statement}; COMMIT; END LOOP; END $$"
        ),
        rows: 20_000.0,
    };
    [
        large("One insert", &format!("{INSERT}(1, $ROWS) n")),
        large("One update", "UPDATE t SET total = total + 1"),
        large("One delete", "DELETE FROM t"),
        small("Inserts of one row", &format!("{INSERT}(i, i) n")),
        small("Updates of one row", "UPDATE t SET total = total + 1 WHERE id = i"),
    ]
}

fn node(name: &str) -> Cluster {
    let settings = [
        ("track_commit_timestamp", "on"),
        ("cluster_name", name),
        ("shared_buffers", "128MB"),
        ("max_wal_size", "20GB"),
        ("wal_retrieve_retry_interval", "1ms"),
    ];
    let cluster = Cluster::with(&settings);
    cluster.exec("CREATE EXTENSION walgate; CREATE EXTENSION walgate_mesh");
    cluster
}

/// The seconds from a row before the load to one after it, as the subscriber applies them, and the
/// bytes of the mesh's tables there.
fn apply(load: &Load, rows: u32, link: Link) -> (f64, f64) {
    let (from, to) = (node("a"), node("b"));
    for node in [&from, &to] {
        node.exec(SCHEMA);
        if !load.sql.contains("INSERT") {
            node.exec(&format!("{INSERT}(1, {rows}) n"));
        }
        if link == Link::Shared {
            node.exec("SELECT walgate_mesh.share('t')");
        }
    }
    let (source, target) = (from.connect(), to.connect());
    source.exec("CREATE PUBLICATION p FOR TABLE t, done");
    source.create_slot_with("s", if link == Link::Plain { "pgoutput" } else { "walgate" });
    if link != Link::Plain {
        source.exec("SELECT walgate.configure('s', 'relay-to', 'b')");
    }
    target.exec("ALTER TABLE done ADD applied timestamptz DEFAULT clock_timestamp()");
    source.exec("INSERT INTO done VALUES (0)");
    from.psql(load.sql.replace("$ROWS", &rows.to_string()));
    source.exec("INSERT INTO done VALUES (1); CHECKPOINT");
    to.subscribe("s", &from, "p", "create_slot = false, copy_data = false, streaming = off");
    wait_until("the subscriber to catch up", || target.value("SELECT count(*) FROM done") == "2");
    let seconds = "SELECT extract(epoch FROM max(applied) - min(applied)) FROM done";
    let seconds = target.value(seconds).parse().unwrap();
    let digest = "SELECT concat(count(*), ' ', sum(total)) FROM t";
    assert_eq!(target.value(digest), source.value(digest));
    assert_eq!(target.value("SELECT count(*) FROM walgate_mesh.conflicts"), "0");
    let size = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = 'walgate_mesh'::regnamespace AND relkind = 'r'";
    (seconds, target.value(size).parse().unwrap())
}

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let mut summary = Table::new(
        1,
        &["Transactions", "Plain, s", "Relayed", "Shared", "Mesh's tables, bytes a row"],
    );
    let mut details =
        Table::new(1, &["Transactions", "Rows", "Plain, s", "Relayed, s", "Shared, s"]);
    for load in loads() {
        let rows = (load.rows * settings.scale).ceil() as u32;
        let round =
            |_| [Link::Plain, Link::Relayed, Link::Shared].map(|link| apply(&load, rows, link));
        let rounds: Vec<_> = (0..settings.repeats).map(round).collect();
        let seconds =
            [0, 1, 2].map(|at| Sample::from_iter(rounds.iter().map(|it| it[at].0)).median());
        let mut cells = vec![load.name.into(), format!("{:.2}", seconds[0])];
        cells.extend([1, 2].map(|at| format!("{:.2}", seconds[0] / seconds[at])));
        cells.push(format!("{:.0}", rounds[0][2].1 / f64::from(rows)));
        summary.row(&cells);
        details.row(
            &[&[load.name.into(), count(rows)], &seconds.map(|it| format!("{it:.2}"))[..]].concat(),
        );
    }
    summary.finish() + DETAILS + &details.finish()
}
