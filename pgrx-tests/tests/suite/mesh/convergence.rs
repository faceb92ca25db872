//! Three nodes under random writes end equal to a model that replays the writes in the order of their times.

use std::collections::BTreeMap;
use std::thread;

use walgate_tests::{Cluster, Rng, Session, seeded};

use super::{NAMES, assert_everywhere, for_each_slot, link, link_with, nodes, skew_clock};

const SCHEMA: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text, body text);
    ALTER TABLE t REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
    SELECT walgate_mesh.share('t')";
const ROW: &str = "concat_ws(':', id, v, md5(body))";
const KEYS: u32 = 6;

/// A commit's time and node, and what it left of each key that it wrote.
type Commit = ((i64, &'static str), Vec<(String, Option<String>)>);

/// `None` if the transaction has failed, as on a duplicate key or a deadlock.
fn write(db: &Session, node: &'static str, rng: &mut Rng) -> Option<Commit> {
    let mut effects = vec![];
    let xid = db.value("BEGIN; SELECT pg_current_xact_id()::xid");
    for _ in 0..rng.usize(1..4) {
        let (id, other, v) = (rng.u32(..KEYS), rng.u32(..KEYS), format!("'{node}{}'", rng.u32(..)));
        let body = if rng.bool() { format!("repeat({v}, 400)") } else { v.clone() };
        let statement = match rng.u8(..7) {
            0 | 1 => format!(
                "INSERT INTO t VALUES ({id}, {v}, {body}) ON CONFLICT DO NOTHING RETURNING id, {ROW}"
            ),
            2 => format!("UPDATE t SET v = {v} WHERE id = {id} RETURNING id, {ROW}"),
            3 => format!("UPDATE t SET body = {body} WHERE id = {id} RETURNING id, {ROW}"),
            4 => format!("UPDATE t SET id = {other} WHERE id = {id} RETURNING id, {ROW}"),
            5 => format!("SAVEPOINT s; UPDATE t SET v = {v} WHERE id = {id} RETURNING id, {ROW}"),
            _ => format!("DELETE FROM t WHERE id = {id} RETURNING id, NULL"),
        };
        let Ok(rows) = db.try_rows(&statement) else {
            db.exec("ROLLBACK");
            return None;
        };
        for row in rows {
            effects.extend([(id.to_string(), None), (row[0].clone()?, row[1].clone())]);
        }
    }
    db.exec("COMMIT");
    let time = db.value(&format!(
        "SELECT (extract(epoch FROM pg_xact_commit_timestamp('{xid}')) * 1e6)::bigint"
    ));
    Some(((time.parse().unwrap(), node), effects))
}

fn converge(seed: u64, links: &[(usize, usize)]) {
    let rounds = std::env::var("WALGATE_MESH_ROUNDS").map_or(6, |it| it.parse().unwrap());
    let (mut rng, mut all) = (seeded(seed), nodes::<3>(SCHEMA));
    skew_clock(&mut all[1], 300);
    let all: [&Cluster; 3] = all.each_ref();
    for &(from, to) in links {
        match from {
            0 => link_with(all[from], all[to], "copy_data = false, binary = true, streaming = on"),
            _ => link(all[from], all[to]),
        }
    }
    let mut commits: Vec<Commit> = vec![];
    for round in 1..=rounds {
        let (paused, seeds) = (all[rng.usize(..3)], [(); 3].map(|()| rng.fork()));
        if rng.bool() {
            for_each_slot(&[paused], "pause");
        }
        thread::scope(|scope| {
            let writers = (all.iter().zip(NAMES).zip(seeds)).map(|((node, name), mut rng)| {
                scope.spawn(move || {
                    let db = node.connect();
                    Vec::from_iter((0..rng.usize(5..60)).filter_map(|_| write(&db, name, &mut rng)))
                })
            });
            commits.extend(Vec::from_iter(writers).into_iter().flat_map(|it| it.join().unwrap()));
        });
        if rng.u8(..3) == 0 {
            all[rng.usize(..3)].crash();
        } else if rng.u8(..4) == 0 {
            all[rng.usize(..3)].exec("VACUUM (FREEZE)");
        }
        for_each_slot(&[paused], "resume");
        if round % 2 == 0 || round == rounds {
            commits.sort_by_key(|commit| commit.0);
            let model: BTreeMap<_, _> =
                commits.iter().flat_map(|commit| commit.1.clone()).collect();
            let expected = Vec::from_iter(model.into_values().flatten()).join(" ");
            assert_everywhere(&all, &format!("SELECT {ROW} FROM t ORDER BY id"), &expected);
        }
    }
    assert!(commits.len() > 20 * rounds);
    assert!(
        all.iter().all(|node| node.value("SELECT count(*) > 0 FROM walgate_mesh.conflicts") == "t")
    );
}

#[test]
fn a_ring_ends_with_the_last_writes() {
    converge(1, &[(0, 1), (1, 2), (2, 0)]);
}

#[test]
fn a_full_mesh_ends_with_the_last_writes() {
    converge(2, &[(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]);
}
