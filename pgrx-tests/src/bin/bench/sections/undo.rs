//! The time and memory that it takes to undo a large DELETE.

use std::time::Instant;

use super::Bench;
use super::growth::LINEAR;
use super::memory::FLAT;
use crate::fixture::Fixture;
use crate::measure::{Run, query};
use crate::report::{Table, count, verdict};

const CONTENT: &str = "SELECT count(*), sum(hashtext(account::text)) FROM account";

struct Undo {
    rows: u32,
    writing: Run,
    script_bytes: usize,
    running_seconds: f64,
}

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let headings = [
        "Table",
        "Rows",
        "To write the script, s",
        "Peak memory, MB",
        "Script, bytes",
        "To run it, s",
    ];
    let mut figures = Table::new(1, &headings);
    let mut targets = Table::new(2, &["Table", "Growth", "Times", "At most", "Result"]);
    for (table, key) in [("with a primary key", "PRIMARY KEY"), ("with no key", "")] {
        let undos = [100_000, 500_000, 1_000_000].map(|rows| undo(settings.scaled(rows), key));
        for undo in &undos {
            figures.row(&[
                table.into(),
                count(undo.rows),
                format!("{:.2}", undo.writing.seconds),
                format!("{:.0}", undo.writing.backend_peak_megabytes),
                count(undo.script_bytes as u64),
                format!("{:.2}", undo.running_seconds),
            ]);
        }
        for (name, times, limit) in growth(&undos) {
            let result = verdict(times <= limit);
            targets.row(&[
                table.into(),
                name.into(),
                format!("{times:.2}"),
                limit.to_string(),
                result,
            ]);
        }
    }
    figures.finish() + &targets.finish()
}

/// The smallest table does not fill the shared buffers, so it says nothing of the memory's bound.
fn growth([tenth, half, whole]: &[Undo; 3]) -> [(&'static str, f64, f64); 3] {
    let peak = |undo: &Undo| undo.writing.backend_peak_megabytes;
    [
        (
            "Time to write, for ten times the rows",
            whole.writing.seconds / tenth.writing.seconds,
            LINEAR,
        ),
        (
            "Time to run, for ten times the rows",
            whole.running_seconds / tenth.running_seconds,
            LINEAR,
        ),
        ("Memory, for twice the rows", peak(whole) / peak(half), FLAT),
    ]
}

fn undo(rows: u32, key: &str) -> Undo {
    let setup = format!(
        "CREATE EXTENSION walgate;
         CREATE TABLE account (id int {key}, owner text, balance numeric(12,2), opened timestamptz);
         ALTER TABLE account REPLICA IDENTITY FULL;
         INSERT INTO account
         SELECT g, 'owner ' || g, g / 100.0, timestamptz '2026-01-01' + g * interval '1 s'
         FROM generate_series(1, {rows}) g"
    );
    let fixture = Fixture::build(1.0, &setup, "");
    // So that the server spills every size to disk. One that fits is several times quicker by the row.
    fixture.cluster.set("logical_decoding_work_mem", "4MB");
    let content = fixture.session.rows(CONTENT);
    let xid = fixture.session.transaction("DELETE FROM account");
    let (writing, script) = fixture.with_slot("walgate", |slot| {
        query(&fixture.cluster, &format!("SELECT * FROM walgate.undo('{slot}', '{xid}')"))
    });
    let start = Instant::now();
    fixture.cluster.psql(&script);
    let running_seconds = start.elapsed().as_secs_f64();
    assert_eq!(fixture.session.rows(CONTENT), content, "the undo did not restore the table");
    Undo { rows, writing, script_bytes: script.len(), running_seconds }
}
