//! The time to drain each workload, by each route.

use std::fs;

use walgate_tests::major;

use super::Bench;
use crate::chart;
use crate::fixture::{Fixture, WORKLOADS, Workload};
use crate::measure::{Contest, Route, Series, series_of};
use crate::reader::{
    FLOOR, OUR_JSON, OUR_PGOUTPUT, OUR_PGOUTPUT_BINARY, OUR_TEXT, PACKED_JSON, PACKED_TEXT,
    PACKED_WAL2JSON_1, PACKED_WAL2JSON_2, PGOUTPUT, PGOUTPUT_BINARY, PLAIN_JSON, READERS, Reader,
    TEST_DECODING, WAL2JSON_1, WAL2JSON_2,
};
use crate::report::{Table, details};
use crate::stats::geometric_mean;

/// Ours and its peer.
type Pair = (Reader<'static>, Reader<'static>);

const HEADLINE: Pair = (PACKED_JSON, WAL2JSON_2);
const UNPACKED: [Pair; 3] =
    [(OUR_JSON, WAL2JSON_2), (OUR_TEXT, TEST_DECODING), (OUR_PGOUTPUT, PGOUTPUT)];

pub fn stream(bench: &mut Bench) -> String {
    let pairs = [
        HEADLINE,
        (PACKED_WAL2JSON_2, WAL2JSON_2),
        (PACKED_WAL2JSON_1, WAL2JSON_1),
        (PACKED_TEXT, TEST_DECODING),
        (OUR_JSON, WAL2JSON_2),
        (OUR_PGOUTPUT, PGOUTPUT),
        (OUR_PGOUTPUT_BINARY, PGOUTPUT_BINARY),
        (PLAIN_JSON, WAL2JSON_2),
    ];
    let results = measure(bench, Route::File, &pairs);
    // A chart of only some of the readers must not replace the manual's.
    if results.pairs.len() == pairs.len() {
        let folder = if bench.settings.record { "docs" } else { "target" };
        let path = format!("{folder}/performance-{}.svg", major());
        fs::create_dir_all(folder).unwrap();
        fs::write(&path, chart::draw(&results.readers, &results.by_name())).unwrap();
        eprintln!("wrote {path}");
    }
    let mut table = results.table(&["Times as fast", "Than"], Some("Mean"));
    results.add_ratios(&mut table, &[]);
    table.finish() + &results.costs() + &details(results.by_name())
}

pub fn routes(bench: &mut Bench) -> String {
    let routes: [(&str, Route, &[Pair]); 5] = [
        ("A file that is synced", Route::Synced, &[HEADLINE]),
        ("TCP, into a file", Route::Tcp, &[HEADLINE]),
        ("Python", Route::Python, &[HEADLINE, UNPACKED[0]]),
        ("Output discarded", Route::Discarded, &UNPACKED),
        ("SQL", Route::Sql, &UNPACKED[..1]),
    ];
    let all = routes.map(|(name, route, pairs)| (name, measure(bench, route, pairs)));
    let mut table = all[0].1.table(&["Route", "Times as fast", "Than"], Some("Mean"));
    let mut groups = vec![];
    for (route, results) in &all {
        results.add_ratios(&mut table, &[route]);
        groups.extend(
            results.by_name().into_iter().map(|(name, all)| (format!("{route}: {name}"), all)),
        );
    }
    table.finish() + &details(groups.iter().map(|(name, all)| (name.as_str(), *all)))
}

fn measure(Bench { settings, contests }: &mut Bench, route: Route, pairs: &[Pair]) -> Results {
    let is_wanted = |reader: &&Reader| {
        (**reader == FLOOR && route == Route::Discarded)
            || pairs.iter().any(|(ours, peer)| [ours, peer].contains(reader))
    };
    let readers = settings.readers(&Vec::from_iter(READERS.iter().filter(is_wanted).copied()));
    if contests.is_empty() {
        for workload in WORKLOADS.iter().filter(|each| settings.has_workload(each.name)) {
            eprintln!("building {}", workload.name);
            contests.push((
                workload,
                Contest::new(Fixture::build(settings.scale, "", workload.sql), &[]),
            ));
        }
    }
    let run = |(workload, contest): &mut (&'static Workload, Contest<'static>)| {
        eprintln!("timing {}", workload.name);
        contest.enter(&readers);
        (*workload, contest.fixture.wal_megabytes(), contest.run(route, settings.repeats))
    };
    let workloads = contests.iter_mut().map(run).collect();
    let has_run = |(ours, peer): &&Pair| readers.contains(ours) && readers.contains(peer);
    Results { pairs: pairs.iter().filter(has_run).copied().collect(), readers, workloads }
}

struct Results {
    pairs: Vec<Pair>,
    readers: Vec<Reader<'static>>,
    /// Each with the megabytes of its WAL.
    workloads: Vec<(&'static Workload, f64, Vec<Series>)>,
}

impl Results {
    fn by_name(&self) -> Vec<(&str, &[Series])> {
        self.workloads.iter().map(|(workload, _, all)| (workload.name, &all[..])).collect()
    }

    fn table(&self, labels: &[&str], last: Option<&str>) -> Table {
        let names = self.workloads.iter().map(|(workload, ..)| workload.name);
        Table::new(labels.len(), &Vec::from_iter(labels.iter().copied().chain(names).chain(last)))
    }

    fn add_ratios(&self, table: &mut Table, labels: &[&str]) {
        for (ours, peer) in &self.pairs {
            let ratio = |all| seconds(all, peer) / seconds(all, ours);
            let mut cells = Vec::from_iter(
                [labels, &[ours.name, peer.name]].concat().into_iter().map(String::from),
            );
            cells.extend(self.workloads.iter().map(|(.., all)| format!("{:.1}", ratio(all))));
            let standard = self.workloads.iter().filter(|(workload, ..)| workload.standard);
            cells.push(format!("**{:.1}**", geometric_mean(standard.map(|(.., all)| ratio(all)))));
            table.row(&cells);
        }
    }

    /// What lies behind the first ratio.
    fn costs(&self) -> String {
        let Some(&(ours, peer)) = self.pairs.first() else { return String::new() };
        type Figure = fn(f64, &Series) -> String;
        let figures: [(&str, Figure); 3] = [
            ("Seconds", |_, series| format!("{:.2}", series.seconds().median())),
            ("The walsender's CPU seconds", |_, series| format!("{:.2}", series.cpu_seconds())),
            ("MB of WAL a second", |wal, series| format!("{:.0}", wal / series.seconds().median())),
        ];
        let mut table = self.table(&["Figure", "Of"], None);
        for (name, figure) in figures {
            for reader in [ours, peer] {
                let cell = |(_, wal, all): &(_, f64, Vec<Series>)| {
                    figure(*wal, series_of(all, &reader).unwrap())
                };
                let labels = [name.into(), reader.name.into()];
                table.row(&Vec::from_iter(
                    labels.into_iter().chain(self.workloads.iter().map(cell)),
                ));
            }
        }
        table.finish()
    }
}

fn seconds(all: &[Series], reader: &Reader) -> f64 {
    series_of(all, reader).unwrap().seconds().median()
}
