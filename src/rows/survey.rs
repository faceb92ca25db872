//! What a slot's masks make of all the present tables.

use walgate_core::error::{Error, Result};
use walgate_core::filter::copies::Older;
use walgate_core::filter::pins::ColumnOption;
use walgate_core::filter::tables::TableFilter;
use walgate_core::model::Oid;
use walgate_core::user_text::quoted_bytes;

use super::renames::{Renames, Verdict};
use super::table_lookup::Position;
use crate::pg::catalog::Catalog;

pub struct Survey<'a> {
    catalog: Catalog<'a>,
    filter: &'a TableFilter,
    renames: Renames,
    at: Position,
}

impl<'a> Survey<'a> {
    /// `renames` has a read-only journal, or none.
    pub fn new(
        catalog: Catalog<'a>,
        filter: &'a TableFilter,
        renames: Renames,
        at: Position,
    ) -> Result<Self> {
        let mut renames = renames.without_warnings();
        renames.renew_pins(at);
        renames.catch_up(catalog, filter, at, None)?;
        Ok(Self { catalog, filter, renames, at })
    }

    pub fn judge(&mut self, table: Oid) -> Result<Option<Verdict>> {
        self.renames.judge(self.catalog, self.filter, table, self.at)
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(Verdict) -> Result<()>) -> Result<()> {
        let tables = self.catalog.last_columns();
        tables.into_iter().try_for_each(|(table, _)| self.judge(table)?.map_or(Ok(()), &mut visit))
    }

    /// All that a new mask is to take for older than itself: what is here now, but for the copies
    /// that the present masks suspect or follow.
    pub fn older(&mut self) -> Result<Older> {
        let mut older = Older::new();
        for (table, last) in self.catalog.last_columns() {
            let known = self.renames.last_older_column(table);
            let verdict = if known < Some(last) { self.judge(table)? } else { None };
            let first_copy = verdict.and_then(|it| it.first_copy());
            // A whole table has the number 0, and so is left out.
            let last = first_copy.map_or(last, |number| number - 1);
            older.extend(known.max(Some(last).filter(|&it| it >= 0)).map(|last| (table, last)));
        }
        Ok(older)
    }

    /// Refuses `newer` if it would send in clear what this masks. `hint` takes the option that does so.
    pub fn require_covered_by(
        &mut self,
        newer: &mut Survey,
        hint: impl Fn(&str) -> String,
    ) -> Result<()> {
        self.for_each(|old| {
            let table = &old.lineage[0];
            if old.masked.is_empty() && old.excluded_by.is_none() {
                return Ok(());
            }
            let Some(new) = newer.judge(table.oid)?.filter(|it| it.is_kept) else { return Ok(()) };
            for (_, name) in table.columns.iter().filter(|it| new.mask_of(&it.1).is_none()) {
                let Some(mask) = old.mask_of(name).or(old.excluded_by.as_ref()) else { continue };
                // To list a column is the way to let it in.
                let is_listed = newer
                    .filter
                    .include_columns
                    .iter()
                    .flat_map(|it| &it.0)
                    .any(|it| it.table.covers(&new.lineage) && it.column.matches(name));
                if is_listed && (mask.option == ColumnOption::Columns || old.excluded_by.is_some())
                {
                    continue;
                }
                let what = match old.excluded_by {
                    Some(_) => format!("table {}", table.name),
                    None => format!("column {} of table {}", quoted_bytes(name), table.name),
                };
                let option = mask.option.as_str();
                let message = format!("option \"{option}\" would no longer mask {what}");
                return Err(Error::refusal("55000", message, &hint(option)));
            }
            Ok(())
        })
    }
}
