//! A running server in a temporary folder.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::net::TcpListener;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use tempfile::TempDir;

use crate::server::{give_to_server, has_plugin_allowlist, postmaster, run, send_signal, template};
use crate::{Database, Signal, bindir, identifier, literal, server_program, wait_until};

const DEFAULTS: &[(&str, &str)] = &[
    ("wal_level", "logical"),
    ("fsync", "off"),
    ("shared_buffers", "16MB"),
    ("autovacuum", "off"),
    ("jit", "off"),
    ("max_connections", "50"),
    ("max_wal_senders", "20"),
    ("max_replication_slots", "50"),
    ("max_prepared_transactions", "10"),
    ("max_worker_processes", "16"),
    ("max_logical_replication_workers", "10"),
    ("wal_retrieve_retry_interval", "200ms"),
    ("timezone", "UTC"),
    ("listen_addresses", ""),
];

/// What the log says when a server process has died.
const CRASH_MARKS: &[&str] = &["was terminated by signal", "PANIC:", "TRAP:", "VALGRINDERROR"];

/// How many lines of the log a failed test prints.
const LOG_EXCERPT: usize = 40;

/// The shutdown modes of `pg_ctl stop`.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Smart,
    Fast,
    Immediate,
}

/// The settings of a cluster that is yet to start.
#[derive(Default)]
pub struct ClusterBuilder {
    settings: Vec<(String, String)>,
    tcp: bool,
    bindir: Option<PathBuf>,
}

impl ClusterBuilder {
    /// Adds a line to `postgresql.conf`.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Also listens on a free port of 127.0.0.1.
    pub fn tcp(mut self) -> Self {
        self.tcp = true;
        self
    }

    /// Runs another staged server than the one under test.
    pub fn programs(mut self, bindir: Option<PathBuf>) -> Self {
        self.bindir = bindir;
        self
    }

    pub fn start(mut self) -> Cluster {
        let mut cluster = Cluster::without_data();
        cluster.bindir = self.bindir.take().unwrap_or_else(bindir);
        let template = template(&cluster.bindir);
        run(Command::new("cp").arg("-a").arg(&template).arg(cluster.data_dir()));
        for (name, value) in DEFAULTS {
            cluster.configure(name, value);
        }
        for setting in std::env::var("WALGATE_SETTINGS").unwrap_or_default().split_whitespace() {
            let (name, value) = setting.split_once('=').expect("WALGATE_SETTINGS takes name=value");
            cluster.configure(name, value);
        }
        if has_plugin_allowlist(&template) {
            let plugins = "pgoutput, test_decoding, walgate, wal2json";
            cluster.configure("output_plugin_libraries", plugins);
        }
        self.launch(cluster)
    }

    /// Starts a streaming standby from a base backup, with the primary's settings and then these.
    pub fn start_standby_of(self, primary: &Cluster) -> Cluster {
        let cluster = Cluster::without_data();
        let spaces = "SELECT spcname FROM pg_tablespace WHERE spcname !~ '^pg_'";
        let moved = primary.connect().column(spaces).into_iter().map(|name| {
            format!(
                "-T{}={}",
                primary.dir().join(&name).display(),
                cluster.dir().join(&name).display()
            )
        });
        run(server_program("pg_basebackup")
            .args(moved)
            .args(["-d", &primary.conninfo(), "-R", "-c", "fast", "--no-sync", "-D"])
            .arg(cluster.data_dir()));
        cluster.configure("listen_addresses", "");
        cluster.configure("hot_standby_feedback", "on");
        self.launch(cluster)
    }

    fn launch(self, mut cluster: Cluster) -> Cluster {
        if self.tcp {
            let probe = TcpListener::bind("127.0.0.1:0").unwrap();
            cluster.postgres.port = probe.local_addr().unwrap().port();
            cluster.configure("listen_addresses", "127.0.0.1");
        }
        cluster.configure("port", &cluster.port().to_string());
        cluster.configure("unix_socket_directories", cluster.dir().to_str().unwrap());
        for (name, value) in &self.settings {
            cluster.configure(name, value);
        }
        cluster.start_again();
        cluster
    }
}

/// A server that is stopped and removed on drop. It dereferences to its `postgres` database.
///
/// Dropping it fails the test if a server process crashed.
pub struct Cluster {
    dir: TempDir,
    bindir: PathBuf,
    postgres: Database,
    postmaster: Mutex<Option<Child>>,
    environment: Vec<(&'static str, PathBuf)>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Starts a cluster with extra settings.
    pub fn with(settings: &[(&str, &str)]) -> Self {
        let add = |builder: ClusterBuilder, (name, value): &(&str, &str)| builder.set(name, value);
        settings.iter().fold(Self::builder(), add).start()
    }

    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    fn without_data() -> Self {
        let dir = TempDir::with_prefix("pg").unwrap();
        give_to_server(dir.path());
        let postgres = Database {
            socket_dir: dir.path().into(),
            port: 5432,
            name: "postgres".into(),
            user: "postgres".into(),
        };
        Self { dir, bindir: bindir(), postgres, postmaster: Mutex::new(None), environment: vec![] }
    }

    /// Holds the socket, the log and the data directory, and has room for a test's own files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    pub fn create_database(&self, name: &str) -> Database {
        self.create_encoded_database(name, "UTF8")
    }

    pub fn create_encoded_database(&self, name: &str, encoding: &str) -> Database {
        self.exec(&format!(
            "CREATE DATABASE {} TEMPLATE template0 ENCODING {}",
            identifier(name),
            literal(encoding)
        ));
        self.database(name)
    }

    pub fn database(&self, name: &str) -> Database {
        Database { name: name.into(), ..self.postgres.clone() }
    }

    /// Appends to `postgresql.conf`, for the next start or reload.
    pub fn configure(&self, name: &str, value: &str) {
        let path = self.data_dir().join("postgresql.conf");
        let mut file = OpenOptions::new().append(true).open(path).unwrap();
        writeln!(file, "{name} = '{}'", value.replace('\'', "''")).unwrap();
    }

    /// Reloads the configuration, and waits until the postmaster has read it.
    pub fn reload(&self) {
        let loaded = "SELECT pg_conf_load_time()";
        let before = self.value(loaded);
        self.signal(Signal::SIGHUP);
        wait_until("the reload", || self.value(loaded) != before);
    }

    /// Changes a setting of the running server.
    pub fn set(&self, name: &str, value: &str) {
        self.configure(name, value);
        self.reload();
    }

    /// Starts a stopped server, and waits until it takes connections.
    pub fn start_again(&self) {
        let log = File::options().create(true).append(true).open(self.dir().join("log")).unwrap();
        let child = postmaster(&self.bindir)
            .arg("-D")
            .arg(self.data_dir())
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        let previous = self.postmaster.lock().unwrap().replace(child.unwrap());
        assert!(previous.is_none(), "the server was already running");
        wait_until("the server to start", || {
            assert!(self.is_running(), "the server did not start");
            let state = fs::read_to_string(self.data_dir().join("postmaster.pid"));
            state.is_ok_and(|state| state.contains("\nready")) && self.try_connect().is_ok()
        });
    }

    pub fn is_running(&self) -> bool {
        let mut postmaster = self.postmaster.lock().unwrap();
        postmaster.take_if(|child| child.try_wait().unwrap().is_some());
        postmaster.is_some()
    }

    /// Asks for a shutdown as `pg_ctl stop` does, and waits for it.
    pub fn stop(&self, mode: Stop) {
        self.signal(match mode {
            Stop::Smart => Signal::SIGTERM,
            Stop::Fast => Signal::SIGINT,
            Stop::Immediate => Signal::SIGQUIT,
        });
        wait_until("the server to stop", || !self.is_running());
    }

    pub fn restart(&self) {
        self.stop(Stop::Fast);
        self.start_again();
    }

    /// Restarts with an environment variable that names a file or folder.
    pub fn restart_with(&mut self, variable: &'static str, path: PathBuf) {
        self.environment.push((variable, path));
        self.restart();
    }

    /// Stops without a checkpoint, and starts again through crash recovery.
    pub fn crash(&self) {
        self.stop(Stop::Immediate);
        self.start_again();
    }

    pub fn standby(&self) -> Cluster {
        Self::builder().start_standby_of(self)
    }

    /// Waits until this standby has replayed all that `primary` has flushed.
    pub fn catch_up_with(&self, primary: &Cluster) {
        let lsn = primary.connect().flush_lsn();
        self.connect().wait_until(&format!("SELECT pg_last_wal_replay_lsn() >= '{lsn}'"));
    }

    pub fn promote(&self) {
        assert_eq!(self.value("SELECT pg_promote()"), "t");
    }

    /// Restarts as a standby of nothing and is promoted, which starts a timeline and keeps the slots.
    pub fn restart_and_promote(&self) {
        self.stop(Stop::Fast);
        let signal = self.data_dir().join("standby.signal");
        File::create(&signal).unwrap();
        give_to_server(&signal);
        self.start_again();
        self.promote();
    }

    /// Creates a tablespace in a folder beside the data directory.
    pub fn create_tablespace(&self, name: &str) {
        let folder = self.dir().join(name);
        fs::create_dir(&folder).unwrap();
        give_to_server(&folder);
        self.exec(&format!("CREATE TABLESPACE {name} LOCATION '{}'", folder.display()));
    }

    /// The server's log so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    fn signal(&self, signal: Signal) {
        let pid = self.postmaster.lock().unwrap().as_ref().map(Child::id);
        send_signal(pid.expect("the server is not running"), signal);
    }
}

impl Deref for Cluster {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.postgres
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.is_running() {
            self.stop(Stop::Immediate);
        }
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        // An immediate shutdown signals the archiver's command too.
        let crash = lines.iter().position(|line| {
            CRASH_MARKS.iter().any(|mark| line.contains(mark)) && !line.contains("archive command")
        });
        if crash.is_some() || std::thread::panicking() {
            let (part, start) = match crash {
                Some(line) => ("the crash in", line.saturating_sub(5)),
                None => ("end of", lines.len().saturating_sub(LOG_EXCERPT)),
            };
            eprintln!("--- {part} the server's log");
            for line in lines[start..].iter().take(LOG_EXCERPT) {
                eprintln!("{line:.400}");
            }
        }
        assert!(crash.is_none() || std::thread::panicking(), "a server process crashed");
    }
}
