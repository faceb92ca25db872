//! Random transactions. Every value is a mark, which any format shows as it is.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use walgate_tests::{Report, Rng, Session};

use super::Storm;

pub const COMMITS: &str = "writers: commits";
pub const LAST_MARK: &str = "the-end";

pub const SCHEMA: &str = "
    CREATE TABLE ledger (id text PRIMARY KEY, body text);
    CREATE TABLE scratch (id text PRIMARY KEY, body text);
    ALTER TABLE ledger ALTER body SET STORAGE EXTERNAL;
    CREATE PUBLICATION everything FOR ALL TABLES";

pub fn last_transaction() -> String {
    format!("INSERT INTO ledger (id) VALUES ('mark:{LAST_MARK};')")
}

pub fn run(storm: &Storm, number: u8, rng: Rng) {
    let mut writer = Writer { number, rng, serial: 0 };
    // Set while a fault could leave a prepared transaction behind, with its locks.
    let may_be_prepared = Cell::new(false);
    storm.persevere(
        || storm.writing.load(SeqCst) || may_be_prepared.get(),
        |db| {
            if may_be_prepared.get() {
                let prepared = format!("SELECT 1 FROM pg_prepared_xacts WHERE gid = '{number}'");
                if !db.try_rows(&prepared)?.is_empty() {
                    writer.finish(storm, db, &format!(" PREPARED '{number}'"))?;
                }
                may_be_prepared.set(false);
                return Ok(());
            }
            db.try_rows("BEGIN")?;
            for _ in 0..writer.rng.u8(1..4) {
                db.try_rows(&writer.statement())?;
                writer.rest();
            }
            if writer.rng.u8(..4) > 0 {
                return writer.finish(storm, db, "");
            }
            may_be_prepared.set(true);
            db.try_rows(&format!("PREPARE TRANSACTION '{number}'"))?;
            storm.add("writers: prepared", 1);
            writer.rest();
            Ok(())
        },
    );
}

struct Writer {
    number: u8,
    rng: Rng,
    serial: u32,
}

impl Writer {
    fn rest(&mut self) {
        thread::sleep(Duration::from_millis(self.rng.u64(..40)));
    }

    fn finish(&mut self, storm: &Storm, db: &Session, which: &str) -> Result<(), Report> {
        let is_kept = self.rng.u8(..6) > 0;
        db.try_rows(&format!("{}{which}", if is_kept { "COMMIT" } else { "ROLLBACK" }))?;
        storm.add(if is_kept { COMMITS } else { "writers: rolled back" }, 1);
        Ok(())
    }

    fn statement(&mut self) -> String {
        self.serial += 1;
        let (column, serial) = (format!("extra{}", self.number), self.serial);
        match self.rng.u8(..40) {
            0..13 => self.insert("ledger", 3, 1),
            13..16 => self.insert("scratch", 3, 1),
            // TOASTed values, and more than the server keeps in memory.
            16..18 => self.insert("ledger", 2, 400),
            18 => self.insert("ledger", 150, 20),
            19..22 => {
                let rows = *self.rng.choice(&[2, 150]).unwrap();
                // Released, since whatever the plugin the server cannot decode a rolled-back PREPARE
                // whose subtransaction rewrote a table.
                format!("SAVEPOINT s; {}; ROLLBACK TO s; RELEASE s", self.insert("ledger", rows, 20))
            }
            22..27 => self.update(1),
            27..29 => self.update(8),
            29..33 => format!("DELETE FROM ledger WHERE {}", self.own_rows(1)),
            33..35 => format!("DELETE FROM ledger WHERE {}", self.own_rows(8)),
            35 => "TRUNCATE scratch".into(),
            // Only the scratch table gains columns: a table can have had 1,600 at most.
            36..38 => format!(
                "ALTER TABLE scratch DROP IF EXISTS {column}, ADD {column} text DEFAULT 'mark:c{serial};';
                 {}",
                self.insert("scratch", 1, 1)
            ),
            38 => format!("DROP TABLE scratch; CREATE TABLE scratch (LIKE ledger INCLUDING ALL); {}", self.insert("scratch", 1, 1)),
            _ => format!("ALTER TABLE scratch ALTER body TYPE text USING body || ''; {}", self.insert("scratch", 1, 1)),
        }
    }

    fn insert(&self, table: &str, rows: u32, repeats: u32) -> String {
        let Self { number, serial, .. } = self;
        format!(
            "INSERT INTO {table} (id, body)
             SELECT 'mark:{number}-{serial}-' || n || ';', 'mark:~' || repeat(md5(n::text), {repeats}) || ';'
             FROM generate_series(1, {rows}) n"
        )
    }

    fn update(&self, rows: u32) -> String {
        format!("UPDATE ledger SET body = 'mark:~{};' WHERE {}", self.serial, self.own_rows(rows))
    }

    fn own_rows(&self, rows: u32) -> String {
        let number = self.number;
        format!(
            "id IN (SELECT id FROM ledger WHERE id LIKE 'mark:{number}-%' ORDER BY id LIMIT {rows})"
        )
    }
}
