//! Real clients, unmodified, on walgate and on wal2json. `make test-clients` fetches and runs them.

#[path = "../suite/wal2json/alias.rs"]
mod alias;
mod consumer;
mod debezium;
mod mirror;
mod node;
mod orms;
mod pgcopydb;
mod prometheus;
mod tap;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::killpg;
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use walgate_tests::{Cluster, Database, Signal, wait_for};

const SCHEMA: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, customer text, total numeric(8, 2), paid bool,
                         placed timestamptz, tags text[], details jsonb);
    CREATE TABLE notes (id int PRIMARY KEY, note text);";

/// No value has an apostrophe or a line break: pgcopydb 0.10 fails on those with any plugin.
const CHANGES: &str = r#"
    INSERT INTO orders
    SELECT n, 'Zoë "' || n || '"', n * 1.25, n % 2 = 0,
           '2027-01-15 09:00+01'::timestamptz + n * interval '1.5 s',
           ARRAY['a b', n::text], jsonb_build_object('n', n)
    FROM generate_series(1, 200) n;
    BEGIN;
    UPDATE orders SET total = total + 1, customer = NULL WHERE id % 10 = 0;
    INSERT INTO notes VALUES (1, 'between');
    DELETE FROM orders WHERE id > 190;
    COMMIT;
    UPDATE orders SET id = 1000 WHERE id = 1;
    INSERT INTO notes VALUES (2, 'the end');"#;

/// A cluster with the changes waiting in a slot of each plugin, named after it.
fn changes_in_both_slots() -> Cluster {
    let cluster = Cluster::builder().tcp().start();
    cluster.psql(SCHEMA);
    for plugin in ["walgate", "wal2json"] {
        cluster.connect().create_slot_with(plugin, plugin);
    }
    cluster.psql(CHANGES);
    cluster
}

/// A file that `make test-clients` has installed.
fn installed(path: &str) -> PathBuf {
    let folder = std::env::var_os("WALGATE_CLIENTS");
    Path::new(&folder.expect("WALGATE_CLIENTS is not set: use `make test-clients`")).join(path)
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Any program, with the database in its `PG*` variables.
fn connected(program: impl AsRef<Path>, database: &Database) -> Command {
    let mut command = Command::new(program.as_ref());
    for (name, value) in database.client("psql").get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// A client's process. It is killed on drop, with any that it has started.
struct Client {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Client {
    fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.stdin(Stdio::null()).process_group(0).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), stdout, stderr }
    }

    /// Waits for success, and returns the standard output.
    #[track_caller]
    fn finish(mut self) -> String {
        let status = wait_for("the client to exit", || self.child.try_wait().unwrap());
        assert!(status.success(), "the client ended with {status}");
        fs::read_to_string(&self.stdout).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL).unwrap();
            self.child.wait().unwrap();
        }
        if std::thread::panicking() {
            eprintln!("{}", String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()));
        }
    }
}
