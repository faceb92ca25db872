//! The shipped alert rules, on what the shipped exporter's queries return. The tests of clients run the
//! real programs.

use walgate_tests::Database;

const RULES: &str = include_str!("../../../../examples/prometheus/rules.yml");
const EXPORTER: &str = include_str!("../../../../examples/prometheus/sql-exporter.yml");

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let rest = text.split_once(start).unwrap_or_else(|| panic!("no {start} in {text}")).1;
    rest.split(end).next().unwrap()
}

/// For a rule that compares one column with a number. Of the series for databases, only this one's counts.
pub fn fires(db: &Database, alert: &str) -> bool {
    let rule = between(between(RULES, &format!("alert: {alert}\n"), "- alert"), "expr: ", "\n");
    let (metric, column) = (between(rule, "sql_", "{"), between(rule, "col=\"", "\""));
    let comparison = between(rule, "}", "\n").replace("==", "=");
    let entry =
        between(between(EXPORTER, "queries:", "\0"), &format!("name: {metric}\n"), "- name");
    assert!(entry.contains(&format!("- {column}\n")), "{column} is not exported");
    let query = between(entry, "query:", "\0").trim_start_matches([' ', '|']);
    let here = if entry.contains("labels: [db]") { "db = current_database()" } else { "true" };
    db.value(&format!(
        "SELECT count(*) > 0 FROM ({query}) s WHERE {here} AND {column} {comparison}"
    )) == "t"
}
