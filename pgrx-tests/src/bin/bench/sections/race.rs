//! The readers that are close to pgoutput by SQL, all at once on one core.
//!
//! A machine whose speed changes from second to second hides a difference of a few percent between
//! runs that follow each other. Backends that take turns on a core share those changes.

use std::process::Command;
use std::sync::Barrier;
use std::{fs, thread};

use super::Bench;
use crate::fixture::{Fixture, WORKLOADS};
use crate::measure::{Contest, sql_to_drain};
use crate::reader::{OUR_JSON, OUR_PGOUTPUT, OUR_TEXT, PGOUTPUT, Reader};
use crate::report::Table;
use crate::stats::Sample;

/// The peer comes first.
const READERS: [Reader; 4] = [PGOUTPUT, OUR_TEXT, OUR_JSON, OUR_PGOUTPUT];

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let names = READERS.map(|reader| reader.name);
    let mut table = Table::new(1, &[&["pgoutput's CPU time over ours"], &names[1..]].concat());
    for workload in WORKLOADS.iter().filter(|each| settings.has_workload(each.name)) {
        let contest = Contest::new(Fixture::build(settings.scale, "", workload.sql), &READERS);
        let rounds: Vec<_> = (0..settings.repeats).map(|_| round(&contest.fixture)).collect();
        let mut row = vec![workload.name.into()];
        row.extend((1..READERS.len()).map(|ours| {
            let ratios: Sample = rounds.iter().map(|times| times[0] / times[ours]).collect();
            format!("{:.2} ({:.2}–{:.2})", ratios.median(), ratios.least(), ratios.greatest())
        }));
        table.row(&row);
    }
    table.finish()
}

/// Each reader's CPU time. Its backend is new, so that includes loading the plugin.
fn round(fixture: &Fixture) -> [f64; READERS.len()] {
    let sessions = READERS.map(|reader| {
        let (session, slot) = (fixture.cluster.connect(), reader.name.replace('-', "_"));
        fixture.copy_slot(&slot, reader.plugin);
        pin(session.pid());
        (session, sql_to_drain(&reader, &slot), slot)
    });
    let start = &Barrier::new(READERS.len());
    let times = thread::scope(|scope| {
        let runs = sessions.each_ref().map(|(session, sql, _)| {
            scope.spawn(move || {
                let pid = session.pid();
                let before = cpu_nanoseconds(pid);
                start.wait();
                session.exec(sql);
                cpu_nanoseconds(pid) - before
            })
        });
        runs.map(|run| run.join().unwrap())
    });
    sessions.iter().for_each(|(_, _, slot)| fixture.session.drop_slot(slot));
    times
}

/// Confines a process to the first core that this one may use.
fn pin(pid: u32) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let core = allowed.trim().split([',', '-']).next().unwrap();
    let output = Command::new("taskset").args(["-pc", core, &pid.to_string()]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn cpu_nanoseconds(pid: u32) -> f64 {
    let counters = fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
    counters.split(' ').next().unwrap().parse().unwrap()
}
