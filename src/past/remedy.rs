//! Where to find rows that the WAL cannot give back.

use crate::pg::slot::Slot;

/// It speaks of a replica only if a slot of this database may feed one.
pub fn use_a_copy() -> &'static str {
    let has_consumer = |slot: Slot| {
        slot.require_readable().is_ok() && slot.options_for(&[]).is_ok_and(|it| !it.has_keep())
    };
    match Slot::all().is_ok_and(|all| all.flatten().any(has_consumer)) {
        true => {
            "Copy the rows back from a backup or a delayed replica. First pause that replica's slot \
             with walgate.pause."
        }
        false => "Copy the rows back from a backup.",
    }
}
