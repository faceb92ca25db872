//! A mask follows its data, asks about likely copies, and is removed by no ordinary command.
//!
//! Every value that must stay hidden has the word [`SECRET`] in it.

mod changes;
mod derived;
mod failover;
mod generated;
mod suspects;

use walgate_tests::{Cluster, Event, Options, Replication, Report, Session, option_arguments};

const SECRET: &str = "hush";
const USERS: &str = "CREATE TABLE users (id int PRIMARY KEY, name text, email text UNIQUE)";
const REPLACED: &str = "replace=users.email: 'x' || length(email)";
const EXCLUDED: &str = "exclude-columns=users.email";
const UNLISTED: &str = "columns=users.id, users.name";

struct Masked {
    db: Session,
    cluster: Cluster,
}

impl Masked {
    /// Some tables, and then the slot `s` with these options stored.
    fn start(tables: &str, options: Options) -> Self {
        let cluster = Cluster::with(&[("logical_decoding_work_mem", "64kB")]);
        let db = cluster.connect();
        db.exec(&format!("CREATE EXTENSION walgate; {tables}"));
        let masked = Self { db, cluster };
        masked.add_slot("s", options);
        masked
    }

    fn add_slot(&self, slot: &str, options: Options) {
        self.db.create_slot(slot);
        self.db.exec(&format!("SELECT walgate.configure('{slot}'{})", option_arguments(options)));
    }

    fn configure(&self, options: Options) {
        self.db.exec(&format!("SELECT walgate.configure('s'{})", option_arguments(options)));
    }

    fn refusal(&self, option: &str) -> Report {
        self.db.error(&format!("SELECT walgate.configure('s'{})", option_arguments(&[option])))
    }

    /// Consumes what is due, which must have no secret and no part of a transaction.
    #[track_caller]
    fn poll(&self, slot: &str) -> String {
        let sent = self.poll_in_clear(slot);
        assert!(!sent.contains(SECRET), "{slot}: {sent}");
        sent
    }

    #[track_caller]
    fn poll_in_clear(&self, slot: &str) -> String {
        let sent =
            self.db.column(&format!("SELECT data FROM walgate.get_changes('{slot}')")).join("\n");
        assert_eq!(sent.matches("BEGIN").count(), sent.matches("COMMIT").count(), "{sent}");
        sent
    }

    fn alerts(&self) -> Vec<String> {
        self.db.column("SELECT concat_ws(' ', slot_name, reason, relation) FROM walgate.alerts")
    }

    fn exposure(&self, table: &str) -> String {
        self.db.value(&format!(
            "SELECT string_agg(concat_ws(' ', column_name, in_clear, treatment), ', ')
             FROM walgate.exposure WHERE slot_name = 's' AND relation = '{table}'"
        ))
    }
}

/// The error that ends a stream, before which it must send no secret.
fn ending(stream: &mut Replication) -> Report {
    loop {
        match stream.significant_event() {
            Event::Data(data) => assert!(!data.text().contains(SECRET), "{}", data.text()),
            Event::Error(error) => return error,
            other => panic!("expected an error, got {other:?}"),
        }
    }
}
