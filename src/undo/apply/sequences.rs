//! Moves sequences on, so that they give out no number that a restored row has.

use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::user_text;

use crate::past::SequenceState;
use crate::pg::backend::strings::sql_name;
use crate::pg::backend::{report, setting};
use crate::pg::catalog::Catalog;
use crate::undo::decide::Feeds;

/// Past the restored values. Only its owner can move a sequence so that a rollback takes that back.
pub fn advance_sequences(catalog: Catalog, feeds: &Feeds) -> Result<()> {
    for (sequence, last_value) in feeds.advances() {
        let name = &sequence.name;
        if sequence.is_own {
            restore_sequences(
                catalog,
                &[(sequence.oid, SequenceState { last_value, is_called: true })],
            )?;
        } else {
            report::warning(
                &format!("sequence {name} would give a restored value again"),
                Some(&format!("Have its owner move it past {last_value}, with setval.")),
            );
        }
    }
    Ok(())
}

/// Gives each sequence the further of its old state and its present one. A rollback takes that back.
pub fn restore_sequences(catalog: Catalog, old_states: &[(Oid, SequenceState)]) -> Result<()> {
    // Under `replica`, no event trigger fires.
    let settings =
        [(c"search_path", c"pg_catalog, pg_temp"), (c"session_replication_role", c"replica")];
    let restore = |&(sequence, old): &(Oid, SequenceState)| {
        catalog.lock_out_writers(sequence, None);
        let name = sql_name(&catalog.table_name(sequence).ok_or(Error::NoSuchTable(sequence))?);
        let SequenceState { last_value, is_called } = old;
        let execute = |statement: String| catalog.execute(&user_text::to_bytes(&statement));
        let behind = execute(format!(
            "SELECT 1 FROM {name}, pg_sequence WHERE seqrelid = {sequence}::oid \
             AND {last_value} BETWEEN seqmin AND seqmax \
             AND (sign(seqincrement::numeric) * {last_value}, {is_called}) \
               > (sign(seqincrement::numeric) * last_value, is_called)"
        ))?;
        if !behind.is_empty() {
            // This gives it a new file. By itself, `setval` would outlast a rollback.
            execute(format!("ALTER SEQUENCE {name} RESTART"))?;
            execute(format!("SELECT setval({sequence}::oid, {last_value}, {is_called})"))?;
        }
        Ok(())
    };
    match old_states {
        [] => Ok(()),
        _ => setting::with(&settings, || old_states.iter().try_for_each(restore)),
    }
}
