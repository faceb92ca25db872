//! `nodes`, `exclude-nodes` and `relay-to`.

use crate::names::{self, Pattern, SyntaxError};
use crate::user_text;

/// Letter case does not count in a node's name.
pub fn is_same_node(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
}

#[derive(Default)]
pub struct NodeFilter {
    pub include: Option<NodeList>,
    pub exclude: Option<NodeList>,
    /// The subscriber's node.
    pub relay_to: Option<String>,
}

impl NodeFilter {
    pub fn is_active(&self) -> bool {
        self.include.is_some() || self.exclude.is_some() || self.relay_to.is_some()
    }

    /// `upstream` is the nodes that a transaction has passed before `this` one, from the first on.
    pub fn keeps(&self, upstream: &[&str], this: &str) -> bool {
        let first = upstream.first().unwrap_or(&this);
        let covers = |list: &NodeList| (list.local && upstream.is_empty()) || list.matches(first);
        let is_returning = |to: &String| upstream.iter().any(|node| is_same_node(node, to));
        !self.relay_to.as_ref().is_some_and(is_returning)
            && !self.exclude.as_ref().is_some_and(covers)
            && self.include.as_ref().is_none_or(covers)
    }
}

pub struct NodeList {
    local: bool,
    pub names: Vec<Pattern>,
}

impl NodeList {
    pub fn parse(text: &[u8]) -> Result<Self, SyntaxError> {
        let is_local = |name: &Pattern| !name.is_quoted && name.plain() == Some(b"local");
        let (local, names): (Vec<_>, _) =
            names::free_list(&text.to_ascii_lowercase())?.into_iter().partition(is_local);
        Ok(Self { local: !local.is_empty(), names })
    }

    fn matches(&self, node: &str) -> bool {
        let node = user_text::to_bytes(&node.to_ascii_lowercase());
        self.names.iter().any(|name| name.matches(&node))
    }
}
