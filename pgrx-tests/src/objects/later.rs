//! What happens between an accident and its rescue.

use super::accidents::{Accident, Generator};
use super::statements::{LATER_DDL, UNRELATED_DDL, UPKEEP};
use super::twins::assert_rejection;
use crate::{Report, Session};

const TABLES: &str = "
    SELECT oid, oid::regclass FROM pg_class
    WHERE relkind IN ('r', 'p') AND relnamespace::regnamespace::text !~ '^(pg_|information_schema|aside|walgate)'
    ORDER BY relname";

/// A table of the victim.
struct Table {
    name: String,
    /// Its name in the twin, unless the accident created it.
    twin_name: Option<String>,
    /// The columns that are the same in both.
    shared_columns: Vec<String>,
    added_columns: Vec<String>,
}

impl Table {
    fn has_id_and_note(&self) -> bool {
        self.shared_columns.iter().filter(|name| *name == "id" || *name == "note").count() == 2
    }
}

/// What a write does in the two databases. Only one that does the same is kept in both.
#[derive(PartialEq)]
enum Effects {
    Same,
    /// The twin rejects its row, or puts it in another partition.
    ViolationInTwin,
    Different,
}

type Rows = Vec<Vec<Option<String>>>;

impl Generator {
    /// Takes a few steps.
    pub fn live_on(&mut self, accident: &mut Accident) {
        for _ in 0..self.draw.rng.u32(..12) {
            match self.draw.rng.u32(..100) {
                0..62 => self.write(accident),
                62..66 => self.take_ticket(),
                66..71 => self.later_ddl(accident),
                71..75 => self.unrelated_ddl(),
                75..92 => self.upkeep(),
                92..94 => self.rewrite_table(accident),
                94..96 => self.twins.freeze_all_databases(),
                96..98 => self.twins.crash(),
                _ => self.twins.promote(),
            }
        }
        if self.twins.standby.is_some() && self.one_in(3) {
            self.twins.promote();
        }
        for _ in 0..4 {
            if accident.remedy.is_none() && self.one_in(2) {
                self.insert_doubtful_row(accident);
            }
        }
    }

    /// Does something that changes no dump.
    pub fn upkeep(&mut self) {
        self.twins.attempt(&self.draw.one_of(UPKEEP));
    }

    fn rewrite_table(&mut self, accident: &mut Accident) {
        let is_taken = self.twins.attempt(&self.draw.fill("VACUUM FULL {table}"));
        accident.may_be_refused |= is_taken && accident.has_lost_values;
    }

    /// After a crash a sequence goes on from the last value in the WAL, which `setval` makes exact.
    fn take_ticket(&self) {
        let sql = "SELECT setval('ticket', nextval('ticket'))";
        let identity = "SELECT s FROM pg_sequence s WHERE seqrelid = to_regclass('ticket')";
        if self.twins.victim.column(identity) == self.twins.twin.column(identity) {
            self.twins.exec(sql);
            self.twins.twin.exec(sql);
        }
    }

    fn unrelated_ddl(&mut self) {
        let sql = self.draw.one_of(UNRELATED_DDL);
        self.twins.exec(&sql);
        self.twins.twin.exec(&sql);
    }

    fn later_ddl(&mut self, accident: &mut Accident) {
        let sql = self.draw.one_of(LATER_DDL);
        self.twins.victim.exec("BEGIN");
        let xid = self.twins.victim.value("SELECT pg_current_xact_id()::xid").parse().unwrap();
        if self.twins.attempt(&sql) {
            self.twins.note(&format!("that was transaction {xid}"));
            accident.may_be_asked_for.push(xid);
            accident.later_ddl.push((xid, sql));
        }
        self.twins.victim.exec("COMMIT");
    }

    /// Mostly the one in focus.
    fn table(&mut self) -> Option<Table> {
        let tables = self.twins.victim.rows(TABLES);
        let in_focus = tables.iter().find(|table| table[1] == self.draw.focus);
        let in_focus = in_focus.filter(|_| self.draw.rng.u32(..3) != 0);
        let [oid, name] = &in_focus.or_else(|| self.draw.rng.choice(&tables))?[..] else {
            unreachable!()
        };
        let columns = format!(
            "SELECT quote_ident(attname), attnum FROM pg_attribute
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        );
        let in_twin = self.twins.twin.rows(&columns);
        let (shared, added): (Vec<_>, Vec<_>) =
            self.twins.victim.rows(&columns).into_iter().partition(|it| in_twin.contains(it));
        let names = |rows: Vec<Vec<String>>| rows.into_iter().map(|row| row[0].clone()).collect();
        let twin_name = format!("SELECT oid::regclass FROM pg_class WHERE oid = {oid}");
        Some(Table {
            name: name.clone(),
            twin_name: self.twins.twin.column(&twin_name).pop(),
            shared_columns: names(shared),
            added_columns: names(added),
        })
    }

    /// A negative id, which no sequence gives, and which is not a multiple of 4.
    fn new_id(&mut self) -> i64 {
        -4 * i64::from(self.draw.next_number()) - self.draw.rng.i64(1..4)
    }

    fn write(&mut self, accident: &mut Accident) {
        let Some(table) = self.table() else { return };
        let lane = self.draw.rng.u32(1..4);
        let old_id = 4 * self.draw.rng.u32(2..6) + lane;
        let sql = match self.draw.rng.u32(..10) {
            0..4 => return self.insert_plain_row(&table, accident),
            4..6 => format!("UPDATE {{table}} SET note = 'later' WHERE id % 4 = {lane}"),
            6 => format!("UPDATE {{table}} SET note = note || '+' WHERE id = {old_id}"),
            7 => format!("UPDATE {{table}} SET note = note || '+' WHERE id % 4 = -{lane}"),
            8 => format!("DELETE FROM {{table}} WHERE id = {old_id}"),
            _ => format!("DELETE FROM {{table}} WHERE id % 4 = -{lane}"),
        };
        if table.twin_name.is_some() && table.has_id_and_note() {
            let is_same = self.begin_in_both(&table, &sql, "id") == Effects::Same;
            self.end_in_both(&table, &sql, is_same, is_same);
        }
    }

    fn insert_plain_row(&mut self, table: &Table, accident: &mut Accident) {
        let id = self.new_id();
        let sql = format!(
            "INSERT INTO {{table}} (id, note) OVERRIDING SYSTEM VALUE VALUES ({id}, 'later')"
        );
        if table.twin_name.is_none() {
            accident.needs_overwrite |= self.twins.attempt(&sql.replace("{table}", &table.name));
        } else if table.has_id_and_note() {
            let is_same = self.begin_insert(table, &sql, accident) == Effects::Same;
            self.end_in_both(table, &sql, is_same, is_same);
        }
    }

    /// Inserts a row that may break a constraint, or take an old row's id, or go to another partition.
    fn insert_doubtful_row(&mut self, accident: &mut Accident) {
        let Some(table) = self.table().filter(Table::has_id_and_note) else { return };
        let other = self.draw.rng.choice(&table.shared_columns).unwrap();
        // An hstore that does not parse is a syntax error, which would count as the generator's fault.
        let (columns, values) = if ["id", "note", "tags"].contains(&other.as_str()) {
            let id = self.draw.rng.choice([1, 10, 11, 21, 25]).unwrap();
            ("id".into(), id.to_string())
        } else {
            let value = self.draw.rng.choice([
                "NULL",
                "'-1'",
                "'1'",
                "'999'",
                "'[1,3)'",
                "'1@example.org'",
            ]);
            (format!("id, {other}"), format!("{}, {}", self.new_id(), value.unwrap()))
        };
        let sql = format!(
            "INSERT INTO {{table}} (note, {columns}) OVERRIDING SYSTEM VALUE VALUES ('doubtful', {values})"
        );
        let is_violation = self.begin_insert(&table, &sql, accident) == Effects::ViolationInTwin;
        self.end_in_both(&table, &sql, is_violation, false);
        if is_violation {
            accident.remedy = Some(format!("DELETE FROM {} WHERE note = 'doubtful'", table.name));
        }
    }

    fn begin_insert(&self, table: &Table, sql: &str, accident: &mut Accident) -> Effects {
        let effects = self.begin_in_both(table, sql, &table.shared_columns.join(", "));
        if effects != Effects::Different && !table.added_columns.is_empty() {
            let added = table.added_columns.join(", ");
            accident.may_need_overwrite |= "t" == self.twins.victim.value(&format!(
                "SELECT count(*) > 0 FROM {} WHERE note IN ('later', 'doubtful') AND num_nonnulls({added}) > 0",
                table.name
            ));
        }
        effects
    }

    /// Runs a write in a new transaction of each database, and compares these columns of its rows.
    fn begin_in_both(&self, table: &Table, sql: &str, columns: &str) -> Effects {
        let begin = |db: &Session, name: &str| -> Result<Rows, Report> {
            let sql = sql.replace("{table}", name);
            db.try_rows(&format!(
                "BEGIN; SET CONSTRAINTS ALL IMMEDIATE; {sql} RETURNING tableoid, {columns}"
            ))
            .inspect_err(|error| assert_rejection(&sql, error))
        };
        let found = begin(&self.twins.victim, &table.name);
        match (found, begin(&self.twins.twin, table.twin_name.as_ref().unwrap())) {
            (Ok(found), Ok(expected)) if comparable(&found) == comparable(&expected) => {
                Effects::Same
            }
            (Ok(found), Ok(expected))
                if found.len() == 1 && expected.len() == 1 && found[0][0] != expected[0][0] =>
            {
                Effects::ViolationInTwin
            }
            (Ok(_), Err(error)) if error.code.starts_with("23") => Effects::ViolationInTwin,
            _ => Effects::Different,
        }
    }

    fn end_in_both(&self, table: &Table, sql: &str, in_victim: bool, in_twin: bool) {
        let ending = |commits| if commits { "COMMIT" } else { "ROLLBACK" };
        if in_victim {
            self.twins.record(&sql.replace("{table}", &table.name));
        }
        self.twins.victim.exec(ending(in_victim));
        self.twins.twin.exec(ending(in_twin));
    }
}

/// Sorts the rows, and spells a number the same whatever its type.
fn comparable(rows: &Rows) -> Rows {
    let spell =
        |text: &String| text.parse::<f64>().map_or(text.clone(), |number| number.to_string());
    let spell_row =
        |row: &Vec<Option<String>>| row.iter().map(|it| it.as_ref().map(spell)).collect();
    let mut rows: Rows = rows.iter().map(spell_row).collect();
    rows.sort();
    rows
}
