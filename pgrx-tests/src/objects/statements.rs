//! The statements that accidents, and the time after them, are made of.
//!
//! In a template, `{table}` is a logged table, `{column}` one of its columns, and `{n}` a new number.

use super::targets::{Column, Targets};
use crate::{Rng, major};

/// The statement that an accident is built around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Drops an object of a type that `pg_identify_object` knows by this name.
    Drop(&'static str),
    DropColumn,
    /// Converts a column of this type by a rewrite, with this clause.
    Convert(&'static str, &'static str),
    /// Any other statement after which the transaction's DDL is taken back.
    Other(&'static str),
    /// A `TRUNCATE` with these options. On its own, it leaves the transaction's DDL in place.
    Truncate(&'static str),
    DropIndexConcurrently,
    /// Drops everything, and creates it again.
    Reset,
}

const OBJECT_TYPES: &[&str] = &[
    "access method",
    "aggregate",
    "cast",
    "collation",
    "conversion",
    "default value",
    "domain constraint",
    "event trigger",
    "extension",
    "foreign table",
    "foreign-data wrapper",
    "function",
    "index",
    "language",
    "materialized view",
    "operator",
    "operator class",
    "operator family",
    "policy",
    "procedure",
    "publication",
    "publication relation",
    "rule",
    "schema",
    "sequence",
    "server",
    "statistics object",
    "table",
    "table constraint",
    "text search configuration",
    "text search dictionary",
    "text search parser",
    "text search template",
    "transform",
    "trigger",
    "type",
    "user mapping",
    "view",
];

const OTHER_LOSSES: &[Loss] = &[
    Loss::DropColumn,
    Loss::Convert("numeric", "TYPE int USING {column}"),
    Loss::Convert("numeric", "TYPE numeric(8, 1)"),
    Loss::Convert("text", "TYPE varchar(5) USING left({column}, 5)"),
    Loss::Convert("integer", "TYPE bigint"),
    Loss::Convert("timestamp with time zone", "TYPE date"),
    Loss::Other("DROP OWNED BY app CASCADE"),
    Loss::Other("DROP OWNED BY clerk CASCADE"),
    Loss::Other("DROP SCHEMA public CASCADE"),
    Loss::Other("DROP TABLE scratch"),
    Loss::Other("ALTER TABLE purchase ALTER id DROP IDENTITY"),
    Loss::Other(
        "ALTER TABLE store.document DROP body CASCADE; ALTER TABLE store.document ADD body int",
    ),
    Loss::Other("ALTER TABLE event DETACH PARTITION event_mid; DROP TABLE event_mid"),
    Loss::Other(
        "CREATE TABLE copy_{n} AS SELECT id, note FROM keyless; DROP TABLE keyless;
         ALTER TABLE copy_{n} RENAME TO keyless",
    ),
    Loss::Truncate(""),
    Loss::Truncate("CASCADE"),
    Loss::Truncate("RESTART IDENTITY CASCADE"),
    Loss::DropIndexConcurrently,
    Loss::Reset,
];

/// Tables, columns and rows have the most ways to go wrong, so these are drawn more often.
pub(super) const COMMON_LOSSES: &[Loss] = &[
    Loss::Drop("table"),
    Loss::Drop("table"),
    Loss::Drop("table constraint"),
    Loss::Drop("index"),
    Loss::Drop("type"),
    Loss::DropColumn,
    Loss::DropColumn,
    Loss::Convert("numeric", "TYPE int USING {column}"),
    Loss::Convert("text", "TYPE varchar(5) USING left({column}, 5)"),
    Loss::Truncate("CASCADE"),
    Loss::Truncate("RESTART IDENTITY CASCADE"),
];

pub(super) const DROP_EVERYTHING: &[&str] = &[
    "DROP SCHEMA public CASCADE",
    "DROP OWNED BY app CASCADE; DROP ACCESS METHOD second_heap",
    "CREATE SCHEMA public",
];

/// An accident writes only rows whose id is a multiple of 4, and later writes leave those alone.
pub(super) const ACCIDENTAL_WRITES: &[&str] = &[
    "INSERT INTO {table} (id, note) OVERRIDING SYSTEM VALUE VALUES (-4 * {n}, 'accident')",
    "UPDATE {table} SET note = 'accident' WHERE id % 4 = 0",
    "UPDATE {table} SET {column} = DEFAULT WHERE id % 4 = 0 AND id > 8 AND '{column}' !~ 'id|customer|event'",
    "DELETE FROM {table} WHERE id % 8 = 0",
    "DELETE FROM {table} WHERE id = 12",
];

/// DDL that is taken back with a loss.
pub(super) const ACCOMPANYING_DDL: &[&str] = &[
    "CREATE TABLE made_{n} (id serial PRIMARY KEY, note text); INSERT INTO made_{n} (note) VALUES ('accident')",
    "CREATE TABLE made_{n} (id int, note text) INHERITS (animal)",
    "CREATE INDEX made_{n} ON {table} (note, id)",
    "CREATE VIEW made_{n} AS SELECT 1 AS one",
    "CREATE TYPE made_{n} AS ENUM ('one')",
    "CREATE OR REPLACE FUNCTION store.answer() RETURNS int RETURN {n}",
    "CREATE OR REPLACE VIEW store.big_spender AS SELECT * FROM spending WHERE items > {n}",
    "CREATE TRIGGER made_{n} BEFORE DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION pass_row()",
    "ALTER TABLE {table} ADD added_{n} text",
    "ALTER TABLE {table} ADD added_{n} int NOT NULL DEFAULT 5",
    "ALTER TABLE {table} ADD added_{n} float8 DEFAULT random()",
    "ALTER TABLE {table} ADD CONSTRAINT made_{n} CHECK (id < 10000)",
    "ALTER TABLE {table} RENAME TO renamed_{n}",
    "ALTER TABLE {table} RENAME {column} TO renamed_{n}",
    "ALTER TABLE {table} SET SCHEMA store",
    "ALTER TABLE {table} OWNER TO clerk",
    "ALTER TABLE {table} ALTER {column} SET NOT NULL",
    "ALTER TABLE {table} ALTER {column} DROP NOT NULL",
    "ALTER TABLE {table} ALTER {column} SET STATISTICS 7",
    "ALTER TABLE {table} ALTER note SET DEFAULT 'unknown'",
    "ALTER TABLE {table} ALTER note TYPE varchar",
    "ALTER TABLE {table} SET (fillfactor = 50)",
    "ALTER TABLE {table} REPLICA IDENTITY FULL, ENABLE ROW LEVEL SECURITY, DISABLE TRIGGER USER",
    "ALTER TABLE bird NO INHERIT animal",
    "ALTER TABLE event DETACH PARTITION event_rest",
    "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'",
    "ALTER SCHEMA store RENAME TO renamed_{n}",
    "ALTER SEQUENCE ticket INCREMENT 5",
    "ALTER PUBLICATION some_tables ADD TABLE customer",
    "GRANT ALL ON {table} TO clerk",
    "REVOKE ALL ON customer FROM clerk",
    "COMMENT ON TABLE {table} IS 'accident'",
    "ANALYZE {table}",
    "REINDEX TABLE {table}",
];

/// DDL that a rescue need not be able to take back.
pub(super) const REFUSABLE_DDL: &[&str] = &[
    "ALTER TYPE mood ADD VALUE 'made_{n}'",
    "ALTER TYPE store.place DROP ATTRIBUTE shelf",
    "ALTER TABLE typed SET UNLOGGED",
    "ALTER TABLE scratch SET LOGGED",
    "ALTER TABLE purchase ALTER doubled DROP EXPRESSION",
    "TRUNCATE scratch",
];

/// DDL after an accident that may be in its rescue's way. None of it changes what a write does.
pub(super) const LATER_DDL: &[&str] = &[
    "CREATE TABLE {table} (other int)",
    "CREATE INDEX later_{n} ON {table} (note)",
    "CREATE VIEW later_{n} AS SELECT {column} FROM {table}",
    "CREATE FUNCTION twice(n int) RETURNS int RETURN 0",
    "CREATE SCHEMA store",
    "ALTER TABLE {table} ADD later_{n} int",
    "ALTER TABLE {table} SET (autovacuum_enabled = off)",
    "ALTER TABLE {table} ALTER {column} SET STATISTICS 9",
    "GRANT INSERT ON {table} TO clerk",
    "COMMENT ON TABLE {table} IS 'later'",
    "COMMENT ON COLUMN {table}.{column} IS 'later'",
];

/// DDL after an accident that has nothing to do with it.
pub(super) const UNRELATED_DDL: &[&str] = &[
    "CREATE TABLE aside.later_{n} AS SELECT {n} AS n",
    "CREATE TABLE aside.later_{n} AS SELECT {n} AS n; DROP TABLE aside.later_{n}",
    "CREATE TEMPORARY TABLE later_{n} (note text) ON COMMIT DROP",
    "CREATE FUNCTION aside.later_{n}() RETURNS int RETURN {n}",
];

pub(super) const UPKEEP: &[&str] = &[
    "CHECKPOINT",
    "ANALYZE {table}",
    "VACUUM {table}",
    "VACUUM ANALYZE",
    "VACUUM FULL pg_class, pg_attribute, pg_type",
    "VACUUM FULL pg_depend, pg_shdepend, pg_proc, pg_rewrite, pg_constraint, pg_index",
    "REINDEX TABLE {table}",
];

/// Every loss that this major has.
pub fn losses() -> Vec<Loss> {
    let newer = (major() >= 15).then_some(Loss::Drop("publication namespace"));
    let drops = OBJECT_TYPES.iter().copied().map(Loss::Drop);
    drops.chain(newer).chain(OTHER_LOSSES.iter().copied()).collect()
}

/// Makes statements. The server may still reject them.
pub(super) struct Draw {
    pub rng: Rng,
    pub targets: Targets,
    pub counter: u32,
    /// The table that most statements go to, so that they meet each other.
    pub focus: String,
}

impl Draw {
    pub fn next_number(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    pub fn move_focus(&mut self) {
        self.focus = self.targets.logged_table(&mut self.rng).into();
    }

    pub fn one_of(&mut self, templates: &[&str]) -> String {
        let template = self.rng.choice(templates).unwrap();
        self.fill(template)
    }

    pub fn fill(&mut self, template: &str) -> String {
        let number = self.next_number().to_string();
        let other = self.targets.logged_table(&mut self.rng);
        let table = if self.rng.u32(..3) == 0 { other } else { &self.focus };
        let column = self.targets.column(&mut self.rng, |column| column.table == table);
        template
            .replace("{table}", table)
            .replace("{column}", column.map_or("note", |column| &column.name))
            .replace("{n}", &number)
    }

    pub fn loss(&mut self, loss: Loss) -> String {
        match loss {
            Loss::Drop(object_type) => drop_object(object_type, self.object(object_type)),
            Loss::DropColumn => self.alter_column("DROP {column} CASCADE", |_| true),
            // A later write of a converted column would be a conflict, and those go to note.
            Loss::Convert(from, clause) => self
                .alter_column(&format!("ALTER {{column}} {clause}"), |column| {
                    column.type_name == from && column.name != "note" && !column.is_virtual
                }),
            Loss::Other(template) => self.fill(template),
            // With only the empty table, there would be nothing to undo.
            Loss::Truncate(options) => self
                .fill(&format!("TRUNCATE {{table}} {options}"))
                .replace("store.unused", "store.unused, typed"),
            Loss::DropIndexConcurrently => {
                format!("DROP INDEX CONCURRENTLY {}", self.object("index"))
            }
            Loss::Reset => DROP_EVERYTHING.join("; "),
        }
    }

    fn object(&mut self, object_type: &str) -> &str {
        let object = self.targets.object(&mut self.rng, object_type);
        object.unwrap_or_else(|| panic!("the schema has no {object_type}"))
    }

    fn alter_column(&mut self, action: &str, fits: impl Fn(&Column) -> bool) -> String {
        let fits = |column: &Column| fits(column) && !column.is_unlogged;
        let in_focus = self.targets.column(&mut self.rng, |it| fits(it) && it.table == self.focus);
        let column = in_focus.or_else(|| self.targets.column(&mut self.rng, fits)).unwrap();
        self.focus = column.table.clone();
        format!("ALTER TABLE {} {}", column.table, action.replace("{column}", &column.name))
    }
}

fn drop_object(object_type: &str, identity: &str) -> String {
    let split = |word| identity.split_once(word).unwrap();
    match object_type {
        "default value" => {
            let (table, column) = identity["for ".len()..].rsplit_once('.').unwrap();
            format!("ALTER TABLE {table} ALTER {column} DROP DEFAULT")
        }
        "domain constraint" | "table constraint" => {
            let (name, owner) = split(" on ");
            let owner_type = object_type.trim_end_matches(" constraint");
            format!("ALTER {owner_type} {owner} DROP CONSTRAINT {name} CASCADE")
        }
        "publication relation" | "publication namespace" => {
            let (member, publication) = split(" in publication ");
            let what = if object_type.ends_with("relation") { "TABLE" } else { "TABLES IN SCHEMA" };
            format!("ALTER PUBLICATION {publication} DROP {what} {member}")
        }
        "transform" => {
            format!("DROP TRANSFORM {}", identity.replace(" on language ", " language "))
        }
        "user mapping" => format!("DROP USER MAPPING FOR {}", identity.replace(" on ", " ")),
        "statistics object" => format!("DROP STATISTICS {identity}"),
        _ => format!("DROP {} {identity} CASCADE", object_type.replace('-', " ").to_uppercase()),
    }
}
