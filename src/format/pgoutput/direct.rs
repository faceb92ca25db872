//! Row messages that walgate spells itself, with its faster writers for values.
//!
//! pgoutput keeps its decisions private, so they are learned from what it writes. It gets a table's
//! first change of each kind. If it sends nothing, or the bytes that this file would, then later
//! changes of that kind do without it. What is learned goes with the table's description, which is
//! invalidated whenever pgoutput's own is.

use std::cell::{Cell, OnceCell};

use rustc_hash::FxHashMap;
use walgate_core::buffer::Buffer;
use walgate_core::model::{Action, Oid};
use walgate_core::protocol::{Reader, Relation};

use crate::format::event::Change;
use crate::format::value::write_text;
use crate::pg::datum::row::{Row, RowBuffer, Tuple};
use crate::pg::datum::value::Cell as Datum;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Route {
    /// pgoutput takes this change, and [`Direct::learn`] is shown the outcome.
    #[default]
    Unknown,
    /// pgoutput takes every such change.
    Plugin,
    Unpublished,
    Direct,
}

/// What is known of one version of a table.
#[derive(Default)]
struct Learned {
    /// By [`kind`].
    routes: [Cell<Route>; 6],
    target: OnceCell<Target>,
    /// Whether pgoutput has described it outside a streamed block, and the last block in which it has
    /// sent a row. pgoutput describes a table anew for each streamed transaction.
    is_described: Cell<bool>,
    block: Cell<u64>,
}

/// The relation that a table's rows are sent as: itself, or the root of its partitions.
struct Target {
    id: Oid,
    old_marker: u8,
    /// The place of each published column among the table's.
    positions: Vec<usize>,
}

/// A change with its tuples, old and new.
pub type RowChange<'a> = (&'a Change<'a>, [Option<Tuple<'a>>; 2]);

#[derive(Default)]
pub struct Direct {
    /// The last description of each relation, by which the client reads its rows.
    relations: FxHashMap<Oid, Relation>,
    /// Counts the streamed blocks.
    block: u64,
    row: RowBuffer,
}

/// Descriptions of dropped tables are forgotten in one go. A live one is then left to pgoutput until
/// it is next described.
const MOST_RELATIONS: usize = 16_384;

impl Direct {
    pub fn start_block(&mut self) {
        self.block += 1;
    }

    pub fn note_relation(&mut self, relation: Relation) {
        if self.relations.len() >= MOST_RELATIONS {
            self.relations.clear();
        }
        self.relations.insert(relation.id, relation);
    }

    #[inline]
    pub fn route(&self, row @ (change, _): RowChange) -> Route {
        let learned = learned(change);
        let is_described = match change.streamed_in {
            Some(_) => learned.block.get() == self.block,
            None => learned.is_described.get(),
        };
        match learned.routes[kind(row)].get() {
            Route::Direct if !is_described => Route::Unknown,
            route => route,
        }
    }

    /// `message` is the row message that pgoutput wrote for the change, if any.
    #[cold]
    pub fn learn(&mut self, row @ (change, _): RowChange, message: Option<&[u8]>) {
        let learned = learned(change);
        let route = &learned.routes[kind(row)];
        // A row filter decides row by row. A partition may go by its ancestor's.
        if route.get() == Route::Unknown
            && change.table.lineage.iter().any(|it| change.catalog.has_row_filter(it.oid))
        {
            return route.set(Route::Plugin);
        }
        let Some(message) = message else { return route.set(Route::Unpublished) };
        match change.streamed_in {
            Some(_) => learned.block.set(self.block),
            None => learned.is_described.set(true),
        }
        if route.get() == Route::Direct {
            return;
        }
        if let Some(target) = self.target(change, message) {
            learned.target.get_or_init(|| target);
        }
        let mut own = Buffer::default();
        self.write(&mut own, row);
        route.set(if own.as_slice() == message { Route::Direct } else { Route::Plugin });
    }

    fn target(&self, change: &Change, message: &[u8]) -> Option<Target> {
        let start = if change.streamed_in.is_some() { 5 } else { 1 };
        let relation = self.relations.get(&Reader(message.get(start..)?).oid()?)?;
        let position = |name: &Vec<u8>| change.table.columns.iter().position(|it| it.name == *name);
        Some(Target {
            id: relation.id,
            old_marker: if relation.has_full_identity { b'O' } else { b'K' },
            positions: relation.columns.iter().map(position).collect::<Option<_>>()?,
        })
    }

    /// For a change whose route is [`Route::Direct`].
    #[inline]
    pub fn write(&mut self, record: &mut Buffer, (change, [old, new]): RowChange) {
        let Some(target) = learned(change).target.get() else { return };
        record.push(match change.action {
            Action::Insert => b'I',
            Action::Update => b'U',
            Action::Delete | Action::Truncate => b'D',
        });
        if change.streamed_in.is_some() {
            record.extend(&change.xid.to_be_bytes());
        }
        record.extend(&target.id.to_be_bytes());
        for (marker, tuple) in [(target.old_marker, old), (b'N', new)] {
            if let Some(tuple) = tuple {
                record.push(marker);
                write_tuple(record, &self.row.read(tuple, change.table, None), &target.positions);
            }
        }
    }
}

#[inline]
fn learned<'a>(change: &Change<'a>) -> &'a Learned {
    change.table.layout.get_or_build(Learned::default)
}

/// Each action counts twice: with an old tuple and without.
#[inline]
fn kind((change, [old, _]): RowChange) -> usize {
    let action = match change.action {
        Action::Insert => 0,
        Action::Update => 2,
        Action::Delete | Action::Truncate => 4,
    };
    action + usize::from(old.is_some())
}

#[inline]
fn write_tuple(record: &mut Buffer, row: &Row, positions: &[usize]) {
    record.extend(&(positions.len() as u16).to_be_bytes());
    for &position in positions {
        match row.cell(position) {
            Datum::Null => record.push(b'n'),
            Datum::Unchanged | Datum::Omitted => record.push(b'u'),
            Datum::Present(value) => {
                record.extend(b"t\0\0\0\0");
                let start = record.len();
                write_text(record, value);
                // After an overflow the record is refused, whatever it holds.
                let length = record.len().saturating_sub(start) as u32;
                if let Some(field) = record.as_mut_slice().get_mut(start.wrapping_sub(4)..start) {
                    field.copy_from_slice(&length.to_be_bytes());
                }
            }
        }
    }
}
