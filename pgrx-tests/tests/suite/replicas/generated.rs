//! Generated migrations and writes, with crashes, promotions and failovers, on a replica that is run by the guide.

use std::cell::OnceCell;

use walgate_tests::migrations::Generator;
use walgate_tests::{Cluster, Database, Dump, Stop, literal, seeded, wait_until};

use super::{pair, switching};
use crate::runbook::blocks_of;

const MIGRATIONS: usize = 20;

/// The guide has other steps for the first, and forbids the second.
const LEFT_OUT: [&str; 2] = ["add a column with a volatile default", "set logged or unlogged"];

const PREPARE: &str = "
    ALTER TABLE keyless REPLICA IDENTITY FULL; ALTER TABLE half_0 REPLICA IDENTITY FULL;
    CREATE EXTENSION walgate; CREATE PUBLICATION shop FOR ALL TABLES;
    SELECT pg_create_logical_replication_slot('delayed', 'walgate');";

const ONLY_CONTENTS: &[&str] = &["--no-publications", "--no-subscriptions"];

/// The block with `sql` in place of the guide's own migration.
fn with_migration(block: &str, sql: &str) -> String {
    let (before, _) = block.split_once("ALTER TABLE orders").unwrap();
    let (_, after) = block.split_once("COMMIT;").unwrap();
    format!("{}{sql};\nCOMMIT;{after}", before.replace("LOCK orders;", ""))
}

fn restore(from: &Database, into: &Database) {
    let dump = from.client("pg_dump").args(ONLY_CONTENTS).output().unwrap();
    assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
    into.psql(dump.stdout);
}

/// A standby that has a copy of the slot, and all the WAL that this needs.
fn standby_of(shop: &Cluster) -> Cluster {
    let db = shop.connect();
    db.exec("SELECT pg_create_physical_replication_slot('standby', true)");
    let settings =
        Cluster::builder().set("primary_slot_name", "standby").set("wal_keep_size", "1GB");
    let standby = settings.start_standby_of(shop);
    let start = standby.value("SELECT redo_lsn FROM pg_control_checkpoint()");
    let has_moved = format!(
        "SELECT restart_lsn >= '{start}' FROM pg_replication_slots WHERE slot_name = 'delayed'"
    );
    wait_until("the slot to pass the backup", || {
        db.exec("CHECKPOINT");
        db.value(&has_moved) == "t"
    });
    switching::copy_slot(shop, &standby);
    standby
}

/// Promotes the standby while the stream is held before a skipped migration, and follows each refusal's hint.
fn fail_over(shop: &Cluster, standby: &Cluster, replica: &Database) {
    let store = shop.value(
        "SELECT string_agg(format('SELECT walgate.configure(%L, %L, %L);', slot_name, name, value), '') FROM walgate.options",
    );
    standby.catch_up_with(shop);
    shop.stop(Stop::Immediate);
    standby.promote();
    let read = "SELECT walgate.get_binary_changes('delayed')";
    assert!(standby.error(read).hint.contains("walgate.configure"));
    standby.exec(&store);
    let hint = standby.error(read).hint;
    standby.exec(hint.split_once("then run ").unwrap().1.split_once(';').unwrap().0);
    replica
        .exec(&format!("ALTER SUBSCRIPTION delayed CONNECTION {}", literal(&standby.conninfo())));
}

#[test]
fn the_servers_end_equal_and_the_replicas_dump_restores() {
    let [migrate, check, follow, release] = blocks_of(pair::PAGE, "Run it")[..] else {
        panic!("the page has changed")
    };
    let mut rng = seeded(27);
    let standbys = [OnceCell::new(), OnceCell::new()];
    let first =
        Cluster::with(&[("shared_preload_libraries", "walgate"), ("wal_writer_delay", "10ms")]);
    let mut shop = &first;
    let mut generator = Generator::new(shop, rng.u64(..), PREPARE);
    let replica = Cluster::start();
    replica.create_tablespace("spare");
    replica.exec("CREATE ROLE app");
    restore(shop, &replica);
    let with = format!("{}, copy_data = false", pair::WITH);
    replica.subscribe("delayed", shop, "shop", &with).catch_up();
    let delay = |shop: &Cluster, delay| {
        shop.exec(&format!("SELECT walgate.configure('delayed', 'delay', '{delay}')"))
    };
    let write = |generator: &mut Generator| {
        generator.accident();
        generator.release_lanes();
    };

    let mut kinds = Generator::kinds_of_migration();
    kinds.retain(|kind| !LEFT_OUT.contains(kind));
    rng.shuffle(&mut kinds);
    // Each run has the migrations that change which tables there are.
    kinds.sort_by_key(|kind| !["create a partition", "drop a table", "detach"].contains(kind));
    let mut done = 0;
    for kind in kinds {
        let standby = (done % 10 == 2).then(|| {
            standbys[done / 10].get_or_init(|| {
                delay(shop, "0");
                standby_of(shop)
            })
        });
        delay(shop, "1 hour");
        // Under a row limit, a transaction is decoded before it is held.
        let limit = if rng.bool() { "1000000" } else { "off" };
        shop.exec(&format!("SELECT walgate.configure('delayed', 'hold-deletes', '{limit}')"));
        write(&mut generator);
        let Some(sql) = generator.propose(kind) else { continue };
        generator.note(&format!("on both servers: {sql}"));
        shop.psql(with_migration(migrate.1, &sql));
        generator.record_step();
        write(&mut generator);
        if let Some(standby) = standby {
            fail_over(shop, standby, &replica);
            shop = standby;
            generator.move_to(shop);
            write(&mut generator);
        }
        match done % 7 {
            1 => generator.interrupt("a promotion", Cluster::restart_and_promote),
            4 => generator.interrupt("a crash", Cluster::crash),
            _ => {}
        }
        delay(shop, "0");
        wait_until("the rows of the old shape", || shop.psql(check.1) == "t\n");
        replica.psql(with_migration(follow.1, &sql));
        shop.psql(release.1);
        done += 1;
        if done == MIGRATIONS {
            break;
        }
    }
    assert_eq!(done, MIGRATIONS);

    delay(shop, "0");
    shop.connect().wait_until("SELECT NOT EXISTS (SELECT FROM walgate.pending('delayed'))");
    let dump = |database| Dump::try_of(database, ONLY_CONTENTS).unwrap().without_sequence_values();
    dump(shop).assert_same(&dump(&replica));
    restore(&replica, &replica.create_database("restored"));
}
