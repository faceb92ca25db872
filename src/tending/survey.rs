//! What each slot needs, as far as a process with no database can tell.

use std::collections::BTreeSet;
use std::time::Duration;

use walgate_core::error::Result;
use walgate_core::model::Oid;
use walgate_core::options::Setting;
use walgate_core::store::directory;
use walgate_core::store::unflushed::LIMITED_DATABASES;

use crate::pg::backend::time;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, placing};
use crate::retention::keep;

/// The shortest and the longest time between two advances of a slot with `keep`.
const KEEP_PERIODS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));

pub struct Needs {
    pub slot: String,
    /// `None` for the physical slot.
    pub database: Option<Oid>,
    pub reader: Option<u32>,
    /// Whether `walgate.slot_options` can apply to it.
    pub has_known_plugin: bool,
    /// Whether it may be moved to keep it within the cap.
    pub is_kept: bool,
    /// A tenth of its `keep`.
    pub keep_period: Option<Duration>,
    /// Empty unless one is active.
    pub limits: Vec<Setting>,
    /// Where the physical slot has limits, perhaps from `ALTER DATABASE`.
    pub limited_databases: BTreeSet<Oid>,
}

pub fn all() -> Result<Vec<Needs>> {
    // A slot may be half made or gone.
    let slots = directory::names()?.into_iter().filter_map(|name| Slot::of_any_plugin(&name).ok());
    slots.filter(|slot| slot.is_logical() || slot.is_physical()).map(|slot| of(&slot)).collect()
}

fn of(slot: &Slot) -> Result<Needs> {
    // Options that cannot be read show in the views.
    let options = slot.options_in_force().unwrap_or_default();
    let kept = keep::cutoff(slot).unwrap_or_default().map(|it| time::now().0.abs_diff(it.0));
    let has_limits = options.limits(&ServerLiterals).is_ok_and(|limits| limits.are_active());
    let is_kept = keep::is_kept(slot);
    if is_kept {
        placing::exempt_from_idle_timeout(slot)?;
    }
    Ok(Needs {
        slot: slot.name().into(),
        database: slot.is_logical().then(|| slot.database()),
        reader: slot.reader().filter(|_| !is_kept),
        has_known_plugin: slot.has_known_plugin(),
        is_kept,
        keep_period: kept
            .map(|micros| Duration::from_micros(micros / 10).clamp(KEEP_PERIODS.0, KEEP_PERIODS.1)),
        limits: if has_limits { options.limit_settings() } else { vec![] },
        limited_databases: match slot.is_physical() {
            true => LIMITED_DATABASES.read(slot.directory()),
            false => BTreeSet::new(),
        },
    })
}
