//! The time to drain each workload, by each route.

use std::fs;

use walgate_tests::major;

use super::Bench;
use crate::chart;
use crate::fixture::{Fixture, WORKLOADS, Workload};
use crate::measure::{Contest, Route, Series, series_of};
use crate::reader::{
    FLOOR, OUR_JSON, OUR_PGOUTPUT, OUR_TEXT, OUR_WAL2JSON_1, OUR_WAL2JSON_2, PGOUTPUT, READERS,
    Reader, TEST_DECODING, WAL2JSON_1, WAL2JSON_2,
};
use crate::report::{Table, details, verdict};
use crate::stats::{Sample, geometric_mean};

/// Ours, its peer, and how many times lower our own cost is to be when streaming.
const PAIRS: &[(Reader, Reader, Option<f64>)] = &[
    (OUR_TEXT, TEST_DECODING, Some(10.0)),
    (OUR_JSON, WAL2JSON_2, Some(8.0)),
    (OUR_WAL2JSON_2, WAL2JSON_2, Some(7.0)),
    (OUR_WAL2JSON_1, WAL2JSON_1, None),
    (OUR_TEXT, PGOUTPUT, Some(3.5)),
    (OUR_JSON, PGOUTPUT, Some(3.5)),
    (OUR_PGOUTPUT, PGOUTPUT, Some(1.5)),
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
    // Our own cost is a small difference of two times, so those two get more runs.
    let turns: fn(&Reader) -> usize = match route {
        Route::Socket => |reader| if reader.is_peer() { 1 } else { 2 },
        Route::Tcp | Route::Sql => |_| 1,
    };
    let run = |(workload, contest): &(&'static Workload, Contest)| {
        eprintln!("timing {}", workload.name);
        (*workload, contest.run(route, settings.repeats, turns))
    };
    Results { route, workloads: contests.iter().map(run).collect(), readers }
}

struct Results {
    route: Route,
    readers: Vec<Reader<'static>>,
    workloads: Vec<(&'static Workload, Vec<Series>)>,
}

impl Results {
    fn markdown(&self) -> String {
        self.end_to_end() + &self.own_costs() + &details(self.by_name())
    }

    fn by_name(&self) -> Vec<(&str, &[Series])> {
        self.workloads.iter().map(|(workload, all)| (workload.name, &all[..])).collect()
    }

    fn pairs(&self) -> impl Iterator<Item = &(Reader<'static>, Reader<'static>, Option<f64>)> {
        let ran = |reader| self.readers.contains(reader);
        PAIRS.iter().filter(move |(ours, peer, _)| ran(ours) && ran(peer))
    }

    /// The geometric mean, over the standard workloads, of one reader's time divided by another's.
    fn ratio(&self, reader: &Reader, base: &Reader, statistic: fn(&Sample) -> f64) -> f64 {
        let standard = self.workloads.iter().filter(|(workload, _)| workload.standard);
        let time = |all, reader| statistic(&seconds(all, reader));
        geometric_mean(standard.map(|(_, all)| time(all, reader) / time(all, base)))
    }

    fn end_to_end(&self) -> String {
        let mut headings = vec!["Times as fast, end to end", "Peer"];
        headings.extend(self.workloads.iter().map(|(workload, _)| workload.name));
        headings.extend(["Mean", "Never slower"]);
        let mut table = Table::new(2, &headings);
        for (ours, peer, _) in self.pairs() {
            let mut cells = vec![ours.name.into(), peer.name.into()];
            let mut never_slower = true;
            for (_, all) in &self.workloads {
                let (ours, peer) = (seconds(all, ours), seconds(all, peer));
                cells.push(format!("{:.2}", peer.median() / ours.median()));
                never_slower &= ours.is_no_worse_than(&peer);
            }
            cells.push(format!("**{:.2}**", self.ratio(peer, ours, Sample::median)));
            cells.push(verdict(never_slower));
            table.row(&cells);
        }
        table.finish()
    }

    fn own_costs(&self) -> String {
        let headings = [
            "Own cost",
            "Peer",
            "Ours",
            "The peer's",
            "Times lower",
            "By best runs",
            "Target",
            "Result",
        ];
        let mut table = Table::new(2, &headings);
        for (ours, peer, target) in self.pairs() {
            let costs =
                |statistic| [ours, peer].map(|each| self.ratio(each, &FLOOR, statistic) - 1.0);
            let [our_cost, peer_cost] = costs(Sample::median);
            let target = target.filter(|_| self.route != Route::Sql);
            table.row(&[
                ours.name.into(),
                peer.name.into(),
                format!("{our_cost:.2}"),
                format!("{peer_cost:.2}"),
                times_lower([our_cost, peer_cost]),
                times_lower(costs(Sample::least)),
                target.map_or("none".into(), |target| target.to_string()),
                target.map_or(String::new(), |target| verdict(our_cost * target <= peer_cost)),
            ]);
        }
        table.finish()
    }
}

fn seconds(all: &[Series], reader: &Reader) -> Sample {
    series_of(all, reader).unwrap().seconds()
}

fn times_lower([ours, peer]: [f64; 2]) -> String {
    if ours <= 0.0 { "under the floor".into() } else { format!("{:.1}", peer / ours) }
}
