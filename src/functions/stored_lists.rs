//! What `configure` works out for the lists of tables and columns, before it stores them.

use walgate_core::error::Result;
use walgate_core::filter::Filter;
use walgate_core::filter::copies::Older;
use walgate_core::filter::pins::{ColumnOption, StoredPins};
use walgate_core::options::{Options, OptionsInForce, Setting, Source};
use walgate_core::store::pins::PinJournal;
use walgate_core::store::state::State;
use walgate_core::user_text::quoted;

use crate::decoder::pins;
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, wal};
use crate::rows::survey::Survey;
use crate::rows::{Position, Renames, existence, table_lookup};

#[derive(Default)]
pub struct Lists {
    pub pins: Vec<StoredPins>,
    /// What to warn of once they are stored, each with its hint.
    pub warnings: Vec<(String, &'static str)>,
    /// The options until now, and the pins that a reader with those finds. `None` if no list has pins.
    earlier: Option<(OptionsInForce, PinJournal)>,
}

/// Checks the names in `filter`, and pins its lists.
pub fn prepare(catalog: Catalog, slot: &Slot, filter: &Filter) -> Result<Lists> {
    let tables = &filter.tables;
    let mut wal2json_entries = tables.add_tables.iter().flatten().chain(&tables.filter_tables);
    // Origins and subscriptions belong to the whole server, but tables to one database.
    if tables.names_tables() || wal2json_entries.any(|entry| entry.foreign.is_some()) {
        slot.require_this_database()?;
    }
    let mut lists = Lists::default();
    if tables.has_pins() {
        // A client that has gone may not come back. If it does, its own masks are checked then.
        let in_force = match slot.sent_lsn()? {
            Some(_) => slot.options_in_force()?,
            None => slot.options_for(&[])?,
        };
        let found = pins::at_end(catalog, slot, in_force.settings())?;
        let stored = State::read(slot.directory())?.pins;
        wal::flush();
        let now = Position { lsn: wal::end(), restart_lsn: slot.restart_lsn() };
        for option in ColumnOption::ALL.into_iter().filter(|&it| tables.has_option(it)) {
            let earlier = stored.iter().find(|list| list.option == option);
            let pins = found.pins();
            lists
                .pins
                .push(table_lookup::pins_to_store(catalog, tables, option, earlier, pins, now));
        }
        lists.earlier = Some((in_force, found));
    }
    for (option, entry) in tables.column_entries() {
        let mut pins = lists.pins.iter().flat_map(|list| list.pins.iter().chain(&list.dropped));
        if matches!(option, ColumnOption::ExcludeColumns | ColumnOption::Replace)
            && !pins.any(|pin| pin.option == option && pin.entry == entry.text)
        {
            lists.warnings.push((
                format!(
                    "option \"{}\": {} matches no column",
                    option.as_str(),
                    quoted(&entry.text)
                ),
                "Check its spelling. A column that is created later will match.",
            ));
        }
    }
    let dropped: Vec<_> = lists.pins.iter().flat_map(|list| &list.dropped).collect();
    existence::check(catalog, filter, |_| false, &dropped)?;
    Ok(lists)
}

impl Lists {
    /// Refuses `settings` if they would uncover what is masked. If they have a mask, returns the tables
    /// and columns that are older than it.
    pub fn check_masks(
        &self,
        catalog: Catalog,
        slot: &Slot,
        settings: &[Setting],
    ) -> Result<Option<Older>> {
        let earlier = self.earlier.as_ref().filter(|_| settings.iter().any(Setting::is_mask));
        let Some((in_force, found)) = earlier else { return Ok(None) };
        let State { mut pins, rulings, .. } = State::read(slot.directory())?;
        let renames = |pins| Renames::new(pins, rulings.clone(), Some(found.read_only()), vec![]);
        let at = pins::end(slot);
        let before = Options::parse(in_force.settings(), &ServerLiterals)?.filter.tables;
        let mut before = Survey::new(catalog, &before, renames(pins.clone()), at)?;

        pins.retain(|old| self.pins.iter().all(|new| new.option != old.option));
        pins.extend(self.pins.iter().cloned());
        let lists = in_force.settings().chain(settings).filter(|it| it.goes_with_masks());
        let after = Options::parse(lists, &ServerLiterals)?.filter.tables;
        let mut after = Survey::new(catalog, &after, renames(pins), at)?;
        before.require_covered_by(&mut after, |option| how_to_uncover(slot, in_force, option))?;
        before.older().map(Some)
    }
}

fn how_to_uncover(slot: &Slot, in_force: &OptionsInForce, option: &str) -> String {
    let reset = format!("SELECT walgate.reset('{}', '{option}');", slot.name());
    let source = in_force.with_sources().iter().find(|it| it.0.is_named(option)).map(|it| &it.1);
    let way = match source {
        Some(Source::Client) => {
            "take it out of the client's list, which walgate.reset does not remove.".into()
        }
        Some(Source::Declared(_)) => {
            "take it out of walgate.slot_options, which walgate.reset does not change.".into()
        }
        _ => format!("run {reset}"),
    };
    format!(
        "A list replaces the one before, so give all its entries, by their present names. \
         To send this in clear, first {way}"
    )
}
