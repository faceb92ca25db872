//! What a rescue with no slot means for the slots that have `keep`.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::Xid;
use walgate_core::store::state::Rescue;

use super::stored;
use crate::pg::backend::transaction;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::Slot;

/// Once the caller commits, neither it nor the transactions that it has undone are alerts there. A slot
/// with a consumer keeps its holds, since the rescue did not name it.
pub fn end_alerts(xids: &BTreeSet<Xid>) -> Result<()> {
    let raises_alerts = |slot: &Slot| {
        slot.require_readable().is_ok()
            && slot.options_in_force().is_ok_and(|options| {
                options.has_keep()
                    && options.limits(&ServerLiterals).is_ok_and(|it| it.are_active())
            })
    };
    for slot in Slot::all()?.flatten().filter(raises_alerts) {
        let (caller, own) = transaction::assign_ids();
        stored::update(&slot, |state| {
            state
                .rescues
                .push(Rescue { caller, approved: xids.iter().copied().chain([own]).collect() });
            Ok(())
        })?;
    }
    Ok(())
}
