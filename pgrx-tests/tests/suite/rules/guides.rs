//! The guide to filters, run from its own text.

use super::Feed;
use crate::runbook::blocks_of;

const GUIDE: &str = include_str!("../../../../docs/guides/writing-filters.md");

#[test]
fn each_recipe_gives_the_rows_that_it_shows() {
    let feed = Feed::start("", &[]);
    for (heading, slot) in [
        ("One tenant's feed", "tenant_7"),
        ("Masking personal data", "analytics"),
        ("Several consumers on one table", "events_1"),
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
