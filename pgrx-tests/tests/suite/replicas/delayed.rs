//! A subscription that lags by a stored delay.

use std::thread::sleep;
use std::time::Duration;

use walgate_tests::{Cluster, major};

use super::guide::Guide;
use super::{pair, wait_for_holds, wait_for_readers, wait_for_rows};

const TIMEOUT: Duration = Duration::from_secs(8);
/// This many rows overflow `logical_decoding_work_mem`.
const LARGE: usize = 60;

/// One subscription for each combination of settings, each to its own partition of a table `t`.
struct Replicas {
    publisher: Cluster,
    subscriber: Cluster,
    count: usize,
}

fn every_combination() -> Vec<String> {
    let streaming: &[&str] =
        if major() >= 16 { &["off", "on", "parallel"] } else { &["off", "on"] };
    let two_phase: &[&str] = if major() >= 15 { &["", ", two_phase = on"] } else { &[""] };
    let mut all = vec![];
    for streaming in streaming {
        for binary in ["off", "on"] {
            let with = |rest| format!("streaming = {streaming}, binary = {binary}{rest}");
            all.extend(two_phase.iter().map(with));
        }
    }
    all
}

impl Replicas {
    /// Each subscription copies one row, of batch 0.
    fn start(settings: &[String], delay: Option<&str>) -> Self {
        let timeout = format!("{}ms", TIMEOUT.as_millis());
        let mut common = vec![
            ("wal_sender_timeout", &timeout[..]),
            ("wal_receiver_timeout", &timeout),
            ("logical_decoding_work_mem", "64kB"),
            ("max_wal_senders", "40"),
            ("max_worker_processes", "40"),
            ("max_logical_replication_workers", "36"),
            ("max_prepared_transactions", "20"),
        ];
        if major() >= 18 {
            common.push(("max_active_replication_origins", "50"));
        }
        let (publisher, subscriber) = (Cluster::with(&common), Cluster::with(&common));
        let (from, to) = (publisher.connect(), subscriber.connect());
        let columns =
            "part int, batch int, body text, written timestamptz DEFAULT clock_timestamp()";
        from.exec(&format!(
            "CREATE EXTENSION walgate; CREATE TABLE t ({columns}) PARTITION BY LIST (part)"
        ));
        to.exec(&format!(
            "CREATE TABLE t ({columns}, applied timestamptz DEFAULT clock_timestamp())
             PARTITION BY LIST (part)"
        ));
        let mut subscriptions = vec![];
        for (n, settings) in settings.iter().enumerate() {
            let partition = format!("CREATE TABLE t{n} PARTITION OF t FOR VALUES IN ({n})");
            subscriber.exec(&partition);
            from.exec(&format!(
                "{partition}; INSERT INTO t VALUES ({n}, 0); CREATE PUBLICATION p{n} FOR TABLE t{n}"
            ));
            from.create_slot(&format!("s{n}"));
            if let Some(delay) = delay {
                from.exec(&format!("SELECT walgate.configure('s{n}', 'delay', '{delay}')"));
            }
            let with = format!("create_slot = false, slot_name = 's{n}', {settings}");
            subscriptions.push(subscriber.subscribe(
                &format!("s{n}"),
                &publisher,
                &format!("p{n}"),
                &with,
            ));
        }
        subscriptions.iter().for_each(|subscription| subscription.wait_for_copy());
        Self { publisher, subscriber, count: settings.len() }
    }

    /// The statement that writes `rows` rows for each subscription.
    fn insert(&self, batch: usize, rows: usize) -> String {
        format!(
            "INSERT INTO t SELECT part, {batch}, repeat('x', 1500)
             FROM generate_series(0, {} - 1) part, generate_series(1, {rows})",
            self.count
        )
    }

    fn set_delay(&self, delay: &str) {
        let sql =
            format!("SELECT walgate.configure(slot_name, 'delay', '{delay}') FROM walgate.slots");
        self.publisher.exec(&sql);
    }

    /// Waits until each subscription has this many rows of each batch, and no others.
    #[track_caller]
    fn expect_batches(&self, sizes: &[usize]) {
        let expected: Vec<_> = sizes.iter().map(|size| (size * self.count).to_string()).collect();
        let query = "SELECT count(*) FROM t GROUP BY batch ORDER BY batch";
        wait_for_rows(&self.subscriber, query, &expected.join(" "));
    }

    fn readers(&self) -> Vec<String> {
        self.publisher
            .connect()
            .column("SELECT active_pid FROM pg_replication_slots ORDER BY slot_name")
    }

    /// A subscription reconnects once after its copy, to begin two-phase decoding.
    fn settle(&self) {
        self.publisher.exec("CREATE TABLE settled ()");
        let pending =
            "SELECT count(*) FROM pg_subscription s WHERE to_jsonb(s)->>'subtwophasestate' = 'p'";
        wait_for_rows(&self.subscriber, pending, "0");
        wait_for_readers(&self.publisher);
    }
}

#[test]
fn every_kind_of_subscription_lags_through_timeouts_and_crashes() {
    let replicas = Replicas::start(&every_combination(), Some("10ms"));
    let Replicas { publisher, subscriber, count } = &replicas;
    replicas.settle();
    replicas.set_delay("1 hour");
    publisher.exec(&replicas.insert(1, LARGE));
    publisher.exec(&format!("BEGIN; {}; PREPARE TRANSACTION 'g'", replicas.insert(2, 1)));
    publisher.exec("COMMIT PREPARED 'g'");

    wait_for_holds(publisher, *count);
    let readers = replicas.readers();
    sleep(TIMEOUT + Duration::from_secs(1));
    assert_eq!(replicas.readers(), readers, "a connection timed out");

    subscriber.crash();
    publisher.connect().wait_until(&format!(
        "SELECT count(active_pid) = {count} FROM pg_replication_slots WHERE active_pid NOT IN ({})",
        readers.join(", ")
    ));
    wait_for_holds(publisher, *count);
    publisher.crash();
    wait_for_holds(publisher, *count);
    replicas.expect_batches(&[1]);
    assert_eq!(subscriber.value("SELECT count(*) FROM pg_prepared_xacts"), "0");

    let readers = replicas.readers();
    replicas.set_delay("1s");
    replicas.expect_batches(&[1, LARGE, 1]);
    publisher.exec(&replicas.insert(3, LARGE));
    replicas.expect_batches(&[1, LARGE, 1, LARGE]);
    let early = "SELECT count(*) FROM t WHERE batch > 0 AND applied < written + '1s'";
    assert_eq!(subscriber.value(early), "0");
    assert_eq!(replicas.readers(), readers, "the new delay took a reconnect");
}

#[test]
fn a_delay_added_during_a_streamed_transaction_holds_it() {
    let mut settings = every_combination();
    settings.retain(|with| !with.contains("streaming = off") && with.contains("binary = off"));
    let replicas = Replicas::start(&settings, None);
    let Replicas { publisher, subscriber, count } = &replicas;
    replicas.settle();

    let writer = publisher.connect();
    writer.exec(&format!("BEGIN; {}", replicas.insert(1, 2 * LARGE)));
    // The WAL of an open transaction is decoded once something flushes it.
    publisher.exec("CREATE TABLE flushed ()");
    let streaming = "SELECT count(*) FROM pg_stat_replication_slots WHERE stream_count > 0";
    wait_for_rows(publisher, streaming, &count.to_string());
    replicas.set_delay("1 hour");
    let xid = writer.value("SELECT pg_current_xact_id()::xid; COMMIT");

    publisher.wait_for_log(&format!("was gated while transaction {xid} was being streamed"));
    wait_for_holds(publisher, *count);
    replicas.expect_batches(&[1]);
    // No worker sits on the half-applied transaction with its locks.
    subscriber.exec("BEGIN; SET LOCAL lock_timeout = '30s'; LOCK t; COMMIT");
    replicas.set_delay("10ms");
    replicas.expect_batches(&[1, 2 * LARGE]);
}

#[test]
fn an_added_table_is_copied_at_once_and_then_lags_with_the_rest() {
    let (shop, replica) = (Cluster::with(&pair::settings()), Cluster::start());
    let guide = Guide::new(pair::PAGE, &[("shop", &shop), ("replica", &replica)]);
    let copied = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate IN ('s', 'r')";
    let ids =
        "SELECT 'order' || id FROM orders UNION ALL SELECT 'refund' || id FROM refunds ORDER BY 1";

    guide.run("Set it up");
    wait_for_rows(&replica, copied, "1");
    let held = shop.connect().transaction("INSERT INTO orders VALUES (2, 1)");
    wait_for_holds(&shop, 1);
    assert!(guide.run("The gate").trim_start().starts_with(&format!("{held}|delay|")));

    // Changes from before the copy are in it, and must not be applied again.
    replica.exec("CREATE TABLE notes (id int)");
    shop.psql("CREATE TABLE notes (id int); ALTER PUBLICATION shop ADD TABLE notes; INSERT INTO notes VALUES (1);");
    replica.exec("CREATE TABLE refunds (id int PRIMARY KEY)");
    shop.psql("CREATE TABLE refunds (id int PRIMARY KEY); INSERT INTO refunds VALUES (1); ALTER PUBLICATION shop ADD TABLE refunds;");
    replica.exec("ALTER SUBSCRIPTION delayed REFRESH PUBLICATION");
    wait_for_rows(&replica, copied, "3");
    shop.exec("INSERT INTO refunds VALUES (2); INSERT INTO notes VALUES (2)");
    wait_for_holds(&shop, 1);
    assert_eq!(replica.connect().column(ids), ["order1", "refund1"]);

    shop.exec("SELECT walgate.configure('delayed', 'delay', '1s')");
    wait_for_rows(&replica, ids, "order1 order2 refund1 refund2");
    assert_eq!(replica.connect().column("TABLE notes ORDER BY id"), ["1", "2"]);
    Guide::new(include_str!("../../../../docs/operations.md"), &[("shop", &shop)])
        .run("Size the WAL");
    shop.connect()
        .wait_until("SELECT safe_wal_size > 0 FROM walgate.slots WHERE slot_name = 'delayed'");
}
