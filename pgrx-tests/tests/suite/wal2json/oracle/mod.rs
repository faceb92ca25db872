//! Comparisons with the real wal2json, which must be installed in the server.

mod handover;

use walgate_tests::{Cluster, Options, Rng, Session, seeded};

use super::{V1, V2};
use crate::generate::{Identity, Schema};

const SWITCHES: &[&str] = &[
    "include-xids",
    "include-timestamp",
    "include-origin",
    "include-lsn",
    "include-transaction",
    "include-schemas",
    "include-types",
    "include-type-oids",
    "include-typmod",
    "include-domain-data-type",
    "include-column-positions",
    "include-not-null",
    "include-default",
    "include-pk",
    "pretty-print",
    "write-in-chunks",
];

/// Each is an option and values for it, which speak of `changes.sql`.
const LISTS: &[(&str, &[&str])] = &[
    ("actions", &["insert", "update, delete", " truncate ,insert ", ""]),
    ("filter-origins", &["1", "2, 1", "0", "7", ""]),
    ("add-tables", TABLE_LISTS),
    ("filter-tables", TABLE_LISTS),
    ("add-msg-prefixes", PREFIX_LISTS),
    ("filter-msg-prefixes", PREFIX_LISTS),
];
const TABLE_LISTS: &[&str] = &[
    "public.keyed",
    "*.keyed , public.whole",
    "public.*",
    "*.*",
    r"\*.*",
    r"*.\*",
    r"Odd\ one\..a\,b.c\\d",
    "public.KEYED,public.key*,public.parted",
    "public.part_1",
    "",
];
const PREFIX_LISTS: &[&str] = &["app", "other , app", r"a\,b", r"two\ words", "App", ""];

/// What comes with a record, such as its position, and its text.
type Record = (String, String);

/// A cluster with the slots `ours` and `theirs`, at the same place.
struct Pair {
    db: Session,
    cluster: Cluster,
    /// What wal2json writes for a type's name where that is wrong, and what is right.
    repairs: Vec<Vec<String>>,
}

impl Pair {
    fn new(load: impl FnOnce(&Cluster)) -> Self {
        let cluster = Cluster::start();
        let db = cluster.connect();
        db.create_slot("ours");
        db.create_slot_with("theirs", "wal2json");
        load(&cluster);
        let repairs = db.rows(
            r#"SELECT name, to_json(name) FROM pg_type, format_type(oid, NULL) name
               WHERE name ~ '^".*["\\[:cntrl:]].*"$'"#,
        );
        Self { db, cluster, repairs }
    }

    fn with_fixed_changes() -> Self {
        Self::new(|cluster| drop(cluster.psql(include_str!("changes.sql"))))
    }

    fn by_sql(&self, slot: &str, options: Options) -> Vec<Record> {
        let changes = self.db.peek_changes(slot, options).into_iter();
        changes.map(|change| (format!("{} xid {}", change.lsn, change.xid), change.data)).collect()
    }

    fn streamed(&self, slot: &str, options: Options) -> Vec<Record> {
        self.db.wait_for_free_slot(slot);
        let records = self.cluster.stream(slot, options).data_until(self.db.flush_lsn());
        let record = |r: walgate_tests::XLogData| {
            (format!("{} end {}", r.lsn, r.wal_end), String::from_utf8(r.data).unwrap())
        };
        records.into_iter().map(record).collect()
    }

    /// Returns the number of records.
    #[track_caller]
    fn compare(&self, read: fn(&Self, &str, Options) -> Vec<Record>, options: &[String]) -> usize {
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        let ours = read(self, "ours", &[&["format=wal2json"], &options[..]].concat());
        let theirs = read(self, "theirs", &options);
        for ((our_place, ours), (their_place, theirs)) in ours.iter().zip(&theirs) {
            if ours != theirs {
                let repair = |text: String, pair: &Vec<String>| text.replace(&pair[0], &pair[1]);
                let repaired = self.repairs.iter().fold(theirs.clone(), repair);
                assert_same_text(ours, &repaired, &options);
            }
            assert_eq!(our_place, their_place, "{options:?}: {ours:.200}");
        }
        assert_eq!(ours.len(), theirs.len(), "{options:?}");
        ours.len()
    }
}

#[track_caller]
fn assert_same_text(ours: &str, theirs: &str, options: Options) {
    if ours != theirs {
        let same = ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count();
        let from = ours.floor_char_boundary(same.saturating_sub(150));
        panic!("{options:?}\nours:   {:.400}\ntheirs: {:.400}", &ours[from..], &theirs[from..]);
    }
}

fn any_switches(rng: &mut Rng) -> Vec<String> {
    let mut options = vec![[V1, V2][rng.usize(..2)].to_owned()];
    options.extend(SWITCHES.iter().map(|name| format!("{name}={}", rng.bool())));
    rng.shuffle(&mut options);
    options
}

/// Up to three lists. The same one may be given twice.
fn any_lists(rng: &mut Rng) -> Vec<String> {
    let count = rng.usize(..4);
    let list = |_| {
        let (name, values) = LISTS[rng.usize(..LISTS.len())];
        format!("{name}={}", values[rng.usize(..values.len())])
    };
    (0..count).map(list).collect()
}

#[test]
fn each_option_alone_gives_the_same_records() {
    let pair = Pair::with_fixed_changes();
    assert!(pair.compare(Pair::by_sql, &[]) > 50);
    let switches = SWITCHES.iter().map(|&name| (name, &["on", "off"][..]));
    for (name, values) in switches.chain(LISTS.iter().copied()) {
        for value in values {
            for version in [V1, V2] {
                pair.compare(Pair::by_sql, &[version.into(), format!("{name}={value}")]);
            }
        }
    }
}

#[test]
fn options_in_combination_give_the_same_records_by_sql_and_streamed() {
    let pair = Pair::with_fixed_changes();
    let mut rng = seeded(3);
    let mut any_options = || [any_switches(&mut rng), any_lists(&mut rng)].concat();
    for _ in 0..60 {
        pair.compare(Pair::by_sql, &any_options());
    }
    for (name, values) in LISTS {
        let [first, second] = [values[2], values[0]].map(|value| format!("{name}={value}"));
        pair.compare(Pair::by_sql, &[V2.into(), first, second]);
    }
    for _ in 0..8 {
        pair.compare(Pair::streamed, &any_options());
    }
    // Only the replication protocol can give an option with no value.
    let bare = |names: &[&str]| names.iter().map(|&name| name.into()).collect::<Vec<String>>();
    let emptied = ["filter-tables", "filter-origins", "add-msg-prefixes", "filter-msg-prefixes"];
    for names in [&[][..], SWITCHES, &emptied, &["format-version", "actions"], &["add-tables"]] {
        assert!(pair.compare(Pair::streamed, &bare(names)) > 50);
    }
}

#[test]
fn generated_changes_give_the_same_records_under_any_settings() {
    let mut rng = seeded(4);
    let pair = Pair::new(|cluster| {
        let mut schema = Schema::new(&mut rng, 10, &Identity::ALL);
        let db = cluster.connect();
        db.exec(&schema.ddl());
        for _ in 0..15 {
            db.exec(&schema.transaction(&mut rng, 8));
        }
    });
    for version in [V1, V2] {
        assert!(pair.compare(Pair::by_sql, &[version.into()]) > 15);
    }
    for settings in [
        "SET TimeZone = 'America/St_Johns'",
        "SET DateStyle = 'SQL, DMY'; SET IntervalStyle = iso_8601; SET extra_float_digits = -3",
        "RESET ALL",
    ] {
        pair.db.exec(settings);
        for _ in 0..3 {
            pair.compare(Pair::by_sql, &any_switches(&mut rng));
        }
    }
    for _ in 0..3 {
        pair.compare(Pair::streamed, &any_switches(&mut rng));
    }
}
