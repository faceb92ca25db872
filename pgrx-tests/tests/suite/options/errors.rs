//! A bad option is refused by name, with a way to mend it, before anything is sent or consumed.

use walgate_tests::{Cluster, Lsn, Options, Report};

use super::{SLOT, slot_with_a_row};

/// Options of which the last is at fault, and what the hint must offer.
const REFUSED: &[(Options, &str)] = &[
    (&["only_local=on"], "\"only-local\""),
    (&["dealy=5min"], "\"delay\""),
    (&["include-xid=1"], "\"include-xids\""),
    (&["skip-empty-transactions=1"], "\"skip-empty-xacts\""),
    (&["format=yaml"], "text, json, wal2json, pgoutput"),
    (&["format="], "text, json, wal2json, pgoutput"),
    (&["only-local=maybe"], "true, false"),
    (&["only-local=o"], "true, false"),
    (&["hide-xids=2"], "true, false"),
    (&["include-xids="], "true, false"),
    (&["include-xids=%s%n"], "true, false"),
    (&["delay=soon"], "5min"),
    (&["delay="], "5min"),
    (&["delay=-5"], "5min"),
    (&["delay=5 minutes ago"], "5min"),
    (&["delay=infinity"], "5min"),
    (&["delay=NaN"], "5min"),
    (&["delay=1000 years"], "5min"),
    (&["delay=99999999999999999999"], "5min"),
    (&["delay=2027-01-15 09:00"], "5min"),
    (&["delay-until=-1h"], "5min"),
    (&["delay-until=later"], "2027-01-15"),
    (&["delay-until="], "2027-01-15"),
    (&["delay-until=2027-02-30"], "2027-01-15"),
    (&["delay-until=2027-01-15 09:00 Mars/Olympus"], "2027-01-15"),
    (&["hold-after=5min"], "2027-01-15"),
    (&["hold-deletes=-1"], "number of rows"),
    (&["hold-deletes=1.5"], "number of rows"),
    (&["hold-deletes=1,000"], "number of rows"),
    (&["hold-updates=10k"], "number of rows"),
    (&["hold-updates=99999999999999999999"], "number of rows"),
    (&["actions=insert,upsert"], "insert, update, delete, truncate"),
    (&["tables=a,,b"], "[schema.]table"),
    (&["tables=a b"], "[schema.]table"),
    (&["exclude-tables=a.b.c.d"], "[schema.]table"),
    (&["columns=c"], "[schema.]table.column"),
    (&["origins=,"], "origin names"),
    (&["format=json", "max-value-size=large"], "64kB"),
    (&["format=json", "max-value-size=-1"], "64kB"),
    (&["include-relations=on"], "json"),
    (&["pretty-print=on"], "wal2json"),
    (&["format=json", "force-binary=on"], "text"),
    (&["format=json", "format-version=2"], "wal2json"),
    (&["format=text", "proto_version=1"], "pgoutput"),
    (&["proto_version=1", "publication_names=p", "tables=t"], "text, json, wal2json"),
];

#[track_caller]
fn assert_names_the_fault(report: &Report, option: &str, hint: &str) {
    assert_eq!(report.code, "22023", "{option}: {report:#?}");
    for part in option.splitn(2, '=') {
        assert!(report.message.contains(&format!("\"{part}\"")), "{option}: {report:#?}");
    }
    assert!(report.hint.contains(hint), "{option}: {report:#?}");
}

#[test]
fn a_bad_option_is_named_with_its_value_and_a_hint_and_consumes_nothing() {
    let cluster = Cluster::start();
    let (db, _) = slot_with_a_row(&cluster);
    let confirmed = db.confirmed_lsn(SLOT);
    let mut client = cluster.replication();
    for &(options, hint) in REFUSED {
        let by_sql = db.try_peek_binary(SLOT, options).expect_err(&format!("{options:?}"));
        assert_names_the_fault(&by_sql, options[options.len() - 1], hint);
        assert_eq!(db.get_error(SLOT, options), by_sql);
        db.wait_for_free_slot(SLOT);
        assert_eq!(client.start(SLOT, Lsn(0), options), Err(by_sql));
        db.wait_for_free_slot(SLOT);
    }
    assert_eq!(db.confirmed_lsn(SLOT), confirmed);
    assert_eq!(db.get(SLOT, &[]).len(), 3);
}

#[test]
fn an_option_that_needs_a_value_is_refused_without_one() {
    let cluster = Cluster::start();
    let (db, _) = slot_with_a_row(&cluster);
    let mut client = cluster.replication();
    for name in
        ["format", "delay", "delay-until", "hold-after", "hold-deletes", "tables", "origins"]
    {
        let report = client.start(SLOT, Lsn(0), &[name]).expect_err(name);
        assert_names_the_fault(&report, name, "Give ");
    }

    db.wait_for_free_slot(SLOT);
    let mut reader = cluster.recvlogical(SLOT, &["dealy=5min"]);
    assert!(!reader.wait().success());
    assert!(
        reader.stderr().contains(r#"option "dealy" = "5min" is unknown"#),
        "{}",
        reader.stderr()
    );
    assert_eq!(reader.output(), b"");
}

#[test]
fn a_delay_until_that_could_be_a_moment_or_a_duration_is_refused() {
    let cluster = Cluster::start();
    let (db, _) = slot_with_a_row(&cluster);
    db.exec("SET statement_timeout = '20s'");
    for value in ["10:00", "00:05:00", " 9:30 ", "20270115", "270115"] {
        let option = format!("delay-until={value}");
        let report = db.get_error(SLOT, &[&option]);
        assert_names_the_fault(&report, &option, "with a unit");
        assert!(report.detail.contains("ambiguous"), "{report:#?}");
    }
}

#[test]
fn a_huge_value_is_refused_with_a_short_message() {
    let cluster = Cluster::start();
    let (db, _) = slot_with_a_row(&cluster);
    let huge = "é".repeat(600_000);
    for option in [format!("tables={huge}"), format!("delay={huge}"), format!("{huge}=1")] {
        let report = db.get_error(SLOT, &[&option]);
        assert_eq!(report.code, "22023");
        assert!(report.message.len() < 2000, "{} bytes", report.message.len());
    }
}
