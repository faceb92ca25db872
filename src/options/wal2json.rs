//! The options that only `format=wal2json` has.

use super::table::Spec;

#[derive(Default)]
pub struct Wal2jsonOptions {}

pub(super) const SPECS: &[Spec] = &[];
