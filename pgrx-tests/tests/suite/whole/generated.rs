//! The generator of migrations, on two clusters with one seed. On the second, every table is kept `FULL`.

use walgate_tests::migrations::Generator;
use walgate_tests::{Cluster, Options, seeded};

use super::{JSON, assert_same, comparable, stream};

/// Both clusters have the trigger, so that they give out the same oids.
fn prepare(is_twin: bool) -> String {
    format!(
        "CREATE EXTENSION walgate;
         CREATE FUNCTION keep_full() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             UPDATE pg_class SET relreplident = 'f'
             WHERE {is_twin} AND relkind IN ('r', 'p') AND oid >= 16384 AND relreplident <> 'f';
         END $$;
         CREATE EVENT TRIGGER keep_full ON ddl_command_end EXECUTE FUNCTION keep_full();
         COMMENT ON SCHEMA annex IS 'fires the trigger';
         SELECT pg_create_logical_replication_slot('s', 'walgate');
         SELECT walgate.configure('s', 'whole-rows', '{}') WHERE NOT {is_twin};",
        !is_twin
    )
}

/// The twin marks values as unchanged in these, unless it has the option too. That only copies them from the
/// old row, as `json` does by itself.
const OTHER_FORMATS: [Options; 2] = [
    &["format=text", "hide-xids", "skip-empty-xacts", "whole-rows"],
    &["format-version=2", "skip-empty-xacts", "whole-rows"],
];

#[test]
fn under_generated_migrations_the_records_are_the_twins_or_the_stream_stops() {
    let rounds = std::env::var("WALGATE_MIGRATION_ROUNDS").map_or(1, |it| it.parse().unwrap());
    let mut rng = seeded(26);
    let (mut compared, mut stops, mut reads) = (0, 0, 0);
    for _ in 0..rounds {
        let seed = rng.u64(..);
        let clusters = [(); 2].map(|()| Cluster::with(&[("wal_recycle", "off")]));
        let mut generators =
            [0, 1].map(|nth| Generator::new(&clusters[nth], seed, &prepare(nth == 1)));
        for _ in 0..12 {
            for generator in &mut generators {
                (0..4).for_each(|_| generator.step());
                generator.accident();
                generator.release_lanes();
            }
            let [db, twin] = generators.each_ref().map(|it| it.db());
            reads += 1;
            if let Err(report) = db.try_peek_binary("s", JSON) {
                assert!(report.detail.contains("has been truncated"), "{report:?}");
                stops += 1;
                db.exec("SELECT count(*) FROM walgate.get_changes('s', 'actions', 'insert')");
                twin.get("s", &[]);
                continue;
            }
            for format in OTHER_FORMATS {
                assert_same(&db.peek("s", format), &twin.peek("s", format));
            }
            let found = comparable(stream(&clusters[0], db, "s", JSON));
            assert_same(&found, &comparable(db.get("s", JSON)));
            assert_same(&found, &comparable(twin.get("s", JSON)));
            compared += found.iter().filter(|it| it.contains(r#""old":"#)).count();
        }
    }
    assert!(
        compared > 30 * rounds && stops * 3 <= reads,
        "{compared} old rows, {stops} stops in {reads} reads"
    );
}
