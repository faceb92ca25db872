//! The server's list of the slots that have stored options, a pause or a skip. Standbys get this list, though
//! not that state.
//!
//! It is kept in pages of text, with a line for each slot. A line never moves to another page, so a change
//! writes only one.

use std::collections::BTreeMap;

use super::state::{Decision, State};
use crate::model::Lsn;
use crate::options::Setting;

/// So many of the longest lines fit on a page of 8 kB.
const LINES_PER_PAGE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The last one on which the slot was seen to have its options.
    pub timeline: u32,
    pub has_options: bool,
    /// Whether it has a mask or a ruling among them.
    pub has_masks: bool,
    pub is_paused: bool,
    pub last_skip: Option<Decision>,
}

impl Entry {
    /// `None` if a slot that is made anew would lack nothing.
    pub fn of(state: &State, timeline: u32) -> Option<Self> {
        let rulings = &state.rulings;
        let has_masks = state.options.iter().any(Setting::is_mask)
            || !rulings.exposed.is_empty()
            || rulings.masked.iter().any(|it| !rulings.awaited.contains(&it.mask.option));
        let has_options = has_masks || !state.options.is_empty();
        let last_skip = state.skipped.iter().copied().max_by_key(|it| it.lsn);
        let entry = Self { timeline, has_options, has_masks, is_paused: state.paused, last_skip };
        (has_options || state.paused || last_skip.is_some()).then_some(entry)
    }

    fn parse<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let timeline = words.next()?.parse().ok()?;
        let mut flag = || words.next()?.parse().ok();
        let (has_options, has_masks, is_paused) = (flag()?, flag()?, flag()?);
        let mut skip = || {
            let xid = words.next()?.parse().ok()?;
            Some(Decision { xid, lsn: Lsn(words.next()?.parse().ok()?) })
        };
        Some(Self { timeline, has_options, has_masks, is_paused, last_skip: skip() })
    }

    fn line(self, slot: &str) -> String {
        let Self { timeline, has_options, has_masks, is_paused, last_skip } = self;
        let skip = last_skip.map_or(String::new(), |it| format!(" {} {}", it.xid, it.lsn.0));
        format!("{slot} {timeline} {has_options} {has_masks} {is_paused}{skip}\n")
    }
}

pub struct ConfiguredSlots {
    pages: Vec<BTreeMap<String, Entry>>,
}

impl ConfiguredSlots {
    pub fn parse(pages: &[Vec<u8>]) -> Self {
        let parse_line = |line: &str| {
            let mut words = line.split(' ');
            Some((words.next()?.to_owned(), Entry::parse(words)?))
        };
        let parse_page =
            |page: &Vec<u8>| String::from_utf8_lossy(page).lines().filter_map(parse_line).collect();
        Self { pages: pages.iter().map(parse_page).collect() }
    }

    pub fn get(&self, slot: &str) -> Option<Entry> {
        self.pages.iter().find_map(|page| page.get(slot).copied())
    }

    /// Returns the number and the content of the page to write. A full page makes room by forgetting
    /// the entries that are obsolete.
    pub fn set(
        mut self,
        slot: &str,
        entry: Option<Entry>,
        is_obsolete: impl Fn(&str, Entry) -> bool,
    ) -> (usize, Vec<u8>) {
        let has_room = |page: &mut BTreeMap<String, Entry>| {
            if page.len() >= LINES_PER_PAGE {
                page.retain(|name, entry| !is_obsolete(name, *entry));
            }
            page.len() < LINES_PER_PAGE
        };
        self.pages.push(BTreeMap::new());
        let own = self.pages.iter().position(|page| page.contains_key(slot));
        let number = own.or_else(|| self.pages.iter_mut().position(has_room)).unwrap_or_default();
        let page = &mut self.pages[number];
        page.remove(slot);
        page.extend(entry.map(|entry| (slot.to_owned(), entry)));
        let lines = page.iter().map(|(name, entry)| entry.line(name));
        (number, lines.collect::<String>().into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: Entry = Entry {
        timeline: u32::MAX,
        has_options: false,
        has_masks: false,
        is_paused: false,
        last_skip: Some(Decision { xid: u32::MAX, lsn: Lsn(u64::MAX) }),
    };

    #[test]
    fn a_page_has_room_for_the_longest_lines() {
        assert!(ENTRY.line(&"s".repeat(63)).len() * LINES_PER_PAGE <= 8192 - 24);
    }

    #[test]
    fn a_full_page_forgets_only_what_is_obsolete() {
        let plain = Entry { last_skip: None, has_options: true, ..ENTRY };
        let lines = (0..LINES_PER_PAGE).map(|n| plain.line(&format!("s{n}")));
        let full = [String::from_iter(lines).into()];
        let add = |obsolete: &str| {
            ConfiguredSlots::parse(&full).set("new", Some(ENTRY), |name, _| name == obsolete)
        };
        assert_eq!(add(""), (1, ENTRY.line("new").into()));
        let (number, page) = add("s7");
        let slots = ConfiguredSlots::parse(&[page]);
        assert_eq!((number, slots.get("new"), slots.get("s7")), (0, Some(ENTRY), None));
        assert_eq!(slots.get("s8"), Some(plain));
    }
}
