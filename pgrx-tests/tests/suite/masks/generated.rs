//! Generated migrations, with a marker in each masked value.
//!
//! The test does not follow names. A column is secret if it is the planted one, or if the generator has
//! copied a marker into it.

use std::collections::BTreeSet;

use walgate_tests::migrations::Generator;
use walgate_tests::{Cluster, Session, option_arguments, seeded};

const MARKER: &str = "hushhush";
const ROOTS: [&str; 7] = ["keyed", "keyless", "annex.ledger", "stray", "sliced", "halved", "elder"];

fn slots() -> Vec<(&'static str, Vec<String>)> {
    let each = |spell: fn(&str) -> String, separator| ROOTS.map(spell).join(separator);
    let replace = format!("replace={}", each(|it| format!("{it}.secret: 'masked'::text"), ";"));
    let exclude = format!("exclude-columns={}", each(|it| format!("{it}.secret"), ","));
    vec![
        ("replaced", vec![replace, "format=json".into(), "include-schema-changes".into()]),
        ("excluded", vec![exclude, "include-rewrites".into(), "partition-root".into()]),
        (
            "no_tables",
            vec![format!("exclude-tables={}", ROOTS.join(",")), "format-version=2".into()],
        ),
    ]
}

/// Writes the marker to every row of the secret columns that are still text.
fn plant(db: &Session, secret: &mut BTreeSet<Vec<String>>) {
    let columns = db.rows(
        "SELECT attrelid, attnum, attrelid::regclass, attname FROM pg_attribute JOIN pg_class ON attrelid = oid
         WHERE oid > 16383 AND relkind = 'r' AND attnum > 0 AND NOT attisdropped AND atttypid IN (25, 1043)",
    );
    let is_first = secret.is_empty();
    for column in columns {
        let (id, table, name) = (column[..2].to_vec(), &column[2], &column[3]);
        let has_marker = || {
            db.value(&format!(
                "SELECT EXISTS (SELECT FROM ONLY {table} WHERE {name} LIKE '%{MARKER}%')"
            )) == "t"
        };
        if secret.contains(&id) || (is_first && name == "secret") || has_marker() {
            db.exec(&format!("UPDATE ONLY {table} SET {name} = '{MARKER}'"));
            secret.insert(id);
        }
    }
}

/// Consumes all that is pending, and masks each copy that the slot asks about. Returns how often it did.
fn drain(reader: &Session, slot: &str, output: &mut String) -> usize {
    for asked in 0.. {
        *output +=
            &reader.column(&format!("SELECT data FROM walgate.get_changes('{slot}')")).concat();
        if reader
            .column(&format!("SELECT xid FROM walgate.alerts WHERE slot_name = '{slot}'"))
            .is_empty()
        {
            return asked;
        }
        reader.exec(&format!("SELECT walgate.mask('{slot}', '*.*')"));
    }
    unreachable!()
}

#[test]
fn no_migration_brings_a_masked_value_into_the_output_or_the_log() {
    let cluster = Cluster::start();
    // The server itself quotes rows when it rejects one of the generator's statements.
    cluster.exec(
        "CREATE ROLE reader SUPERUSER LOGIN; ALTER ROLE postgres SET log_min_messages = panic",
    );
    let mut prepare = String::from("CREATE EXTENSION walgate;");
    ROOTS.iter().for_each(|table| prepare += &format!("ALTER TABLE {table} ADD secret text;"));
    for (slot, options) in slots() {
        let options = option_arguments(&Vec::from_iter(options.iter().map(String::as_str)));
        prepare += &format!(
            "SELECT pg_create_logical_replication_slot('{slot}', 'walgate'); SELECT walgate.configure('{slot}'{options});"
        );
    }
    let mut rng = seeded(26);
    let mut generator = Generator::new(&cluster, rng.u64(..), &prepare);
    let (mut secret, mut asked, mut masked) = (BTreeSet::new(), 0, 0);
    for step in 0..60 {
        plant(generator.db(), &mut secret);
        generator.record_step();
        match step % 6 {
            0 => generator.step_of_kind("replace a table by a copy"),
            3 => generator.step_of_kind("create, fill and attach"),
            _ => generator.step(),
        }
        if step < 59 && rng.u32(..3) != 0 {
            continue;
        }
        let (reader, mut output) = (cluster.as_user("reader").connect(), String::new());
        reader.exec("SELECT pg_logical_emit_message(true, 'test', 'the end')");
        asked += slots().iter().map(|(slot, _)| drain(&reader, slot, &mut output)).sum::<usize>();
        assert!(output.matches("the end").count() >= slots().len(), "a slot is stuck");
        masked += output.matches("\"masked\"").count();
        for table in generator.snapshot().catalog.tables.iter().filter(|it| !it.is_unlogged) {
            match reader.try_rows(&format!("SELECT walgate.snapshot('replaced', '{}')", table.name))
            {
                Ok(rows) => output += &format!("{rows:?}"),
                Err(refusal) => assert!(refusal.hint.contains("walgate.mask"), "{refusal:?}"),
            }
        }
        output += &format!("{:?}{}", reader.notices(), cluster.log());
        if let Some(at) = output.find(MARKER) {
            panic!(
                "a leak: {}",
                String::from_utf8_lossy(
                    &output.as_bytes()[at.saturating_sub(300)..at + MARKER.len()]
                )
            );
        }
    }
    assert!(asked > 0 && masked > 0, "{asked} rulings, {masked} replaced values");
}
