//! What must hold of the parsers of the WAL and of its index on any input, besides not panicking.

use serde::ser::{Serialize, SerializeTuple, Serializer};
use walgate_core::model::{Lsn, RelFileNode, Timestamp};
use walgate_core::wal::framing::{Compression, Framed};
use walgate_core::wal::heap::{self, Block, HeapRecord, Logged};
use walgate_core::wal::index::{self, Builder, Summary};
use walgate_core::wal::mark::{self, Mark};
use walgate_core::wal::page::PageHeader;
use walgate_core::wal::ranges::Ranges;
use walgate_core::wal::record::{Ending, Outcome, Record};
use walgate_core::wal::stretch::{Source, Step, Stretch};
use walgate_core::wal::tuple::{self, Layout, Stored};

const PAGE_SIZE: u64 = 8192;

/// Takes a length of one byte off the input, and then up to that many bytes.
fn counted<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    let length = input.split_off_first().map_or(0, |&length| length.into());
    input.split_off(..input.len().min(length)).unwrap()
}

/// A resource manager, an info byte, the counted main data, a counted old tuple, and the block's data.
pub fn heap_record(input: &[u8]) {
    let &[manager, info, ref rest @ ..] = input else { return };
    let mut rest = rest;
    let data = counted(&mut rest);
    let old = counted(&mut rest);
    let file = RelFileNode { tablespace: 1663, number: 16384 };
    let block = |id: u8| {
        Some(Block { database: 5, file, number: 7 * u32::from(id), data: rest, has_image: false })
    };
    let Some(record) = HeapRecord::parse(manager, info, data, block) else { return };
    assert!(record.old_key().is_none_or(|key| data.ends_with(key)));

    let mut builder = Builder::default();
    builder.add((Lsn(8), Lsn(16)), 700, &Record::Heap(record));
    let summary = builder.finish();
    let (_, blocks) = summary.files_of(5).next().unwrap();

    let mut rebuilt = vec![];
    let mut logged_size = 0;
    // A record can claim 65,535 rows in a few bytes, and reading them all would take most of the time.
    for change in record.changes().map_while(|change| change).take(input.len()) {
        for (tid, logged) in change.old.into_iter().chain(change.new) {
            assert!(blocks.contains(tid.block), "the index would hide a changed page");
            if heap::rebuild(logged, old, &mut rebuilt).is_some() {
                assert!(logged.whole().is_none_or(|whole| whole == rebuilt));
                assert!(rebuilt.len() <= input.len() + old.len());
            }
            if let Logged::Whole(whole) = logged {
                logged_size += whole.len();
                tuple::chunk(whole);
            }
        }
    }
    assert!(logged_size <= data.len() + rest.len(), "two rows share bytes");
}

/// Counted layouts of one byte each, and a tuple. Its values read the same from a tuple formed of them.
pub fn tuple(mut input: &[u8]) {
    let layout = |&byte: &u8| Layout {
        length: Some(usize::from(byte >> 2)).filter(|&length| length > 0),
        alignment: 1 << (byte & 3),
    };
    let layouts = Vec::from_iter(counted(&mut input).iter().map(layout));
    tuple::has_toasted_value(input);
    tuple::chunk(input);
    let Some(values) = tuple::values(input, &layouts) else { return };
    assert_eq!(tuple::attribute_count(input), Some(values.len()));
    let plain = Vec::from_iter(values.iter().map(|value| match value {
        Some(Stored::Plain(bytes) | Stored::Compressed(bytes)) => Some(*bytes),
        Some(Stored::Toasted(_)) | None => None,
    }));
    let formed = tuple::form(&layouts, &plain).unwrap();
    let expected = plain.iter().map(|value| value.map(Stored::Plain)).collect();
    assert_eq!(tuple::values(&formed, &layouts), Some(expected));
}

/// A heap page has no tuple outside its line pointers.
pub fn heap_page(page: &[u8]) {
    let last = tuple::last_offset(page);
    assert!([0, last + 1, u16::MAX].iter().all(|&offset| tuple::in_page(page, offset).is_none()));
    for offset in (1..=last).take(page.len()) {
        tuple::in_page(page, offset).and_then(tuple::chunk);
    }
}

/// The first record of a WAL page is aligned, after the header and on that page.
pub fn wal_page(page: &[u8]) {
    let Some(header) = PageHeader::parse(page) else { return };
    let Some(Lsn(start)) = header.first_record(PAGE_SIZE) else { return };
    let offset = start - header.address;
    assert!((24..PAGE_SIZE).contains(&offset) && offset.is_multiple_of(8));
}

/// The data of an `XLOG_NOOP` record. It reads the same once written again.
pub fn mark(data: &[u8]) {
    let Some(record) = mark::record(data) else { return };
    if let Some(author) = mark::author(&record) {
        let written = mark::encode_author(&author);
        assert_eq!(mark::author(&mark::record(&written).unwrap()), Some(author));
    }
    if let Record::Mark(content) = record
        && let Some(parsed) = Mark::parse(content)
    {
        let written = parsed.encode();
        let Some(Record::Mark(content)) = mark::record(&written) else { panic!("{parsed:?}") };
        assert_eq!(Mark::parse(content), Some(parsed));
    }
}

/// Bytes that are stored as they are, so that any content can be given a true checksum.
struct Verbatim<'a>(&'a [u8]);

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

/// The content of one of the index's files. Summaries that are merged lose no member.
pub fn index_file(content: &[u8]) {
    let file = index::seal(b"here", &Verbatim(content));
    assert_eq!(index::open::<Vec<Summary>>(b"hers", &file), None);
    let Some(parts) = index::open::<Vec<Summary>>(b"here", &file) else { return };
    let all = Summary::merged(&parts);
    let covers = |all: &Ranges, part: &Ranges| {
        part.iter().all(|(first, last)| all.iter().any(|run| run.0 <= first && last <= run.1))
    };
    for part in parts.iter().filter(|part| part.start < part.end) {
        assert!(covers(&all.writers, &part.writers) && covers(&all.ended, &part.ended));
        for ((database, number), blocks) in &part.files {
            part.files_of(*database).count();
            let (_, merged) = all.files_of(*database).find(|file| file.0 == *number).unwrap();
            assert!(covers(merged, blocks));
        }
    }
    assert_eq!(index::open(b"here", &index::seal(b"here", &all)), Some(all));
}

/// A number of runs, and the xids of a commit. However few runs it may have, a set has all of them.
pub fn commit(input: &[u8]) {
    let Some((&runs, rest)) = input.split_first() else { return };
    let xids = Vec::from_iter(rest.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let Some((&xid, subtransactions)) = xids.split_first() else { return };
    let most = usize::from(runs).max(1);
    let set = Ranges::covering(xids.iter().map(|&xid| (xid, xid)).collect(), most);
    assert!(set.iter().count() <= most);

    let ending = Ending {
        outcome: Outcome::Commit,
        was_prepared: false,
        xid,
        subtransactions,
        database: 5,
        time: Timestamp(0),
        invalidations: &[],
        dropped_files: &[],
    };
    let mut builder = Builder::default();
    builder.add((Lsn(8), Lsn(16)), xid, &Record::End(ending));
    let ended = Summary::merged(&[builder.finish()]).ended;
    assert!(xids.iter().all(|&xid| set.contains(xid) && ended.contains(xid)));
}

/// Counted records, each from its xid on. They are given the lengths, links and checksums that let them be read.
pub fn stretch(mut input: &[u8]) {
    struct Page(Vec<u8>);
    impl Source for Page {
        const COMPRESSION: Compression = Compression::of_major(15);

        fn read(&mut self, start: Lsn, pages: &mut [u8]) -> usize {
            pages[..self.0.len()].copy_from_slice(&self.0);
            if start.0 == 0 { self.0.len() } else { 0 }
        }

        fn is_open(&self, xid: u32) -> bool {
            xid == 1
        }
    }
    let (mut page, mut previous) = (vec![0; 24], 0_u64);
    while let [xid, info, manager, rest @ ..] = counted(&mut input) {
        let mut record = ((24 + rest.len()) as u32).to_ne_bytes().to_vec();
        record.extend(u32::from(*xid).to_ne_bytes());
        record.extend(std::mem::replace(&mut previous, page.len() as u64).to_ne_bytes());
        record.extend([*info, *manager, 0, 0]);
        record.extend(crc32c::crc32c_append(crc32c::crc32c(rest), &record).to_ne_bytes());
        record.extend(rest);
        assert!(Framed::parse(&record, Page::COMPRESSION).is_none_or(|it| rest.ends_with(it.data)));
        page.extend(record);
        page.resize(page.len().next_multiple_of(8), 0);
    }
    page.resize(PAGE_SIZE as usize, 0);
    let mut stretch = Stretch::default();
    let last = stretch.scan(&mut Page(page), (Lsn(0), Lsn(24)), usize::MAX);
    let positions = Vec::from_iter(stretch.steps().map(|step| match step {
        Step::Decode(lsn) => lsn,
        Step::Send(simple) => {
            let rows = Vec::from_iter(simple.records(Page::COMPRESSION).map(|(lsn, _)| lsn));
            assert!(rows.is_sorted() && simple.first_lsn() <= rows[0] && simple.xid() > 1);
            assert!(rows.iter().all(|&lsn| lsn < simple.commit_lsn));
            simple.commit_lsn
        }
    }));
    assert!(positions.is_sorted() && positions.last() <= last.as_ref());
}
