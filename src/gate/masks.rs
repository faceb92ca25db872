//! The masks, which the gate reads with the stored state and keeps for the row stage.

use walgate_core::options::{Declared, Masks, OptionsInForce};
use walgate_core::store::state::State;

pub struct FollowedMasks {
    latest: Masks,
    /// Whether the row stage has yet to take them.
    are_newer: bool,
}

impl FollowedMasks {
    /// The row stage starts with these.
    pub fn new(masks: Masks) -> Self {
        Self { latest: masks, are_newer: false }
    }

    pub fn adopt(&mut self, declared: &Declared, State { options, pins, rulings, .. }: &State) {
        let options = OptionsInForce::merge(&[], declared, options);
        let masks = self.latest.overlaid(options.settings(), pins, rulings);
        self.are_newer |= masks != self.latest;
        self.latest = masks;
    }

    #[inline]
    pub fn are_newer(&self) -> bool {
        self.are_newer
    }

    pub fn take(&mut self) -> Masks {
        self.are_newer = false;
        self.latest.clone()
    }
}
