//! The connection to the server. Every query returns its rows as JSON, which are read into structs.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::advice::Advice;
use crate::arguments;
use crate::failure::{Exit, Failure, Result};
use crate::interrupt::{self, Phase};
use crate::libpq::Connection;
use crate::line::Line;
use crate::notices::Notices;
use crate::screen::Screen;

pub type Parameters<'a> = [Option<&'a str>];

/// A role's own settings must not cut a rescue short, or hide its warnings. `search_path` stays, since
/// conditions and the tables' checks rely on it; so the queries name the schema of each function.
/// The last setting makes the server notice that this process has been killed, and release its locks.
const SETTINGS: &str = "
    SELECT pg_catalog.set_config(name, value, false) FROM pg_catalog.pg_settings JOIN (VALUES
        ('statement_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
        ('default_transaction_isolation', 'read committed'), ('client_min_messages', 'notice'), ('jit', 'off'),
        ('client_connection_check_interval', '1s')
    ) AS wanted (name, value) USING (name)";

const SERVER: &str = "
    SELECT pg_catalog.current_database() AS database, pg_catalog.current_setting('TimeZone') AS time_zone,
           pg_catalog.now(), pg_catalog.pg_is_in_recovery() AS is_standby,
           (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'walgate') AS extension";

#[derive(Deserialize, Default)]
pub struct Server {
    pub database: String,
    pub time_zone: String,
    pub now: String,
    pub is_standby: bool,
    /// Its version in this database.
    pub extension: Option<String>,
}

pub struct Session {
    connection: RefCell<Connection>,
    pub notices: Rc<Notices>,
    pub advice: Advice,
    pub server: Server,
}

impl Session {
    pub fn open(flags: &arguments::Connection) -> Result<Self> {
        let advice = Advice::new(flags);
        let notices = Rc::new(Notices::new(advice.clone()));
        let connection = connect(flags, &notices)?;
        interrupt::cancel_with(connection.canceller());
        let mut session =
            Self { connection: connection.into(), notices, advice, server: Server::default() };
        session.execute(SETTINGS)?;
        session.server = session.row(SERVER, &[])?;
        Ok(session)
    }

    pub fn require_extension(&self) -> Result<()> {
        let database = &self.server.database;
        let numbers =
            |version: &str| Vec::from_iter(version.split('.').map(|it| it.parse::<u32>().ok()));
        match &self.server.extension {
            None => Err(Failure::new(
                Exit::Problem,
                format!("database {database} does not have the extension walgate"),
                match self.server.is_standby {
                    true => {
                        "This is a standby. Create the extension on the primary, with CREATE EXTENSION walgate."
                    }
                    false => {
                        "If this is the right database, run `walgate preserve`, which creates it and holds on to the past. If not, give -d."
                    }
                },
            )),
            Some(version) if numbers(version) < numbers(env!("CARGO_PKG_VERSION")) => {
                Err(Failure::new(
                    Exit::Problem,
                    format!(
                        "database {database} has the extension walgate {version}, which is too old"
                    ),
                    "Run `ALTER EXTENSION walgate UPDATE` there.",
                ))
            }
            Some(_) if Screen::errors().is_terminal() => {
                self.execute("SET walgate.progress_interval = '200ms'")
            }
            Some(_) => Ok(()),
        }
    }

    /// Visits the first column of each row, with only one in memory.
    pub fn for_each(
        &self,
        sql: &str,
        parameters: &Parameters,
        mut visit: impl FnMut(String) -> Result<()>,
    ) -> Result<()> {
        let mut connection = self.connection.borrow_mut();
        interrupt::enter(Phase::Statement)?;
        let mut run = || {
            connection.send(sql, parameters)?;
            while let Some(value) = connection.next()? {
                interrupt::enter(Phase::Statement)?;
                visit(value)?;
            }
            Ok(())
        };
        let result = run();
        interrupt::enter(Phase::Idle).and(result)
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.for_each(sql, &[], |_| Ok(()))
    }

    pub fn rows<T: DeserializeOwned>(&self, sql: &str, parameters: &Parameters) -> Result<Vec<T>> {
        let mut rows = vec![];
        let sql = format!("SELECT pg_catalog.to_json(answer) FROM ({sql}) AS answer");
        self.for_each(&sql, parameters, |json| {
            rows.push(serde_json::from_str(&json)?);
            Ok(())
        })?;
        Ok(rows)
    }

    /// For a query that always has one row.
    pub fn row<T: DeserializeOwned>(&self, sql: &str, parameters: &Parameters) -> Result<T> {
        let missing = || <serde_json::Error as serde::de::Error>::custom("it has no row").into();
        self.rows(sql, parameters)?.pop().ok_or_else(missing)
    }

    /// For a change that cannot be rolled back.
    pub fn stop_taking_interrupts(&self) -> Result<()> {
        interrupt::enter(Phase::Committing)
    }

    /// Commits, unless the user has interrupted before that. It is a command's last change.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute("BEGIN")?;
        let result = work()?;
        self.stop_taking_interrupts()?;
        match self.execute("COMMIT") {
            Ok(()) => Ok(result),
            Err(_) if !self.connection.borrow().is_open() => Err(Failure::unknown_outcome()),
            Err(failure) => Err(failure),
        }
    }
}

/// As psql does: it asks for a password if the server wants one that libpq has not found.
fn connect(flags: &arguments::Connection, notices: &Rc<Notices>) -> Result<Connection> {
    let mut password =
        flags.password.then(|| ask_for_password("Password: ")).transpose()?.flatten();
    loop {
        let parameters = [
            (c"host", flags.host.as_deref()),
            (c"port", flags.port.as_deref()),
            (c"user", flags.username.as_deref()),
            (c"password", password.as_deref()),
            (c"dbname", flags.dbname.as_deref()),
            (c"fallback_application_name", Some("walgate")),
            (c"client_encoding", Some("UTF8")),
        ];
        let notices = Rc::clone(notices);
        let connection = Connection::open(&parameters, Box::new(move |it| notices.receive(it)))?;
        if connection.is_open() {
            return Ok(connection);
        }
        if connection.needs_password() && password.is_none() && !flags.no_password {
            password = ask_for_password(&format!("Password for user {}: ", connection.user()))?;
            if password.is_some() {
                continue;
            }
        }
        let hint = match connection.needs_password() {
            true => "Put the password in ~/.pgpass, or in PGPASSWORD.",
            false => "walgate connects as psql does: check -h, -p, -U and -d, or the PG variables.",
        };
        let mut failure = Failure::new(Exit::NoConnection, "cannot connect to the server", hint);
        failure.report.detail = Some(connection.error().message.trim().replace("\n\t", ". "));
        return Err(failure);
    }
}

/// `None` if there is no terminal to ask on.
fn ask_for_password(prompt: &str) -> Result<Option<String>> {
    interrupt::enter(Phase::Password)?;
    let answer = rpassword::prompt_password(Line::from(prompt).render(false) + " ");
    if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
        return Err(Failure::interrupted());
    }
    interrupt::enter(Phase::Idle)?;
    Ok(answer.ok())
}
