//! The trigger of the inbox: it stores a transaction's path, and applies its changes to shared tables.

use std::rc::Rc;

use walgate_core::error::{Error, Result, ServerError};
use walgate_core::mesh::{self, Header, Parcel, Restatement};
use walgate_core::model::{Oid, TableName};
use walgate_core::note::Note;
use walgate_core::protocol::{self, ColumnValue, Reader, Relation, RowChange};
use walgate_core::user_text::{self, quoted};

use super::layout::{self, Layout};
use super::resolve::Resolver;
use super::versions::Provenance;
use super::{admission, continuity, routes, stops, transaction};
use crate::pg::backend::{self, encoding, guard, latch, node, note};
use crate::pg::catalog::Catalog;
use crate::pg::mesh::subscription::Subscription;
use crate::pg::mesh::target::Target;
use crate::pg::mesh::trigger::Trigger;
use crate::pg::mesh::{commit, key};

/// How much of each value an error shows.
const SHOWN_LENGTH: usize = 64;

/// A relation as the parcel has described it.
struct Remote<'a> {
    relation: Relation,
    name: TableName,
    /// `None` until its first change, and then whether the subscription applies those.
    target: Option<Option<(Target<'a>, Rc<Layout>)>>,
}

/// A change, and the restatement that it is, if any.
type Change<'a> = (RowChange<'a>, Option<Box<Restatement>>);

struct Inbox<'a> {
    catalog: Catalog<'a>,
    subscription: Subscription<'a>,
    header: Header,
    remotes: Vec<Remote<'a>>,
    resolver: Option<Resolver<'a>>,
}

pub fn receive(trigger: &Trigger) -> Result<()> {
    let inbox = trigger.relation();
    let catalog = trigger.relation().catalog();
    let subscription = Subscription::inserting_into(catalog, inbox.oid())
        .filter(|_| mesh::is_own_table(&inbox.name()));
    let subscription = subscription.ok_or_else(|| {
        Error::Denied("for walgate_mesh.inbox, which only a subscription writes to".into())
    })?;
    let mut parcel = Parcel::open(trigger.inserted_bytes()?)?;
    let mut inbox = Inbox {
        catalog,
        subscription,
        header: parcel.header.clone(),
        remotes: vec![],
        resolver: None,
    };
    if transaction::with(|current| current.provenance.is_none()) {
        inbox.store_path()?;
    }
    let mut run: Vec<Change> = vec![];
    let mut restatement = None;
    while let Some((kind, body)) = parcel.next_message()? {
        if kind == mesh::RESTATED {
            restatement = Some(Box::new(Restatement::parse(body)?));
            continue;
        }
        let change = b"IUD"
            .contains(&kind)
            .then(|| RowChange::parse(kind, body).ok_or(Error::UnreadableParcel))
            .transpose()?;
        if run.last().map(|it| it.0.relation) != change.as_ref().map(|it| it.relation) {
            inbox.apply(&std::mem::take(&mut run))?;
        }
        match (kind, change) {
            (_, Some(change)) => run.push((change, restatement.take())),
            (b'R', _) => inbox.describe(Relation::parse(body).ok_or(Error::UnreadableParcel)?),
            (b'T', _) => {
                protocol::truncated_relations(body).try_for_each(|id| inbox.check_truncation(id))?
            }
            (mesh::UNSHARED, _) => {
                let mut body = Reader(body);
                let id = body.oid().ok_or(Error::UnreadableParcel)?;
                match body.array() {
                    Some(count) => inbox.expect_updates(id, u64::from_be_bytes(count))?,
                    None => inbox.check_unshared(id)?,
                }
            }
            (mesh::WITHHELD, _) => inbox.check_withheld(body)?,
            _ => return Err(Error::UnreadableParcel),
        }
    }
    inbox.apply(&run)?;
    inbox.remotes.into_iter().filter_map(|it| it.target?).for_each(|(target, _)| target.close());
    Ok(())
}

impl Inbox<'_> {
    fn store_path(&self) -> Result<()> {
        let Header { path, to, slot, .. } = &self.header;
        stops::start_applying(path.last().map(|hop| hop.lsn).unwrap_or_default());
        let node = node::name()?;
        // Under the wrong name, this node's own transactions would come back to it.
        if !mesh::is_same_node(to, &node) {
            return Err(Error::mesh(
                format!(
                    "slot {} of node {} relays to node {}, but this is node {}",
                    quoted(slot),
                    self.sender(),
                    quoted(to),
                    quoted(&node)
                ),
                None,
                "Correct the slot's relay-to there, or walgate.node here.",
            ));
        }
        let first = &path[0];
        let provenance = Provenance {
            node: first.node.clone(),
            lsn: first.lsn,
            time: Some(first.time),
            path: Some(path.clone()),
        };
        provenance.store(self.catalog, backend::transaction::assign_ids().1)?;
        transaction::with(|current| {
            current.provenance = Some(provenance);
            current.sender_xid = Some(self.header.xid);
        });
        routes::check(&self.header)?;
        continuity::check(self.catalog, &self.header)
    }

    fn sender(&self) -> String {
        self.header.path.last().map(|hop| quoted(&hop.node)).unwrap_or_default()
    }

    fn describe(&mut self, relation: Relation) {
        if let Some(at) = self.remotes.iter().position(|it| it.relation.id == relation.id) {
            self.remotes
                .swap_remove(at)
                .target
                .flatten()
                .into_iter()
                .for_each(|(target, _)| target.close());
        }
        let name = TableName { schema: relation.schema.clone(), table: relation.table.clone() };
        self.remotes.push(Remote { relation, name, target: None });
    }

    fn position(&self, id: Oid) -> Result<usize> {
        self.remotes.iter().position(|it| it.relation.id == id).ok_or(Error::UnreadableParcel)
    }

    /// The table of the same name, locked, unless the subscription leaves this transaction's changes to it out.
    fn subscribed(&self, Remote { name, relation, .. }: &Remote) -> Result<Option<Oid>> {
        let table = self.subscription.lock_table(name).ok_or_else(|| {
            Error::mesh(
                format!("logical replication target relation {name} does not exist"),
                None,
                &format!(
                    "Create it, and the subscription goes on. If it has been dropped on every node, run {}.",
                    self.skip_call()
                ),
            )
        })?;
        let commit = self.header.path.last().map(|hop| hop.lsn).unwrap_or_default();
        let mut applies = self.subscription.applies_to(table, commit);
        if !applies {
            admission::admit(self.catalog, table, name, || {
                layout::is_new_on_both(self.catalog, table, relation)
            })?;
            applies = self.subscription.applies_to(table, commit);
        }
        Ok((applies && !mesh::is_own_table(name)).then_some(table))
    }

    fn check_truncation(&self, id: Oid) -> Result<()> {
        let remote = &self.remotes[self.position(id)?];
        let name = &remote.name;
        let is_shared = |table| self.catalog.trigger_writer(table, mesh::SHARED_TRIGGER).is_some();
        if !self.subscribed(remote)?.is_some_and(is_shared) {
            return Ok(());
        }
        Err(Error::mesh(
            format!("node {} has truncated shared table {name}", quoted(&self.header.path[0].node)),
            Some("A TRUNCATE does not say which rows it removed, so the later writes cannot be kept.".into()),
            &format!("Use DELETE. To take the TRUNCATE back on every node, run {}.", self.skip_call()),
        ))
    }

    /// Nodes call `share()` at different times, so accept writes from before this node's call.
    fn check_unshared(&self, id: Oid) -> Result<()> {
        let remote = &self.remotes[self.position(id)?];
        let Some(table) = self.subscribed(remote)? else { return Ok(()) };
        let name = &remote.name;
        routes::note_table(self.catalog, (table, name), &self.header)?;
        let Some(sharer) = self.catalog.trigger_writer(table, mesh::SHARED_TRIGGER) else {
            return Ok(());
        };
        let first = &self.header.path[0];
        if commit::time_and_origin(sharer).is_some_and(|(since, _)| first.time.0 < since.0) {
            return Ok(());
        }
        Err(Error::mesh(
            format!(
                "node {} has written to shared table {name}, but does not share it",
                quoted(&first.node)
            ),
            Some("Its changes carry too little to resolve a conflict.".into()),
            &format!(
                "Share the table on node {}. Then run {}, which takes the write back where this node knows its key.",
                self.sender(),
                self.skip_call()
            ),
        ))
    }

    /// Only a table that has a trigger of the mesh counts its updates.
    fn expect_updates(&self, id: Oid, count: u64) -> Result<()> {
        let remote = &self.remotes[self.position(id)?];
        let Some(table) = self.subscription.lock_table(&remote.name) else { return Ok(()) };
        let counts = key::with_table(self.catalog, table, |it| {
            Ok(it.has_trigger(mesh::LINKED_TRIGGER)
                || (it.has_trigger(mesh::SHARED_TRIGGER) && key::stores_rows(it)))
        })?;
        if counts && self.subscribed(remote)?.is_some() {
            transaction::with(|current| current.updates.expect(table, count));
        }
        Ok(())
    }

    /// A node that only reads the table may want just a part of it.
    fn check_withheld(&self, body: &[u8]) -> Result<()> {
        let at = body.iter().position(|&byte| byte == 0).ok_or(Error::UnreadableParcel)?;
        let name = TableName { schema: body[..at].into(), table: body[at + 1..].into() };
        let commit = self.header.path.last().map(|hop| hop.lsn).unwrap_or_default();
        let is_needed = self.subscription.lock_table(&name).is_some_and(|table| {
            self.subscription.applies_to(table, commit)
                && self.catalog.trigger_writer(table, mesh::SHARED_TRIGGER).is_some()
        });
        if !is_needed {
            return Ok(());
        }
        Err(Error::mesh(
            format!("node {} has not published a change to shared table {name}", self.sender()),
            None,
            &format!(
                "Publish all the table's rows and actions there, and run {}. A node that only reads the table need not share it.",
                self.skip_call()
            ),
        ))
    }

    /// `run` is changes to one relation.
    fn apply(&mut self, run: &[Change]) -> Result<()> {
        let Some((first, _)) = run.first() else { return Ok(()) };
        let at = self.position(first.relation)?;
        let table = match &self.remotes[at].target {
            Some(target) => target.as_ref().map(|it| it.0.relation().oid()),
            None => self.subscribed(&self.remotes[at])?,
        };
        let Some(table) = table else {
            self.remotes[at].target = Some(None);
            return Ok(());
        };
        let resolver = match &mut self.resolver {
            Some(resolver) => resolver,
            none => none.insert(Resolver::new(self.catalog, self.header.path[0].clone())?),
        };
        let Remote { relation, target, .. } = &mut self.remotes[at];
        let mut failed = None;
        let applied = guard::catch(|| {
            self.subscription.with_rights_on(table, || {
                let (target, layout) = match target.get_or_insert(None) {
                    Some(opened) => opened,
                    none => none.insert(open(self.catalog, table, relation, &self.header)?),
                };
                run.iter().try_for_each(|(change, restatement)| {
                    latch::check_for_interrupts();
                    failed = Some(change);
                    if change.is_insert && layout.draws_collide {
                        return Err(same_draws());
                    } else if restatement.is_some() && layout.will_restate {
                        // This node's types may not read it, and a later one will replace it.
                        return Ok(());
                    }
                    let fitted = layout.fit(change);
                    let change = fitted.as_ref().unwrap_or(change);
                    let readable =
                        layout.will_restate.then(|| layout::readable_part(target, change));
                    let readable = readable.transpose()?;
                    let change = match &readable {
                        Some(None) => return Ok(()),
                        Some(Some(part)) => part,
                        None => change,
                    };
                    target.for_change(|target| match restatement {
                        Some(restatement) => resolver.apply_restated(target, change, restatement),
                        None => resolver.apply(target, change),
                    })
                })
            })
        });
        applied.map_err(|error| match failed {
            Some(change) => self.explain(error, &self.remotes[at], change),
            None => error,
        })
    }

    /// Adds the row and the ways past to an error that trying again is not likely to mend.
    fn explain(&self, error: Error, remote: &Remote, change: &RowChange) -> Error {
        if ["40", "53", "57"].iter().any(|class| error.sqlstate().starts_with(class)) {
            return error;
        }
        let shown = |field: &ColumnValue| match *field {
            ColumnValue::Null => "null".into(),
            ColumnValue::Text(text) => {
                user_text::quoted_bytes(encoding::clipped(text, SHOWN_LENGTH))
            }
            ColumnValue::Unchanged | ColumnValue::Binary(_) => "?".into(),
        };
        let fields = change.new.as_ref().or(change.old.as_ref()).into_iter().flatten();
        let row =
            Vec::from_iter(remote.relation.columns.iter().zip(fields).map(|(name, field)| {
                format!("{} = {}", user_text::from_bytes(name), shown(field))
            }));
        let remedy = error.hint().unwrap_or_else(|| match error.sqlstate() {
            "23505" | "23P01" => continuity::how_to_evict(self.catalog),
            _ => "Change the table here so that the row fits, and the subscription goes on.".into(),
        });
        Error::Mesh(Box::new(ServerError {
            sqlstate: error.sqlstate().into(),
            message: format!(
                "could not apply a change from node {} to shared table {}: {error}",
                quoted(&self.header.path[0].node),
                remote.name
            ),
            detail: Some(
                format!("{} The row has {}.", error.detail().unwrap_or_default(), row.join(", "))
                    .trim_start()
                    .into(),
            ),
            hint: Some(remedy),
        }))
    }

    fn skip_call(&self) -> String {
        continuity::skip_call(self.catalog, self.header.xid)
    }
}

/// A node that only reads a shared table still relays its changes as those of one.
fn open<'a>(
    catalog: Catalog<'a>,
    table: Oid,
    relation: &Relation,
    header: &Header,
) -> Result<(Target<'a>, Rc<Layout>)> {
    let layout = Layout::of(catalog, table, relation, header)?;
    let mut target = Target::open(catalog, table, &layout.columns)?;
    target.set_gaps(&layout.gaps);
    if !target.is_shared() && !transaction::with(|current| current.noted.contains(&table)) {
        note::write(&Note::Shared(table));
        transaction::with(|current| current.noted.push(table));
    }
    Ok((target, layout))
}

fn same_draws() -> Error {
    Error::mesh(
        "its sender draws the same keys as this node".into(),
        None,
        "Share the table here again, with a number that no other node has and the same last argument as theirs.",
    )
}
