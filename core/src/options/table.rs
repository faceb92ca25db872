//! Every option: its name, the formats that honour it, and how its value is read.

use std::rc::Rc;

use super::input::Input;
use super::parsed::FormatName::{self, Json, Pgoutput, Text, Wal2json};
use super::parsed::Options;
use super::spec::{Spec, append, set, spec};
use super::{expressions, wal2json};
use crate::error::Result;
use crate::filter::origins::OriginList;
use crate::filter::shard::Shard;
use crate::filter::tables::{ColumnList, TableList};
use crate::limits::RowLimit;
use crate::mesh::NodeList;
use crate::model::Action;
use crate::names;
use crate::rules::Rule;
use crate::user_text;

pub fn all() -> impl Iterator<Item = &'static Spec> {
    OUTPUT.iter().chain(GATE).chain(FILTERS).chain(PGOUTPUT).chain(wal2json::SPECS)
}

const EVERY: &[FormatName] = &FormatName::ALL;
/// The formats whose records walgate writes itself.
const OWN: &[FormatName] = &[Text, Json, Wal2json];

const OUTPUT: &[Spec] = &[
    spec("format", EVERY, |o, v| {
        let choices = FormatName::ALL.map(|format| (format.as_str(), format));
        set(&mut o.format, v.keyword(&choices))
    }),
    spec("include-xids", OWN, |o, v| set(&mut o.include_xids, v.boolean())),
    spec("hide-xids", OWN, |o, v| set(&mut o.include_xids, v.boolean().map(|hide| !hide))),
    spec("include-timestamp", &[Text, Wal2json], |o, v| set(&mut o.include_timestamp, v.boolean())),
    spec("force-binary", &[Text], |o, v| set(&mut o.force_binary, v.boolean())),
    spec("include-rewrites", &[Text], |o, v| set(&mut o.include_rewrites, v.boolean())),
    spec("stream-changes", &[Text, Json], |o, v| set(&mut o.stream_changes, v.boolean())),
    spec("include-transaction", &[Json, Wal2json], |o, v| {
        set(&mut o.include_transaction, v.boolean())
    }),
    spec("numeric-data-types-as-string", &[Json, Wal2json], |o, v| {
        set(&mut o.numbers_as_strings, v.boolean())
    }),
    spec("include-relations", &[Json], |o, v| set(&mut o.include_relations, v.boolean())),
    spec("include-authors", &[Json], |o, v| set(&mut o.include_authors, v.boolean())),
    spec("include-schema-changes", &[Json], |o, v| set(&mut o.include_schema_changes, v.boolean())),
    spec("heartbeat", &[Json], |o, v| set(&mut o.heartbeat, v.duration())),
    spec("message-size", OWN, |o, v| set(&mut o.message_size, v.size())),
    spec("changed-columns", &[Json], |o, v| set(&mut o.filter.changed_columns, v.boolean())),
    spec("whole-rows", EVERY, |o, v| set(&mut o.filter.whole_rows, v.boolean())),
    spec("max-value-size", &[Json], |o, v| set(&mut o.filter.max_value_size, v.size())),
];

pub const GATE: &[Spec] = &[
    spec("delay", EVERY, |o, v| set(&mut o.gate.delay, v.duration())),
    spec("delay-until", EVERY, |o, v| set(&mut o.gate.until, v.moment_or_duration())),
    spec("hold-after", EVERY, |o, v| set(&mut o.gate.hold_after, v.moment())),
    spec("hold-deletes", EVERY, |o, v| set(&mut o.gate.limits.deletes, row_limit(v))),
    spec("hold-updates", EVERY, |o, v| set(&mut o.gate.limits.updates, row_limit(v))),
    spec("hold-truncates", EVERY, |o, v| set(&mut o.gate.limits.truncates, v.boolean())),
    spec("hold-drops", EVERY, |o, v| set(&mut o.gate.limits.drops, v.boolean())),
    spec("hold-where", EVERY, |o, v| set(&mut o.gate.limits.conditions, expressions::holds(v))),
    spec("hold-window", EVERY, |o, v| set(&mut o.gate.limits.window, v.duration())),
    spec("keep", EVERY, |o, v| set(&mut o.keep, v.duration())),
];

const FILTERS: &[Spec] = &[
    spec("only-local", EVERY, |o, v| set(&mut o.filter.origins.only_local, v.boolean())),
    spec("origins", EVERY, |o, v| set(&mut o.filter.origins.include, origins(v))),
    spec("exclude-origins", EVERY, |o, v| set(&mut o.filter.origins.exclude, origins(v))),
    spec("nodes", EVERY, |o, v| set(&mut o.filter.nodes.include, nodes(v))),
    spec("exclude-nodes", EVERY, |o, v| set(&mut o.filter.nodes.exclude, nodes(v))),
    spec("relay-to", &[Pgoutput], |o, v| set(&mut o.filter.nodes.relay_to, node(v))),
    spec("tables", OWN, |o, v| set(&mut o.filter.tables.include, tables(v))),
    spec("exclude-tables", OWN, |o, v| set(&mut o.filter.tables.exclude, tables(v))),
    spec("columns", OWN, |o, v| set(&mut o.filter.tables.include_columns, columns(v))),
    spec("exclude-columns", OWN, |o, v| set(&mut o.filter.tables.exclude_columns, columns(v))),
    spec("where", OWN, |o, v| set(&mut o.filter.tables.conditions, expressions::conditions(v))),
    spec("replace", OWN, |o, v| {
        set(&mut o.filter.tables.replacements, expressions::replacements(v))
    }),
    spec("hold-copies", OWN, |o, v| set(&mut o.filter.tables.holds_copies, v.boolean())),
    spec("shard", OWN, |o, v| set(&mut o.filter.shard, shard(v))),
    spec("partition-root", OWN, |o, v| set(&mut o.filter.tables.partition_root, v.boolean())),
    spec("actions", OWN, |o, v| set(&mut o.filter.actions, actions(v))),
    spec("add-msg-prefixes", OWN, |o, v| append(&mut o.filter.include_prefixes, v, prefixes)),
    spec("filter-msg-prefixes", OWN, |o, v| append(&mut o.filter.exclude_prefixes, v, prefixes)),
    spec("skip-empty-xacts", OWN, |o, v| set(&mut o.skip_empty_xacts, v.boolean())),
];

pub const ACTIONS: &[(&str, Action)] = &[
    ("insert", Action::Insert),
    ("update", Action::Update),
    ("delete", Action::Delete),
    ("truncate", Action::Truncate),
];

/// pgoutput judges these itself; walgate only brings them into the spelling that it takes.
const PGOUTPUT: &[Spec] = &[
    spec("proto_version", &[Pgoutput], |o, v| pass_on(o, v, v.count("a protocol version")?)),
    spec("publication_names", &[Pgoutput], |o, v| pass_on(o, v, v.text("a list of publications")?)),
    spec("binary", &[Pgoutput], |o, v| pass_on(o, v, v.boolean()?)),
    spec("messages", &[Pgoutput], |o, v| pass_on(o, v, v.boolean()?)),
    spec("two_phase", &[Pgoutput], |o, v| pass_on(o, v, v.boolean()?)),
    spec("streaming", &[Pgoutput], |o, v| match v.keyword(&[("parallel", "parallel")]) {
        Ok(parallel) => pass_on(o, v, parallel),
        Err(_) => pass_on(o, v, v.boolean().map_err(|_| v.invalid("a boolean, or parallel"))?),
    }),
    spec("origin", &[Pgoutput], |o, v| {
        let origin = v.keyword(&[("any", "any"), ("none", "none")])?;
        o.filter.origins.drops_every_id = origin == "none";
        pass_on(o, v, origin)
    }),
];

fn pass_on(options: &mut Options, input: &Input, value: impl ToString) -> Result<()> {
    options.pgoutput.retain(|&(name, _)| name != input.name);
    options.pgoutput.push((input.name, value.to_string()));
    Ok(())
}

/// As in wal2json, no value means every action and an empty one means none.
fn actions(input: &Input) -> Result<Option<Vec<Action>>> {
    let list = |value: &str| match value.trim_ascii() {
        "" => Ok(vec![]),
        _ => input.keywords(ACTIONS),
    };
    input.value.map(list).transpose()
}

fn row_limit(input: &Input) -> Result<Rc<RowLimit>> {
    let forms = "a number of rows, 0 or more, or counts for tables such as 1000; sessions: off; payments: 0";
    let (mut limit, mut has_bare_count) = (RowLimit::default(), false);
    for Rule { name, value } in input.rules(forms)? {
        let count = match value.eq_ignore_ascii_case("off") {
            true => None,
            false => Some(input.count_in(value, forms)?),
        };
        match name {
            Some(name) => limit
                .tables
                .extend(input.rule_tables(name, forms)?.into_iter().map(|it| (it, count))),
            None if has_bare_count => {
                return Err(input.invalid_because("Two counts have no table.", forms));
            }
            None => (limit.others, has_bare_count) = (count, true),
        }
    }
    Ok(limit.into())
}

fn shard(input: &Input) -> Result<Shard> {
    let forms = "a share from 1 up and the number of shares, such as 2/4";
    let (number, count) = input.text(forms)?.split_once('/').ok_or_else(|| input.invalid(forms))?;
    Shard::new(
        input.count_in(number.trim_ascii(), forms)?,
        input.count_in(count.trim_ascii(), forms)?,
    )
    .ok_or_else(|| input.invalid(forms))
}

fn origins(input: &Input) -> Result<OriginList> {
    let forms = "a comma-separated list of origin names, subscription names and local, \
                 in which * is a wildcard";
    input.list(forms, OriginList::parse)
}

fn nodes(input: &Input) -> Result<NodeList> {
    let forms = "a comma-separated list of node names and local, in which * is a wildcard";
    let list = input.list(forms, NodeList::parse)?;
    // Nothing here knows which nodes exist, so a name that is probably two is refused outright.
    match list.names.iter().find_map(|name| name.foreign.filter(|it| ";|%".contains(*it))) {
        Some(foreign) => Err(input.invalid_because(
            format!("The character \"{foreign}\" has no meaning outside double quotes."),
            forms,
        )),
        None => Ok(list),
    }
}

fn node(input: &Input) -> Result<String> {
    let forms = "the walgate.node of the slot's subscriber";
    let list = input.list(forms, names::free_list)?;
    let name =
        <[_; 1]>::try_from(list).ok().and_then(|[name]| name.plain().map(user_text::from_bytes));
    name.ok_or_else(|| input.invalid(forms))
}

fn tables(input: &Input) -> Result<TableList> {
    let forms =
        "a comma-separated list of [schema.]table, quoted as in SQL, in which * is a wildcard";
    input.list(forms, |text| TableList::parse(text, &|name| input.literals.identifier_length(name)))
}

fn columns(input: &Input) -> Result<ColumnList> {
    let forms = "a comma-separated list of [schema.]table.column, quoted as in SQL, \
                 in which * is a wildcard";
    input
        .list(forms, |text| ColumnList::parse(text, &|name| input.literals.identifier_length(name)))
}

fn prefixes(input: &Input) -> Result<Vec<Vec<u8>>> {
    let forms = "a comma-separated list of message prefixes, with \\ before a comma or \\ in one";
    input.list(forms, names::escaped_list)
}
