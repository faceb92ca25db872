//! The guide to filters, run from its own text.

use std::collections::HashSet;

use super::Feed;
use crate::runbook::blocks_of;

const GUIDE: &str = include_str!("../../../../docs/filters.md");

#[test]
fn each_recipe_gives_the_rows_that_it_shows() {
    let feed = Feed::start("", &[]);
    for (heading, slot) in [
        ("One tenant's rows", "tenant_7"),
        ("Mask personal data", "analytics"),
        ("A filter as a function", "urgent"),
    ] {
        let blocks = blocks_of(GUIDE, heading);
        feed.cluster.psql(blocks[0].1);
        let rows = feed.read(slot, &[]).into_iter().filter(|record| record.contains("\"table\""));
        assert_eq!(Vec::from_iter(rows), Vec::from_iter(blocks[1].1.lines()));
        if let [_, _, (_, query), (_, result)] = blocks[..] {
            assert_eq!(feed.cluster.psql(query).trim(), result.trim());
        }
    }
}

#[test]
fn the_two_shares_of_the_manual_have_each_row_once() {
    let feed = Feed::start("", &[]);
    feed.cluster.psql(blocks_of(include_str!("../../../../docs/feed.md"), "By key")[0].1);
    feed.cluster.exec("INSERT INTO events SELECT generate_series(1, 100)");
    let rows = |slot| -> HashSet<_> {
        feed.read(slot, &[]).into_iter().filter(|record| record.contains("\"table\"")).collect()
    };
    let (first, second) = (rows("events_1"), rows("events_2"));
    assert!(first.is_disjoint(&second) && !first.is_empty() && !second.is_empty());
    assert_eq!(first.len() + second.len(), 100);
}
