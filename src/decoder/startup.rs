//! Builds a stream from its options and its slot's stored state.

use std::time::Duration;

use std::cell::RefCell;
use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::filter::Filter;
use walgate_core::model::Span;
use walgate_core::options::{FormatName, Masks, Options, OptionsInForce, Source};
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::pins::PinJournal;
use walgate_core::store::state::State;
use walgate_core::store::withheld::Withheld;
use walgate_core::store::{consumer, reader};

use super::backfills::Backfills;
use super::conventions::{Conventions, Prepares};
use super::flow::Flow;
use super::masking::Masking;
use super::paths::{self, Paths};
use super::published::Published;
use super::sampler::Sampler;
use super::shedding::Shedder;
use super::stream::Decoder;
use super::writer::{Target, Writer};
use super::{displaced, doubts};
use crate::format::{self, Pgoutput, Relay};
use crate::gate::{self, DeclaredOptions, Gate, ReaderKind};
use crate::output::{Client, Records, Spool};
use crate::pg::backend::{library, node, setting};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::conversion::Utf8Conversion;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::decode::context::Context;
use crate::pg::internals::fast;
use crate::pg::slot::{Slot, placing, wal};
use crate::rows::rules::validation;
use crate::rows::{Needs, Position, Renames, RowStage, Schemas, WholeRows, existence};

impl Decoder {
    /// For the startup callback. `is_poll` says that `walgate.get_changes` or its kin is reading.
    pub fn start(context: Context, is_poll: bool) -> Result<Self> {
        let reader_kind = match is_poll {
            true => ReaderKind::Poll,
            false if context.is_replication_stream() => ReaderKind::Stream,
            false => ReaderKind::ServerFunction,
        };
        context.with_present_catalog(|catalog| Self::for_client(context, catalog, reader_kind))
    }

    fn for_client(context: Context, catalog: Catalog, reader_kind: ReaderKind) -> Result<Self> {
        catalog.require_no_new_files()?;
        let directory = SlotDirectory::open(&context.slot_name())?;
        let given = context.options();
        if context.plugin_name() != library::OWN_NAME {
            reader::claim(&directory)?;
        }
        let state = State::read(&directory)?;
        placing::require_whole(context, &state)?;
        let declared = DeclaredOptions::read(catalog, &directory)?;
        let in_force = OptionsInForce::merge(&given, &declared.current, &state.options);
        // The copy that a peek reads is of a slot whose reader has passed this.
        if !context.is_ephemeral_slot() {
            let slot = Slot::of_any_plugin(directory.slot())?;
            slot.require_own_options(catalog)?;
            slot.record_options(catalog)?;
        }
        let is_stored = |option: &str| in_force.is_stored(option);
        let (name, options) =
            Options::for_stream(in_force.settings(), &context.plugin_name(), &ServerLiterals)?;
        let client_options = Options::parse(given.iter(), &ServerLiterals)?;
        validation::check_syntax(catalog, &client_options)?;
        // Nothing has checked the declared options against this database, so they are treated as a client's.
        let unchecked = in_force.settings_from(|source| matches!(source, Source::Declared(_)));
        let declared_options = Options::parse(unchecked, &ServerLiterals)?;
        validation::check_syntax(catalog, &declared_options)?;
        existence::check_limits(catalog, &declared_options.gate.limits)?;
        if let Some(setting) = given.iter().find(|setting| setting.is_named("keep")) {
            return Err(Error::InvalidOption {
                name: "keep".into(),
                value: setting.value.clone().unwrap_or_default(),
                detail: Some("A reader cannot give this option.".into()),
                hint: "Store it with walgate.configure, for a slot that nobody reads.".into(),
            });
        }
        let settings = in_force.settings().filter(|it| it.goes_with_masks()).cloned().collect();
        let masks = Masks { settings, pins: state.pins, rulings: state.rulings };
        let at = Position { lsn: wal::end(), restart_lsn: context.restart_lsn() };
        let lower =
            [&given[..], &declared.current.displaced, &declared.current.settings()].concat();
        displaced::refuse(catalog, lower.iter(), &masks, at)?;
        doubts::raise(&given, &declared.current, &in_force)?;
        let renames = check_names(catalog, &directory, &options.filter, is_stored, &masks)?;
        existence::check_limits(catalog, &client_options.gate.limits)?;
        if reader_kind == ReaderKind::Stream && !in_force.has_keep() {
            gate::publish_client_options(&directory, &given);
        }
        let masking = Masking::new(directory.clone(), name, masks.settings.clone());
        let gate = Gate::open(context, directory.clone(), &given, declared, masks, reader_kind)?;

        if options.filter.nodes.relay_to.is_some() && context.is_replication_stream() {
            paths::require_reached(context)?;
            paths::announce_timeline();
            // From PostgreSQL 15 a subscriber asks for these itself. One on 14 could read a day as a month.
            setting::set_for_session(c"datestyle", c"ISO");
            setting::set_for_session(c"intervalstyle", c"postgres");
            setting::set_for_session(c"extra_float_digits", c"3");
        }
        let conventions = Conventions::of(name, &options);
        let is_pgoutput = name == FormatName::Pgoutput;
        let nodes = &options.filter.nodes;
        let node = if nodes.is_active() { node::name()? } else { String::new() };
        let relay = nodes
            .relay_to
            .clone()
            .map(|to| Relay::new(node.clone(), to, context.slot_name()))
            .transpose()?;
        let needs = Needs {
            rows: !is_pgoutput,
            publications: is_pgoutput
                && Pgoutput::spells_rows(&options.pgoutput, fast::is_enabled()),
            defaults: options.wal2json.include_default || options.include_relations,
            invalidations: options.include_schema_changes,
            fast_paths: fast::is_enabled(),
        };
        let mut target = match format::open(name, &options, conventions.skips_empty) {
            Some(format) => Target::Format(format),
            None => Target::Pgoutput(Box::new(Pgoutput::start(
                context,
                &options.pgoutput,
                needs.fast_paths,
                relay,
            )?)),
        };
        if let Target::Pgoutput(pgoutput) = &mut target {
            pgoutput.assumes_full_identity = options.filter.whole_rows;
        }
        let whole_rows = WholeRows::start(context, catalog, &directory, &options)?;
        let has_options = in_force.slot_settings().next().is_some();
        let published = is_pgoutput
            .then(|| Published::open((context, catalog), &directory, &options, has_options))
            .transpose()?;
        let conversion = name.is_json().then(|| Utf8Conversion::require(catalog)).transpose()?;
        context.declare_output(is_pgoutput || options.force_binary, options.include_rewrites);
        // pgoutput has turned streaming off itself, unless it was asked for.
        let wants_streaming = (is_pgoutput || options.stream_changes) && !nodes.is_active();
        if !(wants_streaming
            && gate.allows_streaming()
            && context.starts_beyond(state.unstreamed_through))
        {
            context.forbid_streaming();
        }
        let withheld = Withheld::open(&directory)?;
        let withheld =
            if context.is_replication_stream() { withheld } else { withheld.tentative() };
        let writer = Writer {
            position: None,
            target,
            records: Records::new(conversion, Spool::new(catalog)),
            client: Client::new(context, needs.fast_paths, options.message_size)?,
        };
        if let Some(micros) = options.heartbeat.map(Span::total_micros).filter(|&it| it > 0) {
            writer
                .client
                .start_heartbeat(Duration::from_micros(micros.unsigned_abs()), format::heartbeat);
        }
        // The server's `peek` functions cannot be told from its `get` ones, so they count as consumers too.
        // `walgate.get_changes` marks the slot itself.
        if reader_kind != ReaderKind::Poll {
            consumer::mark(&directory)?;
        }
        // A link tells its subscriber of the changes that it withholds.
        let may_shed = needs.fast_paths
            && (is_pgoutput || options.filter.tables.has_lists())
            && !nodes.is_active()
            && published.as_ref().is_none_or(|it| !it.checks_unsent_rows());
        let stage = RowStage::new(options.filter, renames, needs);
        let mut flow = Flow::new(conventions, Some(gate), writer);
        flow.paths = Paths::new(node);
        flow.published = published;
        Ok(Self {
            backfills: Some(Backfills::open(&directory, name == FormatName::Json)?),
            masking: Some(masking),
            schemas: options
                .include_schema_changes
                .then(|| Schemas::new(options.numbers_as_strings)),
            whole_rows: Some(whole_rows),
            shedder: may_shed.then(|| Shedder::new(options.include_schema_changes)),
            ..Self::new(stage, flow, Some(withheld))
        })
    }

    /// A stream with no format or gate.
    pub(super) fn for_sampling(
        context: Context,
        catalog: Catalog,
        sampler: Rc<RefCell<Sampler>>,
        filter: Filter,
        renames: Renames,
    ) -> Result<Self> {
        catalog.require_no_new_files()?;
        context.forbid_streaming();
        let needs = Needs {
            rows: false,
            publications: false,
            defaults: false,
            invalidations: false,
            fast_paths: fast::is_enabled(),
        };
        let conventions = Conventions { prepares: Prepares::AtCommit, ..Conventions::default() };
        let writer = Writer {
            position: None,
            target: Target::Sampler(sampler),
            records: Records::new(None, Spool::new(catalog)),
            client: Client::new(context, false, None)?,
        };
        let stage = RowStage::new(filter, Some(renames), needs);
        Ok(Self::new(stage, Flow::new(conventions, None, writer), None))
    }

    fn new(stage: RowStage, flow: Flow, withheld: Option<Withheld>) -> Self {
        Self {
            stage,
            flow,
            withheld,
            seen_origins: Default::default(),
            lost_limits: vec![],
            backfills: None,
            masking: None,
            schemas: None,
            whole_rows: None,
            shedder: None,
            streamed: Default::default(),
        }
    }
}

/// Checks the filter's names, and returns what follows them through the decoded catalog.
fn check_names(
    catalog: Catalog,
    directory: &SlotDirectory,
    filter: &Filter,
    is_stored: impl Fn(&str) -> bool,
    masks: &Masks,
) -> Result<Option<Renames>> {
    let tables = &filter.tables;
    let journal = tables.has_pins().then(|| PinJournal::open(directory)).transpose()?;
    let stored_pins = masks.pins.iter().flat_map(|list| list.pins.iter().chain(&list.dropped));
    let found_pins = journal.iter().flat_map(PinJournal::pins).map(|(pin, _)| pin);
    let pins: Vec<_> = stored_pins.chain(found_pins).collect();
    let unconfirmed = existence::check(catalog, filter, is_stored, &pins)?;
    Ok((tables.has_lists() || tables.partition_root)
        .then(|| Renames::new(masks.pins.clone(), masks.rulings.clone(), journal, unconfirmed)))
}
