//! Options that can be read, but may not do what was meant.

use walgate_core::error::Result;
use walgate_core::options::{Declared, OptionsInForce, Setting, Source};

use crate::pg::backend::report;
use crate::pg::datum::literals::ServerLiterals;

/// Refuses or warns of the options that the client has `given` or that are `declared`, and warns of the stored ones.
pub fn raise(given: &[Setting], declared: &Declared, in_force: &OptionsInForce) -> Result<()> {
    let unchecked = [given, &declared.displaced, &declared.settings()].concat();
    let stored: Vec<_> =
        in_force.settings_from(|source| *source == Source::Stored).cloned().collect();
    check_durations(&unchecked, &stored)?;
    for setting in in_force.settings_from(|source| *source != Source::Stored) {
        if setting.is_moving_moment() {
            warn_of_moving_moment(setting);
        } else if setting.is_bare_delay_until()
            && let Some(reading) = setting.reading(&ServerLiterals)?
        {
            report::notice(&format!("option {setting} is read as {reading}"), None);
        }
    }
    warn_of_displaced_exclusions(&unchecked, &stored);
    Ok(())
}

/// Version 0.1.0 stored such durations, and a slot that has one must still open.
fn check_durations(given: &[Setting], stored: &[Setting]) -> Result<()> {
    for setting in given {
        setting.misreading(&ServerLiterals)?.map_or(Ok(()), Err)?;
    }
    for setting in stored {
        if let Some(error) = setting.misreading(&ServerLiterals)? {
            let reading = setting.reading(&ServerLiterals)?.unwrap_or_default();
            report::warning(
                &format!("stored option {setting} is read as {reading}"),
                error.hint().as_deref(),
            );
        }
    }
    Ok(())
}

/// Only the last of these counts, and a stored one comes last.
fn warn_of_displaced_exclusions(given: &[Setting], stored: &[Setting]) {
    for option in ["exclude-columns", "exclude-tables"] {
        let mut all = given.iter().chain(stored).filter(|setting| setting.is_named(option));
        let Some(last) = all.next_back() else { continue };
        for displaced in all.filter(|setting| setting.value != last.value) {
            report::warning(
                &format!("option {displaced} is not in force, as {last} takes its place"),
                Some("Give all the entries in one list. A stored list overrides the client's."),
            );
        }
    }
}

fn warn_of_moving_moment(setting: &Setting) {
    report::warning(
        &format!("option {setting} will mean another moment to the slot's next reader"),
        Some("Give a date, or store the option with walgate.configure, which fixes its moment."),
    );
}
