//! What each transaction of a period changed, and who ran it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::filter::tables::TableList;
use walgate_core::mesh;
use walgate_core::model::{Action, Counts, Lsn, Oid, TableName, Timestamp, Xid, precedes};
use walgate_core::note::Author;
use walgate_core::schema::Ddl;
use walgate_core::wal::mark;
use walgate_core::wal::record::{Ending, Outcome, Record};

use super::catalog::Viewpoint;
use super::objects::{Objects, Touched};
use super::pending::{concerns, may_be_of};
use super::period::Period;
use super::relations::{Relations, has_own_rows};
use super::undos::Undo;
use crate::pg::backend::report;
use crate::pg::xlog::object_rows::{CLASSES, ObjectId, TYPES};

/// How many transactions a notice names.
const MOST_NAMED: usize = 10;

pub enum Name {
    Relation(TableName),
    /// With its kind, and its schema if it can have one.
    Object(&'static str, Option<Vec<u8>>, Vec<u8>),
    /// Its row in the catalog is in one of the period's gaps.
    Unknown,
}

/// What one transaction did to one object.
pub struct Entry {
    pub name: Name,
    pub counts: Counts,
    pub ddl: Option<Ddl>,
    pub author: Option<Author>,
}

pub struct Transaction<'a> {
    pub xid: Xid,
    pub time: Timestamp,
    /// In the order of their first changes.
    pub entries: Vec<Entry>,
    pub undoes: Option<&'a [Xid]>,
    pub undone_by: Option<Xid>,
}

/// Which part of a period is listed.
pub struct Choice<'a> {
    pub until: Timestamp,
    /// Nothing that commits after this record is wanted.
    pub last_commit: Option<Lsn>,
    pub tables: Option<&'a TableList>,
}

/// Visits the period's transactions in the order of their commits.
pub fn for_each(
    period: &Period,
    choice: &Choice,
    mut visit: impl FnMut(Transaction) -> Result<()>,
) -> Result<()> {
    period.gaps.allow();
    let relations = Relations::read(period, false)?;
    let mut log = Log { objects: Objects::read(&relations)?, relations, tables: choice.tables };
    let undos = Undos::read(period)?;
    let mut open: FxHashMap<Xid, Work> = FxHashMap::default();
    let (mut has_begun, mut doubtful) = (false, vec![]);
    let end =
        choice.last_commit.map_or_else(|| end_of(period, choice.until), |it| Ok(Lsn(it.0 + 1)))?;
    let mut scan = period.wal.scan(period.start..end);
    while scan.next_chunk(|chunk| {
        concerns(chunk, period.database, !open.is_empty())
            || (chunk.has_messages && !open.is_empty())
    })? {
        let done = scan.chunk_end().0.saturating_sub(period.start.0);
        period.progress.note("listing the transactions", done, end.0 - period.start.0);
        while let Some(wal) = scan.read()? {
            match wal.record {
                Record::Heap(heap) if heap.block.database == period.database => {
                    let relation = log.relations.with_file(heap.block.file, wal.lsn);
                    if let Some((relation, action)) = relation.zip(heap.action()) {
                        let work = open.entry(wal.xid).or_default();
                        work.count(relation, wal.lsn, action, heap.row_count().into());
                    }
                }
                Record::Author(_) => {
                    if let Some(author) = mark::author(&wal.record) {
                        open.entry(wal.xid).or_default().end_statement(wal.lsn, author);
                    }
                }
                // A transaction that a crash has ended has no abort record.
                Record::RunningXacts(running) => {
                    open.retain(|&xid, _| !precedes(xid, running.oldest))
                }
                Record::End(ending) if ending.outcome != Outcome::Prepare => {
                    let works = Vec::from_iter(ending.xids().filter_map(|xid| open.remove(&xid)));
                    let is_wanted = ending.outcome == Outcome::Commit
                        && may_be_of(&ending, period.database)
                        && ending.time <= choice.until
                        && period.snapshot.has_ended(ending.xid);
                    has_begun = has_begun || (is_wanted && period.commit_of(ending.xid)?.is_some());
                    if is_wanted && has_begun {
                        doubtful.extend(period.gaps.has(ending.xid).then_some(ending.xid));
                        visit(Transaction {
                            xid: ending.xid,
                            time: ending.time,
                            entries: log.entries(wal.lsn, &ending, works),
                            undoes: undos.undoes.get(&ending.xid).map(|it| &it[..]),
                            undone_by: undos.undone_by.get(&ending.xid).copied(),
                        })?;
                    }
                }
                _ => {}
            }
        }
    }
    note_doubts(&doubtful);
    Ok(())
}

/// Where the last commit up to `until` ends, or a little later. Times are only nearly in the WAL's order.
fn end_of(period: &Period, until: Timestamp) -> Result<Lsn> {
    if until == Timestamp::INFINITY {
        return Ok(period.wal.end);
    }
    let mut end = period.start;
    let mut scan = period.wal.scan(period.start..period.wal.end);
    while scan.next_chunk(|chunk| chunk.times.is_some_and(|(first, _)| first <= until))? {
        end = scan.chunk_end();
    }
    Ok(end)
}

fn note_doubts(xids: &[Xid]) {
    if xids.is_empty() {
        return;
    }
    let mut named = Vec::from_iter(xids.iter().take(MOST_NAMED).map(Xid::to_string));
    named
        .extend((xids.len() > MOST_NAMED).then(|| format!("and {} more", xids.len() - MOST_NAMED)));
    report::notice(
        &format!("the WAL has only a part of the DDL of these transactions: {}", named.join(", ")),
        Some("They may have done more than is listed, and a relation whose name is lost is null."),
    );
}

#[derive(Default)]
struct Undos {
    undoes: FxHashMap<Xid, Vec<Xid>>,
    /// Only by a whole undo that has not been undone itself.
    undone_by: FxHashMap<Xid, Xid>,
}

impl Undos {
    fn read(period: &Period) -> Result<Self> {
        let mut found = Self::default();
        let undone = period.undone()?;
        for undo in Undo::all(period)?.into_iter().filter(|it| !it.commit.is_own()) {
            // One transaction can have several undos.
            let undoes = found.undoes.entry(undo.commit.xid).or_default();
            let known = FxHashSet::from_iter(undoes.iter().copied());
            undoes.extend(undo.xids.iter().filter(|it| !known.contains(it)));
            if undo.part.is_none() && !undone.contains(undo.commit.xid) {
                undo.xids
                    .iter()
                    .for_each(|&xid| _ = found.undone_by.entry(xid).or_insert(undo.commit.xid));
            }
        }
        Ok(found)
    }
}

/// Some changes to a relation: how many rows, and the first record.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Run(u64, Lsn);

#[derive(Clone, Copy, Default)]
struct Rows {
    first: Lsn,
    counts: Counts,
    /// Those since the last author's mark, and the most between any two marks.
    latest: Run,
    largest: Run,
}

/// What one subtransaction has done.
#[derive(Default)]
struct Work {
    relations: FxHashMap<Oid, Rows>,
    authors: Vec<(Lsn, Author)>,
}

impl Work {
    #[inline]
    fn count(&mut self, relation: Oid, lsn: Lsn, action: Action, count: u64) {
        let rows = self.relations.entry(relation).or_insert(Rows { first: lsn, ..Rows::default() });
        rows.counts.add(action, count);
        if rows.latest.1 <= self.authors.last().map_or(Lsn(0), |(at, _)| *at) {
            rows.latest = Run(0, lsn);
        }
        rows.latest.0 += count;
        rows.largest = rows.largest.max(rows.latest);
    }

    /// A statement that is repeated is kept once, so a loop needs no more memory.
    fn end_statement(&mut self, lsn: Lsn, author: Author) {
        self.authors.pop_if(|(_, last)| *last == author);
        self.authors.push((lsn, author));
    }
}

/// What is known of one object so far.
#[derive(Clone, Copy)]
struct Found {
    first: Lsn,
    counts: Counts,
    ddl: Option<Ddl>,
    /// The change whose statement is shown.
    chief: Run,
}

struct Log<'p> {
    relations: Relations<'p>,
    objects: Objects,
    tables: Option<&'p TableList>,
}

impl Log<'_> {
    fn entries(&mut self, lsn: Lsn, ending: &Ending, works: Vec<Work>) -> Vec<Entry> {
        let mut all: BTreeMap<ObjectId, Found> = BTreeMap::new();
        let mut add = |id, new: Found| match all.get_mut(&id) {
            Some(known) => {
                known.first = known.first.min(new.first);
                known.counts.add_all(new.counts);
                known.chief = known.chief.max(new.chief);
                known.ddl = known.ddl.max(new.ddl);
            }
            None => _ = all.insert(id, new),
        };
        let of_ddl = |first, ddl, chief| {
            // Rows say more of a table than that it was created or altered.
            let weight = if [Ddl::Alter, Ddl::Create].contains(&ddl) { 0 } else { u64::MAX };
            Found { first, counts: Counts::default(), ddl: Some(ddl), chief: Run(weight, chief) }
        };
        let mut authors = vec![];
        for work in works {
            authors.extend(work.authors);
            for (relation, Rows { first, counts, largest, .. }) in work.relations {
                add((CLASSES, relation), Found { first, counts, ddl: None, chief: largest });
            }
        }
        authors.sort_by_key(|(lsn, _)| *lsn);
        for it in self.relations.migrations(lsn, ending) {
            add((CLASSES, it.relation), of_ddl(it.lsn, it.ddl, it.ddl_lsn));
        }
        let touched = self.objects.take(ending.xid);
        touched.objects.iter().for_each(|(&id, &(lsn, ddl))| add(id, of_ddl(lsn, ddl, lsn)));

        let mut found = Vec::from_iter(all.iter().filter_map(|(&id, found)| {
            let at = Viewpoint { lsn: found.first, xid: ending.xid };
            let name = match self.objects.object(id, at.lsn).is_some() {
                _ if !self.is_chosen(id, at) => return None,
                false if id.0 == CLASSES => self.relation_name(id.1, found, at, &touched)?,
                _ if touched.in_extensions.contains(&id) => return None,
                _ if id.0 == CLASSES && self.goes_with_its_table(id.1, at, &all) => return None,
                _ => self.object_name(id, at.lsn)?,
            };
            let author = author_after(&authors, found.chief.1);
            Some((found.first, Entry { name, counts: found.counts, ddl: found.ddl, author }))
        }));
        found.sort_by_key(|(first, _)| *first);
        found.into_iter().map(|(_, entry)| entry).collect()
    }

    /// A table goes by its name then or now, and by those of its ancestors.
    fn is_chosen(&mut self, id: ObjectId, at: Viewpoint) -> bool {
        let Some(list) = self.tables else { return true };
        let mut is_named = |table, at| {
            let name = self.relations.class(table, at).map(|it| self.relations.name(&it, at));
            name.is_some_and(|name| list.0.iter().any(|it| it.matches(&name)))
        };
        if id.0 != CLASSES || is_named(id.1, at) || is_named(id.1, Viewpoint::NOW) {
            return id.0 == CLASSES;
        }
        self.relations
            .ancestors(id.1, at)
            .into_iter()
            .any(|parent| self.is_chosen((CLASSES, parent), at))
    }

    /// `None` for what is only a part of another relation, or of an extension.
    fn relation_name(
        &mut self,
        relation: Oid,
        found: &Found,
        at: Viewpoint,
        touched: &Touched,
    ) -> Option<Name> {
        let Some(class) = self.relations.class(relation, at) else {
            let is_lost = self.relations.period.gaps.has(at.xid) && found.ddl == Some(Ddl::Drop);
            return (is_lost || found.ddl.is_none()).then_some(Name::Unknown);
        };
        let is_listed = match found.ddl {
            _ if class.is_temporary() || class.is_transient || !class.is_users() => false,
            _ if has_own_rows(&class) => true,
            None => false,
            Some(_) => !class.is_toast() && !touched.in_extensions.contains(&(CLASSES, relation)),
        };
        let name = is_listed.then(|| self.relations.name(&class, at))?;
        match class.is_composite_type() {
            true => Some(Name::Object("type", Some(name.schema), name.table)),
            false => (!mesh::is_own_table(&name)).then_some(Name::Relation(name)),
        }
    }

    /// Whether an index has only followed its table, or is that of a TOAST table or of a rewrite's copy.
    fn goes_with_its_table(
        &mut self,
        index: Oid,
        at: Viewpoint,
        all: &BTreeMap<ObjectId, Found>,
    ) -> bool {
        let known = self.objects.tables_of_indexes.get(&index).copied();
        let Some(table) = known.or_else(|| self.relations.period.catalog.table_of_index(index))
        else {
            return false;
        };
        let ddl = all.get(&(CLASSES, table)).and_then(|it| it.ddl);
        matches!(ddl, Some(Ddl::Create | Ddl::Drop | Ddl::Rewrite | Ddl::Truncate))
            || self.relations.class(table, at).is_some_and(|it| !has_own_rows(&it))
    }

    fn object_name(&self, id: ObjectId, lsn: Lsn) -> Option<Name> {
        let period = self.relations.period;
        let present = || period.catalog.type_object(id.1).filter(|_| id.0 == TYPES);
        let object = self.objects.object(id, lsn).cloned().or_else(present)?;
        let schema = object.namespace.map(|it| self.objects.schema_name(period, it, lsn));
        // Only the server can give a schema such a name, and it does so for temporary objects.
        let own_schema = (object.kind == Some("schema")).then_some(&object.name);
        let is_temporary =
            |name: &Vec<u8>| name.starts_with(b"pg_temp_") || name.starts_with(b"pg_toast");
        if schema.as_ref().or(own_schema).is_some_and(is_temporary) {
            return None;
        }
        Some(match object.kind {
            Some(kind) => Name::Object(kind, schema, object.name),
            None => Name::Relation(TableName { schema: schema?, table: object.name }),
        })
    }
}

/// A statement's mark follows its changes. After the last of those, only the session is known.
fn author_after(authors: &[(Lsn, Author)], lsn: Lsn) -> Option<Author> {
    let next = authors.get(authors.partition_point(|(at, _)| *at < lsn));
    let session = || Some(Author { statement: String::new(), ..authors.last()?.1.clone() });
    next.map(|(_, author)| author.clone()).or_else(session)
}
