//! The changes to the catalog that are known to be safe to take back. Any other is refused by name.

use super::objects;
use super::reversal::{Entry, Reversal, changed_columns};
use crate::pg::system_catalog::Row;

/// No stored value depends on these rows, so any of their columns can be put back.
const ANY: Option<&[&str]> = None;

/// Each catalog whose rows can be restored and removed, with the columns that can be altered back.
const CATALOGS: &[(&str, Option<&[&str]>)] = &[
    ("pg_aggregate", ANY),
    ("pg_am", Some(&[])),
    ("pg_amop", Some(&[])),
    ("pg_amproc", Some(&[])),
    ("pg_attrdef", Some(&[])),
    ("pg_attribute", ANY),
    ("pg_cast", Some(&[])),
    (
        "pg_class",
        Some(&[
            "relname",
            "relnamespace",
            "relowner",
            "relacl",
            "reloptions",
            "relrowsecurity",
            "relforcerowsecurity",
            "relreplident",
            "relispartition",
            "relpartbound",
            "reltablespace",
        ]),
    ),
    ("pg_collation", Some(&["collname", "collnamespace", "collowner"])),
    (
        "pg_constraint",
        Some(&[
            "conname",
            "connamespace",
            "condeferrable",
            "condeferred",
            "convalidated",
            "conislocal",
            "coninhcount",
            "conparentid",
        ]),
    ),
    ("pg_conversion", ANY),
    ("pg_default_acl", ANY),
    ("pg_depend", ANY),
    ("pg_description", ANY),
    ("pg_enum", Some(&["enumlabel"])),
    ("pg_event_trigger", ANY),
    ("pg_extension", ANY),
    ("pg_foreign_data_wrapper", ANY),
    ("pg_foreign_server", ANY),
    ("pg_foreign_table", ANY),
    (
        "pg_index",
        Some(&[
            "indisprimary",
            "indisclustered",
            "indisreplident",
            "indisvalid",
            "indisready",
            "indislive",
        ]),
    ),
    ("pg_inherits", Some(&[])),
    ("pg_init_privs", ANY),
    ("pg_language", ANY),
    ("pg_namespace", ANY),
    ("pg_opclass", Some(&["opcname", "opcnamespace", "opcowner"])),
    (
        "pg_operator",
        Some(&["oprname", "oprnamespace", "oprowner", "oprcom", "oprnegate", "oprrest", "oprjoin"]),
    ),
    ("pg_opfamily", Some(&["opfname", "opfnamespace", "opfowner"])),
    ("pg_partitioned_table", Some(&["partdefid"])),
    ("pg_policy", ANY),
    (
        "pg_proc",
        Some(&[
            "proname",
            "pronamespace",
            "proowner",
            "proacl",
            "prolang",
            "procost",
            "prorows",
            "prosupport",
            "prosecdef",
            "proleakproof",
            "proisstrict",
            "provolatile",
            "proparallel",
            "prosrc",
            "probin",
            "prosqlbody",
            "proconfig",
            "proargdefaults",
        ]),
    ),
    ("pg_publication", ANY),
    ("pg_publication_namespace", ANY),
    ("pg_publication_rel", ANY),
    ("pg_range", Some(&[])),
    ("pg_rewrite", ANY),
    ("pg_seclabel", ANY),
    ("pg_sequence", ANY),
    ("pg_shdepend", ANY),
    ("pg_statistic_ext", ANY),
    ("pg_subscription_rel", Some(&[])),
    ("pg_transform", ANY),
    ("pg_trigger", ANY),
    ("pg_ts_config", ANY),
    ("pg_ts_config_map", ANY),
    ("pg_ts_dict", ANY),
    ("pg_ts_parser", ANY),
    ("pg_ts_template", ANY),
    (
        "pg_type",
        Some(&["typname", "typnamespace", "typowner", "typacl", "typdefault", "typdefaultbin"]),
    ),
    ("pg_user_mapping", ANY),
];

/// What the transactions did that cannot be taken back, to follow "it".
pub fn first_refusal(reversal: &Reversal) -> Option<String> {
    reversal.changed().find_map(|entry| {
        let what = || reversal.objects.describe(entry.address);
        let catalog = &entry.last.of.name;
        let Some((_, columns)) = CATALOGS.iter().find(|(name, _)| name == catalog) else {
            return Some(format!("changed {}, in {catalog}", what()));
        };
        let is_refused = |column: &&str| columns.is_some_and(|it| !it.contains(column));
        match entry.altered().and_then(|it| changed_columns(entry.last, it).find(is_refused)) {
            Some("relpersistence") => Some(format!("made {} logged or unlogged", what())),
            Some(column) => Some(format!("changed {catalog}.{column} of {}", what())),
            None => special_case(reversal, entry).map(|verb| format!("{verb} {}", what())),
        }
    })
}

fn special_case(reversal: &Reversal, entry: &Entry) -> Option<&'static str> {
    let (last, target) = (entry.last, entry.target.as_deref());
    let differs = |column| target.is_some_and(|it| it.get(column) != last.get(column));
    match last.of.name.as_str() {
        "pg_attribute" => attribute(reversal, entry, entry.altered()?),
        "pg_class" if differs("reltablespace") && last.flag("relfilenode") => {
            Some("changed the tablespace of")
        }
        // Any table may have the label by now.
        "pg_enum"
            if entry.is_removed() && reversal.outlasts(objects::ty(last.number("enumtypid"))) =>
        {
            Some("added")
        }
        "pg_extension" if last.name("extname").starts_with(b"walgate") => Some("changed"),
        "pg_inherits" if entry.restored()?.flag("inhdetachpending") => {
            Some("finished a concurrent detach of")
        }
        _ => None,
    }
}

fn attribute(reversal: &Reversal, entry: &Entry, target: &Row) -> Option<&'static str> {
    let (last, oid) = (entry.last, entry.address.oid);
    let differs = |column: &&str| target.get(column) != last.get(column);
    let returns = reversal.returns.contains_key(&oid);
    let is_unlogged = || !reversal.objects.is_logged(oid);
    match reversal.objects.kind(oid) {
        // The type's values are in any number of tables, and lose the attribute when they are next formed.
        b'c' if ["attisdropped", "atttypid", "atttypmod"].iter().any(differs) => {
            Some("dropped, added or altered")
        }
        b'r' if !returns && ["attlen", "attbyval", "attalign"].iter().any(differs) => {
            Some("changed the type of")
        }
        b'r' | b'p'
            if target.flag("attgenerated")
                && !last.flag("attgenerated")
                && !last.flag("attisdropped") =>
        {
            Some("dropped the expression of")
        }
        // No record tells which rows have lost the value since.
        b'r' if last.flag("attisdropped") && !target.flag("attisdropped") && is_unlogged() => {
            Some("dropped unlogged")
        }
        b'r' if returns && is_unlogged() => Some("converted unlogged"),
        _ => None,
    }
}
