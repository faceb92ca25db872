//! What a rescue would come to, found with no write and with only a reader's locks.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::Xid;

use super::choice::Names;
use super::ddl::{self, ObjectVerdict};
use super::decide::foreign_keys::ForeignKeys;
use super::decide::{Depth, LaterWriters, Run, Verdicts, decide, route};
use super::planner::{self, Ddl, Planned};
use super::request::{Purpose, Request};
use crate::past;
use crate::pg::catalog::snapshot::Snapshot;

pub struct Foresight<'a> {
    /// Empty if no DDL is taken back.
    pub objects: Vec<ObjectVerdict>,
    pub planned: Planned<'a>,
}

impl<'a> Foresight<'a> {
    pub fn of(snapshot: Snapshot<'a>, request: &Request) -> Result<Self> {
        let catalog = snapshot.catalog;
        let accident = past::of_transactions_at(snapshot, request.slot, &request.xids)?;
        let (objects, ddl) = match Ddl::without_reversal(catalog, request) {
            Some(ddl) => (vec![], ddl),
            None => match ddl::foresee(&accident.past, request)? {
                Some(objects) => (objects, Ddl::Foreseen),
                None => (vec![], Ddl::Harmless),
            },
        };
        let names =
            Names::foreseen(objects.iter().filter_map(|it| Some((it.relation?, it.name.clone()))));
        let planned = planner::plan(accident, request, Purpose::Preview, &ddl, &names)?;
        Ok(Self { objects, planned })
    }

    /// The other transactions that the WAL shows to be in the way.
    pub fn rivals(&self) -> BTreeSet<Xid> {
        let of_objects = self.objects.iter().flat_map(|it| it.rivals.iter().copied());
        of_objects.chain(&self.planned.rivals).collect()
    }

    pub fn decide(&mut self, depth: Depth) -> Result<Verdicts> {
        let Planned { plan, snapshot, .. } = &mut self.planned;
        let catalog = snapshot.catalog;
        route(catalog, plan, |table| catalog.require_select(table.oid))?;
        let mut later = LaterWriters::new(catalog, plan);
        let keys = ForeignKeys::read(catalog, &plan.tables)?;
        let mut run = Run::new(catalog, &plan.tables, &mut plan.store, plan.on_conflict, false);
        let verdicts = decide(&mut run, snapshot, depth, &keys, &mut plan.new_parents, &mut later)?;
        keys.close();
        Ok(verdicts)
    }
}
