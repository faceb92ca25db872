//! A change's `key`, `old` and `new`, and the lists that say what they cannot show.

use walgate_core::buffer::Buffer;
use walgate_core::model::Action;
use walgate_core::options::Options;
use walgate_core::spelling::escape::json_string;

use super::layout::{ColumnLayout, Layout};
use super::syntax::write_list;
use crate::format::value::write_json;
use crate::pg::datum::row::Row;
use crate::pg::datum::table::{ReplicaIdentity, Table};
use crate::pg::datum::value::Cell;

pub struct RowWriter {
    numbers_as_strings: bool,
    /// About the change being written.
    notes: Vec<(ColumnRemark, usize)>,
}

/// What there is to say of the column at some position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ColumnRemark {
    Unchanged,
    Omitted,
    JsonNull(Part),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Key,
    Old,
    New,
}

impl RowWriter {
    pub fn new(options: &Options) -> Self {
        Self { numbers_as_strings: options.numbers_as_strings, notes: Vec::new() }
    }

    #[inline]
    pub fn write(
        &mut self,
        record: &mut Buffer,
        (layout, table): (&Layout, &Table),
        action: Action,
        [old, new]: [Option<&Row>; 2],
        changed: Option<&[bool]>,
    ) {
        self.notes.clear();

        if action != Action::Insert {
            let is_full = table.replica_identity == ReplicaIdentity::Full;
            record.extend(b",\"key\":");
            // An update that leaves the identity index alone has no old key.
            match old.or(new.filter(|_| !is_full)) {
                Some(row) if !layout.key.is_empty() => {
                    self.write_row(record, Part::Key, layout.key.iter(), row, None);
                }
                _ => record.extend(b"null"),
            }
            if let Some(old) = old.filter(|_| is_full) {
                record.extend(b",\"old\":");
                self.write_row(record, Part::Old, layout.fields.iter(), old, None);
            }
        }
        if let Some(new) = new {
            record.extend(b",\"new\":");
            match changed {
                Some(changed) => self.write_row(
                    record,
                    Part::New,
                    layout.fields.iter().filter(|it| changed[it.position]),
                    new,
                    old,
                ),
                None => self.write_row(record, Part::New, layout.fields.iter(), new, old),
            }
        }
        if !self.notes.is_empty() {
            self.write_notes(record, table);
        }
    }

    /// `earlier` may have the values that `row` left unchanged.
    fn write_row<'a>(
        &mut self,
        record: &mut Buffer,
        part: Part,
        fields: impl Iterator<Item = &'a ColumnLayout>,
        row: &Row,
        earlier: Option<&Row>,
    ) {
        let start = record.len();
        for field in fields {
            let mut cell = row.cell(field.position);
            if let (Cell::Unchanged, Some(earlier)) = (cell, earlier)
                && let known @ (Cell::Present(_) | Cell::Omitted) = earlier.cell(field.position)
            {
                cell = known;
            }
            let value = match cell {
                Cell::Present(value) => value,
                Cell::Null => {
                    record.snippet(&field.label);
                    record.extend(b"null");
                    continue;
                }
                Cell::Unchanged => {
                    self.notes.push((ColumnRemark::Unchanged, field.position));
                    continue;
                }
                Cell::Omitted => {
                    self.notes.push((ColumnRemark::Omitted, field.position));
                    continue;
                }
            };
            record.snippet(&field.label);
            let value_start = record.len();
            write_json(record, value, self.numbers_as_strings);
            // A key is never SQL's null, so it needs no note.
            if field.holds_json
                && part != Part::Key
                && record.as_slice()[value_start..].trim_ascii() == b"null"
            {
                self.notes.push((ColumnRemark::JsonNull(part), field.position));
            }
        }
        // The first label's comma becomes the brace.
        match record.as_mut_slice().get_mut(start) {
            Some(comma) => *comma = b'{',
            None => record.push(b'{'),
        }
        record.push(b'}');
    }

    fn write_notes(&mut self, record: &mut Buffer, table: &Table) {
        self.notes.sort_unstable();
        self.notes.dedup();
        let positions = |wanted| self.notes.iter().filter(move |(note, _)| *note == wanted);
        let has = |note| positions(note).next().is_some();
        let write_names = |record: &mut Buffer, label: &[u8], note| {
            record.extend(label);
            write_list(record, positions(note), |record, &(_, position)| {
                json_string(record, &table.columns[position].name);
            });
        };
        if has(ColumnRemark::Unchanged) {
            write_names(record, b",\"unchanged\":", ColumnRemark::Unchanged);
        }
        if has(ColumnRemark::Omitted) {
            write_names(record, b",\"omitted\":", ColumnRemark::Omitted);
        }
        if has(ColumnRemark::JsonNull(Part::New)) || has(ColumnRemark::JsonNull(Part::Old)) {
            write_names(record, b",\"json_nulls\":{\"new\":", ColumnRemark::JsonNull(Part::New));
            write_names(record, b",\"old\":", ColumnRemark::JsonNull(Part::Old));
            record.push(b'}');
        }
    }
}
