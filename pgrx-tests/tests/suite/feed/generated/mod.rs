//! Under generated migrations and random filters, a consumer that follows the manual has the rows
//! that a query gives, or has been told that a table is stale.

mod consumer;
mod filters;

use std::collections::BTreeMap;

use serde_json::Value;
use walgate_tests::migrations::{Catalog, Generator, Oid, Table};
use walgate_tests::{Cluster, Report, Rng, Session, option_arguments, seeded};

use self::consumer::{Consumer, Row, State};
use self::filters::Filters;

const FEEDS: usize = 5;
const STEPS: usize = 60;

/// Some rules call this directly, and some through `wanted`.
fn weight(salt: u32) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION weight(value text) RETURNS int IMMUTABLE LANGUAGE plpgsql
         AS $$ BEGIN RETURN ascii(md5(coalesce(value, '') || '{salt}')); END $$;"
    )
}

const WANTED: &str = "CREATE FUNCTION wanted(value text) RETURNS bool IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN weight(value) % 3 > 0; END';";

/// How often each thing has happened. A test in which every table was stale would prove nothing.
type Counts = BTreeMap<&'static str, usize>;

struct Feed {
    slot: String,
    filters: Filters,
    consumer: Consumer,
}

fn records(db: &Session, call: &str) -> Result<Vec<Value>, Report> {
    let rows = db.try_rows(call)?.into_iter().flatten().flatten();
    Ok(rows.map(|record| record.parse().unwrap()).collect())
}

impl Feed {
    /// A new slot with new filters, and the first load. Nothing else writes meanwhile.
    fn start(slot: String, generator: &mut Generator, rng: &mut Rng) -> Self {
        let (db, catalog) = (generator.db(), &generator.snapshot().catalog);
        let filters = Filters::draw(rng, catalog);
        let options = filters.options();
        db.create_slot(&slot);
        db.exec(&format!(
            "SELECT walgate.configure('{slot}', 'format', 'json', 'include-relations', 'on', 'include-schema-changes', 'on',
                                      'hold-copies', 'off'{})",
            option_arguments(&Vec::from_iter(options.iter().map(String::as_str)))
        ));
        let mut feed = Self { slot, filters, consumer: Consumer::default() };
        for table in catalog.tables.iter().filter(|it| !it.is_partitioned && !it.is_unlogged) {
            feed.load(db, table.oid).unwrap();
        }
        generator.note(&format!("slot {} starts with {options:?}", feed.slot));
        feed
    }

    fn load(&mut self, db: &Session, table: Oid) -> Result<(), Report> {
        let rows = records(db, &format!("SELECT walgate.snapshot('{}', {table})", self.slot))?;
        rows.iter().for_each(|record| self.consumer.apply(record));
        Ok(())
    }

    /// Reads all that is pending, compares, and starts to mend some tables.
    fn catch_up(
        &mut self,
        db: &Session,
        catalog: &Catalog,
        rng: &mut Rng,
        counts: &mut Counts,
    ) -> Result<(), Report> {
        self.consumer.follow(&records(
            db,
            &format!("SELECT data FROM walgate.get_changes('{}')", self.slot),
        )?);
        self.compare(db, catalog, counts);
        let mut is_due =
            |state| if state == State::Whole { rng.u8(..60) == 0 } else { rng.u8(..4) != 0 };
        let due = self.consumer.tables.iter().filter(|it| is_due(it.1.state));
        let due =
            due.map(|it| *it.0).filter(|&it| self.filters.has_rows(catalog.table(it).unwrap()));
        for table in Vec::from_iter(due) {
            let outcome = match db
                .try_rows(&format!("CALL walgate.backfill('{}', {table})", self.slot))
            {
                Ok(_) => "backfills",
                Err(error)
                    if error.message.contains("key") || error.message.contains("leaves it out") =>
                {
                    let copy = self.consumer.tables.get_mut(&table).unwrap();
                    (copy.rows, copy.state) = (vec![], State::Whole);
                    self.load(db, table)?;
                    "snapshots"
                }
                Err(error) => panic!("slot {}, table {table}: {error:#?}", self.slot),
            };
            *counts.entry(outcome).or_default() += 1;
        }
        Ok(())
    }

    fn compare(&self, db: &Session, catalog: &Catalog, counts: &mut Counts) {
        let mut sources: BTreeMap<Oid, Vec<&Table>> =
            self.consumer.tables.keys().map(|&it| (it, vec![])).collect();
        for table in &catalog.tables {
            if let Some(sent_as) = self.filters.sent_as(catalog, table) {
                sources.entry(sent_as.oid).or_default().push(table);
            }
        }
        for (oid, sources) in sources {
            let copy = self.consumer.tables.get(&oid);
            let place =
                format!("slot {}, table {:?}", self.slot, catalog.table(oid).map(|it| &it.name));
            let table = catalog.table(oid).unwrap_or_else(|| panic!("{place}: {oid} was dropped"));
            if copy.is_some_and(|it| it.state != State::Whole) {
                *counts.entry("stale").or_default() += 1;
                continue;
            }
            let is_sent = |number: u16| copy.is_some_and(|it| it.columns.contains(&number.into()));
            let is_expected =
                |is_generated: bool| !is_generated && !self.filters.leaves_out_columns();
            let columns = Vec::from_iter(
                table
                    .columns
                    .iter()
                    .filter(|it| is_sent(it.number) || is_expected(it.is_generated)),
            );
            let expected = sources.iter().map(|it| self.filters.select(db, catalog, it, &columns));
            let Some(expected) = Option::<Vec<_>>::from_iter(expected) else { continue };
            let sorted = |rows: Vec<&Row>| {
                let mut rows =
                    Vec::from_iter(rows.into_iter().map(|it| serde_json::to_string(it).unwrap()));
                rows.sort();
                rows
            };
            let expected = sorted(expected.iter().flatten().collect());
            let found = sorted(copy.iter().flat_map(|it| &it.rows).map(|it| &it.0).collect());
            let only = |these: &[String], those: &[String]| {
                String::from_iter(
                    these
                        .iter()
                        .filter(|it| !those.contains(it))
                        .take(3)
                        .map(|it| format!("\n  {it:.400}")),
                )
            };
            assert!(
                found == expected,
                "{place} has {} rows for {}\nonly in the copy:{}\nonly in the table:{}",
                found.len(),
                expected.len(),
                only(&found, &expected),
                only(&expected, &found)
            );
            *counts.entry("equal").or_default() += usize::from(!found.is_empty());
        }
    }
}

#[test]
fn a_consumer_has_what_the_filters_select_or_is_told_that_it_is_stale() {
    let (cluster, mut rng, mut counts) = (Cluster::start(), seeded(26), Counts::new());
    let prepare = format!("CREATE EXTENSION walgate; {} {WANTED}", weight(0));
    let mut generator = Generator::new(&cluster, rng.get_seed(), &prepare);
    let mut feeds = Vec::from_iter(
        (0..FEEDS).map(|it| Feed::start(format!("s{it}"), &mut generator, &mut rng)),
    );
    for _ in 0..STEPS {
        if rng.u8(..16) == 0 {
            generator.db().exec(&weight(rng.u32(..)));
            generator.note("weight is replaced");
        }
        generator.step();
        for feed in &mut feeds {
            let (db, catalog) = (generator.db(), &generator.snapshot().catalog);
            feed.filters.follow(catalog);
            if rng.u8(..4) == 0 {
                continue;
            }
            let Err(error) = feed.catch_up(db, catalog, &mut rng, &mut counts) else { continue };
            // A rule that no longer fits its table stops the stream.
            assert!(
                error.message.starts_with("option") && STOPS.contains(&&*error.code),
                "{error:#?}"
            );
            *counts
                .entry(if error.code == "55000" { "lost values" } else { "stops" })
                .or_default() += 1;
            db.drop_slot(&feed.slot);
            *feed = Feed::start(feed.slot.clone(), &mut generator, &mut rng);
        }
    }
    println!("{counts:?}");
    for (outcome, least) in [("equal", 700), ("stale", 30), ("backfills", 15)] {
        assert!(counts[outcome] >= least, "{counts:?}");
    }
}

/// A column that is gone, one whose text is not immutable, one that is virtual, and a value whose table has been rewritten since.
const STOPS: [&str; 4] = ["42703", "42P17", "0A000", "55000"];
