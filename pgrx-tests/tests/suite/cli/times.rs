//! Times as people type them.

use walgate_tests::{Cluster, Ran};

use super::assert_has;

/// Not UTC, and at least ten minutes from midnight.
fn zone(cluster: &Cluster) -> String {
    cluster.value(
        "SELECT zone FROM unnest('{Asia/Kolkata,America/Lima}'::text[]) AS zone
         WHERE (now() AT TIME ZONE zone)::time BETWEEN '01:00' AND '23:00' LIMIT 1",
    )
}

#[test]
fn times_are_durations_times_of_day_or_moments() {
    let cluster = Cluster::start();
    let (db, zone) = (cluster.connect(), zone(&cluster));
    db.exec(&format!("CREATE EXTENSION walgate; SET TimeZone = '{zone}'"));
    let run = |flags: &[&str]| {
        Ran::of(cluster.walgate_command(&[&["log"], flags].concat()).env("PGTZ", &zone))
    };
    let clock = |shift: &str| db.value(&format!("SELECT to_char(now() + '{shift}', 'HH24:MI')"));
    let (earlier, later) = (clock("-20min"), clock("20min"));
    let today = |time: &str| format!("'today {time}'");
    for (typed, meant) in [
        ("2h", "now() - '2h'::interval".to_owned()),
        (" 90 Minutes ago ", "now() - '90min'::interval".into()),
        ("-1.5h", "now() - '90min'::interval".into()),
        ("1d 2h", "now() - '26h'::interval".into()),
        (&earlier, today(&earlier)),
        (&later, format!("'yesterday {later}'")),
        ("Yesterday 10:00", "'yesterday 10:00'".into()),
        ("10:00 pm yesterday", "'yesterday 22:00'".into()),
        ("yesterday\u{a0}10PM", "'yesterday 22:00'".into()),
        ("2024-02-03", "'2024-02-03 00:00'".into()),
        ("3 Feb 2024 04:05", "'2024-02-03 04:05'".into()),
        ("2024-02-03T04:05:06.7Z", "'2024-02-03 04:05:06.7+00'".into()),
    ] {
        // A bracket of two readings of the clock holds on a slow machine too.
        let read = || db.value(&format!("SELECT ({meant})::timestamptz"));
        let (before, ran, after) = (read(), run(&["--json", "--since", typed]).exits(0), read());
        let since = ran.json()["since"].as_str().unwrap().to_owned();
        let is_right = format!(
            "SELECT timestamptz '{since}' BETWEEN timestamptz '{before}' - '1s'::interval AND '{after}'"
        );
        assert_eq!(db.value(&is_right), "t", "{typed} was read as {since}");
    }
    let period = run(&["--json", "--since", &earlier, "--until", &later]).exits(0).json();
    assert_eq!(
        db.value(&format!(
            "SELECT timestamptz '{}' = {}",
            period["until"].as_str().unwrap(),
            today(&later)
        )),
        "t"
    );
    assert_has(&run(&["--since", &earlier]).ok(), &[&format!("since {earlier}:00 ({zone})")]);

    for (flags, cause) in [
        (&["--since", "10"][..], "with its unit"),
        (&["--since", "14h05"], "with its unit"),
        (&["--since", "14.05"], "with its unit"),
        (&["--since", "soon"], "cannot read --since \"soon\""),
        (&["--since", "25:00"], "cannot read"),
        (&["--since", "-infinity"], "cannot read"),
        (&["--since", "01/02/2024"], "year first"),
        (&["--since", "01.02.2024 10:00 CET"], "year first"),
        (&["--since", "tomorrow"], "in the future"),
        (&["--since", "1h", "--until", "2h"], "before --since"),
        (&["--until", "2h"], "Give --since too"),
    ] {
        assert_has(&run(flags).exits(2).stderr, &[cause]);
    }

    // A time as the log shows it has no fraction, and yet takes in its transaction.
    let xid = db.transaction("CREATE TABLE t ()");
    let shown = db.value(&format!(
        "SELECT to_char(commit_time, 'HH24:MI:SS') FROM walgate.log(xids => '{{{xid}}}')"
    ));
    assert_has(&run(&["--since", &shown, "--until", &shown]).ok(), &["created t"]);
}
