//! Which object a row of the catalog belongs to, which others it refers to, and what those are called.

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::Oid;
use walgate_core::user_text::quoted_bytes;

use crate::past::CatalogWrites;
use crate::pg::catalog::Catalog;
use crate::pg::system_catalog::{Address, Row, SystemCatalogs};
use crate::pg::xlog::object_rows::{CLASSES, TYPES};

/// The columns that name the relation of which a row is a part.
const RELATION_COLUMNS: [&str; 8] =
    ["adrelid", "conrelid", "tgrelid", "ev_class", "polrelid", "prrelid", "stxrelid", "typrelid"];

pub fn relation(oid: Oid) -> Address {
    Address { class: CLASSES, oid, column: 0 }
}

pub fn column(oid: Oid, number: u32) -> Address {
    Address { class: CLASSES, oid, column: (number as i16).max(0) }
}

pub fn ty(oid: Oid) -> Address {
    Address { class: TYPES, oid, column: 0 }
}

/// Whether the row is an object or a column, and does not only say more about one.
pub fn is_own_row(row: &Row) -> bool {
    row.of.columns[0] == "oid" || (row.is_in("pg_attribute") && row.number("attnum") as i32 > 0)
}

/// The object that the row is, or says something about.
pub fn address(row: &Row) -> Address {
    let any = |class, oid, number| Address {
        class: row.number(class),
        ..column(row.number(oid), row.number(number))
    };
    match row.of.name.as_str() {
        _ if row.of.columns[0] == "oid" => {
            Address { class: row.of.oid, oid: row.number_at(0), column: 0 }
        }
        "pg_depend" | "pg_shdepend" => any("classid", "objid", "objsubid"),
        "pg_attribute" => column(row.number_at(0), row.number("attnum")),
        "pg_statistic" => column(row.number_at(0), row.number("staattnum")),
        "pg_subscription_rel" => relation(row.number("srrelid")),
        _ if row.of.columns[0] == "objoid" => any("classoid", "objoid", "objsubid"),
        _ => {
            let first = row.of.references.iter().find(|it| it.position == 0);
            Address { class: first.map_or(0, |it| it.catalog), oid: row.number_at(0), column: 0 }
        }
    }
}

/// The objects and columns that must exist for as long as the row does. What an expression refers to is
/// in `pg_depend`.
pub fn references(row: &Row) -> Vec<Address> {
    if row.flag("attisdropped") {
        return vec![relation(row.number_at(0))];
    }
    let mut found = vec![];
    for reference in &row.of.references {
        let (class, oid) = (reference.catalog, row.number_at(reference.position));
        match (reference.attributes, reference.is_array) {
            (None, false) => found.push(Address { class, oid, column: 0 }),
            (None, true) => {
                let oids = row.numbers_at(reference.position, size_of::<Oid>());
                found.extend(oids.map(|oid| Address { class, oid, column: 0 }));
            }
            (Some(at), false) => found.push(column(oid, row.number_at(at))),
            (Some(at), true) => {
                found.extend(row.numbers_at(at, size_of::<i16>()).map(|it| column(oid, it)))
            }
        }
    }
    if !is_own_row(row) {
        found.push(address(row));
    }
    let referenced = column(row.number("refobjid"), row.number("refobjsubid"));
    found.push(Address { class: row.number("refclassid"), ..referenced });
    found.retain(|it| it.oid != 0);
    found
}

/// What the writes show of the objects that they are about.
pub struct Objects<'w> {
    catalog: Catalog<'w>,
    catalogs: &'w SystemCatalogs,
    /// An object that is a part of another, such as an index, with that.
    wholes: FxHashMap<Address, Address>,
    /// Each TOAST table, with its table.
    toasts: FxHashMap<Oid, Oid>,
    /// The last version of each object's own row in which it had its name.
    rows: FxHashMap<Address, &'w Row>,
}

impl<'w> Objects<'w> {
    pub fn new(catalog: Catalog<'w>, writes: &'w CatalogWrites) -> Self {
        let mut objects = Self {
            catalog,
            catalogs: &writes.catalogs,
            wholes: Default::default(),
            toasts: Default::default(),
            rows: Default::default(),
        };
        for row in writes.chains.iter().flatten().flat_map(|it| [&it.old, &it.new]).flatten() {
            let own = address(row);
            if is_own_row(row) && !row.flag("attisdropped") {
                objects.rows.insert(own, row);
            }
            // A rewrite lends the table's TOAST table to its transient copy.
            if row.flag("reltoastrelid") && !row.flag("relrewrite") {
                objects.toasts.insert(row.number("reltoastrelid"), own.oid);
            }
            objects.wholes.extend(whole_of(row).map(|whole| (own, whole)));
        }
        objects
    }

    /// The table of an index, and otherwise the relation itself.
    fn heap(&self, oid: Oid) -> Oid {
        match self.wholes.get(&relation(oid)) {
            Some(table) => table.oid,
            None => self.catalog.table_of_index(oid).unwrap_or(oid),
        }
    }

    /// The object that this is a part of, or else this itself.
    pub fn whole(&self, object: Address) -> Address {
        if object.class == CLASSES {
            let heap = self.heap(object.oid);
            return relation(self.toasts.get(&heap).copied().unwrap_or(heap));
        }
        match self.wholes.get(&object) {
            Some(&whole) => self.whole(whole),
            None => object,
        }
    }

    /// The TOAST table that this is, or is a part of.
    pub fn toast(&self, object: Address) -> Option<Oid> {
        let heap = (object.class == CLASSES).then(|| self.heap(object.oid))?;
        self.toasts.contains_key(&heap).then_some(heap)
    }

    pub fn row(&self, object: Address) -> Option<&'w Row> {
        self.rows.get(&object).copied()
    }

    /// The `relkind` of a relation that exists, or that the writes are about.
    pub fn kind(&self, oid: Oid) -> u8 {
        let past = self.row(relation(oid)).map(|it| it.letter("relkind"));
        past.or_else(|| Some(self.catalog.class(oid)?.kind)).unwrap_or(0)
    }

    pub fn is_logged(&self, oid: Oid) -> bool {
        let past = self.row(relation(oid)).map(|it| it.letter("relpersistence") == b'p');
        past.unwrap_or_else(|| self.catalog.class(oid).is_some_and(|it| it.is_logged()))
    }

    /// An object's or a column's own row, as the catalog has it now.
    pub fn present(&self, object: Address) -> Result<Option<Row>> {
        let of = match object.class {
            CLASSES if object.column > 0 => Some(self.catalogs.named("pg_attribute")?),
            class => self.catalogs.get(class),
        };
        let Some(of) = of else { return Ok(None) };
        let mut found = self.catalog.rows_by_numbers(of, &[object.oid, object.column as u32])?;
        Ok(found.pop().map(|(_, row)| row))
    }

    /// For a message, such as `index "t_pkey" of table "t"`.
    pub fn describe(&self, object: Address) -> String {
        let kind = match object.class {
            CLASSES if object.column > 0 => "column".into(),
            CLASSES => kind_of_relation(self.kind(object.oid)).into(),
            class => {
                self.catalogs.get(class).map_or("object".into(), |it| kind_of_catalog(&it.name))
            }
        };
        let own = match self.row(object).cloned().or_else(|| self.present(object).ok()?) {
            Some(row) => name_of(&row)
                .map_or(format!("a {kind}"), |it| format!("{kind} {}", quoted_bytes(it))),
            None => format!("{kind} {}", object.oid),
        };
        let whole = self.whole(object);
        if whole == object { own } else { format!("{own} of {}", self.describe(whole)) }
    }
}

fn whole_of(row: &Row) -> Option<Address> {
    let first = |columns: &[&str]| columns.iter().map(|it| row.number(it)).find(|&oid| oid != 0);
    match row.of.name.as_str() {
        "pg_index" => Some(relation(row.number("indrelid"))),
        "pg_type" if row.flag("typelem") && row.letter("typcategory") == b'A' => {
            first(&["typelem"]).map(ty)
        }
        _ if row.of.columns[0] != "oid" => None,
        _ => first(&RELATION_COLUMNS).map(relation).or(first(&["contypid", "enumtypid"]).map(ty)),
    }
}

pub fn name_of(row: &Row) -> Option<&[u8]> {
    let is_name = |column: &&String| column.ends_with("name") || *column == "enumlabel";
    row.of.columns.iter().find(is_name).map(|column| row.name(column))
}

pub fn namespace_of(row: &Row) -> Option<Oid> {
    let position = row.of.columns.iter().position(|it| it.ends_with("namespace"));
    position.map(|it| row.number_at(it))
}

fn kind_of_relation(kind: u8) -> &'static str {
    match kind {
        b'r' | b'p' | b'f' => "table",
        b'i' | b'I' => "index",
        b'S' => "sequence",
        b'v' => "view",
        b'm' => "materialized view",
        b'c' => "type",
        b't' => "TOAST table",
        _ => "relation",
    }
}

fn kind_of_catalog(name: &str) -> String {
    match name.trim_start_matches("pg_") {
        "attrdef" => "default".into(),
        "authid" => "role".into(),
        "enum" => "label".into(),
        "namespace" => "schema".into(),
        "proc" => "function".into(),
        "rewrite" => "rule".into(),
        "statistic_ext" => "statistics object".into(),
        other => other.replace('_', " "),
    }
}
