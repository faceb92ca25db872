//! What must still work after a statement.

use std::collections::BTreeSet;

use super::{Applied, Oid};

/// What a statement still allows for the time before it. The rest may be refused, but never wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allows {
    AsOfAndRescue,
    RescueOnly,
    Neither,
}

/// What a statement does, as far as that is known before it has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// It inserts or updates rows.
    Write,
    Delete,
    Harmless,
    /// It changes the storage or the compression of a column.
    ColumnStorage,
    ChangeType,
    AddColumn,
    /// It sets a table logged or unlogged.
    Persistence,
    Truncate,
    Harmful,
}

#[derive(Clone, Debug)]
pub struct Label {
    /// The tables that the label is about. The statement is harmless to all others.
    pub tables: Vec<Oid>,
    pub allows: Allows,
    /// Whether it may insert or update rows.
    pub writes_rows: bool,
    pub truncates: bool,
    /// Whether it does more than write rows.
    pub is_migration: bool,
    /// Whether it adds a constraint that an earlier row may break.
    pub constrains: bool,
}

impl Label {
    pub fn concerns(&self, tables: &[Oid]) -> bool {
        self.tables.iter().any(|table| tables.contains(table))
    }
}

/// Labels the statements of one transaction.
pub(super) fn label_all(transaction: &[Applied]) -> Vec<Label> {
    let mut altered = BTreeSet::<Oid>::new();
    let mut labels = Vec::new();
    for Applied { statement, rewrote } in transaction {
        // The catalog cannot tell a rewrite from a conversion once a column's row has been altered
        // in the same transaction.
        let is_altered = statement.tables.iter().any(|table| altered.contains(table));
        let after_rewrite = if is_altered { Allows::Neither } else { Allows::RescueOnly };
        let allows = match statement.effect {
            Effect::Harmful => Allows::Neither,
            Effect::ChangeType if *rewrote => Allows::Neither,
            Effect::AddColumn if *rewrote => after_rewrite,
            Effect::Persistence => after_rewrite,
            Effect::Truncate => Allows::RescueOnly,
            _ => Allows::AsOfAndRescue,
        };
        if matches!(statement.effect, Effect::ChangeType | Effect::ColumnStorage) {
            altered.extend(&statement.tables);
        }
        labels.push(Label {
            tables: statement.tables.clone(),
            allows,
            writes_rows: statement.effect == Effect::Write,
            truncates: statement.effect == Effect::Truncate,
            is_migration: !matches!(statement.effect, Effect::Write | Effect::Delete),
            constrains: statement.constrains,
        });
    }
    labels
}
