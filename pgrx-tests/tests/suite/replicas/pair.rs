//! A primary and its delayed replica, under the names that the guides use.

use std::process::Command;

use walgate_tests::{Cluster, Database, Subscription, bindir, wait_until};

use crate::runbook::blocks_of;

pub const PAGE: &str = include_str!("../../../../docs/delayed-replica.md");
pub const SUBSCRIBED: &str = "SELECT srrelid::regclass::text FROM pg_subscription_rel ORDER BY 1";
pub const WITH: &str = "create_slot = false, slot_name = delayed, synchronous_commit = local";

/// A code block's language and text.
pub type Block<'a> = (&'a str, &'a str);

/// The settings that the guide asks for.
pub fn settings() -> Vec<(&'static str, &'static str)> {
    let lines = blocks_of(PAGE, "Set it up")[0].1.lines();
    let pairs = lines.map(|line| line.split_once(" = ").unwrap());
    pairs.map(|(name, value)| (name, value.trim_matches('\''))).collect()
}

/// Runs a shell block with these connection strings in its environment.
#[track_caller]
pub fn shell(text: &str, home: &Cluster, servers: &[(&str, &Database)]) -> String {
    let output = Command::new("sh")
        .args(["-ec", text])
        .env_clear()
        .env("PATH", format!("{}:{}", bindir().display(), std::env::var("PATH").unwrap()))
        .envs(servers.iter().map(|(name, server)| (name, server.conninfo())))
        .current_dir(home.dir())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    let has_only_notices = errors.lines().all(|line| line.starts_with("NOTICE:"));
    assert!(output.status.success() && has_only_notices, "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// Two databases of one cluster.
pub struct Pair {
    pub subscription: Subscription,
    pub replica: Database,
    pub shop: Cluster,
}

impl Pair {
    pub fn start(tables: &str, publication: &str) -> Self {
        Self::with(&[("shared_preload_libraries", "walgate")], tables, publication)
    }

    /// Both have `tables`, and the slot has an hour's delay.
    pub fn with(settings: &[(&str, &str)], tables: &str, publication: &str) -> Self {
        let shop = Cluster::with(&[settings, &[("wal_writer_delay", "10ms")]].concat());
        let replica = shop.create_database("replica");
        replica.exec(tables);
        shop.exec(&format!(
            "{tables}; CREATE EXTENSION walgate; CREATE PUBLICATION shop {publication}"
        ));
        shop.connect().create_slot("delayed");
        let with = format!("{WITH}, copy_data = false");
        let subscription = replica.subscribe("delayed", &shop, "shop", &with);
        subscription.catch_up();
        let pair = Self { subscription, replica, shop };
        pair.delay("1 hour");
        pair
    }

    pub fn delay(&self, delay: &str) {
        self.shop.exec(&format!("SELECT walgate.configure('delayed', 'delay', '{delay}')"));
    }

    pub fn on_both(&self, sql: &str) {
        self.replica.exec(sql);
        self.shop.exec(sql);
    }

    #[track_caller]
    pub fn run(&self, (language, text): Block) -> String {
        match language {
            "sh" => shell(text, &self.shop, &[("PRIMARY", &self.shop), ("REPLICA", &self.replica)]),
            _ if text.starts_with("-- on replica") => self.replica.psql(text),
            _ => self.shop.psql(text),
        }
    }

    #[track_caller]
    pub fn run_until_true(&self, block: Block) {
        wait_until(block.1, || self.run(block) == "t\n");
    }

    /// Ends the delay, and waits until nothing is pending.
    #[track_caller]
    pub fn drain(&self) {
        self.delay("0");
        self.shop
            .connect()
            .wait_until("SELECT NOT EXISTS (SELECT FROM walgate.pending('delayed'))");
    }

    /// Waits for an error whose hint has an approval, and gives it.
    #[track_caller]
    pub fn approve_as_hinted(&self, error: &str) {
        self.shop.wait_for_log(error);
        let call = walgate_tests::wait_for("the hint", || {
            let log = self.shop.log();
            Some(log.split_once(error)?.1.split_once("run here: ")?.1.split_once(';')?.0.to_owned())
        });
        self.shop.exec(&call);
    }
}
