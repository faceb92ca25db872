//! The rows behind the views `walgate.alerts` and `walgate.metrics`.

use walgate_core::error::Result;
use walgate_core::model::{TableName, Timestamp};
use walgate_core::retention::settings::SLOT;
use walgate_core::store::state::State;

use super::authors::{author_texts, literal};
use crate::alerts::{self, Row, lag};
use crate::format::Authorship;
use crate::pg::backend::time;
use crate::pg::call::{Call, Field};
use crate::pg::catalog::conversion::Utf8Conversion;
use crate::pg::slot::{Slot, settings, wal};
use crate::tending;

/// Those of another database are as its last check left them, since their tables cannot be looked up.
fn current_alerts(call: &Call, slot: &Slot) -> Result<(State, Vec<Row>)> {
    if slot.require_this_database().is_ok() {
        alerts::check(call.catalog(), slot, None)?;
    }
    let state = State::read(slot.directory())?;
    let rows = alerts::list(&slot.refreshed()?, &state)?;
    Ok((state, rows))
}

pub fn alert_states(call: &Call) -> Result<()> {
    let mut rows = call.rows()?;
    let mut found = vec![];
    wal::flush();
    tending::each_slot("check", |slot| {
        found.push((slot.name().to_owned(), current_alerts(call, slot)?.1));
        Ok(())
    })?;
    let conversion = Utf8Conversion::look_up(call.catalog());
    for (slot, alerts) in found {
        for alert in alerts {
            // The slot's database may have another encoding than this one.
            let relation = alert.relation.map(|TableName { schema, table }| TableName {
                schema: conversion.made_safe(schema),
                table: conversion.made_safe(table),
            });
            let author =
                author_texts(alert.author.as_ref().map(Authorship::from).as_ref(), &conversion);
            let xids =
                format!("{{{}}}", Vec::from_iter(alert.xids.iter().map(u32::to_string)).join(","));
            let fields = [
                Field::Literal(slot.as_bytes()),
                Field::Xid(alert.xid),
                Field::Time(alert.time),
                Field::Bytes(alert.reason.as_str().as_bytes()),
                relation.as_ref().map_or(Field::Null, Field::Table),
                alert.rows.map_or(Field::Null, Field::Count),
            ];
            let database =
                call.catalog().database_name(alert.database).map(|it| conversion.made_safe(it));
            let last = [
                Field::Literal(xids.as_bytes()),
                database.as_deref().map_or(Field::Null, Field::Literal),
            ];
            let mut fields = [&fields[..], &author.each_ref().map(literal), &last].concat();
            // The view lacks `database` until the extension is updated, and must show alerts meanwhile.
            fields.truncate(rows.width());
            rows.push(&fields)?;
        }
    }
    Ok(())
}

/// A figure that cannot be known is `None`.
#[derive(Default)]
struct Metrics {
    is_paused: Option<bool>,
    alerts: Option<u64>,
    lag_seconds: Option<f64>,
    undoable_seconds: Option<f64>,
}

pub fn metric_states(call: &Call) -> Result<()> {
    let mut rows = call.rows()?;
    let mut found = vec![];
    wal::flush();
    tending::each_slot("check", |slot| {
        // A slot that cannot be checked still has its row.
        let metrics = &mut found.push_mut((slot.refreshed()?, Metrics::default())).1;
        let (state, alerts) = current_alerts(call, slot)?;
        metrics.is_paused = Some(state.paused);
        metrics.alerts = Some(alerts.len() as u64);
        let has_consumer = !slot.options_in_force()?.has_keep();
        let slot = slot.refreshed()?;
        if slot.require_valid().is_ok() {
            let lag = lag::of(&slot, has_consumer)?;
            metrics.lag_seconds = Some(age(lag.oldest_commit.filter(|_| has_consumer)));
            metrics.undoable_seconds = Some(age(lag.reaches_back_to));
        }
        Ok(())
    })?;
    let is_missing =
        settings::keep().is_some() && found.iter().all(|(slot, _)| slot.name() != SLOT);
    for (slot, metrics) in found {
        // Options that cannot be read may have a gate.
        let is_bypassed = slot.is_bypassed() && has_gate(&slot).unwrap_or(true);
        let held = slot.reader_status().filter(|status| status.reason.is_some());
        let stop = slot.stop();
        let held_since = held.and_then(|status| Some(status.transaction?.1));
        let fields = [
            Field::Literal(slot.name().as_bytes()),
            Field::Count(slot.active_pid().is_some().into()),
            metrics.is_paused.map_or(Field::Null, |is_paused| Field::Count(is_paused.into())),
            metrics.alerts.map_or(Field::Null, Field::Count),
            Field::Float(age(held_since.or(stop.map(|stop| stop.time)))),
            metrics.lag_seconds.map_or(Field::Null, Field::Float),
            metrics.undoable_seconds.map_or(Field::Null, Field::Float),
            slot.retained_bytes().map_or(Field::Null, Field::Count),
            Field::Count(is_bypassed.into()),
            Field::Count(stop.is_some().into()),
        ];
        // The view lacks `stopped` until the extension is updated.
        rows.push(&fields[..rows.width().min(fields.len())])?;
    }
    // A slot that `walgate.keep` asks for has its row even if it could not be created.
    if is_missing {
        let (name, none, zero) =
            (Field::Literal(SLOT.as_bytes()), Field::Count(0), Field::Float(0.0));
        let fields = [name, none, none, none, zero, zero, zero, none, none, none];
        rows.push(&fields[..rows.width().min(fields.len())])?;
    }
    Ok(())
}

/// Whether the slot has a pause or options, which another plugin would ignore.
fn has_gate(slot: &Slot) -> Result<bool> {
    Ok(State::read(slot.directory())?.paused || slot.options_for(&[])?.settings().next().is_some())
}

/// In seconds, and 0 for no moment.
fn age(moment: Option<Timestamp>) -> f64 {
    moment.map_or(0.0, |moment| (time::now().0 - moment.0).max(0) as f64 / 1e6)
}
