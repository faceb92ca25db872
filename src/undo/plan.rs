//! What an undo is to do. It waits in temporary files, so memory does not grow with the rows.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Lsn, Oid, Tid, Xid};
use walgate_core::schema::TableSchema;
use walgate_core::scratch::{Digest, List, Scratch, Spilled};
use walgate_core::wal::mark::Part;
use walgate_core::wal::tuple::Layout;

use crate::past::{Hasher, ReusedKeys, SequenceState};
use crate::pg::datum::tuple::{OwnedTuple, PlainValue, Unpacked};
use crate::pg::datum::tuple_store::{TupleId, TupleStore};
use crate::pg::executor::NewValue;

/// What to do about a row that is not as the transactions left it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Fail,
    Skip,
    Overwrite,
    /// As `Skip`, but an update still restores the columns that are as they were left.
    Merge,
}

impl OnConflict {
    pub const ALL: [Self; 4] = [Self::Fail, Self::Skip, Self::Overwrite, Self::Merge];

    /// Whether what was written since is kept, and a row that would break a constraint is left out.
    pub fn sets_aside(self) -> bool {
        matches!(self, Self::Skip | Self::Merge)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Skip => "skip",
            Self::Overwrite => "overwrite",
            Self::Merge => "merge",
        }
    }
}

pub struct Plan {
    /// The transactions that it undoes, if they are this database's.
    pub xids: BTreeSet<Xid>,
    /// `None` if it undoes them whole.
    pub part: Option<Part>,
    pub on_conflict: OnConflict,
    /// Whether it may be applied long after it was made.
    pub is_script: bool,
    /// Where the first of them committed, if the WAL is at hand.
    pub first_commit: Option<Lsn>,
    pub tables: Vec<TablePlan>,
    /// The states that they took from sequences by restarting them.
    pub sequences: Vec<(Oid, SequenceState)>,
    /// The keys that other rows have taken since their children went, by foreign key.
    pub new_parents: Vec<(Oid, ReusedKeys)>,
    pub store: Store,
    pub warnings: Vec<String>,
}

pub struct Store {
    pub tuples: TupleStore,
    /// Holds the lists of lines.
    pub lines: Scratch,
}

pub struct TablePlan {
    /// As it is now.
    pub schema: TableSchema,
    pub layouts: Vec<Layout>,
    /// The columns that find a row: its primary key or, with none, its content.
    pub locators: Vec<usize>,
    pub is_keyless: bool,
    /// By what the undo does.
    pub deletes: List<Line>,
    pub updates: List<Line>,
    pub inserts: List<Line>,
    /// The columns that any update restores.
    pub updated: ColumnSet,
    /// Those from which any subtracts a difference.
    pub counted: ColumnSet,
    /// Whether the WAL has shown a conflict for any of the inserts.
    pub has_conflicts: bool,
    /// For before the lines, and for the rows that are still there after the deletes.
    pub refills: List<Refill>,
    pub late_refills: List<Refill>,
}

/// What a row gets in the columns that were dropped and are live again.
#[derive(Serialize, Deserialize)]
pub struct Refill {
    pub location: (Tid, Xid),
    /// Those that it has lost to an update.
    pub values: Image,
    /// Those that it was inserted without.
    pub defaulted: ColumnSet,
}

/// What to do about one row.
#[derive(Default, Serialize, Deserialize)]
pub struct Line {
    /// The changed columns as they were, or the whole of a deleted row.
    pub before: Image,
    /// The row as the transactions left it: the columns that are `checked`, its key, and more if need be.
    pub after: Image,
    /// The columns that must still be as in `after`.
    pub checked: ColumnSet,
    /// The counters among those. They may have any number, and lose the difference from `before` to `after`.
    pub counted: ColumnSet,
    /// The whole row as it was last seen, where that may be needed to find it or to put it back.
    pub latest: Option<Image>,
    /// Where it was last seen, and who had written that version.
    pub location: Option<(Tid, Xid)>,
    /// Whether it has been deleted since.
    pub is_gone: bool,
    /// Whether another row may have its key now.
    pub is_doubtful: bool,
    /// One that the WAL has shown.
    pub conflict: Option<Conflict>,
    /// The column for which that is [`Conflict::Contested`].
    pub contested: Option<usize>,
    /// For a preview: the last transaction that the WAL shows in its way, or 0.
    pub rival: Xid,
    /// The table that it goes back to, if the transactions moved it from another partition.
    pub home: Option<usize>,
    /// For a script's table with no key: how many rows are not the plan's, of those that have its content
    /// as it was left and of those that have its latest.
    pub bystanders: [i64; 2],
    /// Orders the lines by the commit of the last of the transactions to change the row. A script has 0.
    pub order: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conflict {
    /// Between two of the transactions, another overwrote what the earlier one wrote.
    Contested,
    /// Two of the transactions each deleted a row with this key. The other row is the one to come back.
    Superseded,
    /// A row with no key, of a transaction that has been undone before.
    Undone,
    ExistsAgain,
    /// Another row has one of its unique values, but not its key.
    Taken,
    /// It refers to a row that is not restored.
    Orphaned,
    Gone,
    /// Another row has its key.
    Replaced,
    Changed,
    /// A later write that an older file cannot take as it is.
    Unconvertible,
    /// An earlier undo of the same transactions has written to its counter, or may have.
    Subtracted,
    /// It refers to a row that is gone.
    Parentless,
    /// It refers to a key that another row has taken.
    Adopted,
    /// A row that stays refers to the key that it would lose.
    Referenced,
    /// An update has taken it to another partition, where it is not followed.
    Moved,
}

impl Conflict {
    /// In the order of their declaration.
    pub const ALL: [Self; 15] = [
        Self::Contested,
        Self::Superseded,
        Self::Undone,
        Self::ExistsAgain,
        Self::Taken,
        Self::Orphaned,
        Self::Gone,
        Self::Replaced,
        Self::Changed,
        Self::Unconvertible,
        Self::Subtracted,
        Self::Parentless,
        Self::Adopted,
        Self::Referenced,
        Self::Moved,
    ];

    /// Whether the line is skipped even with `overwrite`.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::Undone
                | Self::Superseded
                | Self::Orphaned
                | Self::Unconvertible
                | Self::Subtracted
        )
    }

    /// A few words for a preview, and what a message says of the row.
    fn texts(self) -> [&'static str; 2] {
        const BETWEEN: &str = "was changed between two of the transactions";
        match self {
            Self::Contested => ["changed in between", BETWEEN],
            Self::Superseded => ["deleted twice", BETWEEN],
            Self::Undone => ["undone before", "has been restored by an earlier undo"],
            Self::Subtracted => {
                ["undone before", "has had its counter restored by an earlier undo"]
            }
            Self::ExistsAgain => ["exists again", "exists again"],
            Self::Taken => ["value taken", "has a unique value that another row has taken"],
            Self::Orphaned => ["parent not restored", "refers to a row that is not restored"],
            Self::Parentless => ["parent gone", "refers to a row that is gone"],
            Self::Adopted => ["parent replaced", "refers to a key that another parent has taken"],
            Self::Referenced => ["still referenced", "has a key to which another row refers"],
            Self::Gone => ["deleted since", "is no longer there"],
            Self::Moved => {
                ["moved to another partition since", "has been moved to another partition"]
            }
            Self::Replaced => ["replaced since", "is not the one that had this key"],
            Self::Changed => {
                ["changed since", "has another value in a column that the transaction wrote"]
            }
            Self::Unconvertible => {
                ["does not fit", "has a later value that the old columns may not hold as it is"]
            }
        }
    }

    pub fn summary(self) -> &'static str {
        self.texts()[0]
    }

    pub fn predicate(self) -> &'static str {
        self.texts()[1]
    }
}

/// Some of a row's values, as a tuple that has each of them inside.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Image {
    pub tuple: TupleId,
    pub columns: ColumnSet,
}

impl Spilled for Image {
    fn size(&self) -> usize {
        0
    }
}

/// Positions of columns.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnSet(SmallVec<[u64; 2]>);

impl ColumnSet {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn insert(&mut self, position: usize) {
        self.0.resize(self.0.len().max(position / 64 + 1), 0);
        self.0[position / 64] |= 1 << (position % 64);
    }

    #[inline]
    pub fn contains(&self, position: usize) -> bool {
        self.0.get(position / 64).is_some_and(|word| word >> (position % 64) & 1 == 1)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let end = self.0.last().map_or(0, |last| self.0.len() * 64 - last.leading_zeros() as usize);
        (0..end).filter(|&position| self.contains(position))
    }
}

impl FromIterator<usize> for ColumnSet {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        let mut set = Self::default();
        positions.into_iter().for_each(|position| set.insert(position));
        set
    }
}

/// An image that has been read back.
pub struct Loaded<'a> {
    pub columns: &'a ColumnSet,
    /// For each of the table's columns. One that is not in the image is null.
    pub values: Vec<Option<PlainValue<'a>>>,
}

impl Loaded<'_> {
    #[inline]
    pub fn get(&self, position: usize) -> NewValue<'_> {
        match self.columns.contains(position) {
            true => NewValue::Given(self.values[position].as_ref()),
            false => NewValue::Unspecified,
        }
    }

    /// Of all its values.
    pub fn digest(&self) -> Digest {
        let mut hasher = Hasher::new(0);
        self.values.iter().for_each(|value| hasher.add(value.as_ref()));
        hasher.finish()
    }

    /// This one's value or, where it has none, the other's.
    pub fn over<'b>(&'b self, other: &'b Loaded, position: usize) -> NewValue<'b> {
        if self.columns.contains(position) { self.get(position) } else { other.get(position) }
    }
}

impl TablePlan {
    pub fn new(schema: TableSchema, locators: Vec<usize>, is_keyless: bool) -> Self {
        Self {
            layouts: schema.layouts(),
            schema,
            locators,
            is_keyless,
            deletes: List::default(),
            updates: List::default(),
            inserts: List::default(),
            updated: ColumnSet::default(),
            counted: ColumnSet::default(),
            has_conflicts: false,
            refills: List::default(),
            late_refills: List::default(),
        }
    }

    #[inline]
    pub fn is_in_key(&self, position: usize) -> bool {
        self.schema.primary_key.as_ref().is_some_and(|key| key.positions.contains(&position))
    }

    /// The number of its lines and refills.
    pub fn len(&self) -> u64 {
        let lines = self.lists().map(|(_, list)| list.len());
        lines.iter().sum::<u64>() + self.refills.len() + self.late_refills.len()
    }

    pub fn lists(&self) -> [(Action, &List<Line>); 3] {
        [
            (Action::Delete, &self.deletes),
            (Action::Update, &self.updates),
            (Action::Insert, &self.inserts),
        ]
    }

    pub fn list_mut(&mut self, action: Action) -> &mut List<Line> {
        match action {
            Action::Delete => &mut self.deletes,
            Action::Update => &mut self.updates,
            _ => &mut self.inserts,
        }
    }

    #[inline]
    pub fn push(&mut self, store: &mut Scratch, action: Action, line: &Line) -> Result<()> {
        if action == Action::Update {
            line.before.columns.iter().for_each(|position| self.updated.insert(position));
            line.counted.iter().for_each(|position| self.counted.insert(position));
        }
        self.has_conflicts |= action == Action::Insert && line.conflict.is_some();
        self.list_mut(action).push(store, line)
    }

    /// `buffer` gets the tuple that the values are in.
    #[inline]
    pub fn load<'a>(
        &self,
        tuples: &mut TupleStore,
        image: &'a Image,
        buffer: &'a mut OwnedTuple,
    ) -> Result<Loaded<'a>> {
        let mut values = vec![None; self.layouts.len()];
        if let Some(tuple) = image.tuple.get() {
            tuples.load(tuple, buffer)?;
            let misfit = || {
                let name = &self.schema.name;
                Error::UnreadableWal(format!("a row does not fit the columns of table {name}"))
            };
            let stored = buffer.as_stored().values(&self.layouts).ok_or_else(misfit)?;
            for position in image.columns.iter() {
                values[position] =
                    match stored.get(position).copied().flatten().map(|it| it.unpack()) {
                        None => None,
                        Some(Ok(Unpacked::Value(value))) => Some(value),
                        Some(other) => return Err(other.err().unwrap_or_else(misfit)),
                    };
            }
        }
        Ok(Loaded { columns: &image.columns, values })
    }

    /// Stores the given values as an image.
    pub fn image<'v>(
        &self,
        tuples: &mut TupleStore,
        row: impl Fn(usize) -> NewValue<'v>,
    ) -> Result<Image> {
        let mut columns = ColumnSet::default();
        let mut values = vec![None; self.layouts.len()];
        for position in self.schema.stored_columns() {
            if let NewValue::Given(value) = row(position) {
                columns.insert(position);
                values[position] = value;
            }
        }
        let tuple = OwnedTuple::form(&self.layouts, &values)?;
        Ok(Image { tuple: tuples.add(tuple.as_stored(), 0)?, columns })
    }

    /// The digest of a row's locators. `None` if the image lacks one.
    pub fn digest(&self, tuples: &mut TupleStore, image: &Image) -> Result<Option<Digest>> {
        if !self.locators.iter().all(|&position| image.columns.contains(position)) {
            return Ok(None);
        }
        let mut buffer = OwnedTuple::default();
        let row = self.load(tuples, image, &mut buffer)?;
        let mut hasher = Hasher::new(self.schema.oid);
        self.locators.iter().for_each(|&position| hasher.add(row.values[position].as_ref()));
        Ok(Some(hasher.finish()))
    }
}
