//! Finds each segment of this server's history of timelines: in `pg_wal`, among the saved copies, under
//! the new name that recycling gave it, or in the archive.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;

use super::archive::Archive;
use super::{saved, segment};
use crate::pg::slot::wal;
use crate::pg::xlog::cluster;

const FOLDER: &str = "pg_wal";

/// The WAL as far as it had been flushed at one moment.
pub struct Segments {
    pub size: u64,
    pub end: Lsn,
    /// Newest first, each with where it begins.
    timelines: Vec<(u32, Lsn)>,
    /// The name under which each recycled segment was last seen.
    recycled: RefCell<FxHashMap<u64, String>>,
    /// `None` unless the archive is to be asked.
    archive: RefCell<Option<Archive>>,
}

/// Where the oldest segment in `pg_wal` starts from which there is no gap.
pub fn oldest() -> Result<Lsn> {
    Segments::now().oldest()
}

fn names() -> Result<impl Iterator<Item = String>> {
    let unreadable = |source| Error::File { action: "read", path: FOLDER.into(), source };
    let entries = fs::read_dir(FOLDER).map_err(unreadable)?;
    Ok(entries.filter_map(|it| it.ok()?.file_name().into_string().ok()))
}

impl Segments {
    pub fn now() -> Self {
        // The end is read first, so that a promotion in between only adds a timeline beyond it.
        let end = wal::visible_end();
        Self {
            size: cluster::segment_size(),
            end,
            timelines: cluster::timelines(),
            recycled: RefCell::default(),
            archive: RefCell::default(),
        }
    }

    pub fn use_archive(&self) {
        self.archive.borrow_mut().get_or_insert_default();
    }

    /// The timeline of the WAL just before `end`, or of the last that there is.
    pub fn timeline_before(&self, end: Lsn) -> u32 {
        let found = self.timelines.iter().find(|(_, begin)| *begin < end.min(self.end));
        found.or(self.timelines.last()).map_or(1, |(timeline, _)| *timeline)
    }

    /// A timeline's first segment starts with a copy of its parent's, so the later one has it all.
    fn timeline_of(&self, number: u64) -> u32 {
        self.timeline_before(Lsn((number + 1) * self.size))
    }

    pub fn name(&self, number: u64) -> String {
        segment::name(self.timeline_of(number), number)
    }

    pub fn oldest(&self) -> Result<Lsn> {
        let names = BTreeSet::from_iter(names()?);
        let mut first = (self.end.0 - 1) / self.size;
        while first > 0 && names.contains(&self.name(first - 1)) {
            first -= 1;
        }
        Ok(Lsn(first * self.size))
    }

    pub fn open(&self, number: u64) -> Result<File> {
        self.find(number)?.ok_or_else(|| {
            let name = self.name(number);
            Error::server("58P01", format!("requested WAL segment {name} has already been removed"))
        })
    }

    pub fn find(&self, number: u64) -> Result<Option<File>> {
        match (self.find_local(number)?, &mut *self.archive.borrow_mut()) {
            (None, Some(archive)) => archive.open(&self.name(number), number),
            (found, _) => Ok(found),
        }
    }

    pub fn find_local(&self, number: u64) -> Result<Option<File>> {
        let name = self.name(number);
        // A copy comes first, since nothing writes over it.
        if let Some(file) = saved::open(&name, number) {
            return Ok(Some(file));
        }
        match File::open(format!("{FOLDER}/{name}")) {
            Err(source) if source.kind() == io::ErrorKind::NotFound => self.find_recycled(number),
            opened => opened.map(Some).map_err(|source| self.unreadable(number, source)),
        }
    }

    /// A checkpoint renames an old segment for reuse, and leaves its content until that comes.
    fn find_recycled(&self, number: u64) -> Result<Option<File>> {
        // The first page of a timeline's first segment names the parent, so that segment is never taken:
        // it cannot be told from the parent's own, which goes on differently.
        let open = |name: &str| {
            let file = File::open(format!("{FOLDER}/{name}")).ok()?;
            let (timeline, found) = segment::identify(&file).ok()?;
            (timeline == self.timeline_of(found)).then_some((found, file))
        };
        let open_known = || open(self.recycled.borrow().get(&number)?).filter(|it| it.0 == number);
        if let Some((_, file)) = open_known() {
            return Ok(Some(file));
        }
        let is_unused = |name: &String| segment::number_in(name) > Some(self.end.0 / self.size);
        let found = names()?.filter(is_unused).filter_map(|name| Some((open(&name)?.0, name)));
        self.recycled.replace(found.collect());
        Ok(open_known().map(|(_, file)| file))
    }

    pub fn unreadable(&self, number: u64, source: io::Error) -> Error {
        Error::File { action: "read", path: format!("{FOLDER}/{}", self.name(number)), source }
    }
}
