//! The two databases, and the servers that they are on.

use std::cell::RefCell;
use std::thread;

use crate::{Cluster, Database, Dump, Report, Session, Stop, integrity, major};

pub(super) const SCHEMA: &str = include_str!("schema.sql");

/// A dump shows neither OIDs nor most dependencies. `{limit}` is above the OIDs that the twins share.
const DEPENDENCIES: &str = "
    SELECT concat_ws(' ', CASE WHEN objid < {limit} THEN objid END,
                     pg_describe_object(classid, objid, objsubid), deptype,
                     pg_describe_object(refclassid, refobjid, refobjsubid))
    FROM (SELECT classid, objid, objsubid, deptype, refclassid, refobjid, refobjsubid
          FROM pg_depend WHERE objid >= 16384
          UNION ALL
          SELECT classid, objid, objsubid, deptype, refclassid, refobjid, 0
          FROM pg_shdepend JOIN pg_database d ON d.oid = dbid WHERE datname = current_database()) d";

/// It prints the SQL of the present accident if it is dropped by a failing test.
pub struct Twins {
    pub victim: Session,
    pub twin: Session,
    pub standby: Option<Cluster>,
    pub cluster: Cluster,
    /// Objects with a lower OID are the same in both databases.
    oid_limit: u32,
    log: RefCell<Vec<String>>,
}

impl Twins {
    pub fn new(cluster: Cluster) -> Self {
        cluster.exec(
            "CREATE ROLE app SUPERUSER; CREATE ROLE clerk; CREATE EXTENSION walgate;
             ALTER DATABASE template0 ALLOW_CONNECTIONS true",
        );
        let twin = cluster.create_database("twin");
        twin.exec(integrity::INSTALL);
        twin.exec("CREATE SCHEMA aside; CREATE EXTENSION walgate");
        twin.exec(&format!("SET ROLE app; {SCHEMA}"));
        let oid_limit = copy_twin(&cluster);
        Self {
            victim: cluster.database("victim").connect(),
            twin: twin.connect(),
            standby: None,
            cluster,
            oid_limit,
            log: RefCell::default(),
        }
    }

    /// Replaces a victim that has not been rescued.
    pub fn copy_again(&mut self) {
        self.standby = None;
        self.victim = self.cluster.connect();
        self.twin = self.cluster.connect();
        self.twin.exec("SET walgate.allow_drop_database = on");
        self.twin.exec("DROP DATABASE victim (FORCE)");
        self.oid_limit = copy_twin(&self.cluster);
        self.reconnect();
    }

    pub fn victim_database(&self) -> Database {
        self.cluster.database("victim")
    }

    pub fn note(&self, text: &str) {
        self.log.borrow_mut().push(format!("-- {text}"));
    }

    pub(super) fn record(&self, sql: &str) {
        self.log.borrow_mut().push(format!("{sql};"));
    }

    /// The SQL that the victim has run since the last call.
    pub fn take_log(&self) -> String {
        self.log.take().join("\n")
    }

    #[track_caller]
    pub fn exec(&self, sql: &str) {
        self.record(sql);
        self.victim.exec(sql);
    }

    /// Runs a statement on the victim, and says whether the server took it.
    pub(super) fn attempt(&self, sql: &str) -> bool {
        let outcome = self.victim.try_rows(sql).inspect_err(|error| assert_rejection(sql, error));
        if outcome.is_ok() {
            self.record(sql);
        }
        outcome.is_ok()
    }

    /// The victim's dump.
    pub fn dump(&self) -> Result<Dump, String> {
        dump(&self.victim_database(), self.oid_limit)
    }

    /// Says how the victim differs from its twin, if it does.
    pub fn compare(&self) -> Result<(), String> {
        let twin = self.cluster.database("twin");
        let limit = self.oid_limit;
        thread::scope(|threads| {
            let expected = threads.spawn(|| probed_dump(&twin, limit).unwrap());
            let found = probed_dump(&self.victim_database(), limit)?;
            expected.join().unwrap().compare(&found)
        })
    }

    pub fn reconnect(&mut self) {
        self.victim = self.victim_database().connect();
        self.twin = self.cluster.database("twin").connect();
    }

    pub fn crash(&mut self) {
        self.note("a crash");
        self.flush();
        self.cluster.crash();
        self.reconnect();
    }

    /// Starts a standby, which the next promotion goes to.
    pub fn start_standby(&mut self) {
        let standby = self.cluster.standby();
        standby
            .connect()
            .wait_until("SELECT bool_and(reaches_back IS NOT NULL) FROM walgate.protection");
        self.standby = Some(standby);
    }

    pub fn promote(&mut self) {
        if let Some(standby) = self.standby.take() {
            self.note("a failover");
            self.flush();
            standby.catch_up_with(&self.cluster);
            self.cluster.stop(Stop::Immediate);
            standby.promote();
            self.cluster = standby;
        } else {
            self.note("a restart as a standby, and a promotion");
            self.cluster.restart_and_promote();
        }
        self.reconnect();
    }

    /// The server itself leaves the files of an aborted transaction behind if a crash loses the abort.
    fn flush(&self) {
        self.cluster.exec("SELECT pg_logical_emit_message(true, 'flush', '')");
    }

    pub fn freeze_all_databases(&self) {
        self.note("VACUUM FREEZE of every database");
        for name in self.twin.column("SELECT datname FROM pg_database") {
            self.cluster.database(&name).exec("VACUUM FREEZE");
        }
    }
}

impl Drop for Twins {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the generated SQL\n{}", self.take_log());
        }
    }
}

/// A lost connection, a syntax error or an internal error is a fault, and not a rejection.
pub(super) fn assert_rejection(sql: &str, error: &Report) {
    let is_fault = error.code.is_empty() || error.code.starts_with("XX") || error.code == "42601";
    assert!(!is_fault, "{sql}\n{error:#?}");
}

/// Returns an OID that is above all of those that it copied.
fn copy_twin(cluster: &Cluster) -> u32 {
    let strategy = if major() >= 15 { "STRATEGY file_copy" } else { "" };
    cluster.exec(&format!("CREATE DATABASE victim TEMPLATE twin {strategy}"));
    cluster.value("SELECT oid FROM pg_database WHERE datname = 'victim'").parse().unwrap()
}

fn dump(database: &Database, oid_limit: u32) -> Result<Dump, String> {
    let mut dump = Dump::try_of(database, &[])?;
    add_rows(&mut dump, database, &DEPENDENCIES.replace("{limit}", &oid_limit.to_string()))?;
    Ok(dump)
}

/// The probes need the whole schema.
fn probed_dump(database: &Database, oid_limit: u32) -> Result<Dump, String> {
    let mut dump = dump(database, oid_limit)?;
    add_rows(&mut dump, database, include_str!("probes.sql"))?;
    Ok(dump)
}

fn add_rows(dump: &mut Dump, database: &Database, queries: &str) -> Result<(), String> {
    let rows = database.connect().try_rows(queries).map_err(|error| format!("{error:?}"))?;
    for value in rows.iter().flatten().flatten() {
        dump.add("query", value);
    }
    Ok(())
}
