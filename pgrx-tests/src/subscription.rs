//! Logical replication between two databases.

use crate::{Database, identifier, literal};

pub struct Subscription {
    name: String,
    publisher: Database,
    subscriber: Database,
}

impl Database {
    /// Subscribes this database to a publication. `with` is the content of the WITH clause, or empty.
    ///
    /// Within one cluster the slot must exist already: `create_slot = false, slot_name = …`.
    #[track_caller]
    pub fn subscribe(
        &self,
        name: &str,
        publisher: &Database,
        publication: &str,
        with: &str,
    ) -> Subscription {
        let with = if with.is_empty() { String::new() } else { format!("WITH ({with})") };
        self.exec(&format!(
            "CREATE SUBSCRIPTION {} CONNECTION {} PUBLICATION {publication} {with}",
            identifier(name),
            literal(&publisher.conninfo())
        ));
        Subscription { name: name.into(), publisher: publisher.clone(), subscriber: self.clone() }
    }
}

impl Subscription {
    /// Waits until every table has been copied.
    #[track_caller]
    pub fn wait_for_copy(&self) {
        self.subscriber.connect().wait_until(&format!(
            "SELECT count(*) = 0 FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid
             WHERE subname = {} AND srsubstate NOT IN ('r', 's')",
            literal(&self.name)
        ));
    }

    /// Waits until all that the publisher has committed so far is applied.
    #[track_caller]
    pub fn catch_up(&self) {
        self.wait_for_copy();
        let publisher = self.publisher.connect();
        publisher.wait_until(&format!(
            "SELECT replay_lsn >= '{}' FROM pg_stat_replication WHERE application_name = {}",
            publisher.flush_lsn(),
            literal(&self.name)
        ));
    }

    /// Runs `ALTER SUBSCRIPTION name action`.
    #[track_caller]
    pub fn alter(&self, action: &str) {
        self.subscriber.exec(&format!("ALTER SUBSCRIPTION {} {action}", identifier(&self.name)));
    }
}
