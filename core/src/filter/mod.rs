//! Which transactions, tables, columns and messages a stream carries. Exclusion wins.

pub mod copies;
pub mod origins;
pub mod pins;
pub mod shard;
pub mod tables;
pub mod wal2json;

use self::origins::OriginFilter;
use self::shard::Shard;
use self::tables::TableFilter;
use crate::mesh::NodeFilter;
use crate::model::Action;

#[derive(Default)]
pub struct Filter {
    pub origins: OriginFilter,
    pub nodes: NodeFilter,
    pub tables: TableFilter,
    pub actions: Option<Vec<Action>>,
    pub include_prefixes: Vec<Vec<u8>>,
    pub exclude_prefixes: Vec<Vec<u8>>,
    pub shard: Option<Shard>,
    pub changed_columns: bool,
    pub whole_rows: bool,
    pub max_value_size: Option<usize>,
    /// A concurrent refresh logs some of a materialized view's changes, and a plain one none.
    pub drops_materialized_views: bool,
    /// Whether updates and deletes are dropped where a table has no replica identity.
    pub needs_replica_identity: bool,
    /// Whether an old row is shown with nothing to say that it may match several rows.
    pub needs_unique_old_row: bool,
    /// A virtual generated column is stored as null, whatever it reads as.
    pub drops_virtual_columns: bool,
    pub keeps_authors: bool,
}

impl Filter {
    pub fn keeps_action(&self, action: Action) -> bool {
        self.actions.as_ref().is_none_or(|actions| actions.contains(&action))
    }

    pub fn keeps_message(&self, prefix: &[u8]) -> bool {
        let is_in = |list: &[Vec<u8>]| list.iter().any(|listed| listed == prefix);
        self.shard.is_none_or(Shard::is_first)
            && !is_in(&self.exclude_prefixes)
            && (self.include_prefixes.is_empty() || is_in(&self.include_prefixes))
    }

    /// Whether some tables, columns or rows are left out, whose values a statement's text could have.
    pub fn hides_values(&self) -> bool {
        self.tables.has_lists() || self.actions.is_some() || self.drops_rows()
    }

    /// Whether a row's values can make its change be dropped.
    pub fn drops_rows(&self) -> bool {
        self.tables.conditions.is_some() || self.shard.is_some() || self.changed_columns
    }

    /// Whether a row can get a new version without the stream showing the values that it has then.
    pub fn may_hide_versions(&self) -> bool {
        !(self.keeps_action(Action::Update) && self.keeps_action(Action::Insert))
            || self.changed_columns
            || self.origins.only_local
            || self.origins.goes_by_name()
            || !self.origins.dropped_ids.is_empty()
            || self.nodes.is_active()
    }

    /// Whether a change can need more than its record has.
    #[inline]
    pub fn may_need_whole_rows(&self) -> bool {
        let TableFilter { conditions, replacements, .. } = &self.tables;
        self.whole_rows || conditions.is_some() || replacements.is_some() || self.shard.is_some()
    }

    /// Whether anything but `only-local` can drop a change.
    pub fn drops_more_than_foreign_origins(&self) -> bool {
        self.origins.goes_by_name()
            || self.nodes.is_active()
            || self.drops_rows()
            || self.tables.include.is_some()
            || self.tables.exclude.is_some()
            || self.actions.is_some()
            || !self.include_prefixes.is_empty()
            || !self.exclude_prefixes.is_empty()
    }
}
