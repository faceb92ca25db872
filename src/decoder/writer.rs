//! Hands each event to what the stream was opened with: a format or pgoutput.

use std::cell::RefCell;
use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::mesh::{self, Hop, Restatement};
use walgate_core::model::{Action, Boundary, Lsn, Oid, OriginId, Timestamp};

use super::paths;
use super::sampler::Sampler;
use crate::format::{
    Authorship, Change, Format, Load, Origin, Pgoutput, SchemaChange, Transaction, Truncate,
};
use crate::output::{Client, Output, Records};
use crate::pg::decode::change::{Message, RawChange, RawTruncate};
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::pgoutput::Call;
use crate::pg::internals::required::historic;
use crate::pg::internals::required::record::RawRecord;

pub enum Target {
    Format(Box<dyn Format>),
    Pgoutput(Box<Pgoutput>),
    /// Nothing is written, and the server is spared most changes.
    Sampler(Rc<RefCell<Sampler>>),
}

pub struct Writer {
    pub target: Target,
    pub records: Records,
    pub client: Client,
    /// Stands in for the callback's position, where a client that acknowledged that would miss the rest.
    pub position: Option<Lsn>,
}

/// The current callback, and whether its records are to wait in the spool.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub context: Context<'a>,
    pub is_spooling: bool,
}

impl Writer {
    #[inline(always)]
    fn write<T>(
        &mut self,
        route: Route,
        write: impl FnOnce(&mut Target, &mut Output) -> Result<T>,
    ) -> Result<T> {
        let mut sink = self.client.sink(route.context);
        let (lsn, xid) = route.context.write_position();
        let mut out =
            self.records.output(&mut sink, (self.position.unwrap_or(lsn), xid), route.is_spooling);
        write(&mut self.target, &mut out)
    }

    /// `origin` is the one to be named in the record, or 0, with the path that the inbox has stored.
    pub fn boundary(
        &mut self,
        route: Route,
        txn: Txn,
        boundary: Boundary,
        origin: (OriginId, Option<&[Hop]>),
    ) -> Result<()> {
        let context = route.context;
        let plain = || plain_transaction(context, txn, origin);
        self.write(route, |target, out| match target {
            Target::Format(format) => format.boundary(out, &plain(), boundary),
            Target::Pgoutput(pgoutput) => pgoutput.boundary(context, out, (txn, boundary), plain),
            Target::Sampler(_) => Ok(()),
        })
    }

    /// Returns what the change was written as, if it was written, for the row limits.
    #[inline]
    pub fn change(
        &mut self,
        route: Route,
        txn: Txn,
        raw: RawChange,
        change: &Change,
    ) -> Result<Option<Action>> {
        self.write(route, |target, out| {
            match target {
                Target::Format(format) => format.change(out, change).and_then(|()| out.check())?,
                Target::Sampler(_) => {}
                Target::Pgoutput(pgoutput) => {
                    return pgoutput.change(route.context, out, (txn, raw), change);
                }
            }
            // What the transaction did counts, whatever a filter has turned it into.
            Ok(Some(raw.action()))
        })
    }

    /// As [`Self::change`].
    pub fn truncate(
        &mut self,
        route: Route,
        txn: Txn,
        raw: RawTruncate,
        truncate: &Truncate,
    ) -> Result<Option<Action>> {
        self.write(route, |target, out| {
            match target {
                Target::Format(format) => format.truncate(out, truncate)?,
                Target::Sampler(_) => {}
                Target::Pgoutput(pgoutput) => {
                    let call = Call::Truncate {
                        txn,
                        truncate: raw,
                        is_streamed: truncate.streamed_in.is_some(),
                    };
                    return pgoutput.write(route.context, out, Some(txn), call, |_| Ok(()));
                }
            }
            Ok(Some(Action::Truncate))
        })
    }

    pub fn message(&mut self, route: Route, txn: Option<Txn>, message: &Message) -> Result<()> {
        self.write(route, |target, out| match target {
            Target::Format(format) => format.message(out, message),
            Target::Pgoutput(pgoutput) => {
                let within = txn.filter(|_| message.is_transactional);
                pgoutput
                    .write(route.context, out, within, Call::Message(txn, message), |_| Ok(()))
                    .map(drop)
            }
            Target::Sampler(_) => Ok(()),
        })
    }

    pub fn author(&mut self, route: Route, author: &Authorship) -> Result<()> {
        self.write(route, |target, out| match target {
            Target::Format(format) => format.author(out, author),
            _ => Ok(()),
        })
    }

    pub fn schema(&mut self, route: Route, change: &SchemaChange) -> Result<()> {
        self.write(route, |target, out| match target {
            Target::Format(format) => format.schema(out, change),
            _ => Ok(()),
        })
    }

    pub fn load(&mut self, route: Route, load: &Load) -> Result<()> {
        self.write(route, |target, out| match target {
            Target::Format(format) => format.load(out, load),
            _ => Ok(()),
        })
    }

    /// The current transaction's changes to this table are those of a shared one.
    pub fn note_shared(&mut self, table: Oid) {
        if let Target::Pgoutput(pgoutput) = &mut self.target {
            pgoutput.note_shared(table);
        }
    }

    /// Says which restatement the next change is, if any.
    #[inline]
    pub fn note_restatement(&mut self, restatement: Option<&Restatement>) {
        if let Target::Pgoutput(pgoutput) = &mut self.target {
            pgoutput.note_restatement(restatement);
        }
    }

    pub fn send_spooled(&mut self, context: Context) -> Result<()> {
        self.records.send_spooled(&mut self.client.sink(context))
    }

    pub fn discard_spooled(&mut self) {
        self.records.discard_spooled();
        match &mut self.target {
            Target::Format(format) => format.retract(),
            Target::Pgoutput(pgoutput) => pgoutput.retract(),
            Target::Sampler(_) => {}
        }
    }

    pub fn shut_down(&mut self, context: Context) -> Result<()> {
        self.write(Route { context, is_spooling: false }, |target, out| match target {
            Target::Pgoutput(pgoutput) => {
                pgoutput.write(context, out, None, Call::Shutdown, |_| Ok(())).map(drop)
            }
            Target::Format(_) | Target::Sampler(_) => Ok(()),
        })
    }
}

/// When the transaction ended by this server's clock, whatever an origin supplied.
#[inline]
pub fn local_time(context: Context, txn: Txn) -> Timestamp {
    RawRecord::current(context).time().unwrap_or_else(|| txn.reported_time())
}

#[inline]
fn plain_transaction<'a>(
    context: Context,
    txn: Txn<'a>,
    (origin, path): (OriginId, Option<&[Hop]>),
) -> Transaction<'a> {
    let (local_time, reported_time) = (local_time(context, txn), txn.reported_time());
    let origin = (origin != 0).then(|| {
        let is_reported = origin == txn.reported_origin();
        // A PREPARE whose origin gave no time reports the local one.
        let has_time = reported_time.0 != 0 && reported_time != local_time;
        let names = historic::origin_names(context, origin);
        let has_mesh =
            || historic::with_catalog(context, |catalog| catalog.has_schema(mesh::SCHEMA));
        Origin {
            path: path.map_or_else(|| paths::from_subscription(txn, &names), Vec::from),
            shows_path: path.is_some() || (names.subscription.is_some() && has_mesh()),
            name: names.origin,
            subscription: names.subscription,
            lsn: Some(txn.origin_lsn()).filter(|lsn| is_reported && lsn.0 != 0),
            time: (is_reported && has_time).then_some(reported_time),
        }
    });
    Transaction {
        xid: txn.xid(),
        top_xid: txn.top_xid(),
        first_lsn: txn.first_lsn(),
        commit_lsn: txn.commit_lsn(),
        end_lsn: txn.end_lsn(),
        local_time,
        reported_time,
        reported_origin: txn.reported_origin(),
        origin,
        gid: txn.gid(),
    }
}
