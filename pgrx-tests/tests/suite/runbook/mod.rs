//! The three paths of docs/delayed-replica.md, run from the page's own text against a subscriber.

mod alone;
mod copy_back;

use std::process::Command;

use walgate_tests::{Cluster, Database, Session, Subscription, bindir, wait_until};

const PAGE: &str = include_str!("../../../../docs/delayed-replica.md");
const TABLES: &str = "
    CREATE TABLE customers (id serial PRIMARY KEY, name text); CREATE TABLE refunds (id serial PRIMARY KEY);
    CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int REFERENCES customers ON UPDATE CASCADE, total numeric)";
const CONTENTS: &str = "SELECT * FROM orders ORDER BY id";
/// Stays the same for as long as the rows from before the accident are left alone.
const VERSIONS: &str = "SELECT xmin FROM orders WHERE id <= 500 ORDER BY id";

/// The code blocks between a heading and the next of any level: the language of each, and its text.
pub fn blocks_of(page: &'static str, heading: &str) -> Vec<(&'static str, &'static str)> {
    let mut sections = page.split("\n##").map(|section| section.trim_start_matches(['#', ' ']));
    let section = sections.find(|section| section.starts_with(heading)).expect("no such heading");
    section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

fn blocks(heading: &str) -> Vec<(&'static str, &'static str)> {
    blocks_of(PAGE, heading)
}

struct Night {
    subscription: Subscription,
    primary: Session,
    replica: Session,
    replica_database: Database,
    /// A rightful update, just before the accident.
    earlier: String,
    accident: String,
    undo: String,
    /// The orders just before the accident.
    before: Vec<Vec<String>>,
    cluster: Cluster,
}

impl Night {
    /// An hour's delay, an order that the replica has yet to get, the accident, and one more order.
    fn begin(is_prepared: bool, accident_sql: &str) -> Self {
        // Here a time prints with the zone IST, which the server reads as Israel's.
        let cluster = Cluster::with(&[
            ("wal_writer_delay", "10ms"),
            ("shared_preload_libraries", "walgate"),
            ("datestyle", "SQL, DMY"),
            ("timezone", "Asia/Kolkata"),
        ]);
        assert!(cluster.psql("SELECT now()").trim().ends_with(" IST"));
        let replica_database = cluster.create_database("replica");
        let (primary, replica) = (cluster.connect(), replica_database.connect());
        replica.exec(TABLES);
        primary.exec(&format!(
            "{TABLES}; INSERT INTO customers (name) VALUES ('old'); INSERT INTO refunds DEFAULT VALUES;
             INSERT INTO orders (customer, total) SELECT 1, generate_series(1, 500);
             CREATE EXTENSION walgate; CREATE PUBLICATION shop FOR TABLE customers, orders, refunds"
        ));
        primary.create_slot("delayed");
        let with = "create_slot = false, slot_name = delayed, synchronous_commit = local";
        let subscription = replica_database.subscribe("delayed", &cluster, "shop", with);
        subscription.catch_up();
        let (earlier, accident, undo, before) = Default::default();
        let mut night = Self {
            subscription,
            primary,
            replica,
            replica_database,
            earlier,
            accident,
            undo,
            before,
            cluster,
        };

        night.primary.exec("SELECT walgate.configure('delayed', 'delay', '1 hour')");
        if is_prepared {
            night.run(blocks("The gate")[0]);
        }
        night.order();
        let update = "UPDATE orders SET total = 8 WHERE id = 501";
        night.earlier = night.primary.transaction(update).to_string();
        night.primary.exec("CREATE TABLE staging ()");
        (0..10).for_each(|_| night.primary.exec("TRUNCATE staging"));
        night.before = night.primary.rows(CONTENTS);
        night.accident = night.primary.transaction(accident_sql).to_string();
        night.order();
        night
    }

    fn order(&self) {
        self.primary.exec("INSERT INTO orders DEFAULT VALUES");
    }

    /// Runs a block with psql's variables as the earlier ones left them. Returns what it printed, or
    /// else its errors.
    fn try_run(&self, (language, text): (&str, &str)) -> Result<String, String> {
        let variables = format!("\\set accident {}\n\\set undo {}\n", self.accident, self.undo);
        let output = match language {
            "sql" => self.cluster.try_psql(variables + text),
            _ => Command::new("sh")
                .args(["-ec", text])
                .env_clear()
                .env("PATH", format!("{}:{}", bindir().display(), std::env::var("PATH").unwrap()))
                .env("PRIMARY", self.cluster.conninfo())
                .env("REPLICA", self.replica_database.conninfo())
                .current_dir(self.cluster.dir())
                .output()
                .unwrap(),
        };
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let errors = text(output.stderr);
        // A shell loop stops at an error without failing.
        if output.status.success() && !errors.contains("ERROR") {
            Ok(text(output.stdout))
        } else {
            Err(errors)
        }
    }

    #[track_caller]
    fn run(&self, block: (&str, &str)) -> String {
        self.try_run(block).unwrap()
    }

    fn alerts(&self) -> String {
        self.primary.column("SELECT xid FROM walgate.alerts").concat()
    }

    /// The steps that every path starts with.
    fn pause_and_find(&self) {
        let [find, check] = blocks("Stop an accident")[..] else { panic!("the page has changed") };
        let found = self.cluster.psql(find.1);
        assert!(found.trim_start().starts_with(&format!("{}|", self.accident)), "{found}");
        assert!(!self.run(check).lines().any(|xid| xid == self.accident));
    }

    /// Once the hour has passed, both servers have every order, and new ones arrive.
    fn ends_well(&self) {
        self.primary.exec("SELECT walgate.reset('delayed', 'delay')");
        self.order();
        self.subscription.catch_up();
        let orders = self.primary.rows(CONTENTS);
        assert_eq!(orders[..501], self.before);
        assert_eq!(orders.len(), 503);
        assert_eq!(self.replica.rows(CONTENTS), orders);
        wait_until("no alert", || self.alerts().is_empty());
    }
}

#[test]
fn path_1_sends_the_accident_and_its_undo() {
    let night = Night::begin(true, "DELETE FROM orders");
    let versions = night.replica.column(VERSIONS);
    night.pause_and_find();
    assert!(night.run(blocks("Path 1")[0]).starts_with("public.orders|501|0|0|0"));
    night.ends_well();
    assert_ne!(night.replica.column(VERSIONS), versions);
}

#[test]
fn path_2_never_takes_the_rows_from_the_replica() {
    let mut night = Night::begin(true, "DELETE FROM orders");
    let versions = night.replica.column(VERSIONS);
    // Nobody notices within the delay, and the row limit raises the alert.
    night.primary.exec("SELECT walgate.reset('delayed', 'delay')");
    night.primary.wait_until(&format!("SELECT held_xid = '{}' FROM walgate.slots", night.accident));
    assert_eq!(night.alerts(), night.accident);
    night.pause_and_find();
    let [(_, undo), skip] = blocks("Path 2")[..] else { panic!("the page has changed") };
    let output = night.run(("sql", &format!("{undo}\\echo :undo")));
    let [between, undo] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert!(between.ends_with("|public.orders|1|0|0|f"), "{between}");
    night.undo = undo.into();
    night.run(skip);
    night.ends_well();
    assert_eq!(night.replica.column(VERSIONS), versions);
}

#[test]
fn path_3_copies_the_rows_back_when_the_wal_lacks_them() {
    let night = Night::begin(false, "TRUNCATE orders");
    night.pause_and_find();
    let refusal = night.try_run(blocks("Path 1")[0]).unwrap_err();
    assert!(refusal.contains(&format!("cannot undo transaction {}", night.accident)), "{refusal}");
    let [advance, check, copy, _, _, carry_on] = blocks("Path 3")[..] else {
        panic!("the page has changed")
    };
    night.primary.exec("SELECT walgate.configure('delayed', 'hold-updates', '0')");
    night.run(advance);
    let stops_at = |xid: &str, reason: &str| {
        wait_until(reason, || night.run(check) == format!("{xid}|{xid}|{reason}\n"));
    };
    stops_at(&night.earlier, "hold-updates");
    night.primary.exec(&format!("SELECT walgate.approve('delayed', {})", night.earlier));
    stops_at(&night.accident, "hold-after");
    assert_eq!(night.replica.rows(CONTENTS), night.before);
    night.run(copy);
    night.run(carry_on);
    night.ends_well();
}

#[test]
fn the_check_finds_a_pending_accident_that_the_replica_has_applied() {
    let night = Night::begin(false, "TRUNCATE orders");
    let (primary, check) = (&night.primary, blocks("Stop an accident")[1]);
    primary.exec("SELECT pg_copy_logical_replication_slot('delayed', 'saved')");
    primary.exec("SELECT walgate.reset('delayed', 'delay')");
    night.subscription.catch_up();

    // The slot goes back to an earlier position, as it can in a crash.
    night.replica.exec("ALTER SUBSCRIPTION delayed DISABLE");
    primary.wait_until("SELECT NOT active FROM walgate.slots WHERE slot_name = 'delayed'");
    primary.exec("SELECT pg_drop_replication_slot('delayed')");
    primary.exec("SELECT pg_copy_logical_replication_slot('saved', 'delayed')");
    assert!(night.run(check).lines().any(|xid| xid == night.accident));
}
