//! What is left out stays out, whatever is renamed. Other lists of tables go by name, and warn.

use walgate_tests::{Event, Options, option_arguments};

use super::{FILLER, JSON, OWN_FORMATS, Source, TEXT, WAL2JSON_2, marks, under_origin};

const SCHEMA: &str = "
    CREATE EXTENSION walgate; CREATE SCHEMA crm; CREATE SCHEMA other;
    CREATE TABLE crm.users (name text, email text) PARTITION BY LIST (name);
    CREATE TABLE crm.part PARTITION OF crm.users DEFAULT";

/// Each with the name that the partition then has.
const RENAMES: [(&str, &str); 5] = [
    ("ALTER TABLE crm.users RENAME email TO mail", "crm.part"),
    ("ALTER TABLE crm.users RENAME TO people", "crm.part"),
    ("ALTER TABLE crm.users SET SCHEMA other", "crm.part"),
    ("ALTER SCHEMA crm RENAME TO sales", "sales.part"),
    ("ALTER TABLE crm.users DETACH PARTITION crm.part", "crm.part"),
];

const LISTS: [&str; 3] =
    ["exclude-columns=crm.users.email", "exclude-columns=crm.us*.em*", "columns=crm.users.name"];

fn row(table: &str, name: &str) -> String {
    format!("INSERT INTO {table} VALUES ('<<{name}>>', '<<secret>>')")
}

fn store(source: &Source, slot: &str, options: Options) {
    source.db.exec(&format!("SELECT walgate.configure('{slot}'{})", option_arguments(options)));
    source.db.notices();
}

/// What the slot `s` gives now, with the warnings that came with it.
fn consume(source: &Source, options: Options) -> (String, String) {
    source.db.notices();
    let sent = marks(&source.db.get("s", options)).join(" ");
    let warnings = source.db.notices().into_iter().filter(|notice| notice.severity == "WARNING");
    (sent, warnings.map(|warning| warning.message + "\n").collect())
}

#[test]
fn a_stored_list_follows_a_rename_for_a_running_reader_and_for_the_next() {
    for (rename, table) in RENAMES {
        let source = Source::start(SCHEMA);
        let mut readers = vec![];
        for (number, list) in LISTS.into_iter().enumerate() {
            let slot = format!("s{number}");
            source.db.create_slot(&slot);
            store(&source, &slot, &[list]);
            readers.push((source.cluster.recvlogical(&slot, OWN_FORMATS[number]), slot));
        }
        source.db.exec(&row("crm.users", "before"));
        source.db.exec(rename);
        source.db.exec(&row(table, "after"));
        for (reader, _) in &mut readers {
            reader.wait_for_line("<<after>>");
        }
        for ((reader, slot), list) in readers.into_iter().zip(LISTS) {
            let mut sent = marks(&reader.lines());
            sent.retain(|mark| mark != "again");
            assert_eq!(sent, ["before", "after"], "{rename}, {list}");
            let is_affected = !(list.starts_with("columns") && rename.contains("RENAME email"));
            assert_eq!(reader.stderr().contains("by name"), is_affected, "{rename}, {list}");
            drop(reader);
            source.db.wait_for_free_slot(&slot);
            source.db.get(&slot, &[]);
            source.db.exec(&row(table, "again"));
            source.db.notices();
            assert_eq!(marks(&source.db.get(&slot, JSON)), ["again"], "{rename}, {list}");
            assert_eq!(!source.db.notices().is_empty(), is_affected, "{rename}, {list}");
        }
    }
}

#[test]
fn a_clients_list_follows_a_rename_of_a_table_that_had_no_rows_yet() {
    for list in LISTS {
        let source = Source::start(SCHEMA);
        source.db.exec("INSERT INTO t VALUES ('')");
        consume(&source, &[list]);
        under_origin(&source.cluster, "app", "ALTER TABLE crm.users RENAME email TO mail");
        source.db.exec("ALTER TABLE crm.users RENAME TO people");
        consume(&source, &[list, "only-local"]);
        source.db.exec("CREATE TABLE later PARTITION OF crm.people FOR VALUES IN ('<<a>>')");
        source.db.exec(&row("crm.people", "a"));
        source.expect(OWN_FORMATS, &[list], "a");
        source.expect(&[TEXT], &[], "a secret");
    }
}

#[test]
fn a_column_that_was_created_after_the_list_was_stored_follows_a_rename_too() {
    let source = Source::start(SCHEMA);
    store(&source, "s", &["exclude-columns=*.card"]);
    source.db.exec("CREATE TABLE later (name text, card text)");
    source.db.exec("ALTER TABLE later RENAME card TO pan");
    source.db.exec(&format!(
        "CREATE TABLE quick (name text, card text); {}; ALTER TABLE quick RENAME card TO pan; {}",
        row("quick", "a"),
        row("quick", "b")
    ));
    assert_eq!(consume(&source, &[]).0, "a b");
    source.cluster.crash();
    let source = Source { db: source.cluster.connect(), ..source };
    source.db.get("s", &[]);
    source.db.exec(&[row("later", "c"), row("quick", "d")].join(";"));
    assert_eq!(consume(&source, &[]).0, "c d");
    let _reader = source.cluster.stream("s", &[]);
    source.db.exec(&row("later", "e"));
    assert_eq!(marks(&source.db.column("SELECT data FROM walgate.peek_changes('s')")), ["e"]);
}

#[test]
fn a_stored_list_follows_a_rename_that_the_slot_was_advanced_over() {
    let source = Source::start(SCHEMA);
    store(&source, "s", &["exclude-columns=*.email"]);
    source.db.exec(RENAMES[0].0);
    source.db.exec("SELECT pg_replication_slot_advance('s', pg_current_wal_lsn())");
    source.db.exec(&row("crm.users", "a"));
    assert_eq!(consume(&source, &[]).0, "a");
}

#[test]
fn storing_the_list_again_goes_by_the_names_of_that_moment() {
    let source = Source::start(SCHEMA);
    store(&source, "s", &["exclude-columns=users.email"]);
    source.db.exec(&row("crm.users", "a"));
    source.db.exec(RENAMES[0].0);
    let refusal =
        source.db.error("SELECT walgate.configure('s', 'exclude-columns', 'users.email')");
    assert!(refusal.code == "22023" && !refusal.hint.contains("reset"), "{refusal:?}");
    store(&source, "s", &["exclude-columns=users.mail"]);
    assert_eq!(consume(&source, &[]).0, "a", "a pending row has the old name");

    store(&source, "s", &["exclude-columns=*.mail"]);
    source.db.exec(&row("crm.users", "b"));
    source.db.exec("ALTER TABLE crm.users RENAME mail TO open");
    source.db.exec(&row("crm.users", "c"));
    let refusal = source.db.error("SELECT walgate.configure('s', 'exclude-columns', '*.mail')");
    assert!(refusal.message.contains("column \"open\""), "{refusal:?}");
    store(&source, "s", &["exclude-columns=*.open"]);
    source.db.exec(&row("crm.users", "d"));
    assert_eq!(consume(&source, &[]).0, "b c d");
    source.db.exec(&row("crm.users", "e"));
    assert_eq!(consume(&source, &[]), ("e".into(), String::new()));
}

#[test]
fn a_pending_row_is_sent_without_a_column_that_has_since_been_dropped() {
    for drop in ["ALTER TABLE crm.users DROP email", "DROP TABLE crm.users"] {
        let source = Source::start(SCHEMA);
        store(&source, "s", &["exclude-columns=users.email"]);
        source.db.exec(&row("crm.users", "a"));
        source.db.exec(drop);
        source.expect(OWN_FORMATS, &[], "a");
        assert!(source.db.notices()[0].message.contains("users.email"));
        for list in ["exclude-columns=users.email, t.mark", "exclude-columns=t.mark"] {
            store(&source, "s", &[list]);
            source.expect(&[JSON], &[], "a");
        }

        source
            .db
            .exec("SELECT walgate.reset('s'), pg_copy_logical_replication_slot('s', 'unpinned')");
        source.expect(&[JSON], &["exclude-columns=users.email"], "a");
        let refusal = source.db.get_error("unpinned", &["exclude-columns=users.email"]);
        assert!(refusal.hint.contains("* at its end"), "{refusal:?}");
        source.expect(&[JSON], &["exclude-columns=users.email*"], "a");
    }
}

#[test]
fn a_table_list_goes_by_name_and_warns_of_a_rename_out_of_it() {
    for (format, list, sent) in [
        (TEXT, "tables=live", "new"),
        (WAL2JSON_2, "add-tables=public.live", "new"),
        (WAL2JSON_2, "filter-tables=*.live", "old"),
    ] {
        let source = Source::start("CREATE TABLE live (m text); CREATE TABLE next (m text)");
        source.db.exec("ALTER TABLE live RENAME TO retired; ALTER TABLE next RENAME TO live");
        source
            .db
            .exec("INSERT INTO live VALUES ('<<new>>'); INSERT INTO retired VALUES ('<<old>>')");
        let (found, warnings) = consume(&source, &[format, &[list]].concat());
        assert_eq!(found, sent);
        let option = list.split('=').next().unwrap();
        assert_eq!(
            warnings,
            format!(
                "table \"public.live\" was renamed to \"public.retired\", which option \"{option}\" \
                 does not match\n"
            )
        );
    }
}

#[test]
fn an_excluded_table_stays_out_through_a_rename() {
    for (rename, table) in &RENAMES[1..] {
        let source = Source::start(SCHEMA);
        source.db.create_slot("stored");
        store(&source, "stored", &["exclude-tables=crm.users"]);
        source.db.exec(rename);
        source.db.exec(&format!("{}; INSERT INTO t VALUES ('<<sent>>')", row(table, "a")));
        source.expect(OWN_FORMATS, &["exclude-tables=crm.users"], "sent");
        assert_eq!(marks(&source.db.get("stored", &[])), ["sent"], "{rename}");
        source.db.exec(&row(table, "b"));
        assert_eq!(marks(&source.db.get("stored", &[])), [""; 0], "{rename}");
    }
}

#[test]
fn an_exclusion_that_another_takes_the_place_of_is_refused_unless_that_covers_it() {
    let source = Source::start(SCHEMA);
    let twice = ["exclude-columns=users.email", "exclude-columns=t.mark"];
    assert!(source.db.get_error("s", &twice).message.contains("column \"email\""));
    store(&source, "s", &twice[1..]);
    assert_eq!(consume(&source, &twice[1..]).1, "");
    assert_eq!(source.db.get_error("s", &twice[..1]).code, "55000");
    store(&source, "s", &["exclude-columns=t.mark, *.email"]);
    let mut client = source.cluster.replication();
    client.send_start("s", Default::default(), &twice[..1]);
    assert!(matches!(client.event(), Event::Notice(it) if it.message.contains("is not in force")));
}

const STREAMED: Options = &["format=json", "stream-changes=on"];

/// The marks that a reader gets, up to the mark `end`, with its warnings.
fn streamed(source: &Source, options: Options, write: impl FnOnce(&dyn Fn())) -> (String, String) {
    let mut reader = source.cluster.recvlogical("s", &[STREAMED, options].concat());
    source.db.wait_for_reader("s");
    // Another session's commit also flushes the WAL of the open transaction.
    write(&|| {
        source
            .cluster
            .exec("CREATE SCHEMA passing; DROP SCHEMA passing; INSERT INTO t VALUES ('')");
        let end = source.db.flush_lsn();
        source
            .cluster
            .connect()
            .wait_until(&format!("SELECT sent_lsn >= '{end}' FROM pg_stat_replication"));
    });
    source.db.exec("INSERT INTO t VALUES ('<<end>>')");
    reader.wait_for_line("<<end>>");
    (marks(&reader.lines()).join(" "), reader.stderr())
}

#[test]
fn a_swap_in_a_streamed_transaction_is_not_mixed_up_with_other_commits() {
    let swap = |source: &Source, meanwhile: &dyn Fn()| {
        source.db.exec(&format!(
            "BEGIN; CREATE TABLE next (email text, name text); ALTER TABLE users RENAME TO retired;
             ALTER TABLE next RENAME TO users; {FILLER}"
        ));
        meanwhile();
        source.db.exec(&format!("INSERT INTO users VALUES ('<<secret>>', '<<a>>'); {FILLER}"));
        meanwhile();
        source.db.exec(&format!("{}; COMMIT", row("retired", "b")));
    };
    for (list, sent) in
        [("exclude-columns=users.email", "a b end"), ("tables=t,users", "secret a end")]
    {
        let source = Source::start("CREATE TABLE users (name text, email text)");
        assert_eq!(
            streamed(&source, &[list], |meanwhile| swap(&source, meanwhile)).0,
            sent,
            "{list}"
        );
    }
}

#[test]
fn a_pin_outlasts_commits_that_cannot_see_its_table_yet() {
    let source = Source::start("");
    let (sent, _) = streamed(&source, &["exclude-columns=*.card"], |meanwhile| {
        source.db.exec(&format!(
            "BEGIN; CREATE TABLE fresh (name text, card text); {}; {FILLER}",
            row("fresh", "a")
        ));
        meanwhile();
        source
            .db
            .exec(&format!("ALTER TABLE fresh RENAME card TO pan; {}; COMMIT", row("fresh", "b")));
    });
    assert_eq!(sent, "a b end");
}

#[test]
fn a_list_that_is_stored_after_a_drop_still_restricts_the_pending_rows() {
    let source = Source::start(SCHEMA);
    store(&source, "s", &["columns=users.name"]);
    source.db.exec(&row("crm.users", "a"));
    source.db.exec("DROP TABLE crm.users");
    store(&source, "s", &["columns=t.mark"]);
    source.expect(OWN_FORMATS, &[], "a");
}

#[test]
fn a_clients_pins_outlast_the_reset_of_the_same_stored_list() {
    let (source, list) = (Source::start(SCHEMA), &["exclude-columns=*.email"]);
    store(&source, "s", list);
    source.db.exec(RENAMES[0].0);
    consume(&source, list);
    source.db.exec("SELECT walgate.reset('s')");
    source.db.exec(&row("crm.users", "a"));
    assert_eq!(consume(&source, list).0, "a");
}

#[test]
fn a_list_that_is_stored_again_covers_columns_that_no_reader_has_met() {
    for (migration, list) in
        [("DROP email", "crm.users.email"), ("RENAME email TO mail", "crm.users.email, later.mail")]
    {
        let source = Source::start(SCHEMA);
        store(&source, "s", &["exclude-columns=*.email"]);
        source.db.exec("CREATE TABLE later (name text, email text)");
        source.db.exec(&row("later", "a"));
        source.db.exec(&format!("ALTER TABLE later {migration}"));
        store(&source, "s", &[&format!("exclude-columns={list}")]);
        assert_eq!(consume(&source, JSON), ("a".into(), String::new()), "{migration}");
    }
}
