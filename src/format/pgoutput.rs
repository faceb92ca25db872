//! `format=pgoutput`: the server's own plugin spells, and its messages become walgate's records.

use rustc_hash::FxHashSet;
use walgate_core::error::Result;
use walgate_core::model::{Action, Boundary, Oid};

use crate::output::Output;
use crate::pg::decode::context::Context;
use crate::pg::internals::required::pgoutput::{self as plugin, Call};

pub struct Pgoutput {
    plugin: plugin::Pgoutput,
    /// The relations that the current transaction has described to the client.
    described: FxHashSet<Oid>,
}

impl Pgoutput {
    pub fn start(
        context: Context,
        options: &[(&str, String)],
        has_fast_paths: bool,
    ) -> Result<Self> {
        let plugin = plugin::Pgoutput::start(context, options, has_fast_paths)?;
        Ok(Self { plugin, described: FxHashSet::default() })
    }

    /// Returns what a change was written as. The publication may drop it, and a row filter may turn
    /// an update into an insert or a delete.
    #[inline]
    pub fn write(
        &mut self,
        context: Context,
        out: &mut Output,
        call: Call,
    ) -> Result<Option<Action>> {
        let mut position = None;
        if let Call::Boundary(txn, Boundary::Begin | Boundary::BeginPrepare) = call {
            position = Some(txn.first_lsn());
            self.described.clear();
        }
        let mut written = None;
        self.plugin.call(context, call, |message, is_last| {
            written = match *message {
                [b'I', ..] => Some(Action::Insert),
                [b'U', ..] => Some(Action::Update),
                [b'D', ..] => Some(Action::Delete),
                [b'T', ..] => Some(Action::Truncate),
                _ => None,
            };
            if let [b'R', a, b, c, d, ..] = *message {
                self.described.insert(Oid::from_be_bytes([a, b, c, d]));
            }
            let record = match position {
                _ if !is_last => out.start_partial(),
                Some(lsn) => out.start_at(lsn),
                None => out.start(),
            };
            record.extend(message);
            out.send()
        })?;
        Ok(written)
    }

    /// Makes pgoutput describe again the relations that the client has not heard of after all.
    pub fn retract(&mut self) {
        self.described.drain().for_each(|relation| self.plugin.forget_relation(relation));
    }
}
