//! The index of the WAL is only a cache. Lost or damaged, it changes no answer.

use std::fs;
use std::path::{Path, PathBuf};

use walgate_tests::{Cluster, seeded, wait_until};

use super::{large, scene_with};
use crate::undo::Scene;

const SEGMENTS: u32 = 4;

/// A `keep` slot with several segments of writes and migrations behind it.
struct Indexed {
    scene: Scene,
    cluster: Cluster,
    moments: Vec<String>,
    accidents: Vec<u32>,
}

impl Indexed {
    fn new(settings: &[(&str, &str)], keep: &str) -> Self {
        let tables = format!(
            "CREATE TABLE t (id int PRIMARY KEY, n int, body text); CREATE TABLE other (id int);
             INSERT INTO t SELECT n, n, {} FROM generate_series(1, 40) n",
            large("n")
        );
        let (cluster, scene) = scene_with(settings, &tables);
        scene.db.exec(&format!("SELECT walgate.configure('{}', 'keep', '{keep}')", scene.slot));
        let mut moments = Vec::new();
        let mut accidents = Vec::new();
        for segment in 1..=SEGMENTS {
            moments.push(scene.now());
            let accident = format!(
                "DELETE FROM t WHERE id = {segment}; UPDATE t SET n = 0 WHERE id = 10 + {segment}"
            );
            accidents.push(scene.db.transaction(&accident));
            cluster.psql(format!(
                "DO $$BEGIN FOR i IN 1..200 LOOP INSERT INTO other VALUES (i); COMMIT; END LOOP; END$$;
                 ALTER TABLE t ADD c{segment} int; CHECKPOINT; SELECT pg_switch_wal()"
            ));
        }
        scene.db.exec("INSERT INTO t VALUES (100)");
        Self { scene, cluster, moments, accidents }
    }

    fn folder(&self) -> PathBuf {
        self.cluster.data_dir().join("walgate/index")
    }

    fn files(&self) -> Vec<PathBuf> {
        files_under(&self.folder())
    }

    /// Brings the index up to date, and returns its files.
    #[track_caller]
    fn tend(&self) -> Vec<PathBuf> {
        self.scene.db.exec("SELECT walgate.tend()");
        let files = self.files();
        assert!(!files.is_empty(), "the index has no files");
        files
    }

    fn queries(&self) -> Vec<String> {
        let scene = &self.scene;
        vec![
            format!("SELECT * FROM walgate.pending('{}')", scene.slot),
            format!("SELECT * FROM walgate.history('{}', NULL::t)", scene.slot),
            format!("SELECT * FROM {} ORDER BY id", scene.as_of("t", &self.moments[1])),
            scene.call(self.accidents[2]),
        ]
    }

    /// Damages a whole index before each query, since a query may mend it. Each query has a new
    /// session, which can have nothing of the index in memory.
    #[track_caller]
    fn assert_survives(&self, what: &str, mut damage: impl FnMut(&[PathBuf])) {
        for query in self.queries() {
            let expected = self.scene.db.rows(&query);
            assert!(!expected.is_empty(), "{query}");
            let _ = fs::remove_dir_all(self.folder());
            damage(&self.tend());
            for state in ["at once", "the next time"] {
                assert!(
                    self.cluster.connect().rows(&query) == expected,
                    "{what}, {state}: {query}"
                );
            }
        }
    }

    #[track_caller]
    fn assert_survives_edit(&self, what: &str, mut edit: impl FnMut(&mut Vec<u8>)) {
        self.assert_survives(what, |files| {
            for file in files {
                let mut bytes = fs::read(file).unwrap();
                if !bytes.is_empty() {
                    edit(&mut bytes);
                    fs::write(file, bytes).unwrap();
                }
            }
        });
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let expand = |path: PathBuf| if path.is_dir() { files_under(&path) } else { vec![path] };
    let mut files = Vec::from_iter(entries.flat_map(expand));
    files.sort();
    files
}

#[test]
fn tending_builds_it_and_so_does_a_call() {
    let indexed = Indexed::new(&[], "1 hour");
    indexed.tend();
    for query in indexed.queries() {
        fs::remove_dir_all(indexed.folder()).unwrap();
        indexed.cluster.exec(&query);
        assert!(!indexed.files().is_empty(), "{query}");
    }
}

#[test]
fn the_background_worker_builds_it() {
    // The worker comes ten times within `keep`.
    let indexed = Indexed::new(&[("shared_preload_libraries", "walgate")], "30s");
    let _ = fs::remove_dir_all(indexed.folder());
    indexed
        .cluster
        .psql("INSERT INTO t VALUES (101); SELECT pg_switch_wal(); INSERT INTO t VALUES (102)");
    wait_until("the worker to write the index", || !indexed.files().is_empty());
}

#[test]
fn removed_files_change_no_answer() {
    let indexed = Indexed::new(&[], "1 hour");
    indexed.assert_survives("no folder", |_| fs::remove_dir_all(indexed.folder()).unwrap());
    indexed.assert_survives("a gap", |files| fs::remove_file(&files[files.len() / 2]).unwrap());
}

#[test]
fn truncated_files_change_no_answer() {
    let indexed = Indexed::new(&[], "1 hour");
    indexed.assert_survives_edit("empty", Vec::clear);
    indexed.assert_survives_edit("half", |bytes| bytes.truncate(bytes.len() / 2));
    indexed.assert_survives_edit("one byte short", |bytes| bytes.truncate(bytes.len() - 1));
}

#[test]
fn changed_bytes_change_no_answer() {
    let indexed = Indexed::new(&[], "1 hour");
    let mut rng = seeded(1);
    indexed.assert_survives_edit("zeros", |bytes| bytes.fill(0));
    indexed.assert_survives_edit("the first byte", |bytes| bytes[0] ^= 1);
    indexed.assert_survives_edit("the last byte", |bytes| *bytes.last_mut().unwrap() ^= 1);
    for _ in 0..6 {
        indexed.assert_survives_edit("one bit", |bytes| {
            let at = rng.usize(..bytes.len());
            bytes[at] ^= 1 << rng.u32(..8);
        });
    }
}

#[test]
fn a_sound_file_under_the_name_of_another_changes_no_answer() {
    let indexed = Indexed::new(&[], "1 hour");
    indexed.assert_survives("files moved on by one", |files| {
        let contents = Vec::from_iter(files.iter().map(|file| fs::read(file).unwrap()));
        for (file, content) in files.iter().zip(contents.iter().cycle().skip(1)) {
            fs::write(file, content).unwrap();
        }
    });
}

#[test]
fn files_for_wal_that_the_server_has_removed_go_away() {
    let indexed = Indexed::new(&[], "1 hour");
    let db = &indexed.scene.db;
    let old_files = indexed.tend();
    let last_old_segment = db.value("SELECT pg_walfile_name(pg_current_wal_lsn())");
    db.exec(&format!("SELECT walgate.configure('{}', 'keep', '1us')", indexed.scene.slot));
    db.exec("SELECT pg_switch_wal()");
    wait_until("the server to remove the old WAL", || {
        indexed.cluster.psql("INSERT INTO other VALUES (0); CHECKPOINT; SELECT walgate.tend()");
        !indexed.cluster.data_dir().join("pg_wal").join(&last_old_segment).exists()
    });
    db.exec("SELECT walgate.tend()");
    // One file may be about the index as a whole, such as a lock.
    let left = Vec::from_iter(old_files.iter().filter(|file| file.exists()));
    assert!(left.len() <= 1 && left.len() < old_files.len(), "{left:?}");
}
