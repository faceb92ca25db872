//! The trigger of a shared table, which sees every write but those of the inbox, and that of a table
//! which is linked both ways but not shared.

use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::mesh::COPIED;
use walgate_core::user_text::quoted;

use super::restate;
use super::tombstones::{self, Tombstones};
use super::transaction::{self, Current};
use super::versions::Versions;
use crate::pg::mesh::commit;
use crate::pg::mesh::key::PrimaryKey;
use crate::pg::mesh::trigger::Trigger;

/// Lasts for a statement.
#[derive(Default)]
struct Cache {
    key: Option<Rc<PrimaryKey>>,
    versions: Versions,
}

pub fn note_write(trigger: &Trigger) -> Result<()> {
    trigger.require_after()?;
    let (relation, has_origin) = (trigger.relation(), commit::session_origin().0 != 0);
    let is_repacked = tombstones::is_being_repacked(relation);
    if !has_origin {
        transaction::with(Current::note_writer);
    } else if transaction::with(|current| current.is_mend) {
        transaction::with_checks(|checks| trigger.note_checks(checks));
    } else {
        count_update(trigger);
    }
    if trigger.is_nested() && transaction::with(|current| current.provenance.is_some()) {
        return Err(Error::mesh(
            format!("a trigger has written to shared table {} on a subscriber", relation.name()),
            Some("The nodes that the transaction has passed would never get that write.".into()),
            "Make the trigger fire only where a change is first made, with ALTER TABLE ... ENABLE TRIGGER.",
        ));
    }
    let catalog = relation.catalog();
    trigger.call.with_cache(|Cache { key, versions }| {
        let key = match key {
            Some(key) => key,
            None => key.insert(PrimaryKey::of(relation)?),
        };
        let mut replaced = Vec::from_iter(trigger.old_writer());
        let [old, new] = trigger.keys(key);
        old.iter().try_for_each(|old| restate::take_own(catalog, old).map(drop))?;
        if let Some(new) = new.as_ref().filter(|_| is_repacked) {
            Tombstones::open(catalog)?.add(new)?;
        }
        if !old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.is_identical(new)) {
            let tombstones = Tombstones::open(catalog)?;
            old.map_or(Ok(()), |old| tombstones.add(&old))?;
            // The insert must be later than the key's delete, even if the clock has been set back.
            if let Some(new) = new {
                replaced.extend(tombstones.writers(&new)?);
            }
        }
        transaction::with(|current| current.has_written = true);
        for xid in replaced {
            if let Some(version) = versions.of(catalog, xid)? {
                transaction::with(|current| current.note_replaced(version, relation.oid()));
            }
        }
        Ok(())
    })
}

fn count_update(trigger: &Trigger) {
    if trigger.is_update() && !trigger.is_nested() {
        let table = trigger.relation().oid();
        transaction::with(|current| current.updates.count(table));
    }
}

/// Stops a subscription before it replaces a later local write, which is on its way to replace this one.
pub fn check_linked(trigger: &Trigger) -> Result<()> {
    trigger.require_after()?;
    count_update(trigger);
    // The inbox resolves its own changes.
    let applied =
        transaction::with(|current| current.provenance.clone().filter(|_| !trigger.is_nested()));
    let Some((node, time)) =
        applied.and_then(|it| Some((it.node, it.time.filter(|&time| time != COPIED)?)))
    else {
        return Ok(());
    };
    match trigger.old_writer().and_then(commit::time_and_origin) {
        Some((written, 0)) if written.0 > time.0 => Err(Error::mesh(
            format!(
                "node {} and this one have both written a row of table {}, which is not shared",
                quoted(&node),
                trigger.relation().name()
            ),
            Some("Each would end with the other's value.".into()),
            "The row here is the later. Share the table on every node. The subscription then names the mend that gets it past.",
        )),
        _ => Ok(()),
    }
}
