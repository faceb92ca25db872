//! An SQL connection whose results are text.

use std::sync::{Arc, Mutex, MutexGuard};

use postgres::error::DbError;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

/// An error or a notice from the server. Absent fields are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub severity: String,
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
}

impl From<&DbError> for Report {
    fn from(error: &DbError) -> Self {
        Self {
            severity: error.severity().into(),
            code: error.code().code().into(),
            message: error.message().into(),
            detail: error.detail().unwrap_or_default().into(),
            hint: error.hint().unwrap_or_default().into(),
        }
    }
}

impl From<postgres::Error> for Report {
    fn from(error: postgres::Error) -> Self {
        match error.as_db_error() {
            Some(error) => error.into(),
            None => Self { message: format!("{error:?}"), ..Self::default() },
        }
    }
}

/// Quotes text as an SQL string, whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    let escape = if text.contains('\\') { "E" } else { "" };
    format!("{escape}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Quotes a name as an SQL identifier.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub struct Session {
    client: Mutex<Client>,
    notices: Arc<Mutex<Vec<Report>>>,
}

impl Session {
    pub(crate) fn open(mut config: Config) -> Result<Self, postgres::Error> {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&notices);
        config.notice_callback(move |notice| sink.lock().unwrap().push(Report::from(&notice)));
        Ok(Self { client: Mutex::new(config.connect(NoTls)?), notices })
    }

    /// The underlying client, for parameters and COPY.
    pub fn client(&self) -> MutexGuard<'_, Client> {
        self.client.lock().unwrap()
    }

    /// Sends one simple query. Several statements in it share a transaction unless they say otherwise.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>, Report> {
        let messages = self.client().simple_query(sql)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).map(String::from)).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// The rows of a query that must succeed. A null is the text `NULL`.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        let text = |value: Option<String>| value.unwrap_or_else(|| "NULL".into());
        match self.try_rows(sql) {
            Ok(rows) => rows.into_iter().map(|row| row.into_iter().map(text).collect()).collect(),
            Err(report) => panic!("{sql:.2000}\n{report:#?}"),
        }
    }

    #[track_caller]
    pub fn exec(&self, sql: &str) {
        self.rows(sql);
    }

    /// Runs a shell command as the server's user.
    #[track_caller]
    pub fn run_program(&self, command: &str) {
        // Writing a row would fail if the program had already ended.
        self.exec(&format!("COPY (SELECT WHERE false) TO PROGRAM {}", literal(command)));
    }

    /// The first column of each row.
    #[track_caller]
    pub fn column(&self, sql: &str) -> Vec<String> {
        self.rows(sql).into_iter().map(|mut row| row.swap_remove(0)).collect()
    }

    /// The first column of the only row.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let mut column = self.column(sql);
        assert_eq!(column.len(), 1, "expected one row from {sql}");
        column.remove(0)
    }

    /// The error of a query that must fail.
    #[track_caller]
    pub fn error(&self, sql: &str) -> Report {
        match self.try_rows(sql) {
            Ok(rows) => panic!("expected an error from {sql}\ngot {rows:?}"),
            Err(report) => report,
        }
    }

    /// Takes the notices and warnings received so far.
    pub fn notices(&self) -> Vec<Report> {
        std::mem::take(&mut self.notices.lock().unwrap())
    }

    /// Repeats a query until it returns one row that is true.
    #[track_caller]
    pub fn wait_until(&self, sql: &str) {
        crate::wait_until(sql, || self.column(sql) == ["t"]);
    }

    /// Runs statements in a transaction of their own, and returns its xid.
    #[track_caller]
    pub fn transaction(&self, sql: &str) -> u32 {
        let xid = self.value("BEGIN; SELECT pg_current_xact_id()::xid");
        self.exec(&format!("{sql}; COMMIT"));
        xid.parse().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.value("SELECT pg_backend_pid()").parse().unwrap()
    }
}
