//! The outcome of a prepared transaction is sent if and only if its PREPARE was.

use std::collections::BTreeSet;

use walgate_tests::{Options, major};

use super::{EVERY_FORMAT, FILLER, JSON, Source, TEXT, insert, marks, under_origin};

const PGOUTPUT_TWO_PHASE: Options =
    &["proto_version=3", "publication_names=everything", "two_phase=on"];

/// Who prepares, who finishes, and how. `here` stands for a session with no origin.
fn transactions() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let pairs = ["here", "app"].into_iter().flat_map(|a| ["here", "app"].map(|b| (a, b)));
    pairs.flat_map(|(a, b)| ["commit", "rollback"].map(|outcome| (a, b, outcome)))
}

fn run_as(source: &Source, who: &str, sql: &str) {
    match who {
        "here" => source.db.exec(sql),
        origin => under_origin(&source.cluster, origin, sql),
    }
}

/// Each transaction's mark is both its row and its identifier.
fn prepare_all(source: &Source) {
    for (preparer, finisher, outcome) in transactions() {
        let mark = format!("{preparer}_{finisher}_{outcome}");
        let sql = format!("BEGIN; {}; PREPARE TRANSACTION '<<{mark}>>'", insert(&mark));
        run_as(source, preparer, &sql);
    }
}

fn finish_all(source: &Source) {
    for (preparer, finisher, outcome) in transactions() {
        run_as(
            source,
            finisher,
            &format!("{outcome} PREPARED '<<{preparer}_{finisher}_{outcome}>>'"),
        );
    }
}

fn two_phase_formats() -> &'static [Options<'static>] {
    // Protocol version 3 came with PostgreSQL 15.
    if major() >= 15 { &[TEXT, PGOUTPUT_TWO_PHASE, JSON] } else { &[TEXT, JSON] }
}

fn consume(source: &Source, slot: &str, options: Options) -> BTreeSet<String> {
    let records = source.db.get_binary(slot, options).into_iter().map(|change| change.data);
    marks(&records.collect::<Vec<_>>()).into_iter().collect()
}

#[test]
fn an_outcome_follows_its_prepare_whoever_gives_it_even_after_a_crash() {
    let mut source = Source::start("SELECT pg_replication_origin_create('app')");
    let filters = [("only-local", "here"), ("exclude-origins=app", "here"), ("origins=app", "app")];
    let mut readers = vec![];
    for format in two_phase_formats() {
        for (filter, preparer) in filters {
            let slot = format!("s{}", readers.len());
            source.db.create_two_phase_slot(&slot, "walgate");
            let kept = transactions().filter(|&(by, ..)| by == preparer);
            let kept: BTreeSet<_> =
                kept.map(|(a, b, outcome)| format!("{a}_{b}_{outcome}")).collect();
            readers.push((slot, [format, &[filter][..]].concat(), kept));
        }
    }

    prepare_all(&source);
    for (slot, options, kept) in &readers {
        assert_eq!(&consume(&source, slot, options), kept, "the PREPAREs of {options:?}");
    }
    source.db.exec("CHECKPOINT");
    source.cluster.crash();
    source.db = source.cluster.connect();
    finish_all(&source);
    for (slot, options, kept) in &readers {
        assert_eq!(&consume(&source, slot, options), kept, "the outcomes of {options:?}");
    }
}

#[test]
fn an_outcome_follows_its_prepare_when_the_filter_has_changed() {
    let source = Source::start("CREATE TABLE other ()");
    source.db.create_two_phase_slot("two", "walgate");
    let prepare = |gid: &str| format!("BEGIN; {}; PREPARE TRANSACTION '<<{gid}>>'", insert("row"));
    for format in [TEXT, JSON] {
        for filter in [&["only-local"][..], &["tables=other", "skip-empty-xacts"]] {
            let filtered = [format, filter].concat();
            under_origin(&source.cluster, "app", &prepare("sent"));
            assert!(consume(&source, "two", format).contains("sent"));
            under_origin(&source.cluster, "app", &prepare("withheld"));
            assert_eq!(consume(&source, "two", &filtered), [].into(), "{filtered:?}");

            under_origin(&source.cluster, "app", "COMMIT PREPARED '<<sent>>'");
            assert_eq!(consume(&source, "two", &filtered), ["sent".into()].into(), "{filtered:?}");
            source.db.exec("COMMIT PREPARED '<<withheld>>'");
            assert_eq!(consume(&source, "two", format), [].into(), "{filtered:?}");
        }
    }
}

#[test]
fn decoded_at_its_commit_it_goes_by_the_origin_that_prepared_it() {
    let source = Source::start("");
    prepare_all(&source);
    finish_all(&source);
    source.expect(EVERY_FORMAT, &["only-local"], "here_here_commit here_app_commit");
    source.expect(EVERY_FORMAT, &["origins=local"], "here_here_commit here_app_commit");
    source.expect(EVERY_FORMAT, &["origins=app"], "app_here_commit app_app_commit");
}

#[test]
fn it_keeps_its_origin_when_the_id_is_reused_before_its_commit() {
    let source = Source::start("");
    under_origin(
        &source.cluster,
        "former",
        &format!("BEGIN; {}; PREPARE TRANSACTION 'g'", insert("row")),
    );
    source.db.exec("SELECT pg_replication_origin_drop('former')");
    under_origin(&source.cluster, "heir", "COMMIT PREPARED 'g'");
    source.expect(EVERY_FORMAT, &["origins=former*"], "row");
    source.expect(EVERY_FORMAT, &["origins=heir"], "");
}

#[test]
fn an_outcome_follows_its_prepare_when_there_is_little_to_decode() {
    let source = Source::start("CREATE TABLE other (id int)");
    let mut readers = vec![];
    for format in two_phase_formats() {
        let mut filters = vec![&["origins=local"][..], &["exclude-origins=local"]];
        if *format != PGOUTPUT_TWO_PHASE {
            filters.push(&["tables=t", "skip-empty-xacts"]);
        }
        for filter in filters {
            let slot = format!("s{}", readers.len());
            source.db.create_two_phase_slot(&slot, "walgate");
            readers.push((slot, [format, filter].concat()));
        }
    }
    // Decoding the last, once it is rolled back, stops short at its first look at the catalog.
    let bodies = [
        "SELECT 1",
        "CREATE TABLE only_ddl ()",
        "INSERT INTO other VALUES (1)",
        "SAVEPOINT a; INSERT INTO t VALUES ('undone'); ROLLBACK TO a",
        "ALTER TABLE t ADD note text; INSERT INTO t VALUES ('row')",
    ];
    for (n, body) in bodies.iter().enumerate() {
        for outcome in ["rollback", "commit"] {
            source.db.exec(&format!("BEGIN; {body}; PREPARE TRANSACTION '<<{outcome}{n}>>'"));
            source.db.exec(&format!("{outcome} PREPARED '<<{outcome}{n}>>'"));
        }
    }
    for (slot, options) in readers {
        let records: Vec<_> =
            source.db.get_binary(&slot, &options).into_iter().map(|it| it.data).collect();
        let gids = marks(&records);
        // Format text has no identifier in its BEGIN.
        let whole = if options.starts_with(TEXT) { 2 } else { 3 };
        assert!(gids.chunk_by(String::eq).all(|run| run.len() == whole), "{options:?}: {gids:?}");
        let keeps_local = !options.contains(&"exclude-origins=local");
        assert_eq!(gids.contains(&"commit4".into()), keeps_local, "{options:?}: {gids:?}");
    }
}

/// The server stops decoding it at its first look at the catalog, and leaves its own transaction.
#[test]
fn a_rolled_back_one_with_an_origin_is_whole_though_no_change_of_it_comes() {
    let source = Source::start("SELECT pg_replication_origin_create('app')");
    source.db.drop_slot("s");
    source.db.create_two_phase_slot("s", "walgate");
    run_as(&source, "app", &format!("BEGIN; {}; PREPARE TRANSACTION '<<g>>'", insert("row")));
    source.db.exec("ROLLBACK PREPARED '<<g>>'");
    for format in two_phase_formats() {
        let gids = if *format == TEXT { "g g" } else { "g g g" };
        source.expect(&[format], &["origins=app"], gids);
    }
}

#[test]
fn a_reader_that_has_not_confirmed_a_prepare_still_hears_of_its_rollback() {
    let source = Source::start("");
    source.db.drop_slot("s");
    source.db.create_two_phase_slot("s", "walgate");
    source.db.exec(&format!("BEGIN; {FILLER}; PREPARE TRANSACTION 'g'"));
    let readers = [TEXT, JSON].into_iter().flat_map(|format| {
        ["stream-changes=off", "stream-changes"]
            .map(|streams| (format, ["tables=t", "skip-empty-xacts", streams]))
    });
    let last_record = |(format, filter): (Options, [&str; 3])| {
        String::from_utf8_lossy(source.records(format, &filter).last().expect("no record"))
            .to_lowercase()
    };
    for record in readers.clone().map(last_record) {
        assert!(record.contains("prepar"), "{record}");
    }
    source.db.exec("ROLLBACK PREPARED 'g'");
    for record in readers.map(last_record) {
        assert!(record.contains("rollback"), "{record}");
    }
}
