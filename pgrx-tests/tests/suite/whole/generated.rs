//! The generator of migrations, on two clusters with one seed. On the second, every table is kept `FULL`.

use walgate_tests::migrations::Generator;
use walgate_tests::{Cluster, Options, Session, seeded};

use super::{JSON, assert_same, comparable, stream};

/// Both clusters have the trigger, so that they give out the same oids.
/// A published table with no key cannot be updated unless it is `FULL`, so those are that on both.
fn prepare(is_twin: bool, is_published: bool) -> String {
    let publication = if is_published { "CREATE PUBLICATION p FOR ALL TABLES;" } else { "" };
    format!(
        "CREATE EXTENSION walgate;
         CREATE FUNCTION keep_full() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             UPDATE pg_class SET relreplident = 'f'
             WHERE relkind IN ('r', 'p') AND oid >= 16384 AND relreplident <> 'f'
               AND ({is_twin} OR {is_published} AND NOT (relreplident = 'd' AND EXISTS (
                   SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary AND indimmediate)));
         END $$;
         CREATE EVENT TRIGGER keep_full ON ddl_command_end EXECUTE FUNCTION keep_full();
         {publication}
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

/// The messages with rows. How often a relation is described depends on invalidations, which the twin has more of.
fn published_rows(db: &Session) -> Vec<Vec<u8>> {
    let all = db.peek_binary("s", &["proto_version=1", "publication_names=p", "whole-rows"]);
    all.into_iter().map(|it| it.data).filter(|it| b"IUD".contains(&it[0])).collect()
}

#[test]
fn under_generated_migrations_the_records_are_the_twins_or_the_stream_stops() {
    compare_with_twin(false);
}

/// 18 refuses to update a published `FULL` table that has a virtual column, so the twin would differ.
#[test]
fn until_17_under_generated_migrations_pgoutput_has_the_twins_rows() {
    compare_with_twin(true);
}

fn compare_with_twin(is_published: bool) {
    let rounds = std::env::var("WALGATE_MIGRATION_ROUNDS").map_or(1, |it| it.parse().unwrap());
    let mut rng = seeded(26);
    let (mut compared, mut stops, mut reads) = (0, 0, 0);
    for _ in 0..rounds {
        let seed = rng.u64(..);
        let clusters = [(); 2].map(|()| Cluster::with(&[("wal_recycle", "off")]));
        let mut generators = [0, 1]
            .map(|nth| Generator::new(&clusters[nth], seed, &prepare(nth == 1, is_published)));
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
            if is_published {
                let rows = published_rows(db);
                assert_same(&rows, &published_rows(twin));
                compared += rows.iter().filter(|it| it[0] != b'I').count();
                [db, twin].iter().for_each(|it| drop(it.get("s", JSON)));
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
