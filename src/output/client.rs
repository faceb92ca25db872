//! Whoever reads the slot: a replication connection, or an SQL function.

use std::time::Duration;

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::model::Lsn;

use super::reply_requests::ReplyRequests;
use super::sink::{Address, HEADROOM, Sink};
use super::walsender::{Presence, SHUTDOWN_GRACE, Walsender};
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::{encoding, time};
use crate::pg::decode::context::Context;
use crate::pg::internals::connection::Connection;
use crate::pg::internals::required::function_result::ServerFunction;
use crate::pg::internals::required::waiting::{self, WaitEvent};
use crate::pg::peer;

/// How often the client is attended to during a transaction.
const INTERVAL: Duration = Duration::from_millis(20);

pub struct Client {
    /// `None` for an SQL function.
    walsender: Option<Walsender>,
    /// `Some` for one of the server's functions, in a database whose encoding is not UTF-8.
    server_function: Option<ServerFunction>,
    /// For what the server's writer allocates.
    memory: MemoryContext,
    due_at: Duration,
}

impl Client {
    /// For the startup callback.
    pub fn new(
        context: Context,
        has_fast_paths: bool,
        message_size: Option<usize>,
    ) -> Result<Self> {
        let requests = has_fast_paths.then(|| ReplyRequests::new(peer::is_subscription()));
        Ok(Self {
            walsender: Connection::attach(context, has_fast_paths)?
                .map(|it| Walsender::new(it, requests, message_size)),
            server_function: (!encoding::is_utf8()).then(|| ServerFunction::of(context)).flatten(),
            memory: MemoryContext::new(c"walgate writer"),
            due_at: Duration::ZERO,
        })
    }

    #[inline]
    pub fn sink<'a>(&'a mut self, context: Context<'a>) -> impl Sink + use<'a> {
        ClientSink { client: self, context }
    }

    /// An SQL function has no use for one, as it confirms its own position.
    pub fn start_heartbeat(&self, interval: Duration, spell: fn(&mut Buffer, Lsn)) {
        self.walsender.iter().for_each(|it| it.connection.start_heartbeat(interval, spell));
    }

    /// For a transaction that has just been let through the gate.
    #[inline]
    pub fn renew_send_time(&self) {
        self.walsender.iter().for_each(Walsender::renew_send_time);
    }

    /// Whether to call [`Self::attend`]. It goes by the clock, as one change can take long.
    #[inline]
    pub fn is_due(&self) -> bool {
        time::coarse_uptime() >= self.due_at
    }

    /// Keeps a long run of changes that sends nothing from looking like a dead server.
    #[cold]
    pub fn attend(&mut self, context: Context) -> Result<Presence> {
        self.due_at = time::coarse_uptime() + INTERVAL;
        self.walsender.as_mut().map_or(Ok(Presence::Waiting), |it| it.attend(context))
    }

    /// One turn of a hold, which ends within `pause`, and at once at a shutdown.
    pub fn hold(&mut self, context: Context, pause: Duration) -> Result<Presence> {
        self.wait(context, pause, Duration::ZERO)
    }

    /// As [`Self::hold`], for a wait that should soon be over, and that a shutdown gives some time.
    pub fn retry(&mut self, context: Context, pause: Duration) -> Result<Presence> {
        self.wait(context, pause, SHUTDOWN_GRACE)
    }

    fn wait(
        &mut self,
        context: Context,
        pause: Duration,
        shutdown_grace: Duration,
    ) -> Result<Presence> {
        waiting::release_catalog_snapshot();
        if let Some(walsender) = &mut self.walsender {
            return walsender.wait(context, pause, shutdown_grace);
        }
        waiting::notice_lost_connection();
        waiting::wait(pause, WaitEvent::Hold, false, false);
        Ok(Presence::Waiting)
    }
}

struct ClientSink<'a> {
    client: &'a mut Client,
    context: Context<'a>,
}

impl Sink for ClientSink<'_> {
    fn take(&mut self, address: Address, record: &mut [u8]) -> Result<()> {
        let Client { walsender, memory, .. } = &mut *self.client;
        match walsender {
            Some(walsender) => walsender.send(self.context, address.streamed, record, memory)?,
            None => self.context.write(address.lsn, address.xid, &record[HEADROOM..], memory),
        }
        memory.reset();
        Ok(())
    }

    fn takes_utf8(&self) -> bool {
        let Client { walsender, server_function, .. } = &*self.client;
        walsender.is_some()
            || server_function.as_ref().is_some_and(|it| it.returns_bytea(self.context))
    }
}
