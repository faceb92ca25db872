//! Tables, and statements that change them and succeed whatever the tables hold.

use walgate_tests::{Rng, Session, identifier, literal};

use super::{NAMES, Type, Types, one_in, pick};

const SCHEMAS: [&str; 2] = ["public", "Odd \"schema\".1"];
/// Rows are addressed in this many groups, by their `id`.
const GROUPS: u32 = 5;

/// How a table's rows are identified in the WAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    PrimaryKey,
    /// `REPLICA IDENTITY USING INDEX`, on two columns.
    Index,
    FullWithKey,
    /// Such a table also gets identical rows.
    FullWithoutKey,
    /// No key, and so no old rows.
    None,
}

impl Identity {
    pub const ALL: [Self; 5] =
        [Self::PrimaryKey, Self::Index, Self::FullWithKey, Self::FullWithoutKey, Self::None];
    /// Those under which a change says which row it is about.
    pub const REPLAYABLE: [Self; 4] =
        [Self::PrimaryKey, Self::Index, Self::FullWithKey, Self::FullWithoutKey];
}

/// It has the columns `id int` and `part text`, then `columns`.
pub struct Table {
    /// Qualified and quoted.
    pub name: String,
    pub identity: Identity,
    /// Quoted names, and types.
    pub columns: Vec<(String, Type)>,
    number: usize,
    last_id: u32,
}

impl Table {
    pub fn ddl(&self) -> String {
        let Self { name, columns, .. } = self;
        let columns: String =
            columns.iter().map(|(name, ty)| format!(", {name} {}", ty.name)).collect();
        let index = format!("key_{}", self.number);
        let identity = match self.identity {
            Identity::PrimaryKey => ", ADD PRIMARY KEY (id)".into(),
            Identity::Index => format!(
                ", ADD CONSTRAINT {index} UNIQUE (part, id);
                 ALTER TABLE {name} REPLICA IDENTITY USING INDEX {index}"
            ),
            Identity::FullWithKey => ", ADD PRIMARY KEY (id), REPLICA IDENTITY FULL".into(),
            Identity::FullWithoutKey => ", REPLICA IDENTITY FULL".into(),
            Identity::None => String::new(),
        };
        format!(
            "CREATE TABLE {name} (id int NOT NULL, dropped int, part text NOT NULL{columns});
             ALTER TABLE {name} DROP dropped{identity};\n"
        )
    }

    pub fn insert(&mut self, rng: &mut Rng, count: usize) -> String {
        let mut rows = Vec::new();
        for _ in 0..count {
            self.last_id += 1;
            let values: Vec<_> = self.columns.iter().map(|(_, ty)| ty.value(rng)).collect();
            let part = literal(pick::<&str>(rng, NAMES));
            let row = format!("({}, {part}, {})", self.last_id, values.join(", "));
            if self.identity == Identity::FullWithoutKey && one_in(rng, 4) {
                rows.push(row.clone());
            }
            rows.push(row);
        }
        format!("INSERT INTO {} VALUES {}", self.name, rows.join(", "))
    }

    /// Sets a few columns, and now and then the key, in a fifth of the rows.
    pub fn update(&self, rng: &mut Rng) -> String {
        let count = rng.usize(1..4);
        let columns = rng.choose_multiple(&self.columns, count);
        let mut assignments: Vec<_> =
            columns.iter().map(|(name, ty)| format!("{name} = {}", ty.value(rng))).collect();
        if one_in(rng, 4) {
            assignments.push("id = -id".into());
        }
        let (assignments, group) = (assignments.join(", "), rng.u32(..GROUPS));
        format!("UPDATE {} SET {assignments} WHERE abs(id) % {GROUPS} = {group}", self.name)
    }

    /// Deletes a fifth of the rows.
    pub fn delete(&self, rng: &mut Rng) -> String {
        format!("DELETE FROM {} WHERE abs(id) % {GROUPS} = {}", self.name, rng.u32(..GROUPS))
    }
}

pub struct Schema {
    types: Types,
    pub tables: Vec<Table>,
}

impl Schema {
    /// `count` tables, which take the `identities` in turn. The built-in types are dealt out among
    /// them, and each has four more columns of made-up types.
    pub fn new(rng: &mut Rng, count: usize, identities: &[Identity]) -> Self {
        let mut built_in: Vec<_> = Type::all_built_in().collect();
        rng.shuffle(&mut built_in);
        let mut types = Types::default();
        let table = |number: usize| {
            let mut columns: Vec<_> =
                built_in.iter().skip(number).step_by(count).cloned().collect();
            columns.extend((0..4).map(|_| types.any(rng, 3)));
            rng.shuffle(&mut columns);
            let mut names = NAMES.to_vec();
            rng.shuffle(&mut names);
            let name = |index: usize| {
                names.get(index).map_or(format!("c{index}"), |name| identifier(name))
            };
            let own_name = identifier(&format!("{}_t{number}", pick(rng, NAMES)));
            Table {
                name: format!("{}.{own_name}", identifier(pick::<&str>(rng, &SCHEMAS))),
                identity: identities[number % identities.len()],
                columns: (0..).map(name).zip(columns).collect(),
                number,
                last_id: 0,
            }
        };
        let tables = (0..count).map(table).collect();
        Self { types, tables }
    }

    /// Creates a schema, the types and the tables.
    pub fn ddl(&self) -> String {
        let tables: String = self.tables.iter().map(Table::ddl).collect();
        format!("CREATE SCHEMA {};\n{}{tables}", identifier(SCHEMAS[1]), self.types.ddl())
    }

    /// An INSERT, UPDATE or DELETE on one of the tables.
    pub fn change(&mut self, rng: &mut Rng) -> String {
        let index = rng.usize(..self.tables.len());
        let table = &mut self.tables[index];
        match rng.u8(..8) {
            0..4 => table.insert(rng, 3),
            4..7 => table.update(rng),
            _ => table.delete(rng),
        }
    }

    /// `count` changes, separated by semicolons.
    pub fn changes(&mut self, rng: &mut Rng, count: usize) -> String {
        (0..count).map(|_| self.change(rng)).collect::<Vec<_>>().join(";\n")
    }

    /// The inside of a transaction: `count` steps, some of which truncate a table, or are
    /// subtransactions that are released or rolled back.
    pub fn steps(&mut self, rng: &mut Rng, count: usize) -> String {
        let step = |_| match rng.u8(..40) {
            0 => format!("TRUNCATE {}", pick(rng, &self.tables).name),
            1..4 => format!("SAVEPOINT s; {}; RELEASE s", self.steps(rng, 2)),
            4..7 => format!("SAVEPOINT s; {}; ROLLBACK TO s; RELEASE s", self.steps(rng, 2)),
            _ => self.change(rng),
        };
        (0..count).map(step).collect::<Vec<_>>().join(";\n")
    }

    /// [`Self::steps`] between BEGIN and COMMIT.
    pub fn transaction(&mut self, rng: &mut Rng, count: usize) -> String {
        format!("BEGIN; {}; COMMIT", self.steps(rng, count))
    }

    /// Every row of every table as text, in an order that two equal databases agree on.
    pub fn contents(&self, db: &Session) -> Vec<String> {
        let rows = |table: &Table| {
            let (name, label) = (&table.name, literal(&table.name));
            db.column(&format!("SELECT {label} || ROW(t.*)::text FROM {name} t ORDER BY 1"))
        };
        self.tables.iter().flat_map(rows).collect()
    }
}
