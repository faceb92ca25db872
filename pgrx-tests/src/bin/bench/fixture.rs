//! A cluster whose WAL ends with one workload, which can be decoded any number of times.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::time::Instant;

use walgate_tests::{Cluster, Lsn, Session, server_program};

pub struct Workload {
    pub name: &'static str,
    pub sql: &'static str,
    /// Whether it is one of the five that a mean is taken over.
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
    last_commit: OnceCell<Lsn>,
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
        Self { end: session.flush_lsn(), last_commit: OnceCell::new(), session, cluster }
    }

    /// The position of the last record, at which a client that is not told of keepalives must stop.
    pub fn last_commit(&self) -> Lsn {
        const QUERY: &str = "SELECT max(lsn) FROM pg_logical_slot_peek_changes('last', NULL, NULL)";
        *self.last_commit.get_or_init(|| {
            self.copy_slot("last", "walgate");
            let last = self.session.value(QUERY).parse().unwrap();
            self.session.drop_slot("last");
            last
        })
    }

    pub fn wal_megabytes(&self) -> f64 {
        (self.end.0 - self.session.confirmed_lsn(START_SLOT).0) as f64 / f64::from(1 << 20)
    }

    /// The seconds that `pg_waldump --stats` takes to read the workload.
    pub fn time_waldump(&self) -> f64 {
        let Self { cluster, session, end, .. } = self;
        let start = session.confirmed_lsn(START_SLOT);
        let mut dump = server_program("pg_waldump");
        dump.args(["--stats", "-s", &start.to_string(), "-e", &end.to_string(), "-p"])
            .arg(cluster.data_dir().join("pg_wal"));
        // With no file named, it reads the segment size from any, which may be one that is still empty.
        dump.args(
            [&start, end].map(|lsn| session.value(&format!("SELECT pg_walfile_name('{lsn}')"))),
        );
        let began = Instant::now();
        let output = dump.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        began.elapsed().as_secs_f64()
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
