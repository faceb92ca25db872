//! The past from the archive, through `restore_command`.

use std::{fs, thread};

use walgate_tests::{Cluster, Session, literal, wait_until};

use super::{ACCIDENT, ROWS, current_segment, is_in_pg_wal, move_on, rescue, start};

const ARCHIVING: [(&str, &str); 3] = [
    ("wal_recycle", "off"),
    ("archive_mode", "on"),
    ("archive_command", "mkdir -p ../archive && gzip -1 <%p >../archive/%f.gz"),
];
const GUNZIP: &str = "echo %f >>../fetched; gunzip <../archive/%f.gz >%p";

fn move_on_until_gone(cluster: &Cluster, segment: &str) {
    let db = cluster.connect();
    move_on(&db, 2);
    wait_until("the server to remove the segment", || {
        db.exec("CHECKPOINT");
        !is_in_pg_wal(cluster, segment)
    });
}

fn restore_with(cluster: &Cluster, command: &str) -> Session {
    cluster.set("restore_command", command);
    let db = cluster.connect();
    db.wait_until(&format!("SELECT current_setting('restore_command') = {}", literal(command)));
    db
}

/// An accident of which only the archive has the WAL: its xid, its segment, and the rows before it.
fn archived_accident(cluster: &Cluster) -> (u32, String, String) {
    let db = cluster.connect();
    move_on(&db, 3);
    let before = db.value(ROWS);
    let xid = db.transaction(ACCIDENT);
    let segment = current_segment(&db);
    move_on_until_gone(cluster, &segment);
    db.exec("CREATE EXTENSION walgate");
    (xid, segment, before)
}

fn leftovers(cluster: &Cluster) -> usize {
    let files = fs::read_dir(cluster.data_dir().join("walgate/wal")).unwrap().flatten();
    files.filter(|it| it.file_name().to_string_lossy().contains("fetched")).count()
}

#[test]
fn a_rescue_fetches_what_it_needs_once_and_across_timelines() {
    let (cluster, _) = start(&ARCHIVING);
    let (xid, segment, before) = archived_accident(&cluster);
    assert!(cluster.error(&rescue(xid)).hint.contains("set restore_command"));
    for _ in 0..2 {
        cluster.restart_and_promote();
        move_on_until_gone(&cluster, &current_segment(&cluster.connect()));
    }
    let db = restore_with(&cluster, GUNZIP);
    db.exec(&rescue(xid));
    assert_eq!(db.value(ROWS), before);

    let fetched = fs::read_to_string(cluster.dir().join("fetched")).unwrap();
    let fetched = Vec::from_iter(fetched.lines());
    assert!(fetched.is_sorted_by(|a, b| a > b), "{fetched:?}");
    assert_eq!(fetched.last(), Some(&&*segment));
    assert!(fetched[0].starts_with("00000003"), "{fetched:?}");
    assert_eq!(leftovers(&cluster), 0);
}

#[test]
fn a_missing_short_or_foreign_segment_is_a_clear_error() {
    let (cluster, _) = start(&ARCHIVING);
    let (xid, segment, before) = archived_accident(&cluster);
    let foreign =
        format!("{GUNZIP}; printf other.id | dd of=%p bs=1 seek=24 conv=notrunc status=none");
    let misplaced = "gunzip <$(ls ../archive/*.gz | head -1) >%p";
    let damaged =
        format!("{GUNZIP}; printf damage | dd of=%p bs=1 seek=9000 conv=notrunc status=none");
    for (command, problem) in [
        ("false", "restore_command does not find"),
        ("true", "was not written"),
        ("no-such-program", "could not be restored"),
        ("gunzip <../archive/%f.gz | head -c 9000 >%p", "has 9000 bytes"),
        (&foreign, "another database system"),
        (misplaced, "another part of the WAL"),
        (&damaged, "checksum"),
    ] {
        let command = format!("if [ %f = {segment} ]; then {command}; else {GUNZIP}; fi");
        let error = restore_with(&cluster, &command).error(&rescue(xid));
        let text = format!("{error:?}");
        assert!(text.contains(problem), "{command}: {text}");
        assert!(text.contains(&segment) || problem == "checksum", "{text}");
        assert_eq!(leftovers(&cluster), 0);
    }
    let db = restore_with(&cluster, GUNZIP);
    db.exec(&rescue(xid));
    assert_eq!(db.value(ROWS), before);
}

#[test]
fn a_fetch_can_be_cancelled() {
    let (cluster, _) = start(&ARCHIVING);
    let (xid, ..) = archived_accident(&cluster);
    let db = restore_with(
        &cluster,
        "touch %p; echo $$ >../pid.new; mv ../pid.new ../pid; exec sleep 600",
    );
    let (pid, note) = (db.pid(), cluster.dir().join("pid"));
    thread::scope(|scope| {
        let cancelled = scope.spawn(|| db.error(&rescue(xid)));
        wait_until("the command to start", || note.exists());
        cluster.exec(&format!("SELECT pg_cancel_backend({pid})"));
        assert_eq!(cancelled.join().unwrap().code, "57014");
    });
    let command = fs::read_to_string(note).unwrap();
    assert!(!fs::exists(format!("/proc/{}", command.trim())).unwrap());
    assert_eq!(leftovers(&cluster), 0);
}

#[test]
fn a_slow_fetch_reports_its_progress() {
    let (cluster, _) = start(&ARCHIVING);
    let (xid, ..) = archived_accident(&cluster);
    // A notice is due every five seconds.
    let db = restore_with(&cluster, &format!("[ -e ../fetched ] || sleep 5.1; {GUNZIP}"));
    db.exec(&rescue(xid));
    let (notices, progress) =
        (db.notices(), "walgate is reaching back through older WAL: 16 MB so far");
    assert!(notices.iter().any(|it| it.message == progress), "{notices:?}");
}

/// Debian's pgBackRest knows the majors up to Debian's own.
#[test]
fn until_15_pgbackrest_serves_as_the_archive() {
    let (cluster, db) = start(&[("wal_recycle", "off"), ("archive_mode", "on")]);
    let [dir, port] = [cluster.dir().display().to_string(), cluster.port().to_string()];
    let pgbackrest = format!(
        "pgbackrest --no-config --stanza=s --repo1-path={dir}/repo --pg1-path={dir}/data \
         --lock-path={dir}/lock --log-level-file=off"
    );
    db.run_program(&format!(
        "{pgbackrest} --pg1-socket-path={dir} --pg1-port={port} --pg1-user=postgres stanza-create"
    ));
    cluster.set("archive_command", &format!("{pgbackrest} archive-push %p"));
    let (xid, _, before) = archived_accident(&cluster);
    let db = restore_with(&cluster, &format!("{pgbackrest} archive-get %f \"%p\""));
    db.exec(&rescue(xid));
    assert_eq!(db.value(ROWS), before);
}
