//! Builds a stream from its options and its slot's stored state.

use super::{Current, Decoder, Tables};
use crate::error::{Error, Result};
use crate::filter::{Filter, existence};
use crate::format::{self, Format};
use crate::gate::{Gate, Patience};
use crate::options::{Options, Setting};
use crate::pg::context::Context;
use crate::pg::literals::ServerLiterals;
use crate::pg::output::{Output, Route};
use crate::pg::slot::OWN_PLUGIN_NAME;
use crate::pg::{encoding, report, transaction};
use crate::store::reader;
use crate::store::state::State;
use crate::store::withheld::Withheld;
use crate::user_text::quoted;

/// Who reads the slot.
pub enum Purpose {
    /// A replication connection, or one of the server's SQL functions.
    Client,
    /// As `Client`, but halts at a hold. Its rows are text in the database's encoding.
    Poll,
    /// Sees every transaction through its own format, with no options, filter or gate.
    Inspect(Box<dyn Format>),
}

impl Decoder {
    pub fn start(context: Context, given: &[Setting], purpose: Purpose) -> Result<Self> {
        let (route, patience) = match purpose {
            Purpose::Inspect(format) => {
                return Ok(Self::new(context, Route::Text, Filter::default(), format));
            }
            Purpose::Poll => (Route::Text, Patience::None),
            Purpose::Client if context.is_replication_stream() => {
                (Route::Stream, Patience::Endless)
            }
            Purpose::Client => (Route::ServerFunction, Patience::UntilRelease),
        };
        let directory = context.directory();
        let state = State::read(&directory)?;
        if context.is_synchronized_slot() && !state.configured {
            return Err(Error::UnconfiguredSyncedSlot { slot: context.slot_name() });
        }

        let (format_name, mut options, gate) = transaction::before_decoding(|| {
            let is_stored =
                |option: &str| state.options.iter().any(|stored| stored.is_named(option));
            // Some lists add up when they are repeated, so a stored option displaces the client's.
            let kept = given.iter().filter(|setting| !setting.known_name().is_ok_and(is_stored));
            kept.clone()
                .filter(|setting| setting.is_moving_moment())
                .for_each(warn_of_moving_moment);
            let settings = kept.chain(&state.options);
            let (name, options) =
                Options::for_stream(settings, &context.plugin_name(), &ServerLiterals)?;
            existence::check(&options.filter, is_stored)?;
            encoding::prepare();
            let client_conditions = Options::parse(given.iter(), &ServerLiterals)?.gate;
            Ok((name, options, Gate::open(context, client_conditions, patience)?))
        })?;
        let format = format::open(format_name, &options, context)?;
        if format.traits().is_json {
            encoding::require_conversion()?;
        }
        if !gate.allows_streaming() || !context.starts_beyond(state.unstreamed_through) {
            context.forbid_streaming();
        }
        if context.plugin_name() != OWN_PLUGIN_NAME {
            reader::claim(&directory)?;
        }
        let withheld = Withheld::open(&directory)?;
        Ok(Self {
            gate: Some(gate),
            withheld: Some(if route == Route::Stream { withheld } else { withheld.tentative() }),
            ..Self::new(context, route, std::mem::take(&mut options.filter), format)
        })
    }

    fn new(context: Context, route: Route, filter: Filter, format: Box<dyn Format>) -> Self {
        let traits = format.traits();
        context.adopt(&traits);
        Self {
            context,
            filter,
            gate: None,
            withheld: None,
            format,
            traits,
            out: Output::new(context, route, traits.is_json),
            tables: Tables::new(),
            rows: Default::default(),
            seen_origins: Default::default(),
            current: Current::none(),
            streamed: Default::default(),
            changes_seen: 0,
            is_halted: false,
        }
    }
}

fn warn_of_moving_moment(setting: &Setting) {
    let (name, value) =
        (quoted(&setting.name), quoted(setting.value.as_deref().unwrap_or_default()));
    report::warning(
        &format!("option {name} = {value} will mean another moment to the slot's next reader"),
        Some("Give a date, or store the option with walgate.configure, which fixes its moment."),
    );
}
