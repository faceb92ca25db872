//! The time to drain each workload, by each route.

use std::fs;

use walgate_tests::major;

use super::Bench;
use crate::chart;
use crate::fixture::{Fixture, WORKLOADS, Workload};
use crate::measure::{Contest, Route, Series, series_of};
use crate::reader::{
    OUR_JSON, OUR_PGOUTPUT, OUR_PGOUTPUT_BINARY, OUR_TEXT, OUR_WAL2JSON_1, OUR_WAL2JSON_2,
    PGOUTPUT, PGOUTPUT_BINARY, PLAIN_JSON, PLAIN_PGOUTPUT, PLAIN_TEXT, PLAIN_WAL2JSON_2, READERS,
    Reader, TEST_DECODING, WAL2JSON_1, WAL2JSON_2,
};
use crate::report::{Table, details};
use crate::stats::{Sample, geometric_mean};

/// Ours and its peer.
const PAIRS: &[(Reader, Reader)] = &[
    (OUR_TEXT, TEST_DECODING),
    (OUR_JSON, WAL2JSON_2),
    (OUR_WAL2JSON_2, WAL2JSON_2),
    (OUR_WAL2JSON_1, WAL2JSON_1),
    (OUR_JSON, PGOUTPUT),
    (OUR_PGOUTPUT, PGOUTPUT),
    (OUR_PGOUTPUT_BINARY, PGOUTPUT_BINARY),
    (PLAIN_TEXT, TEST_DECODING),
    (PLAIN_JSON, WAL2JSON_2),
    (PLAIN_WAL2JSON_2, WAL2JSON_2),
    (PLAIN_PGOUTPUT, PGOUTPUT),
];

pub fn stream(bench: &mut Bench) -> String {
    let results = measure(bench, Route::Socket);
    // A chart of only some of the readers must not replace the manual's.
    if results.readers == READERS {
        let folder = if bench.settings.record { "docs" } else { "target" };
        let path = format!("{folder}/performance-{}.svg", major());
        fs::create_dir_all(folder).unwrap();
        fs::write(&path, chart::draw(READERS, &results.by_name())).unwrap();
        eprintln!("wrote {path}");
    }
    results.markdown()
}

pub fn tcp(bench: &mut Bench) -> String {
    measure(bench, Route::Tcp).markdown()
}

pub fn sql(bench: &mut Bench) -> String {
    measure(bench, Route::Sql).markdown()
}

fn measure(Bench { settings, contests }: &mut Bench, route: Route) -> Results {
    let readers = settings.readers(READERS);
    if contests.is_empty() {
        for workload in WORKLOADS.iter().filter(|each| settings.has_workload(each.name)) {
            eprintln!("building {}", workload.name);
            let fixture = Fixture::build(settings.scale, "", workload.sql);
            contests.push((workload, Contest::new(fixture, &readers)));
        }
    }
    let run = |(workload, contest): &(&'static Workload, Contest)| {
        eprintln!("timing {}", workload.name);
        (*workload, contest.run(route, settings.repeats))
    };
    Results { workloads: contests.iter().map(run).collect(), readers }
}

struct Results {
    readers: Vec<Reader<'static>>,
    workloads: Vec<(&'static Workload, Vec<Series>)>,
}

impl Results {
    fn markdown(&self) -> String {
        self.end_to_end() + &details(self.by_name())
    }

    fn by_name(&self) -> Vec<(&str, &[Series])> {
        self.workloads.iter().map(|(workload, all)| (workload.name, &all[..])).collect()
    }

    fn pairs(&self) -> impl Iterator<Item = &(Reader<'static>, Reader<'static>)> {
        let ran = |reader| self.readers.contains(reader);
        PAIRS.iter().filter(move |(ours, peer)| ran(ours) && ran(peer))
    }

    /// The geometric mean, over the standard workloads, of one reader's time divided by another's.
    fn ratio(&self, reader: &Reader, base: &Reader) -> f64 {
        let standard = self.workloads.iter().filter(|(workload, _)| workload.standard);
        let time = |all, reader| seconds(all, reader).median();
        geometric_mean(standard.map(|(_, all)| time(all, reader) / time(all, base)))
    }

    fn end_to_end(&self) -> String {
        let mut headings = vec!["Times as fast, end to end", "Peer"];
        headings.extend(self.workloads.iter().map(|(workload, _)| workload.name));
        headings.push("Mean");
        let mut table = Table::new(2, &headings);
        for (ours, peer) in self.pairs() {
            let mut cells = vec![ours.name.into(), peer.name.into()];
            for (_, all) in &self.workloads {
                cells.push(format!(
                    "{:.2}",
                    seconds(all, peer).median() / seconds(all, ours).median()
                ));
            }
            cells.push(format!("**{:.2}**", self.ratio(peer, ours)));
            table.row(&cells);
        }
        table.finish()
    }
}

fn seconds(all: &[Series], reader: &Reader) -> Sample {
    series_of(all, reader).unwrap().seconds()
}
