//! Measures walgate beside the other output plugins, and prints Markdown. Run it with `make bench`.

mod chart;
mod fixture;
mod measure;
mod reader;
mod report;
mod sections;
mod settings;
mod stats;

use std::time::Instant;

use sections::{Bench, SECTIONS};
use settings::Settings;

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    settings::check_names("section", &wanted, SECTIONS.iter().map(|(name, _)| *name));
    let mut bench = Bench::new(Settings::from_environment());
    eprintln!("docs/performance.md explains the terms and the method");
    for (name, section) in SECTIONS {
        if !settings::selects(&wanted, name) {
            continue;
        }
        let start = Instant::now();
        let markdown = report::conditions(&bench.settings) + &section(&mut bench);
        println!("## {name}\n\n{markdown}");
        if bench.settings.record {
            report::record(name, &markdown);
        }
        eprintln!("{name} took {:.0} s", start.elapsed().as_secs_f64());
    }
}
