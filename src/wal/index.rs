//! The index of the WAL: a tree of summaries, in files that are only a cache.
//!
//! A segment's file has a summary for each *chunk* of its records. A file of the next level has one for
//! each of 16 segments, and so on. A search builds whatever it finds missing or torn, and stores that
//! if it can. So no file is flushed or locked.

use std::fs;
use std::ops::{Deref, Range};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use walgate_core::error::Result;
use walgate_core::model::Lsn;
use walgate_core::wal::index::{self, Builder, Summary};

use super::files::Segments;
use super::progress::Progress;
use super::reader::Reader;
use super::{folder, saved};
use crate::pg::xlog::cluster;

const FOLDER: &str = "walgate/index";
const CHUNK_BYTES: u64 = 256 << 10;
const FAN_OUT: u64 = 16;
const TOP_LEVEL: u32 = 3;
/// How many files are kept in memory.
const CACHED: usize = 24;

/// It takes a look at each file.
pub fn index_bytes() -> u64 {
    folder::bytes(FOLDER)
}

pub fn discard_index() {
    fs::remove_dir_all(FOLDER).ok();
}

/// One of the index's files. At level 0, `number` is a segment's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NodeId {
    level: u32,
    number: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Leaf {
    /// Of the records that start in the segment.
    chunks: Vec<Summary>,
    is_complete: bool,
}

/// A summary of each child that is complete.
type Branch = [Option<Summary>; FAN_OUT as usize];

pub struct Chunk {
    leaf: Rc<Leaf>,
    nth: usize,
}

impl Deref for Chunk {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.leaf.chunks[self.nth]
    }
}

pub struct Query<'a> {
    pub range: Range<Lsn>,
    pub is_backward: bool,
    /// If it is true of a chunk's summary, it must be so of any that is merged from that.
    pub wants: &'a mut dyn FnMut(&Summary) -> bool,
}

pub struct Index {
    segments: Rc<Segments>,
    pub oldest: Lsn,
    /// Where `pg_wal` starts. The files for older WAL are kept with the saved segments, and expire as they do.
    in_pg_wal: Lsn,
    leaves: FxHashMap<u64, Rc<Leaf>>,
    branches: FxHashMap<NodeId, Rc<Branch>>,
    progress: Progress,
    built_bytes: u64,
    has_pruned: bool,
}

impl Index {
    pub fn new(segments: Rc<Segments>, oldest: Lsn) -> Self {
        Self {
            segments,
            oldest,
            in_pg_wal: oldest,
            leaves: FxHashMap::default(),
            branches: FxHashMap::default(),
            progress: Progress::start(),
            built_bytes: 0,
            has_pruned: false,
        }
    }

    /// The first chunk, or the last, that reaches into the range and is wanted.
    pub fn find(&mut self, query: &mut Query) -> Result<Option<Chunk>> {
        query.range = query.range.start.max(self.oldest)..query.range.end.min(self.segments.end);
        if query.range.is_empty() {
            return Ok(None);
        }
        let span = self.span(TOP_LEVEL);
        let numbers = query.range.start.0 / span..(query.range.end.0 - 1) / span + 1;
        for number in in_order(numbers, query.is_backward) {
            if let Some(chunk) = self.find_in(NodeId { level: TOP_LEVEL, number }, query)? {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    fn find_in(&mut self, node: NodeId, query: &mut Query) -> Result<Option<Chunk>> {
        let Range { start, end } = query.range;
        if node.level == 0 {
            let leaf = self.leaf(node)?;
            let is_wanted = |&nth: &u64| {
                let chunk = &leaf.chunks[nth as usize];
                chunk.start < end && chunk.end > start && (query.wants)(chunk)
            };
            let found = in_order(0..leaf.chunks.len() as u64, query.is_backward).find(is_wanted);
            return Ok(found.map(|nth| Chunk { leaf, nth: nth as usize }));
        }
        let branch = self.branch(node);
        for nth in in_order(0..FAN_OUT, query.is_backward) {
            let child = NodeId { level: node.level - 1, number: node.number * FAN_OUT + nth };
            let covers = self.covers(child);
            if covers.start < end
                && covers.end > start
                && branch[nth as usize].as_ref().is_none_or(|summary| (query.wants)(summary))
                && let Some(chunk) = self.find_in(child, query)?
            {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    fn leaf(&mut self, node: NodeId) -> Result<Rc<Leaf>> {
        if let Some(leaf) = self.leaves.get(&node.number) {
            return Ok(Rc::clone(leaf));
        }
        let mut leaf: Leaf = self.load(node).unwrap_or_default();
        if !leaf.is_complete {
            self.extend(node, &mut leaf)?;
        }
        if leaf.is_complete {
            self.publish(node, || Summary::merged(&leaf.chunks));
        }
        if self.leaves.len() >= CACHED {
            self.leaves.clear();
        }
        Ok(Rc::clone(self.leaves.entry(node.number).or_insert(leaf.into())))
    }

    /// Adds the records that the leaf lacks. A last chunk that is not full is not stored.
    fn extend(&mut self, node: NodeId, leaf: &mut Leaf) -> Result<()> {
        let covers = self.covers(node);
        let stored = leaf.chunks.len();
        let mut reader = Reader::of(Rc::clone(&self.segments))?;
        let start = match leaf.chunks.last() {
            Some(last) => Some(last.end),
            None => reader.first_record(covers.clone())?,
        };
        let mut chunk = Builder::default();
        leaf.is_complete = start.is_none() && covers.end <= self.segments.end;
        if let Some(start) = start {
            reader.seek(start);
            while !leaf.is_complete
                && let Some(wal) = reader.read()?
            {
                // A record that a crash has cut short is followed by one on a later page.
                if wal.lsn < covers.end {
                    chunk.add((wal.lsn, wal.end), wal.xid, &wal.record);
                    for (_, block) in wal.images() {
                        chunk.add_block((block.database, block.file.number), block.number);
                    }
                }
                leaf.is_complete = wal.end >= covers.end;
                if chunk.length() >= CHUNK_BYTES || (leaf.is_complete && chunk.length() > 0) {
                    leaf.chunks.push(std::mem::take(&mut chunk).finish());
                }
            }
        }
        if leaf.is_complete || leaf.chunks.len() > stored {
            self.store(node, leaf);
        }
        leaf.chunks.extend((chunk.length() > 0).then(|| chunk.finish()));
        self.built_bytes += self.segments.size;
        let total = self.segments.end.0 - self.oldest.0;
        self.progress.note("indexing the WAL", self.built_bytes, total);
        Ok(())
    }

    fn branch(&mut self, node: NodeId) -> Rc<Branch> {
        if let Some(branch) = self.branches.get(&node) {
            return Rc::clone(branch);
        }
        let branch: Rc<Branch> = Rc::new(self.load(node).unwrap_or_default());
        self.keep(node, Rc::clone(&branch));
        branch
    }

    fn keep(&mut self, node: NodeId, branch: Rc<Branch>) {
        if self.branches.len() >= CACHED {
            self.branches.clear();
        }
        self.branches.insert(node, Rc::clone(&branch));
        if branch.iter().all(Option::is_some) {
            self.publish(node, || Summary::merged(branch.iter().flatten()));
        }
    }

    /// Gives a complete node's summary to its parent, unless that has it.
    fn publish(&mut self, node: NodeId, summary: impl FnOnce() -> Summary) {
        let parent = NodeId { level: node.level + 1, number: node.number / FAN_OUT };
        let nth = (node.number % FAN_OUT) as usize;
        if node.level < TOP_LEVEL && self.branch(parent)[nth].is_none() {
            let mut branch = Branch::clone(&self.branch(parent));
            branch[nth] = Some(summary());
            self.store(parent, &branch);
            self.keep(parent, branch.into());
        }
    }

    fn span(&self, level: u32) -> u64 {
        self.segments.size * FAN_OUT.pow(level)
    }

    fn covers(&self, node: NodeId) -> Range<Lsn> {
        let span = self.span(node.level);
        Lsn(node.number * span)..Lsn((node.number + 1) * span)
    }

    /// After a promotion, the nodes that reach past it have other names.
    fn name(&self, node: NodeId) -> String {
        let timeline = self.segments.timeline_before(self.covers(node).end);
        format!("{}-{:012X}-{timeline}", node.level, node.number)
    }

    fn identity(&self, name: &str) -> Vec<u8> {
        format!("{} {} {name}", cluster::system_identifier(), self.segments.size).into()
    }

    fn load<T: DeserializeOwned>(&self, node: NodeId) -> Option<T> {
        let name = self.name(node);
        index::open(&self.identity(&name), &fs::read(format!("{}/{name}", self.folder(node))).ok()?)
    }

    fn folder(&self, node: NodeId) -> &'static str {
        if self.covers(node).end > self.in_pg_wal { FOLDER } else { saved::FOLDER }
    }

    fn store(&mut self, node: NodeId, content: &impl Serialize) {
        if !self.has_pruned {
            self.prune();
        }
        let folder = self.folder(node);
        fs::create_dir_all(folder).ok();
        let name = self.name(node);
        fs::write(format!("{folder}/{name}"), index::seal(&self.identity(&name), content)).ok();
    }

    /// Removes the files for WAL that is gone, or that is of an abandoned timeline.
    pub fn prune(&mut self) {
        self.has_pruned = true;
        let is_current = |name: &str| {
            let mut parts = name.split('-');
            let level = parts.next()?.parse().ok().filter(|&level| level <= TOP_LEVEL)?;
            let number = u64::from_str_radix(parts.next()?, 16).ok()?;
            let node = NodeId { level, number };
            let is_sane = number < u64::MAX / self.span(level);
            Some(is_sane && self.covers(node).end > self.in_pg_wal && self.name(node) == name)
        };
        for entry in fs::read_dir(FOLDER).into_iter().flatten().flatten() {
            if entry.file_name().to_str().and_then(is_current) != Some(true) {
                fs::remove_file(entry.path()).ok();
            }
        }
    }
}

fn in_order(numbers: Range<u64>, is_backward: bool) -> impl Iterator<Item = u64> {
    let Range { start, end } = numbers;
    numbers.map(move |number| if is_backward { start + end - 1 - number } else { number })
}
