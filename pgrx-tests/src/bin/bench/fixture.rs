//! A cluster whose WAL ends with one workload, which can be decoded any number of times.

use std::fs::{self, File};

use walgate_tests::{Cluster, Lsn, Session};

pub struct Workload {
    pub name: &'static str,
    pub sql: &'static str,
    /// Whether it is one of the five on which the targets are set.
    pub standard: bool,
}

macro_rules! workload {
    ($name:literal, $standard:literal) => {
        Workload {
            name: $name,
            sql: include_str!(concat!("../../../../bench/workloads/", $name, ".sql")),
            standard: $standard,
        }
    };
}

pub const ORDERS: Workload = workload!("orders", true);

pub const WORKLOADS: &[Workload] = &[
    workload!("narrow", true),
    ORDERS,
    workload!("wide", true),
    workload!("oltp", true),
    workload!("documents", true),
    workload!("assorted", false),
];

/// The slot that stays at the start of the workload.
pub const START_SLOT: &str = "start";

/// One cluster each, because a walsender with nothing to send reads on to the end of the WAL.
pub struct Fixture {
    pub session: Session,
    pub cluster: Cluster,
    pub end: Lsn,
}

impl Fixture {
    /// Runs `setup`, which is not decoded, and then `workload`. Both may call `scaled(count)`.
    pub fn build(scale: f64, setup: &str, workload: &str) -> Self {
        let cluster = start_cluster();
        let session = cluster.connect();
        session.exec(&format!(
            "CREATE FUNCTION scaled(count int) RETURNS int RETURN ceil(count * {scale})"
        ));
        cluster.psql(setup);
        session.create_slot_with(START_SLOT, "pgoutput");
        cluster.psql(workload);
        session.exec("CHECKPOINT");
        // Otherwise the kernel writes the files out in the middle of some run.
        for segment in fs::read_dir(cluster.data_dir().join("pg_wal")).unwrap() {
            File::open(segment.unwrap().path()).unwrap().sync_data().unwrap();
        }
        Self { end: session.flush_lsn(), session, cluster }
    }

    /// Makes a slot for `plugin` that stands at the start of the workload.
    pub fn copy_slot(&self, slot: &str, plugin: &str) {
        self.session.exec(&format!(
            "SELECT pg_copy_logical_replication_slot('{START_SLOT}', '{slot}', false, '{plugin}')"
        ));
    }

    /// Lends such a slot.
    pub fn with_slot<T>(&self, plugin: &str, read: impl FnOnce(&str) -> T) -> T {
        self.copy_slot("copy", plugin);
        let result = read("copy");
        self.session.drop_slot("copy");
        result
    }
}

pub fn start_cluster() -> Cluster {
    let cluster = Cluster::builder()
        .tcp()
        .set("shared_preload_libraries", "bench_usage")
        .set("max_wal_size", "20GB")
        .set("checkpoint_timeout", "1d")
        .set("wal_sender_timeout", "1h")
        .start();
    let allowed = "SELECT setting FROM pg_settings WHERE name = 'output_plugin_libraries'";
    if let [plugins] = &cluster.connect().column(allowed)[..] {
        cluster.set("output_plugin_libraries", &format!("{plugins}, bench_floor"));
    }
    cluster.exec("CREATE PUBLICATION everything FOR ALL TABLES");
    cluster
}
