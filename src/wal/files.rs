//! The segments in `pg_wal`, along this server's history of timelines.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;

use crate::pg::slot::wal;
use crate::pg::xlog::cluster;

const FOLDER: &str = "pg_wal";

/// The WAL as far as it had been flushed at one moment.
pub struct Segments {
    pub size: u64,
    pub end: Lsn,
    /// Newest first, each with where it begins.
    timelines: Vec<(u32, Lsn)>,
}

/// Where the oldest segment starts from which there is no gap.
pub fn oldest() -> Result<Lsn> {
    Segments::now().oldest()
}

impl Segments {
    pub fn now() -> Self {
        // The end is read first, so that a promotion in between only adds a timeline beyond it.
        let end = wal::end();
        Self { size: cluster::segment_size(), end, timelines: cluster::timelines() }
    }

    /// The timeline of the WAL just before `end`, or of the last that there is.
    pub fn timeline_before(&self, end: Lsn) -> u32 {
        let found = self.timelines.iter().find(|(_, begin)| *begin < end.min(self.end));
        found.or(self.timelines.last()).map_or(1, |(timeline, _)| *timeline)
    }

    /// A timeline's first segment starts with a copy of its parent's, so the later one has it all.
    fn name(&self, number: u64) -> String {
        let timeline = self.timeline_before(Lsn((number + 1) * self.size));
        let per_4_gb = (1 << 32) / self.size;
        format!("{timeline:08X}{:08X}{:08X}", number / per_4_gb, number % per_4_gb)
    }

    pub fn oldest(&self) -> Result<Lsn> {
        let unreadable = |source| Error::File { action: "read", path: FOLDER.into(), source };
        let entries = fs::read_dir(FOLDER).map_err(unreadable)?;
        let names =
            BTreeSet::from_iter(entries.filter_map(|it| it.ok()?.file_name().into_string().ok()));
        let mut first = (self.end.0 - 1) / self.size;
        while first > 0 && names.contains(&self.name(first - 1)) {
            first -= 1;
        }
        Ok(Lsn(first * self.size))
    }

    pub fn open(&self, number: u64) -> Result<File> {
        let name = self.name(number);
        File::open(format!("{FOLDER}/{name}")).map_err(|source| match source.kind() {
            io::ErrorKind::NotFound => Error::server(
                "58P01",
                format!("requested WAL segment {name} has already been removed"),
            ),
            _ => self.unreadable(number, source),
        })
    }

    pub fn unreadable(&self, number: u64, source: io::Error) -> Error {
        Error::File { action: "read", path: format!("{FOLDER}/{}", self.name(number)), source }
    }
}
