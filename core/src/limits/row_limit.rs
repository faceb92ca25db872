//! The value of `hold-deletes` or `hold-updates`.

use std::cmp::Reverse;

use crate::filter::tables::{Member, TablePattern};
use crate::model::Oid;

/// A count of `None` is `off`.
#[derive(Default)]
pub struct RowLimit {
    pub tables: Vec<(TablePattern, Option<u64>)>,
    /// For all the tables that no rule names, together.
    pub others: Option<u64>,
}

impl RowLimit {
    pub(super) fn has_count(&self) -> bool {
        self.others.is_some() || self.tables.iter().any(|(_, count)| count.is_some())
    }

    /// The table that its rows are counted under, or 0 for the others, and the count.
    ///
    /// Of several rules, one with no wildcard comes first, then the one that names the nearest
    /// ancestor, then one with a schema, and then the lowest count.
    pub fn of(&self, lineage: &[Member]) -> Option<(Oid, u64)> {
        let matches = self.tables.iter().filter_map(|(pattern, count)| {
            // The topmost, so that a wildcard counts a partitioned table as a whole.
            let depth = lineage.iter().rposition(|member| pattern.matches(&member.name))?;
            let schema = pattern.schema.as_ref().and_then(|schema| schema.plain());
            let precision = (pattern.table.plain().is_some(), Reverse(depth), schema.is_some());
            Some(((precision, Reverse(count.unwrap_or(u64::MAX))), lineage[depth].oid, *count))
        });
        match matches.max_by_key(|&(rank, ..)| rank) {
            Some((_, table, count)) => Some((table, count?)),
            None => Some((0, self.others?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::tables::TableList;
    use crate::model::TableName;

    #[test]
    fn the_most_precise_rule_counts() {
        let member = |oid, table: &str| Member {
            oid,
            name: TableName { schema: "s".into(), table: table.into() },
            columns: vec![],
        };
        let lineage = [member(2, "t_1"), member(1, "t")];
        for (rules, expected) in [
            (&[("u", Some(1))][..], Some((0, 9))),
            (&[("*", Some(1))], Some((1, 1))),
            (&[("*", Some(1)), ("t", None)], None),
            (&[("t_*", Some(1)), ("t", Some(5))], Some((1, 5))),
            (&[("t", Some(1)), ("t_1", Some(5))], Some((2, 5))),
            (&[("t", Some(1)), ("s.t", Some(5))], Some((1, 5))),
            (&[("t", None), ("t", Some(3)), ("t", Some(5))], Some((1, 3))),
        ] {
            let pattern =
                |name: &str| TableList::parse(name.as_bytes(), &|_| 63).unwrap().0.remove(0);
            let tables = rules.iter().map(|&(name, count)| (pattern(name), count)).collect();
            assert_eq!(RowLimit { tables, others: Some(9) }.of(&lineage), expected, "{rules:?}");
        }
    }
}
