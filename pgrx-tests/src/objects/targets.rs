//! The objects that the schema starts with, which are all that an accident aims at.

use crate::{Rng, Session};

/// Leaves out the parts of other objects, and what the test itself needs.
const OBJECTS: &str = "
    SELECT type, identity
    FROM (SELECT classid, objid FROM pg_depend WHERE objid >= 16384
          UNION SELECT classid, objid FROM pg_shdepend JOIN pg_database d ON d.oid = dbid
                WHERE datname = current_database()
          UNION SELECT tableoid, oid FROM pg_am WHERE oid >= 16384
          UNION SELECT tableoid, oid FROM pg_namespace WHERE nspname = 'public') o,
         pg_identify_object(classid, objid, 0)
    WHERE NOT EXISTS (SELECT FROM pg_depend d
                      WHERE (d.classid, d.objid, d.objsubid) = (o.classid, o.objid, 0)
                        AND (deptype IN ('i', 'e', 'P') AND refobjid <> objid
                             OR refclassid = 'pg_constraint'::regclass))
      -- From 18, NOT NULL is a constraint. On every major, dropping it counts as a change and not as a loss.
      AND NOT EXISTS (SELECT FROM pg_constraint c WHERE (c.tableoid, c.oid, contype) = (classid, objid, 'n'))
      AND identity !~ 'pg_toast|walgate|amcheck|checks'
    ORDER BY 1, 2";

const COLUMNS: &str = "
    SELECT c.oid::regclass, quote_ident(attname), atttypid::regtype, relpersistence = 'u', attgenerated = 'v'
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relkind IN ('r', 'p', 'f') AND attnum > 0 AND NOT attisdropped AND attinhcount = 0
      AND relnamespace::regnamespace::text IN ('public', 'store')
    ORDER BY c.relname, attnum";

const LOGGED_TABLES: &str = "
    SELECT oid::regclass FROM pg_class
    WHERE relkind IN ('r', 'p') AND relpersistence = 'p'
      AND relnamespace::regnamespace::text IN ('public', 'store')
    ORDER BY relname";

pub(super) struct Column {
    pub table: String,
    pub name: String,
    pub type_name: String,
    pub is_unlogged: bool,
    pub is_virtual: bool,
}

pub(super) struct Targets {
    /// Each with its type and identity, as `pg_identify_object` gives them.
    objects: Vec<(String, String)>,
    /// Those that are not inherited.
    pub columns: Vec<Column>,
    pub logged_tables: Vec<String>,
}

impl Targets {
    pub fn read(db: &Session) -> Self {
        let object = |row: Vec<String>| (row[0].clone(), row[1].clone());
        let column = |row: Vec<String>| Column {
            table: row[0].clone(),
            name: row[1].clone(),
            type_name: row[2].clone(),
            is_unlogged: row[3] == "t",
            is_virtual: row[4] == "t",
        };
        Self {
            objects: db.rows(OBJECTS).into_iter().map(object).collect(),
            columns: db.rows(COLUMNS).into_iter().map(column).collect(),
            logged_tables: db.column(LOGGED_TABLES),
        }
    }

    /// The identity of an object of this type.
    pub fn object(&self, rng: &mut Rng, object_type: &str) -> Option<&str> {
        let of_type = self.objects.iter().filter(|(found, _)| found == object_type);
        rng.choice(Vec::from_iter(of_type)).map(|(_, identity)| identity.as_str())
    }

    pub fn column(&self, rng: &mut Rng, fits: impl Fn(&Column) -> bool) -> Option<&Column> {
        rng.choice(Vec::from_iter(self.columns.iter().filter(|column| fits(column))))
    }

    pub fn logged_table(&self, rng: &mut Rng) -> &str {
        rng.choice(&self.logged_tables).unwrap()
    }
}
