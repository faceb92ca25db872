//! Types, values, keys and the conditions that choose rows.

use super::draw::Draw;
use super::{Column, LANES, Table};

/// The keys fall into this many ranges, each of which can be a partition.
pub(super) const RANGES: u32 = 6;
pub(super) const RANGE_WIDTH: u32 = 100_000;

const BUILT_IN_TYPES: &[&str] = &[
    "integer",
    "integer",
    "bigint",
    "text",
    "text",
    "character varying(20)",
    "numeric(8,2)",
    "boolean",
    "jsonb",
    "integer[]",
    "timestamp with time zone",
];

impl Draw<'_> {
    pub fn type_name(&mut self) -> String {
        let catalog = self.catalog;
        match self.rng.u32(..12) {
            0 => catalog.enumeration.name.clone(),
            1 => format!("{}[]", catalog.enumeration.name),
            2 => catalog.composite.name.clone(),
            3 => catalog.domain.name.clone(),
            _ => self.one_of(BUILT_IN_TYPES).into(),
        }
    }

    /// A constant of a type, spelled as `format_type` spells it.
    pub fn constant(&mut self, type_name: &str) -> String {
        let catalog = self.catalog;
        let number = self.rng.u32(1..1000);
        let text = match type_name {
            "boolean" => self.rng.bool().to_string(),
            "jsonb" => format!(r#"{{"n": {number}}}"#),
            "integer[]" => format!("{{{number},NULL}}"),
            "timestamp with time zone" => format!("{}-02-03 04:05:06+00", 2000 + number),
            _ if type_name.starts_with("numeric") => format!("{number}.25"),
            _ if type_name.ends_with("[]") => {
                format!("{{{}}}", self.one_of(&catalog.enumeration.labels))
            }
            _ if type_name == catalog.enumeration.name => self.one_of(&catalog.enumeration.labels),
            _ if type_name == catalog.composite.name => {
                let fields = catalog.composite.attributes.iter();
                let fields = fields.map(|field| (number + u32::from(field.number)).to_string());
                format!("({})", Vec::from_iter(fields).join(","))
            }
            _ => number.to_string(),
        };
        format!("'{text}'::{type_name}")
    }

    /// An expression for a column. Some are null, some are compressed, and some are TOASTed.
    pub fn value(&mut self, column: &Column) -> String {
        let seed = self.rng.u32(..1000);
        let large =
            format!("(SELECT string_agg(md5('{seed}' || n), '') FROM generate_series(1, 150) n)");
        match (column.type_name.as_str(), self.rng.u32(..8)) {
            (type_name, 0) if !column.is_not_null => format!("NULL::{type_name}"),
            ("text", 1) => format!("repeat('{seed} ', 2000)"),
            ("text", 2 | 3) => large,
            ("jsonb", 1) => format!("to_jsonb({large})"),
            (type_name, _) => self.constant(type_name),
        }
    }

    /// A new key in an open lane of a range.
    pub fn key(&mut self, range: u32) -> u32 {
        range * RANGE_WIDTH + self.number() * LANES % (RANGE_WIDTH / 2) + self.one_of(self.lanes)
    }

    /// A condition for all the rows that may be written.
    pub fn open_rows(&self, table: &Table) -> String {
        format!("{} % {LANES} = ANY (ARRAY{:?})", table.key().name, self.lanes)
    }

    /// A condition for some of the rows that may be written.
    pub fn some_rows(&mut self, table: &Table) -> String {
        let key = &table.key().name;
        let modulus = self.rng.u32(1..=2) + self.lanes.len() as u32 / 2;
        let remainder = self.rng.u32(..modulus);
        let rows =
            format!("{} AND {key} / {LANES} % {modulus} = {remainder}", self.open_rows(table));
        if !self.one_in(3) {
            return rows;
        }
        // This can take one row of several that are equal.
        let name = &table.name;
        format!(
            "(tableoid, ctid) = (SELECT tableoid, ctid FROM {name} WHERE {rows} ORDER BY {key} DESC LIMIT 1)"
        )
    }
}
