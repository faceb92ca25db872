//! Refuses a stream in which one list takes the place of another and uncovers what that masks.

use walgate_core::error::Result;
use walgate_core::options::{Masks, Options, Setting};

use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::rows::survey::Survey;
use crate::rows::{Position, Renames};

/// `given` has the client's options and the declared ones.
pub fn refuse<'a>(
    catalog: Catalog,
    given: impl Iterator<Item = &'a Setting>,
    masks: &Masks,
    at: Position,
) -> Result<()> {
    let is_in_force = |setting: &Setting| {
        let last =
            masks.settings.iter().rfind(|it| it.known_name().is_ok_and(|it| setting.is_named(it)));
        last.is_some_and(|last| last.value == setting.value)
    };
    let lists = |settings: &[Setting]| {
        Options::parse(settings.iter(), &ServerLiterals).map(|it| it.filter.tables)
    };
    for displaced in given.filter(|it| it.is_mask() && !is_in_force(it)) {
        let (own, in_force) = (lists(std::slice::from_ref(displaced))?, lists(&masks.settings)?);
        let renames = || Renames::new(masks.pins.clone(), masks.rulings.clone(), None, vec![]);
        let mut in_force = Survey::new(catalog, &in_force, renames(), at)?;
        Survey::new(catalog, &own, renames(), at)?.require_covered_by(&mut in_force, |option| {
            format!(
                "\"{option}\" is given more than once, and only one list counts: the stored one, else the \
                 most specific declared one, else the client's last. Put all the entries in that list."
            )
        })?;
    }
    Ok(())
}
