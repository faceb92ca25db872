//! A mistyped value is never silently something else.

use walgate_tests::{Cluster, Report, Session, option_arguments};

use super::{SLOT, slot_with_a_row};

fn set_up() -> (Cluster, Session) {
    let cluster = Cluster::start();
    cluster.exec("CREATE EXTENSION walgate");
    let (db, _) = slot_with_a_row(&cluster);
    (cluster, db)
}

fn configure(options: &[&str]) -> String {
    format!("SELECT walgate.configure('{SLOT}'{})", option_arguments(options))
}

/// The error for the last option, which a reader and `configure` must both give.
#[track_caller]
fn refusal(db: &Session, options: &[&str]) -> Report {
    let error = db.error(&configure(options));
    assert_eq!(error.code, "22023", "{options:?}: {error:?}");
    assert_eq!(db.get_error(SLOT, options), error);
    error
}

#[test]
fn another_syntaxs_punctuation_in_an_entry_that_matches_nothing_is_named() {
    let (_cluster, db) = set_up();
    for (option, character) in [
        ("exclude-columns=*.card;*.ssn", ";"),
        ("exclude-columns=a.b.card;a.b.ssn", ";"),
        ("exclude-columns=*.card; *.ssn", ";"),
        ("exclude-columns='*.card'", "'"),
        ("exclude-columns={*.card,*.ssn}", "{"),
        ("exclude-columns=t.card|ssn", "|"),
        ("columns=t.(a)", "("),
        ("tables={public.*}", "{"),
        ("tables=[t]", "["),
        ("tables=`t`", "`"),
        ("tables=“t”", "“"),
        ("exclude-tables=log_%", "%"),
        ("exclude-tables=^log_*", "^"),
        ("exclude-tables=log_?", "?"),
        ("exclude-origins=a*;b*", ";"),
        ("filter-tables=public.a;public.b", ";"),
        ("add-tables=public.\"T\"", "\""),
    ] {
        let error = refusal(&db, &["format=wal2json", option]);
        assert!(
            error.detail.contains(&format!("character \"{character}\"")),
            "{option}: {error:?}"
        );
    }
    assert_eq!(db.peek(SLOT, &[]).len(), 3);
}

#[test]
fn punctuation_that_is_quoted_or_that_matches_is_part_of_a_name() {
    let (_cluster, db) = set_up();
    db.exec(r#"CREATE TABLE "my-table" AS SELECT 1 AS "a;b"; CREATE TABLE "50%" AS SELECT 1"#);
    for (option, rows) in [
        ("tables=my-table", 1),
        ("tables=not-yet, cost$", 0),
        ("tables=50%", 1),
        ("tables=*%", 1),
        ("tables=\"{later}\"", 0),
        ("exclude-columns=*.a;b", 3),
        ("filter-tables=public.50%,public.later\\;", 2),
    ] {
        let options = ["format-version=2", "include-transaction=off", option];
        assert_eq!(db.peek(SLOT, &options).len(), rows, "{option}");
    }
}

#[test]
fn a_duration_that_people_write_with_another_meaning_is_refused_with_its_reading() {
    let (_cluster, db) = set_up();
    for (option, reading) in [
        ("delay=1h30", "1 hour 30 seconds"),
        ("delay=1 hour 30", "1 hour 30 seconds"),
        ("delay=0,5h", "5 hours"),
        ("delay=1,5h", "1 day 5 hours"),
        ("delay=1-2 hours", "1 year 2 months"),
        ("delay=1:30 minutes", "1 hour 30 minutes"),
        ("delay=PT30", "1 day 6 hours"),
        ("delay=P30", "30 years"),
        ("delay=0130", "2 minutes 10 seconds"),
        ("delay-until=1h30", "1 hour 30 seconds"),
        ("delay-until=0900", "15 minutes"),
        ("delay-until=1798000000", "20810 days 4 hours 26 minutes 40 seconds"),
    ] {
        let error = refusal(&db, &[option]);
        assert!(error.detail.contains(&format!("read as {reading}.")), "{option}: {error:?}");
    }
}

#[test]
fn configure_says_how_it_read_a_duration_or_a_moment() {
    let (_cluster, db) = set_up();
    db.exec("SET TimeZone = 'Asia/Tokyo'");
    for (option, reading) in [
        ("delay=90", "1 minute 30 seconds"),
        ("delay=5:00", "5 hours"),
        ("delay=1h:30m", "1 hour 30 minutes"),
        ("delay=1h,30m", "1 hour 30 minutes"),
        ("delay=1 12:00:00", "1 day 12 hours"),
        ("delay=P0000-01-02T00:00:00", "1 month 2 days"),
        ("delay=250ms", "0.25 seconds"),
        ("delay=0", "0 seconds"),
        ("delay-until=1800", "30 minutes"),
        ("hold-after=2027-01-15 09:00", "2027-01-15 00:00:00+00"),
    ] {
        db.exec(&configure(&[option]));
        let notices = db.notices();
        let [notice] = &notices[..] else { panic!("{option}: {notices:?}") };
        assert_eq!(notice.severity, "NOTICE");
        assert!(notice.message.ends_with(&format!(" is read as {reading}")), "{notice:?}");
    }
}

#[test]
fn such_a_value_in_a_file_of_the_first_release_opens_with_a_warning() {
    let (cluster, db) = set_up();
    let file = cluster.data_dir().join("pg_replslot").join(SLOT).join("walgate.state");
    std::fs::write(file, include_bytes!("mistyped_v1.txt")).unwrap();
    assert_eq!(db.column(&format!("SELECT data FROM walgate.peek_changes('{SLOT}')")), [""; 0]);
    let warnings: Vec<_> = db.notices().into_iter().map(|notice| notice.message).collect();
    let [duration, list] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(duration.contains("1 hour 30 seconds") && list.contains("\";\""), "{warnings:?}");
    db.exec(&configure(&["delay=0"]));
    assert_eq!(db.get(SLOT, &[]).len(), 3);
}

#[test]
fn an_unknown_option_that_is_near_no_other_points_to_the_list() {
    let (_cluster, db) = set_up();
    for option in ["row-filter=a", "x=1", "slot=s"] {
        let hint = refusal(&db, &[option]).hint;
        assert!(hint.contains("docs/options.md") && !hint.contains("nearest"), "{option}: {hint}");
    }
}

#[test]
fn a_message_prefix_with_a_lists_punctuation_draws_a_warning() {
    let (_cluster, db) = set_up();
    for (prefixes, is_doubted) in [("a;b", true), ("{a,b}", true), ("a,b.c-d", false)] {
        db.peek(SLOT, &[&format!("filter-msg-prefixes={prefixes}")]);
        assert_eq!(!db.notices().is_empty(), is_doubted, "{prefixes}");
    }
}
