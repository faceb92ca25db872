//! What a migration has done to a table's rows.
//!
//! Names, defaults, constraints and the like change no row, and are not listed. Each user of a diff
//! names the differences that it can bear, so one that is added here is harmful until it is named.

use super::table::TableSchema;

/// How a table came by a new file. Two descriptions do not show that, so the caller finds out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NewFile {
    /// By `VACUUM FULL`, `CLUSTER`, `SET TABLESPACE` or `pg_repack`, which change no value.
    Copy,
    Truncate,
    /// By `ALTER TABLE`, or in a way that is not known.
    Rewrite {
        /// The columns whose type it may have set. With `USING`, that can change every value and
        /// keep the type.
        retyped: Vec<usize>,
        /// The new columns for which it may have computed a value in each row.
        computed: Vec<usize>,
    },
}

/// A number is a column's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    /// The rows are the same, but in another file.
    Copied,
    /// Every row has the same value in it: its missing value, or null.
    ColumnAdded(usize),
    /// A rewrite has given each row a value of its own for a new column.
    ColumnFilled(usize),
    ColumnDropped(usize),
    /// A rescue has made a dropped column live again, with what the rows still store for it.
    ColumnRestored(usize),
    /// The same bytes now have another type.
    Relabelled(usize),
    /// The same bytes now print with other enum labels or fields.
    Respelled(usize),
    /// Its values may have changed.
    Converted(usize),
    /// A rewrite that nothing else here accounts for.
    Rewritten,
    Truncated,
    Dropped,
    /// It became logged or unlogged.
    Persistence,
    /// It became a partition, or stopped being one.
    Reparented,
    /// Its primary key or its replica identity has other columns.
    KeyChanged,
}

impl Difference {
    /// Whether the rows that it had before are all there, with the bytes that they had.
    pub fn keeps_rows(self) -> bool {
        matches!(
            self,
            Self::Copied
                | Self::ColumnAdded(_)
                | Self::ColumnRestored(_)
                | Self::Relabelled(_)
                | Self::Respelled(_)
                | Self::KeyChanged
        )
    }
}

/// `after` is `None` if the table has been dropped. `new_file` is asked only if it has one.
pub fn diff(
    before: &TableSchema,
    after: Option<&TableSchema>,
    new_file: impl FnOnce() -> NewFile,
) -> Vec<Difference> {
    let Some(after) = after else { return vec![Difference::Dropped] };
    let new_file = (before.file != after.file).then(new_file);
    let (retyped, computed) = match &new_file {
        Some(NewFile::Rewrite { retyped, computed }) => (&retyped[..], &computed[..]),
        _ => (&[][..], &[][..]),
    };
    let is_rewritten = matches!(new_file, Some(NewFile::Rewrite { .. }));
    let mut found = vec![];
    for (position, new) in after.columns.iter().enumerate() {
        let old = before.columns.get(position);
        let is_new_type =
            old.is_some_and(|old| old.ty != new.ty && !old.is_dropped && !new.is_dropped);
        let is_new_expression =
            new.is_virtual && old.is_some_and(|old| old.default != new.default && !old.is_dropped);
        if retyped.contains(&position)
            || old.is_some_and(|old| old.layout != new.layout)
            || (is_rewritten && is_new_type)
            || (is_new_expression && !new.is_dropped)
        {
            found.push(Difference::Converted(position));
        }
        match old {
            None if computed.contains(&position) => found.push(Difference::ColumnFilled(position)),
            None => found.push(Difference::ColumnAdded(position)),
            Some(old) if old.is_dropped => {
                found.extend((!new.is_dropped).then_some(Difference::ColumnRestored(position)));
            }
            Some(_) if new.is_dropped => found.push(Difference::ColumnDropped(position)),
            Some(old) => {
                found.extend(is_new_type.then_some(Difference::Relabelled(position)));
                let is_respelled = !old.parts.spelling.is_subset(&new.parts.spelling);
                found.extend(is_respelled.then_some(Difference::Respelled(position)));
            }
        }
    }
    let is_explained =
        after.columns.len() > before.columns.len() || before.is_logged != after.is_logged;
    found.extend(new_file.map(|how| match how {
        NewFile::Truncate => Difference::Truncated,
        NewFile::Rewrite { .. } if !is_explained => Difference::Rewritten,
        NewFile::Copy | NewFile::Rewrite { .. } => Difference::Copied,
    }));
    let key = |table: &TableSchema| table.primary_key.as_ref().map(|key| key.positions.clone());
    let others = [
        (before.is_logged != after.is_logged, Difference::Persistence),
        (before.is_partition != after.is_partition, Difference::Reparented),
        (
            key(before) != key(after) || before.identity_key != after.identity_key,
            Difference::KeyChanged,
        ),
    ];
    found.extend(others.into_iter().filter_map(|(is_so, it)| is_so.then_some(it)));
    found
}
