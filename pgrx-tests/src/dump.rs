//! What `pg_dump` makes of a database, in a form that can be compared.

use std::collections::BTreeMap;

use crate::Database;

/// How many lines of a difference are shown, from each side.
const LINES_SHOWN: usize = 6;

/// Each line with the entry that it belongs to, and how often it comes. The order of rows is left
/// out, since an undo does not keep it.
#[derive(Default)]
pub struct Dump(BTreeMap<(String, String), usize>);

impl Dump {
    #[track_caller]
    pub fn of(database: &Database) -> Self {
        Self::try_of(database, &[]).unwrap()
    }

    /// Gives `pg_dump` these options, and returns its error if it fails.
    pub fn try_of(database: &Database, options: &[&str]) -> Result<Self, String> {
        let output = database.client("pg_dump").args(options).output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        let text = String::from_utf8_lossy(&output.stdout);
        let mut dump = Self::default();
        let mut entry = "";
        for line in text.lines() {
            if let Some((_, name)) = line.strip_prefix("-- ").and_then(|it| it.split_once("Name: "))
            {
                entry = name.split("; Schema").next().unwrap();
            }
            // These two have a key that is new in each dump.
            if !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict") {
                dump.add(entry, line);
            }
        }
        Ok(dump)
    }

    pub fn add(&mut self, entry: &str, line: &str) {
        *self.0.entry((entry.into(), line.into())).or_default() += 1;
    }

    pub fn without_sequence_values(mut self) -> Self {
        self.0.retain(|(entry, _), _| !entry.ends_with("SEQUENCE SET"));
        self
    }

    /// Says how `found` differs from this dump, if it does.
    pub fn compare(&self, found: &Self) -> Result<(), String> {
        if self.0 == found.0 {
            return Ok(());
        }
        Err(format!("missing {}\nextra {}", self.without(found), found.without(self)))
    }

    #[track_caller]
    pub fn assert_same(&self, found: &Self) {
        if let Err(difference) = self.compare(found) {
            panic!("the dumps differ: {difference}");
        }
    }

    fn without(&self, other: &Self) -> String {
        let lines: Vec<_> =
            self.0.iter().filter(|(key, count)| other.0.get(*key).unwrap_or(&0) < *count).collect();
        let mut text = format!("{} lines", lines.len());
        for ((entry, line), _) in lines.into_iter().take(LINES_SHOWN) {
            text += &format!("\n    [{entry}] {line:.200}");
        }
        text
    }
}
