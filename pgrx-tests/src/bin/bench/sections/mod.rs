//! The parts of the benchmark. Each can run alone, and returns Markdown.

mod alerts;
mod growth;
mod latency;
mod load;
mod memory;
mod mesh;
mod race;
mod rules;
mod throughput;
mod undo;
mod unsent;
mod whole_rows;

use crate::fixture::Workload;
use crate::measure::Contest;
use crate::settings::Settings;

type Section = fn(&mut Bench) -> String;

pub const SECTIONS: &[(&str, Section)] = &[
    ("stream", throughput::stream),
    ("routes", throughput::routes),
    ("unsent", unsent::run),
    ("race", race::run),
    ("growth", growth::run),
    ("latency", latency::run),
    ("memory", memory::run),
    ("undo", undo::run),
    ("load", load::run),
    ("rules", rules::run),
    ("whole-rows", whole_rows::run),
    ("alerts", alerts::run),
    ("mesh", mesh::run),
];

pub struct Bench {
    pub settings: Settings,
    /// The workloads, built for the first section that needs them and kept for the others.
    contests: Vec<(&'static Workload, Contest<'static>)>,
}

impl Bench {
    pub fn new(settings: Settings) -> Self {
        Self { settings, contests: Vec::new() }
    }
}
