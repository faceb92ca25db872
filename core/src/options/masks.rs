//! The options that keep values from a consumer. A running reader follows them.

use super::setting::Setting;
use crate::filter::copies::Rulings;
use crate::filter::pins::StoredPins;

const MASKS: [&str; 4] = ["columns", "exclude-columns", "replace", "exclude-tables"];

impl Setting {
    pub fn is_mask(&self) -> bool {
        MASKS.iter().any(|name| self.is_named(name))
    }

    /// Whether it is a mask, or says which tables and copies the masks meet.
    pub fn goes_with_masks(&self) -> bool {
        self.is_mask() || self.is_named("tables") || self.is_named("hold-copies")
    }
}

/// All that a reader masks by.
#[derive(Clone, Default, PartialEq)]
pub struct Masks {
    pub settings: Vec<Setting>,
    pub pins: Vec<StoredPins>,
    pub rulings: Rulings,
}

impl Masks {
    /// Takes up what has been stored or declared. What has been removed stays, so that no row passes
    /// in clear between a `reset` and the `configure` that follows it.
    #[must_use]
    pub fn overlaid<'a>(
        &self,
        settings: impl Iterator<Item = &'a Setting>,
        pins: &[StoredPins],
        rulings: &Rulings,
    ) -> Self {
        let mut masks = self.clone();
        for setting in settings.filter(|it| it.goes_with_masks() && !self.settings.contains(it)) {
            masks.settings.retain(|old| !old.is_named(&setting.name));
            masks.settings.push(setting.clone());
        }
        // A reader keeps its `where`, and so the pins of that.
        for list in pins.iter().filter(|it| it.option.is_mask() && !self.pins.contains(it)) {
            masks.pins.retain(|old| old.option != list.option);
            masks.pins.push(list.clone());
        }
        masks.rulings.older = rulings.older.clone().or(masks.rulings.older);
        masks.rulings.exposed.clone_from(&rulings.exposed);
        masks.rulings.masked.retain(|it| !rulings.exposed.contains(&(it.table, it.column)));
        rulings.masked.iter().for_each(|copy| masks.rulings.mask(copy));
        masks
    }
}
