//! The filters, in every format that can honour them and by both routes.
//!
//! A value written as `<<name>>` is a mark. Every format shows it as it is, so the marks in a
//! stream tell what the stream carried.

mod columns;
mod liveness;
mod origins;
mod prepared;
mod renames;
mod shed;
mod streamed;
mod tables;

use walgate_tests::{Cluster, Database, Options, Session, literal};

const TEXT: Options = &["format=text"];
const JSON: Options = &["format=json"];
const WAL2JSON_1: Options = &["format-version=1"];
const WAL2JSON_2: Options = &["format-version=2"];
const PGOUTPUT: Options = &["proto_version=1", "publication_names=everything", "messages=on"];

const EVERY_FORMAT: &[Options] = &[TEXT, PGOUTPUT, JSON, WAL2JSON_1, WAL2JSON_2];
/// The formats whose records walgate writes itself.
const OWN_FORMATS: &[Options] = &[TEXT, JSON, WAL2JSON_1, WAL2JSON_2];

/// More than `logical_decoding_work_mem`, twice over.
const FILLER: &str = "INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, 150)";

/// A cluster with a table `t (mark text)`, a publication `everything` and a slot `s`.
pub struct Source {
    pub cluster: Cluster,
    pub db: Session,
}

impl Source {
    pub fn start(schema: &str) -> Self {
        let cluster = Cluster::with(&[("logical_decoding_work_mem", "64kB")]);
        let db = cluster.connect();
        db.exec("CREATE TABLE t (mark text); CREATE PUBLICATION everything FOR ALL TABLES");
        db.exec(schema);
        db.create_slot("s");
        Self { cluster, db }
    }

    /// The slot's records, unconsumed, which must have the same marks by SQL and by streaming.
    #[track_caller]
    fn records(&self, format: Options, filter: Options) -> Vec<Vec<u8>> {
        let options = [format, filter].concat();
        let by_sql = self.db.peek_binary("s", &options).into_iter().map(|change| change.data);
        let by_sql: Vec<_> = by_sql.collect();
        let streamed = self.cluster.stream("s", &options).data_until(self.db.flush_lsn());
        let streamed: Vec<_> = streamed.into_iter().map(|record| record.data).collect();
        self.db.wait_for_free_slot("s");
        assert_eq!(marks(&streamed), marks(&by_sql), "streaming and SQL differ: {options:?}");
        by_sql
    }

    /// Checks that each format carries just these marks, in this order.
    #[track_caller]
    fn expect(&self, formats: &[Options], filter: Options, expected: &str) {
        for format in formats {
            let found = marks(&self.records(format, filter)).join(" ");
            assert_eq!(found, expected, "{format:?} with {filter:?}");
        }
    }

    /// The records that are not BEGIN or COMMIT, in format `text`.
    #[track_caller]
    fn text_changes(&self, filter: Options) -> Vec<String> {
        let mut records = self.db.peek("s", filter);
        records.retain(|record| !record.starts_with("BEGIN") && !record.starts_with("COMMIT"));
        records
    }

    /// The records of a JSON format, without those that begin and end a transaction.
    #[track_caller]
    fn json_changes(&self, format: Options, filter: Options) -> Vec<serde_json::Value> {
        let records = self.db.peek("s", &[format, filter, &["include-transaction=off"]].concat());
        records.iter().map(|record| serde_json::from_str(record).unwrap()).collect()
    }
}

/// The names of the marks in these records, in order.
pub fn marks(records: &[impl AsRef<[u8]>]) -> Vec<String> {
    let is_name =
        |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let in_record = |record: &[u8]| -> Vec<String> {
        let text = String::from_utf8_lossy(record);
        let names = text.split(">>").filter_map(|before| Some(before.rsplit_once("<<")?.1));
        names.filter(is_name).map(String::from).collect()
    };
    records.iter().flat_map(|record| in_record(record.as_ref())).collect()
}

/// The statement that writes a mark into `t`.
pub fn insert(mark: &str) -> String {
    format!("INSERT INTO t VALUES ('<<{mark}>>')")
}

/// Runs `sql` in a session of its own under an origin, which is created if need be.
pub fn under_origin(database: &Database, origin: &str, sql: &str) {
    let (session, origin) = (database.connect(), literal(origin));
    session.exec(&format!(
        "SELECT pg_replication_origin_create({origin})
         WHERE pg_replication_origin_oid({origin}) IS NULL"
    ));
    session.exec(&format!("SELECT pg_replication_origin_session_setup({origin})"));
    session.exec(sql);
    session.exec("SELECT pg_replication_origin_session_reset()");
}

#[test]
fn pgoutput_refuses_the_filters_that_are_the_publications() {
    let source = Source::start("");
    source.db.exec(&insert("kept"));
    for filter in [
        "tables=t",
        "exclude-tables=t",
        "columns=t.mark",
        "exclude-columns=t.mark",
        "actions=insert",
        "add-msg-prefixes=a",
        "filter-msg-prefixes=a",
        "partition-root=on",
        "skip-empty-xacts=on",
    ] {
        let error = source.db.get_error("s", &[PGOUTPUT, &[filter]].concat());
        let (name, value) = filter.split_once('=').unwrap();
        assert_eq!(error.code, "22023", "{error:?}");
        assert!(
            [name, value, "pgoutput"].iter().all(|word| error.message.contains(word)),
            "{error:?}"
        );
    }
    source.expect(&[PGOUTPUT], &[], "kept");
}
