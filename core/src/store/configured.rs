//! The server's list of the slots that have stored options. Standbys get this list, though not the options.
//!
//! It is kept in pages of text, with a line for each slot. A line never moves to another page, so a change
//! writes only one.

use std::collections::BTreeMap;

use super::state::State;
use crate::options::Setting;

/// So many of the longest lines fit on a page of 8 kB.
const LINES_PER_PAGE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The last one on which the slot was seen to have its options.
    pub timeline: u32,
    /// Whether it has a mask or a ruling among them.
    pub has_masks: bool,
}

impl Entry {
    /// `None` if a slot that is made anew would lack nothing.
    pub fn of(state: &State, timeline: u32) -> Option<Self> {
        let rulings = &state.rulings;
        let has_masks = state.options.iter().any(Setting::is_mask)
            || !rulings.exposed.is_empty()
            || rulings.masked.iter().any(|it| !rulings.awaited.contains(&it.mask.option));
        (has_masks || !state.options.is_empty()).then_some(Self { timeline, has_masks })
    }
}

pub struct ConfiguredSlots {
    pages: Vec<BTreeMap<String, Entry>>,
}

impl ConfiguredSlots {
    pub fn parse(pages: &[Vec<u8>]) -> Self {
        let parse_line = |line: &str| {
            let mut words = line.split(' ');
            let name = words.next()?.to_owned();
            let timeline = words.next()?.parse().ok()?;
            Some((name, Entry { timeline, has_masks: words.next()?.parse().ok()? }))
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
        let lines =
            page.iter().map(|(name, it)| format!("{name} {} {}\n", it.timeline, it.has_masks));
        (number, lines.collect::<String>().into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_page_forgets_only_what_is_obsolete() {
        let entry = Entry { timeline: 2, has_masks: true };
        let full =
            [String::from_iter((0..LINES_PER_PAGE).map(|n| format!("s{n} 1 false\n"))).into()];
        let add = |obsolete: &str| {
            ConfiguredSlots::parse(&full).set("new", Some(entry), |name, _| name == obsolete)
        };
        assert_eq!(add(""), (1, b"new 2 true\n".to_vec()));
        let (number, page) = add("s7");
        let slots = ConfiguredSlots::parse(&[page]);
        assert_eq!((number, slots.get("new"), slots.get("s7")), (0, Some(entry), None));
        assert_eq!(slots.get("s8"), Some(Entry { timeline: 1, has_masks: false }));
    }
}
