//! `where`, `replace`, `shard`, `changed-columns` and `hold-where`.
//!
//! A walsender runs expressions with no snapshot and no `search_path`, so every test reads both ways.

mod guides;
mod holds;
mod property;
mod replace;
mod rows;
mod safety;

use walgate_tests::{Cluster, Lsn, Options, Report, Session, option_arguments};

struct Feed {
    db: Session,
    cluster: Cluster,
}

impl Feed {
    /// Some tables, and then the slot `s` in format `json` with these options stored.
    fn start(tables: &str, options: Options) -> Self {
        let cluster = Cluster::start();
        let db = cluster.connect();
        db.exec(&format!("CREATE EXTENSION walgate; {tables}"));
        db.create_slot("s");
        let feed = Self { db, cluster };
        feed.configure(&["format=json"]);
        feed.configure(options);
        feed
    }

    fn configure(&self, options: Options) {
        if !options.is_empty() {
            self.db.exec(&format!("SELECT walgate.configure('s'{})", option_arguments(options)));
        }
    }

    fn refusal(&self, option: &str) -> Report {
        self.db.error(&format!("SELECT walgate.configure('s'{})", option_arguments(&[option])))
    }

    /// Consumes the slot, and checks that a walsender sends the same.
    #[track_caller]
    fn read(&self, slot: &str, options: Options) -> Vec<String> {
        let streamed = self.cluster.stream(slot, options).data_until(self.db.flush_lsn());
        self.db.wait_for_free_slot(slot);
        let records = self.db.get(slot, options);
        assert_eq!(Vec::from_iter(streamed.iter().map(|it| it.text())), records);
        records
    }

    /// The row changes that `sql` gives, each as its `op` and what follows its table's name.
    #[track_caller]
    fn changes(&self, sql: &str) -> Vec<String> {
        self.db.exec(sql);
        let brief = |record: &String| {
            let (head, rest) = record.split_once(",\"table\":")?;
            let op = head.split('"').nth(3).filter(|op| !["relation", "schema"].contains(op))?;
            Some(format!("{op} {}", rest.split_once(',')?.1.strip_suffix('}')?.replace('"', "")))
        };
        crate::json::validated(self.read("s", &[])).iter().filter_map(brief).collect()
    }

    /// The error that stops the stream, as one text.
    #[track_caller]
    fn failure(&self) -> String {
        let mut stream = self.cluster.replication();
        let streamed = stream.start("s", Lsn(0), &[]).err().unwrap_or_else(|| stream.error());
        drop(stream);
        self.db.wait_for_free_slot("s");
        let [streamed, by_sql] = [streamed, self.db.get_error("s", &[])].map(|it| text(&it));
        assert_eq!(streamed, by_sql);
        by_sql
    }

    fn skip(&self, xid: u32) {
        self.db.exec(&format!("SELECT walgate.skip('s', {xid})"));
    }
}

fn text(report: &Report) -> String {
    format!("{} {} {:?} {:?}", report.code, report.message, report.detail, report.hint)
        .replace("\\\"", "\"")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in {text}");
}

/// A value that is stored in the TOAST table.
const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)";
