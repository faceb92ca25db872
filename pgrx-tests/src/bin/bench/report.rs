//! Markdown, and its place in the manual.

use std::fs;

use walgate_tests::{major, program};

use crate::measure::Series;
use crate::settings::Settings;

const MANUAL_PAGE: &str = "docs/performance.md";
const RESULTS: &str = "bench/results";
pub const DETAILS: &str = "### Times, CPU, memory and output\n\n";

pub struct Table(String);

impl Table {
    /// The first `labels` columns are aligned to the left, and the others to the right.
    pub fn new(labels: usize, headings: &[&str]) -> Self {
        let alignment = |column| if column < labels { "---|" } else { "--:|" };
        let rule: String = (0..headings.len()).map(alignment).collect();
        Self(format!("| {} |\n|{rule}\n", headings.join(" | ")))
    }

    pub fn row(&mut self, cells: &[String]) {
        self.0 += &format!("| {} |\n", cells.join(" | "));
    }

    pub fn finish(self) -> String {
        self.0 + "\n"
    }
}

pub fn verdict(met: bool) -> String {
    if met { "met" } else { "**missed**" }.into()
}

/// A count with its thousands separated.
pub fn count(number: impl Into<u64>) -> String {
    match number.into() {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", count(large / 1000), large % 1000),
    }
}

/// The figures of every series.
pub fn details<'a>(groups: impl IntoIterator<Item = (&'a str, &'a [Series])>) -> String {
    let headings = [
        "Workload",
        "Reader",
        "Runs",
        "Best, s",
        "Median, s",
        "Spread",
        "Backend CPU, s",
        "Client CPU, s",
        "Peak memory, MB",
        "Output, bytes",
        "Changes",
    ];
    let mut table = Table::new(2, &headings);
    for (workload, all) in groups {
        for series in all {
            let seconds = series.seconds();
            table.row(&[
                workload.into(),
                series.reader.clone(),
                seconds.count().to_string(),
                format!("{:.3}", seconds.least()),
                format!("{:.3}", seconds.median()),
                format!("{:.0}%", seconds.spread() * 100.0),
                format!("{:.3}", series.cpu_seconds()),
                format!("{:.3}", series.client_cpu_seconds()),
                format!("{:.0}", series.peak_megabytes()),
                count(series.census.bytes),
                count(series.census.changes),
            ]);
        }
    }
    DETAILS.to_owned() + &table.finish()
}

/// The line that says where a section's figures come from.
pub fn conditions(settings: &Settings) -> String {
    let version = program("pg_config").arg("--version").output().unwrap().stdout;
    let version = String::from_utf8(version).unwrap();
    let version = version.split_whitespace().nth(1).unwrap();
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let model = model.unwrap_or(std::env::consts::ARCH);
    let cores = std::thread::available_parallelism().unwrap();
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    let load = load.split(' ').next().unwrap();
    let Settings { repeats, scale, .. } = settings;
    format!(
        "PostgreSQL {version}; {cores} cores of {model}, load {load} at the start; `REPEATS={repeats} SCALE={scale}`.\n\n"
    )
}

/// Writes a section to its file of results. If the manual has a block from `<!-- bench SECTION MAJOR -->`
/// to `<!-- end -->`, all but the details goes there instead.
pub fn record(section: &str, markdown: &str) {
    let page = fs::read_to_string(MANUAL_PAGE).unwrap();
    let mark = format!("<!-- bench {section} {} -->\n", major());
    let mut raw = markdown;
    if let Some((before, rest)) = page.split_once(&mark) {
        let summary;
        (summary, raw) = markdown.split_at(markdown.find(DETAILS).unwrap_or(markdown.len()));
        let after = &rest[rest.find("<!-- end -->").expect("the block has no end")..];
        fs::write(MANUAL_PAGE, format!("{before}{mark}{summary}{after}")).unwrap();
    }
    if raw.is_empty() {
        return;
    }
    fs::create_dir_all(RESULTS).unwrap();
    let file = format!("{RESULTS}/{section}-{}.md", major());
    fs::write(file, format!("# {section}\n\n{}\n", raw.trim_end())).unwrap();
}
