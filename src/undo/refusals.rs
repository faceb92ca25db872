//! What an undo refuses, and what it leaves out with a warning.

use walgate_core::error::{Error, Result};
use walgate_core::model::Action;
use walgate_core::schema::Difference;
use walgate_core::user_text::quoted_bytes;

use super::choice::Chosen;
use super::plan::OnConflict;
use super::request::Request;
use crate::past::{Accident, Chooser, Past, Removed, Revival, TableHistory, Truncation, who};

/// Refuses what cannot be undone exactly. Returns warnings of what is left out as asked. With
/// `ddl_stays`, their own DDL matters only if it has changed the rows that are undone.
pub fn check(
    accident: &Accident,
    request: &Request,
    chosen: &Chosen,
    ddl_stays: bool,
) -> Result<Vec<String>> {
    let (past, on_conflict) = (&accident.past, request.on_conflict);
    let mut warnings = vec![];
    for (_, table) in past.tables.iter().enumerate().filter(|it| chosen.has(it.0)) {
        let is_new = table.creation.is_some_and(|it| past.period.scope.is_subject(it));
        let was_logged = table.generations.iter().any(|it| it.is_logged) || table.schema.is_logged;
        if table.is_dropped && is_new {
            continue;
        }
        past.require_no_detour(table)?;
        for incident in table.incidents.iter().filter(|it| !it.is_taken_back) {
            let is_subject = past.is_subject(incident);
            let follows_changes = table.first_change.is_some_and(|(lsn, _)| lsn < incident.lsn);
            let is_harmless = match incident.difference {
                Difference::Converted(_) | Difference::Rewritten
                    if ddl_stays && !follows_changes && !table.schema.is_partition =>
                {
                    true
                }
                // It came before the subjects' rows, or the table has been unlogged throughout.
                _ if !(follows_changes || (is_subject && was_logged)) => true,
                Difference::Converted(_) if table.schema.is_partition => false,
                _ if table.is_dropped && !is_subject && on_conflict != OnConflict::Fail => true,
                _ if table.is_dropped && is_subject && request.choice.is_of_rows() => true,
                Difference::ColumnFilled(_) => true,
                Difference::Truncated => true,
                Difference::ColumnDropped(_) if ddl_stays => true,
                Difference::ColumnDropped(_) | Difference::Persistence => !is_subject,
                other => other.keeps_rows(),
            };
            if !is_harmless {
                if incident.commit.is_own() {
                    require_not_copied(past, table)?;
                }
                let mut refusal = past.refuse_incident(table, incident);
                if let (Error::Inexact { hint, .. }, Difference::Converted(_)) =
                    (&mut refusal, incident.difference)
                    && !is_subject
                    && !incident.commit.is_own()
                {
                    let xid = incident.commit.xid;
                    hint.push_str(&format!(
                        " Or, on a protected server, undo that migration first: SELECT * FROM walgate.rescue({xid});"
                    ));
                }
                return Err(refusal);
            }
        }
        if table.is_dropped && table.first_change.is_some() {
            let name = &table.schema.name;
            warnings.push(format!(
                "table {name} has been dropped, so the changes to it are not undone"
            ));
        }
    }
    if request.choice.names_its_tables() {
        return Ok(warnings);
    } else if let Some(name) = &accident.narrowed_type {
        let detail = "Its values are not in the WAL.".into();
        return Err(past.refuse(format!("it dropped an attribute of type {name}"), Some(detail)));
    }
    if accident.has_changed_large_objects && on_conflict == OnConflict::Fail {
        let detail =
            "Large objects cannot be restored. With skip or overwrite, the rest is undone.";
        return Err(past.refuse("it removed or overwrote a large object", Some(detail.into())));
    } else if accident.has_changed_large_objects {
        warnings.push("the large objects that were removed or overwritten are not restored".into());
    }
    Ok(warnings)
}

/// A dropped column's values are followed only within one file.
fn require_not_copied(past: &Past, table: &TableHistory) -> Result<()> {
    for revival in Revival::of(past, table)?.iter().filter(|it| it.is_current) {
        let mut pairs = table.generations.iter().zip(table.generations.iter().skip(1));
        let copy = pairs.find(|(_, copy)| revival.covers(copy.from) && !copy.is_emptied);
        let Some((before, copy, maker)) = copy.and_then(|(a, b)| Some((a, b, b.maker?))) else {
            continue;
        };
        let how = match () {
            _ if before.is_logged != copy.is_logged => "made it logged or unlogged",
            _ if copy.is_rewritten => "rewrote it by ALTER TABLE",
            _ if before.file.tablespace != copy.file.tablespace => "moved it to another tablespace",
            _ => "copied it, as VACUUM FULL, CLUSTER and pg_repack do",
        };
        let column = quoted_bytes(&table.schema.columns[revival.position].name);
        let reason = format!(
            "table {} has been rewritten since column {column} was dropped",
            table.schema.name
        );
        let detail =
            format!("{} {how}. A dropped column's values do not outlast that.", who(maker));
        return Err(past.refuse(reason, Some(detail)));
    }
    Ok(())
}

/// A truncated table's rows are in a kept file, which only a superuser's `rescue` reads.
pub fn check_truncations(
    past: &Past,
    truncations: &[Truncation],
    chosen: &Chosen,
    is_script: bool,
) -> Result<()> {
    for truncation in truncations {
        let table = &past.tables[truncation.table];
        if table.is_dropped || !chosen.may_choose(truncation.table, Action::Truncate) {
            continue;
        }
        truncation.require_kept(past)?;
        let name = &table.schema.name;
        match truncation.rows {
            Removed::Kept(_) if is_script => {
                return Err(past.period.scope.refuse_with_hint(
                    &format!("it truncated table {name}"),
                    Some("The undo of a TRUNCATE has no script form.".into()),
                    "Use walgate.rescue.".into(),
                ));
            }
            Removed::Kept(_) if !past.period.catalog.is_superuser() => {
                return Err(Error::refusal(
                    "42501",
                    format!("permission denied to undo the TRUNCATE of table {name}"),
                    "Only a superuser can.",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}
