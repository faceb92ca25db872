//! What a stream pays for tables that it does not send, beside `pg_waldump --stats`.

use super::Bench;
use crate::fixture::{Fixture, WORKLOADS};
use crate::measure::{Route, drain};
use crate::reader::{OUR_JSON, OUR_PGOUTPUT, PGOUTPUT, Reader};
use crate::report::{DETAILS, Table};
use crate::stats::Sample;

const SETUP: &str = "CREATE TABLE kept (id int); CREATE PUBLICATION kept FOR TABLE kept";
const PUBLICATION: &[&str] = &["proto_version=1", "publication_names=kept"];

const READERS: [Reader; 3] = [
    Reader { options: &["format=json", "tables=kept"], ..OUR_JSON },
    Reader { options: PUBLICATION, ..OUR_PGOUTPUT },
    Reader { options: PUBLICATION, ..PGOUTPUT },
];

const GIGABYTE: &str = "
    CREATE TABLE bulk (id int, body text);
    INSERT INTO bulk SELECT g, repeat('x', 1000) FROM generate_series(1, scaled(1000000)) g;";

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let headings = [
        "Workload",
        "`pg_waldump --stats`, s",
        "`tables`",
        "A publication",
        "The server's pgoutput",
    ];
    let mut table = Table::new(1, &headings);
    let mut details = Table::new(2, &["Workload", "Reader", "Seconds", "Spilled, MB"]);
    let chosen = WORKLOADS.iter().filter(|it| settings.has_workload(it.name));
    for (name, sql) in
        chosen.map(|it| (it.name, it.sql)).chain([("one transaction of 1 GB", GIGABYTE)])
    {
        let fixture = Fixture::build(settings.scale, SETUP, sql);
        let round = |_| {
            (fixture.time_waldump(), READERS.map(|it| drain(&fixture, &it, Route::Discarded).0))
        };
        let rounds = Vec::from_iter((0..settings.repeats).map(round));
        let dump = Sample::from_iter(rounds.iter().map(|it| it.0)).median();
        let mut cells = vec![name.into(), format!("{dump:.2}")];
        for (at, reader) in READERS.iter().enumerate() {
            let seconds = Sample::from_iter(rounds.iter().map(|it| it.1[at].seconds)).median();
            let spilled =
                Sample::from_iter(rounds.iter().map(|it| it.1[at].spilled_megabytes)).greatest();
            let spill =
                if spilled > 0.0 { format!(", and spills {spilled:.0} MB") } else { String::new() };
            cells.push(format!("{:.1}{spill}", seconds / dump));
            details.row(&[
                name.into(),
                reader.name.into(),
                format!("{seconds:.3}"),
                format!("{spilled:.0}"),
            ]);
        }
        table.row(&cells);
    }
    table.finish() + DETAILS + &details.finish()
}
