//! `walgate.undo` and the script that it returns.

mod conflicts;
mod property;
mod refusals;
mod restores;
mod scale;
mod sessions;

use std::collections::BTreeSet;

use walgate_tests::{Cluster, Database, Report, Session};

/// A database with a slot, in which accidents happen.
pub struct Scene {
    pub database: Database,
    pub db: Session,
    pub slot: String,
}

impl Scene {
    pub fn new(database: &Database) -> Self {
        let (db, slot) = (database.connect(), format!("{}_slot", database.name()));
        db.exec("CREATE EXTENSION walgate");
        db.create_slot(&slot);
        Self { database: database.clone(), db, slot }
    }

    /// Starts a new case: an empty schema `public`, then `ddl`.
    #[track_caller]
    pub fn set(&self, ddl: &str) {
        self.db.exec(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {ddl}"));
        self.forget();
    }

    /// Moves the slot on, so that later calls have little WAL to read.
    pub fn forget(&self) {
        self.db.exec(&format!(
            "SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())",
            self.slot
        ));
        self.db.exec("CHECKPOINT");
    }

    fn tables(&self) -> Vec<String> {
        self.db.column(
            "SELECT oid::regclass FROM pg_class
             WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384 ORDER BY oid",
        )
    }

    /// Every row as text, under the name of the very table that stores it.
    pub fn contents(&self) -> Vec<Vec<String>> {
        let rows = |table: String| {
            let rows =
                format!("SELECT ROW(t.*)::text COLLATE \"C\" FROM ONLY {table} t ORDER BY 1");
            [vec![table], self.db.column(&rows)].concat()
        };
        self.tables().into_iter().map(rows).collect()
    }

    pub fn call(&self, xid: u32) -> String {
        format!("SELECT walgate.undo('{}', {xid})", self.slot)
    }

    #[track_caller]
    pub fn script(&self, xid: u32) -> String {
        self.db.column(&self.call(xid)).join("\n")
    }

    #[track_caller]
    fn refusal(&self, xid: u32) -> Report {
        self.db.error(&self.call(xid))
    }

    /// Runs a script that must fail and change nothing. Returns psql's errors.
    #[track_caller]
    fn failure(&self, script: &str) -> String {
        let before = self.contents();
        let output = self.database.try_psql(script);
        assert!(!output.status.success(), "the script ran");
        assert_eq!(self.contents(), before);
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    /// Checks that the script restores the database, and that neither it nor one made afterwards
    /// runs again. Returns `table|inserted|updated|deleted` for each table.
    #[track_caller]
    pub fn undoes(&self, accident: &str) -> Vec<String> {
        let before = self.contents();
        let xid = self.db.transaction(accident);
        assert_ne!(self.contents(), before, "{accident} changed nothing");
        let script = self.script(xid);
        let report = self.database.psql(&script);
        assert_eq!(self.contents(), before, "after undoing {accident}");
        // Only for a table with no key does a script depend on when it was made.
        let later_script = self.script(xid);
        for script in BTreeSet::from([script, later_script]) {
            let errors = self.failure(&script);
            let causes = ["is not as the transaction left it", "violates unique", "would violate"];
            assert!(causes.iter().any(|cause| errors.contains(cause)), "{errors}");
        }
        report.lines().filter_map(|line| Some(line.split_once("|public.")?.1.into())).collect()
    }
}

pub fn scene() -> (Cluster, Scene) {
    let cluster = Cluster::start();
    let scene = Scene::new(&cluster);
    (cluster, scene)
}
