//! The variables that `mk/bench.mk` describes.

use std::str::FromStr;

use walgate_tests::major;

use crate::fixture::WORKLOADS;
use crate::reader::{FLOOR, READERS, Reader};

pub struct Settings {
    pub repeats: usize,
    pub scale: f64,
    pub record: bool,
    workloads: Vec<String>,
    readers: Vec<String>,
}

impl Settings {
    pub fn from_environment() -> Self {
        let settings = Self {
            repeats: positive("REPEATS", 5),
            scale: positive("SCALE", 1.0),
            record: !variable("RECORD").is_empty(),
            workloads: words("WORKLOADS"),
            readers: words("READERS"),
        };
        check_names("workload", &settings.workloads, WORKLOADS.iter().map(|each| each.name));
        check_names("reader", &settings.readers, READERS.iter().map(|each| each.name));
        if settings.record && settings.scale != 1.0 {
            refuse("RECORD needs SCALE=1");
        }
        settings
    }

    pub fn scaled(&self, count: u32) -> u32 {
        (f64::from(count) * self.scale).ceil() as u32
    }

    pub fn has_workload(&self, name: &str) -> bool {
        selects(&self.workloads, name)
    }

    /// Those of `candidates` that were asked for and that this server has.
    pub fn readers<'a>(&self, candidates: &[Reader<'a>]) -> Vec<Reader<'a>> {
        let wanted = |reader: &Reader| *reader == FLOOR || selects(&self.readers, reader.name);
        let (present, absent): (Vec<_>, Vec<_>) =
            candidates.iter().copied().filter(wanted).partition(Reader::is_installed);
        for reader in absent {
            eprintln!(
                "PostgreSQL {} has no {}: leaving out {}",
                major(),
                reader.plugin,
                reader.name
            );
        }
        present
    }
}

/// An empty list selects everything.
pub fn selects(wanted: &[String], name: &str) -> bool {
    wanted.is_empty() || wanted.iter().any(|each| each == name)
}

pub fn check_names<'a>(kind: &str, wanted: &[String], known: impl Iterator<Item = &'a str>) {
    let known: Vec<_> = known.collect();
    if let Some(name) = wanted.iter().find(|name| !known.contains(&name.as_str())) {
        refuse(&format!("unknown {kind} \"{name}\"; choose from: {}", known.join(" ")));
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn words(name: &str) -> Vec<String> {
    variable(name).split_whitespace().map(String::from).collect()
}

fn positive<T: FromStr + Default + PartialOrd>(name: &str, default: T) -> T {
    let text = variable(name);
    if text.is_empty() {
        return default;
    }
    let number = text.trim().parse().ok().filter(|number| *number > T::default());
    number.unwrap_or_else(|| refuse(&format!("{name} must be a positive number, not \"{text}\"")))
}

fn refuse(reason: &str) -> ! {
    eprintln!("error: {reason}");
    std::process::exit(2)
}
