//! Builds a stream from its options and its slot's stored state.

use super::renames::Renames;
use super::{Current, Decoder, Tables};
use crate::error::{Error, Result};
use crate::filter::{Filter, existence};
use crate::format::{self, Format};
use crate::gate::{Gate, Patience};
use crate::options::{Options, Setting};
use crate::pg::client::Client;
use crate::pg::context::Context;
use crate::pg::literals::ServerLiterals;
use crate::pg::output::{Output, Route};
use crate::pg::slot::OWN_PLUGIN_NAME;
use crate::pg::spool::Spool;
use crate::pg::{encoding, report, transaction};
use crate::store::pins::PinJournal;
use crate::store::reader;
use crate::store::state::State;
use crate::store::withheld::Withheld;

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
        transaction::before_decoding(|| match purpose {
            Purpose::Inspect(format) => {
                Ok(Self::new(context, Route::Text, Filter::default(), None, format))
            }
            Purpose::Poll => Self::for_client(context, given, Route::Text, Patience::None),
            Purpose::Client if context.is_replication_stream() => {
                Self::for_client(context, given, Route::Stream, Patience::Endless)
            }
            Purpose::Client => {
                Self::for_client(context, given, Route::ServerFunction, Patience::UntilRelease)
            }
        })
    }

    fn for_client(
        context: Context,
        given: &[Setting],
        route: Route,
        patience: Patience,
    ) -> Result<Self> {
        let directory = context.directory()?;
        let state = State::read(&directory)?;
        if context.is_synchronized_slot() && !state.configured {
            return Err(Error::UnconfiguredSyncedSlot { slot: context.slot_name() });
        }
        let is_stored = |option: &str| state.options.iter().any(|stored| stored.is_named(option));
        // Some lists add up when they are repeated, so a stored option displaces the client's.
        let kept = given.iter().filter(|setting| !setting.known_name().is_ok_and(is_stored));
        let settings = kept.clone().chain(&state.options);
        let (format_name, mut options) =
            Options::for_stream(settings, &context.plugin_name(), &ServerLiterals)?;
        let client_conditions = Options::parse(given.iter(), &ServerLiterals)?.gate;
        check_durations(given, &state.options)?;
        kept.filter(|setting| setting.is_moving_moment()).for_each(warn_of_moving_moment);
        warn_of_displaced_exclusions(given, &state.options);

        let tables = &options.filter.tables;
        let journal = tables.names_columns().then(|| PinJournal::open(&directory)).transpose()?;
        let stored_pins = state.pins.iter().flat_map(|list| list.pins.iter().chain(&list.dropped));
        let found_pins = journal.iter().flat_map(PinJournal::pins).map(|(pin, _)| pin);
        let pins: Vec<_> = stored_pins.chain(found_pins).collect();
        existence::check(&options.filter, is_stored, &pins)?;
        let renames = (tables.has_lists() || tables.partition_root)
            .then(|| Renames::new(context, state.pins, journal));

        let gate = Gate::open(context, directory.clone(), client_conditions, patience)?;
        let format = format::open(format_name, &options, context)?;
        if format.traits().is_json {
            encoding::prepare();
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
            ..Self::new(context, route, std::mem::take(&mut options.filter), renames, format)
        })
    }

    fn new(
        context: Context,
        route: Route,
        filter: Filter,
        renames: Option<Renames>,
        format: Box<dyn Format>,
    ) -> Self {
        let traits = format.traits();
        context.adopt(&traits);
        Self {
            context,
            filter,
            gate: None,
            withheld: None,
            format,
            traits,
            out: Output::new(context, route, &traits, Spool::new()),
            tables: Tables::new(renames, traits.reads_rows),
            rows: Default::default(),
            seen_origins: Default::default(),
            current: Current::none(),
            streamed: Default::default(),
            client: Client::new(context),
            is_halted: false,
        }
    }
}

/// An earlier release stored such durations, and a slot that has one must still open.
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
