//! The value of `hold-where`.

use std::rc::Rc;

use crate::filter::tables::{Member, TablePattern};
use crate::rules::Formula;

pub struct HoldRules {
    pub text: String,
    pub rules: Vec<(TablePattern, Rc<Formula>)>,
}

impl HoldRules {
    pub fn of<'a>(&'a self, lineage: &'a [Member]) -> impl Iterator<Item = &'a Rc<Formula>> {
        self.rules.iter().filter(|(table, _)| table.covers(lineage)).map(|(_, formula)| formula)
    }
}

impl PartialEq for HoldRules {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.text == other.text
    }
}
