//! A row change in version 1: parallel arrays of names, types and values.

use walgate_core::buffer::Buffer;
use walgate_core::model::Action;
use walgate_core::spelling::escape::json_string;

use super::style::{ENTRY, MEMBER, Style};
use crate::format::event::Change;
use crate::format::wal2json::column::{self, Description, Spelling};
use crate::format::wal2json::config::Config;
use crate::format::wal2json::syntax::built;
use crate::pg::catalog::Catalog;
use crate::pg::datum::row::Row;
use crate::pg::datum::table::Table;
use crate::pg::datum::value::Cell;

pub struct Layout {
    style: Style,
    /// `,"schema":…,"table":…`
    name: Vec<u8>,
    columns: Arrays,
    /// `,"pk":{…}`, or nothing.
    primary_key: Vec<u8>,
    old_keys: Arrays,
}

/// The arrays that show one row.
struct Arrays {
    style: Style,
    depth: usize,
    /// For each column of the table, `None` if it is never shown.
    spellings: Vec<Option<Spelling>>,
    shows_nulls: bool,
    /// The arrays before the values: each one's key, and its item for each column.
    constants: Vec<(&'static str, Vec<Option<Vec<u8>>>)>,
    values_key: &'static str,
    /// All up to the first value, for the usual row that leaves no column out.
    usual_head: Vec<u8>,
}

/// An array's key, whether the options include it, and a column's item in it.
type Constant = (&'static str, bool, fn(&Description) -> Option<&Vec<u8>>);

impl Layout {
    #[cold]
    pub fn new(config: &Config, style: Style, table: &Table, catalog: Catalog) -> Self {
        let options = &config.own;
        let mut columns = column::describe_all(config, table, catalog);
        // wal2json leaves this array empty when it writes no types.
        if !options.include_types {
            columns.iter_mut().for_each(|column| column.optional = None);
        }
        let of_row: [Constant; _] = [
            ("columnnames", true, |c| Some(&c.name)),
            ("columntypes", options.include_types, |c| c.ty.as_ref()),
            ("columntypeoids", options.include_type_oids, |c| c.type_oid.as_ref()),
            ("columnpositions", options.include_column_positions, |c| c.position.as_ref()),
            ("columnoptionals", options.include_not_null, |c| c.optional.as_ref()),
            ("columndefaults", options.include_default, |c| c.default.as_ref()),
        ];
        let of_key: [Constant; _] = [
            ("keynames", true, |c| Some(&c.name)),
            ("keytypes", options.include_types, |c| c.ty.as_ref()),
            ("keytypeoids", options.include_type_oids, |c| c.type_oid.as_ref()),
        ];
        let all: Vec<_> = columns.iter().map(Some).collect();
        let mut keys: Vec<_> = all.iter().map(|column| column.filter(|c| c.in_identity)).collect();
        while keys.pop_if(|column| column.is_none()).is_some() {}
        let old_keys = Arrays::new(style, MEMBER + 1, &keys, &of_key, "keyvalues");
        Self {
            style,
            name: built(|out| {
                if options.include_schemas {
                    style.next_key(out, MEMBER, "schema");
                    json_string(out, &table.name.schema);
                }
                style.next_key(out, MEMBER, "table");
                json_string(out, &table.name.table);
            }),
            columns: Arrays::new(style, MEMBER, &all, &of_row, "columnvalues"),
            primary_key: match config.shows_primary_key(table, catalog) {
                true => built(|out| write_primary_key(out, style, &columns)),
                false => vec![],
            },
            old_keys: Arrays { shows_nulls: false, ..old_keys },
        }
    }

    /// Writes the change's object.
    pub fn write(&self, out: &mut Buffer, change: &Change) {
        let style = self.style;
        out.push(b'{');
        style.first_key(out, MEMBER, "kind");
        out.extend(match change.action {
            Action::Insert => b"\"insert\"",
            Action::Update => b"\"update\"",
            _ => b"\"delete\"",
        });
        out.extend(&self.name);
        if let Some(new) = &change.new {
            out.push(b',');
            self.columns.write(out, new);
        }
        out.extend(&self.primary_key);
        // The WAL has no old row when an update leaves the identity as it was.
        if change.action != Action::Insert
            && let Some(identified) = change.old.as_ref().or(change.new.as_ref())
        {
            style.next_key(out, MEMBER, "oldkeys");
            out.push(b'{');
            self.old_keys.write(out, identified);
            style.close(out, MEMBER, b'}');
        }
        style.close(out, ENTRY, b'}');
    }
}

fn write_primary_key(out: &mut Buffer, style: Style, columns: &[Description]) {
    let key = columns.iter().filter(|column| column.in_primary_key);
    style.next_key(out, MEMBER, "pk");
    out.push(b'{');
    style.first_key(out, MEMBER + 1, "pknames");
    out.push(b'[');
    style.items(out, key.clone().map(|column| &column.name[..]), Buffer::extend);
    style.next_key(out, MEMBER + 1, "pktypes");
    out.push(b'[');
    style.items(out, key.filter_map(|column| column.ty.as_deref()), Buffer::extend);
    style.close(out, MEMBER, b'}');
}

impl Arrays {
    fn new(
        style: Style,
        depth: usize,
        columns: &[Option<&Description>],
        constants: &[Constant],
        values_key: &'static str,
    ) -> Self {
        let included = constants.iter().filter(|&&(_, is_included, _)| is_included);
        let constants = included.map(|&(key, _, item)| {
            (key, columns.iter().map(|column| column.and_then(item).cloned()).collect())
        });
        let mut arrays = Self {
            style,
            depth,
            spellings: columns.iter().map(|column| column.map(|c| c.spelling)).collect(),
            shows_nulls: true,
            constants: constants.collect(),
            values_key,
            usual_head: vec![],
        };
        arrays.usual_head = built(|out| arrays.write_head(out, || std::iter::repeat(true)));
        arrays
    }

    /// `shown` tells for each column whether this row shows it.
    fn write_head<I: Iterator<Item = bool>>(&self, out: &mut Buffer, shown: impl Fn() -> I) {
        for (key, items) in &self.constants {
            self.style.first_key(out, self.depth, key);
            out.push(b'[');
            let items = items.iter().zip(shown());
            let items = items.filter_map(|(item, is_shown)| item.as_deref().filter(|_| is_shown));
            self.style.items(out, items, Buffer::extend);
            out.push(b',');
        }
        self.style.first_key(out, self.depth, self.values_key);
        out.push(b'[');
    }

    fn write(&self, out: &mut Buffer, row: &Row) {
        let is_shown = |cell: Cell| match cell {
            Cell::Present(_) => true,
            Cell::Null => self.shows_nulls,
            Cell::Unchanged | Cell::Omitted => false,
        };
        let cells = || {
            let columns = self.spellings.iter().zip(row.cells());
            columns.filter_map(|(spelling, (_, cell))| Some(((*spelling)?, cell)))
        };
        if cells().all(|(_, cell)| is_shown(cell)) {
            out.extend(&self.usual_head);
        } else {
            self.write_head(out, || row.cells().map(|(_, cell)| is_shown(cell)));
        }
        let shown = cells().filter(|&(_, cell)| is_shown(cell));
        self.style.items(out, shown, |out, (spelling, cell)| spelling.write(out, cell));
    }
}
