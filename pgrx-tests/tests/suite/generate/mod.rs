//! Seeded generators of types, tables and changes, for the tests that compare with an oracle.
//!
//! ```text
//! let mut rng = seeded(1);
//! let mut schema = Schema::new(&mut rng, 12, &Identity::ALL);
//! db.exec(&schema.ddl());
//! db.exec(&schema.transaction(&mut rng, 10));
//! ```

pub mod scalars;
mod tables;
mod types;

use walgate_tests::{Cluster, Rng, seeded};

pub use self::tables::{Identity, Schema};
pub use self::types::{Type, Types};

fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(..odds) == 0
}

/// Names that need quoting or escaping somewhere.
const NAMES: &[&str] = &[
    "plain",
    "MixedCase",
    "two words",
    "select",
    "dot.ted",
    "com,ma",
    "quo\"te",
    "it's",
    "back\\slash",
    "new\nline",
    "tab\t",
    "%s%n",
    "naïve",
    "日本語",
    "🐘",
    "[1]",
    "a:b",
    "*",
    "$$",
    "null",
    "1st",
    "a_name_that_is_nearly_as_long_as_the_server_allows_one_to",
];

#[test]
fn generated_tables_have_every_built_in_type_and_take_every_generated_change() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    let mut rng = seeded(1);
    let mut schema = Schema::new(&mut rng, 12, &Identity::ALL);
    db.exec(&schema.ddl());
    for _ in 0..20 {
        db.exec(&schema.transaction(&mut rng, 10));
    }
    // A type with no array type is internal, and gtsvector has no input either.
    let missing = db.column(
        "SELECT typname FROM pg_type
         WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
           AND typarray <> 0 AND typname <> 'gtsvector'
           AND oid NOT IN (SELECT atttypid FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
                           WHERE c.oid >= 16384 AND relkind = 'r' AND attnum > 0)",
    );
    assert_eq!(missing, [""; 0]);
    assert!(!schema.contents(&db).is_empty());
}
