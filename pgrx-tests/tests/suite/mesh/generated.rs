//! The generator of migrations on a pair and on a ring.
//!
//! It runs on the first node. Each other node is written to, and then runs the same migrations.
//! One of those also fails over, to a standby that lacks its last transactions.

use std::slice;

use walgate_tests::migrations::{Catalog, Generator};
use walgate_tests::{Cluster, Rng, seeded, wait_for};

use super::{
    NAMES, assert_equal, assert_restores, dump, fail_over, for_each_slot, link, name, settle,
};

const KEYS: &str = "ALTER TABLE keyless ADD PRIMARY KEY (id); ALTER TABLE stray ADD PRIMARY KEY (id); ALTER TABLE halved ADD PRIMARY KEY (id)";

/// After these every link must go on by itself, once each node has run them.
const SMOOTH: &[&str] = &[
    "add a column",
    "add a column with a constant",
    "add a column with a volatile default",
    "add a stored generated column",
    "add a column and convert it",
    "drop a column",
    "rename a column",
    "exchange the names of columns",
    "widen a type",
    "convert within a type",
    "set or drop a default",
    "drop an expression",
    "set the replica identity",
    "add an enum label",
    "exchange enum labels",
    "create a child",
    "create a default partition",
    "detach",
    "vacuum full",
    "insert",
    "update",
    "delete",
];

struct Mesh<'a> {
    nodes: Vec<&'a Cluster>,
    generator: Generator<'a>,
    rng: Rng,
}

impl<'a> Mesh<'a> {
    fn new(nodes: &'a [Cluster], seed: u64) -> Self {
        let nodes = Vec::from_iter(nodes);
        let generator = Generator::new(nodes[0], seed, "");
        for node in &nodes[1..] {
            node.create_tablespace("spare");
            node.exec(include_str!("../../../src/migrations/schema.sql"));
        }
        for table in ["keyless", "stray", "half_0", "half_1", "heir"] {
            nodes[0].exec(&format!(
                "ALTER TABLE {table} REPLICA IDENTITY FULL; DELETE FROM {table} WHERE id IN (SELECT id FROM {table} GROUP BY 1 HAVING count(*) > 1)"
            ));
        }
        let rows = dump(nodes[0], &["--data-only", "-n", "public", "-n", "annex"]);
        nodes[1..].iter().for_each(|node| _ = node.psql(&rows));
        for (n, node) in (1..).zip(&nodes) {
            node.exec(&format!("{KEYS}; SELECT walgate_mesh.share(it, {n}, 3) FROM unnest('{{public, annex}}'::text[]) it"));
            if node.value("SELECT current_setting('server_version_num')::int >= 180000") == "t" {
                node.exec("ALTER PUBLICATION p SET (publish_generated_columns = stored)");
            }
        }
        (0..nodes.len()).for_each(|at| link(nodes[at], nodes[(at + 1) % nodes.len()]));
        Self { nodes, generator, rng: Rng::with_seed(seed) }
    }

    /// Moves values between rows, copies rows to new keys, and deletes some. The server may reject any of it.
    fn write(&mut self, node: &Cluster) {
        let db = node.connect();
        for table in Catalog::read(&db).tables.iter().filter(|it| !it.is_partitioned) {
            let (name, key) = (&table.name, &table.key().name);
            let plain = Vec::from_iter(
                table
                    .columns
                    .iter()
                    .filter(|it| !it.is_key() && !it.is_generated && !it.is_identity),
            );
            let Some(column) = self.rng.choice(&plain).map(|it| &it.name) else { continue };
            let others = Vec::from_iter(plain.iter().map(|it| &*it.name)).join(", ");
            let salt = self.rng.u32(1..1000);
            let one = format!("FROM ONLY {name} ORDER BY md5({key}::text || {salt}) LIMIT 1");
            for statement in [
                format!(
                    "INSERT INTO {name} ({key}, {others}) SELECT {key} + {salt}, {others} {one}"
                ),
                format!(
                    "UPDATE ONLY {name} SET {column} = (SELECT {column} {one}) WHERE ({key} + {salt}) % 5 = 0"
                ),
                format!("DELETE FROM ONLY {name} WHERE ({key} + {salt}) % 23 = 0"),
            ] {
                _ = db.try_rows(&statement);
            }
        }
    }

    /// Returns whether each node has taken the migrations. One whose rows differ for now may reject them.
    fn round(&mut self, step: impl FnOnce(&mut Generator)) -> bool {
        let nodes = self.nodes.clone();
        let paused = self.rng.choice(&nodes).filter(|_| self.rng.bool());
        let paused = paused.map_or(&[][..], slice::from_ref);
        for_each_slot(paused, "pause");
        nodes.iter().for_each(|node| self.write(node));
        let first = self.generator.steps().len();
        step(&mut self.generator);
        let migrations = Vec::from_iter(
            self.generator.steps()[first..].iter().flat_map(|it| it.migrations.clone()),
        );
        let mut is_taken = true;
        for node in &nodes[1..] {
            self.write(node);
            let db = node.connect();
            for migration in &migrations {
                let outcome = wait_for("a turn", || match db.try_rows(migration) {
                    Err(error) if error.code == "40P01" => None,
                    outcome => Some(outcome),
                });
                if let Err(error) = outcome {
                    self.generator.note(&format!(
                        "node {} has rejected {migration}: {}",
                        name(node),
                        error.message
                    ));
                    is_taken = false;
                }
            }
        }
        for_each_slot(paused, "resume");
        is_taken
    }

    /// Waits until every link has caught up, or one has failed again and again. Returns that one's node and hint.
    fn stop(&mut self) -> Option<(&'a Cluster, String)> {
        let failures = |node: &Cluster| node.log().matches("exited with exit code 1").count();
        let progress = || {
            Vec::from_iter(
                self.nodes
                    .iter()
                    .map(|it| it.value("SELECT max(remote_lsn) FROM pg_replication_origin_status")),
            )
        };
        let mut last = (progress(), Vec::from_iter(self.nodes.iter().map(|it| failures(it))));
        let stopped = wait_for("the links to catch up or stop", || {
            let ends = Vec::from_iter(self.nodes.iter().map(|node| {
                node.exec("CHECKPOINT");
                node.connect().flush_lsn()
            }));
            let now = progress();
            if now != last.0 {
                last = (now, Vec::from_iter(self.nodes.iter().map(|it| failures(it))));
                return None;
            }
            for (node, before) in self.nodes.iter().zip(&last.1) {
                let reason =
                    "SELECT problem, hint FROM walgate_mesh.problems WHERE kind = 'stopped'";
                if failures(node) > before + 2 {
                    return Some(Some((*node, node.connect().rows(reason).pop()?)));
                }
            }
            let is_drained = |(node, end): (&&Cluster, _)| {
                node.connect().wait_until(&format!(
                    "SELECT coalesce(bool_and(write_lsn >= '{end}'), NOT bool_or(active)) FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid"
                ));
                node.value(&format!(
                    "SELECT count(*) FROM pg_stat_replication WHERE write_lsn >= '{end}'"
                )) == "1"
            };
            (self.nodes.iter().zip(ends).all(is_drained) && progress() == last.0).then_some(None)
        });
        let (node, reason) = stopped?;
        assert_ne!(reason[0], "it has no worker");
        let note = format!("node {} has stopped: {}", name(node), reason[0]);
        println!("{note}");
        self.generator.note(&note);
        Some((node, reason[1].clone()))
    }

    fn assert_equal(&self) {
        settle(&self.nodes);
        for table in
            Catalog::read(self.generator.db()).tables.iter().filter(|it| !it.is_partitioned)
        {
            assert_equal(&self.nodes, &format!("ONLY {}", table.name));
        }
    }

    /// Replaces a node by a standby that lacks a round of writes, and mends as the guide says. Returns
    /// false where [`Self::mend`] does, or a mend is refused.
    fn fail_over(&mut self) -> bool {
        let nodes = self.nodes.clone();
        let at = self.rng.usize(1..nodes.len());
        self.generator.note(&format!("node {} fails over", name(nodes[at])));
        fail_over(nodes[at], || {
            self.round(|_| {});
            self.stop();
        });
        self.round(|_| {});
        let mends = [at, (at + 1) % nodes.len()].into_iter().all(|at| {
            let sender = name(nodes[(at + nodes.len() - 1) % nodes.len()]);
            let call = format!("CALL walgate_mesh.mend('from_{sender}', evict => true)");
            let refusal = nodes[at].connect().try_rows(&call).err();
            refusal.inspect(|error| println!("{call} is refused: {error:?}")).is_none()
        });
        mends && self.mend()
    }

    /// Runs the mends that the view asks for. Returns false at a stop that has another way past.
    fn mend(&mut self) -> bool {
        for _ in 0..4 * self.nodes.len() {
            let unmended = |node: &&'a Cluster| {
                let hints = node
                    .connect()
                    .column("SELECT hint FROM walgate_mesh.problems WHERE kind = 'unmended'");
                Some((*node, hints.into_iter().next()?))
            };
            let Some((node, hint)) = self.stop().or_else(|| self.nodes.iter().find_map(unmended))
            else {
                return true;
            };
            let Some((_, call)) = hint.split_once("CALL walgate_mesh.mend(") else { return false };
            let call = format!("CALL walgate_mesh.mend({})", call.split(')').next().unwrap());
            self.generator.note(&format!("on node {}: {call}", name(node)));
            if node.connect().try_rows(&call).is_err() {
                return false;
            }
        }
        false
    }
}

fn start(count: usize) -> Vec<Cluster> {
    NAMES[..count].iter().map(|name| super::node(name, "SELECT")).collect()
}

/// `make test-mesh` asks for more.
fn seeds() -> impl Iterator<Item = u64> {
    let rounds = std::env::var("WALGATE_MESH_ROUNDS")
        .map_or(1, |it| it.parse::<u64>().unwrap().div_ceil(10));
    let first = seeded(27).get_seed();
    (0..rounds).map(move |at| first.wrapping_add(at))
}

#[test]
fn the_usual_migrations_and_a_failover_leave_a_ring_equal() {
    for seed in seeds() {
        let nodes = start(3);
        let mut mesh = Mesh::new(&nodes, seed);
        for round in 0..5 {
            let kinds = [(); 3].map(|()| *mesh.rng.choice(SMOOTH).unwrap());
            assert!(mesh.round(|generator| kinds.iter().for_each(|it| generator.step_of_kind(it))));
            assert_eq!(mesh.stop().map(|it| it.1), None);
            if round == 2 {
                assert!(mesh.fail_over());
            }
            mesh.assert_equal();
        }
        assert_restores(&nodes[2]);
    }
}

#[test]
fn any_migration_and_a_failover_leave_a_pair_equal_or_say_why_not() {
    for seed in seeds() {
        let nodes = start(2);
        let mut mesh = Mesh::new(&nodes, seed);
        let failover = mesh.rng.u8(..4);
        for round in 0..8 {
            let goes_on = mesh.round(|generator| generator.step())
                && mesh.mend()
                && (round != failover || mesh.fail_over());
            if !goes_on {
                println!("seed {seed} ends in round {round}");
                break;
            }
            mesh.assert_equal();
        }
        assert_restores(&nodes[1]);
    }
}
