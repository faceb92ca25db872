//! Where to connect: one database of a cluster, as one role.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::{Report, Session, program};

#[derive(Clone, Debug)]
pub struct Database {
    pub(crate) socket_dir: PathBuf,
    pub(crate) port: u16,
    pub(crate) name: String,
    pub(crate) user: String,
}

impl Database {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn socket_dir(&self) -> &Path {
        &self.socket_dir
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The same database, as another role.
    pub fn as_user(&self, user: &str) -> Self {
        Self { user: user.into(), ..self.clone() }
    }

    /// A libpq connection string for the Unix socket.
    pub fn conninfo(&self) -> String {
        let Self { socket_dir, port, name, user } = self;
        format!("host={} port={port} dbname={name} user={user}", socket_dir.display())
    }

    #[track_caller]
    pub fn connect(&self) -> Session {
        self.try_connect().expect("cannot connect")
    }

    pub fn try_connect(&self) -> Result<Session, postgres::Error> {
        let mut config = postgres::Config::new();
        config.host_path(&self.socket_dir).port(self.port);
        config.dbname(&self.name).user(&self.user);
        Session::open(config)
    }

    /// [`Session::exec`] on a new connection.
    #[track_caller]
    pub fn exec(&self, sql: &str) {
        self.connect().exec(sql);
    }

    /// [`Session::value`] on a new connection.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.connect().value(sql)
    }

    /// [`Session::error`] on a new connection.
    #[track_caller]
    pub fn error(&self, sql: &str) -> Report {
        self.connect().error(sql)
    }

    /// A client program such as `psql` or `pgbench`, pointed at this database.
    pub fn client(&self, name: &str) -> Command {
        let mut command = program(name);
        command
            .env("PGHOST", &self.socket_dir)
            .env("PGPORT", self.port.to_string())
            .env("PGDATABASE", &self.name)
            .env("PGUSER", &self.user);
        command
    }

    /// Runs a script with psql, one statement at a time, up to its first error.
    pub fn try_psql(&self, script: impl AsRef<[u8]>) -> Output {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(script.as_ref()).unwrap();
        input.rewind().unwrap();
        let mut psql = self.client("psql");
        psql.env("PGCLIENTENCODING", "UTF8");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1"]).stdin(input).output().unwrap()
    }

    /// Runs a script that must succeed, and returns its unaligned output.
    #[track_caller]
    pub fn psql(&self, script: impl AsRef<[u8]>) -> String {
        let output = self.try_psql(script);
        assert!(output.status.success(), "psql: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}
