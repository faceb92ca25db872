//! A table's rows under the caller's snapshot, as the slot's stream would write them.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid};
use walgate_core::options::{FormatName, Options};

use super::source;
use crate::format::{Format, Json, Load, Step};
use crate::gate::messages;
use crate::output::{Address, HEADROOM, Records, Sink, Spool};
use crate::pg::catalog::Catalog;
use crate::pg::datum::heap::Heap;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::Slot;

type Take<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

struct Caller<'a>(Take<'a>);

impl Sink for Caller<'_> {
    fn take(&mut self, _: Address, record: &mut [u8]) -> Result<()> {
        self.0(&record[HEADROOM..])
    }

    fn takes_utf8(&self) -> bool {
        false
    }
}

pub fn snapshot(catalog: Catalog, slot: &Slot, table: Oid, take: Take) -> Result<()> {
    slot.require_this_database()?;
    slot.require_own_options(catalog)?;
    let in_force = slot.options_for(&[])?;
    let mut options = Options {
        include_transaction: None,
        ..Options::parse(in_force.settings(), &ServerLiterals)?
    };
    options.fit_filter_to(FormatName::Json);
    let mut json = Json::new(&options);
    let leaves = source::leaves(catalog, table)?;
    if leaves.iter().all(|leaf| leaf.0 != table) && catalog.has_lost_partition(table) {
        return Err(Error::AlteredSinceSnapshot(
            catalog.table_name(table).ok_or(Error::NoSuchTable(table))?.to_string(),
        ));
    }
    let (mut stage, at) = source::stage(catalog, slot, in_force.settings(), options.filter)?;
    let mut records = Records::new(None, Spool::new(catalog));
    let mut caller = Caller(take);
    let mut out = records.output(&mut caller, (Lsn(0), 0), false);
    for (leaf, schema) in leaves {
        catalog.lock_for_reading(leaf);
        // An older snapshot sees no rows at all in a table that has been rewritten.
        match catalog.is_as_in_snapshot(leaf) {
            Some(true) => {}
            None => continue,
            Some(false) => {
                return Err(Error::AlteredSinceSnapshot(schema.name.to_string()));
            }
        }
        let mut heap = Heap::open(catalog, leaf)?;
        let Some(table) = &stage.table(heap.relation(), at)? else { continue };
        if !table.suspects.is_empty() {
            return Err(messages::refuse_copy(slot.name(), &table.suspects));
        }
        let mut write = |step: Step| {
            json.load(
                &mut out,
                &Load { step, table: &table.table, xid: 0, is_streamed: false, catalog },
            )
        };
        write(Step::Describe)?;
        heap.for_each_visible(|tuple| {
            stage.read(tuple, table)?.map_or(Ok(()), |row| write(Step::Read(row)))
        })?;
    }
    Ok(())
}
