//! Checks records against the published JSON Schema.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// An object whose values keep their spelling.
pub type Object<'a> = BTreeMap<String, &'a RawValue>;

#[track_caller]
pub fn members(object: &str) -> Object<'_> {
    serde_json::from_str(object).unwrap_or_else(|error| panic!("{error}: {object:.2000}"))
}

static SCHEMA: LazyLock<(Schemas, SchemaIndex)> = LazyLock::new(|| {
    let mut schema = super::parse(include_str!("../../../../docs/formats/json.schema.json"));
    // The published schema allows for later keys; today's output must have none that it lacks.
    schema["unevaluatedProperties"] = false.into();
    let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
    compiler.add_resource("urn:walgate:record", schema).unwrap();
    let index = compiler.compile("urn:walgate:record", &mut schemas).unwrap();
    (schemas, index)
});

fn check(record: &str) -> Result<(), String> {
    // A column may hold what is valid JSON but no `Value`, such as 1e400.
    let member = |(name, value): (String, &RawValue)| {
        let value = if matches!(&*name, "key" | "old" | "new") && value.get().starts_with('{') {
            members(value.get()).into_keys().map(|column| (column, json!(0))).collect()
        } else {
            super::parse(value.get())
        };
        (name, value)
    };
    let instance: Value = members(record).into_iter().map(member).collect();
    SCHEMA.0.validate(&instance, SCHEMA.1).map_err(|error| format!("{error:#}"))
}

/// Passes on records that are each one line of JSON, and valid.
#[track_caller]
pub fn validated(records: Vec<String>) -> Vec<String> {
    for record in &records {
        assert!(!record.contains(['\n', '\r']), "not one line: {record:.2000}");
        check(record).unwrap_or_else(|error| panic!("{record:.2000}\n{error}"));
    }
    records
}

#[test]
fn the_schema_refuses_malformed_records() {
    assert_eq!(check(r#"{"op":"commit","xid":7,"end_lsn":"0/1A"}"#), Ok(()));
    for record in [
        r#"{"op":"commit","xid":7}"#,
        r#"{"op":"commit","xid":7,"end_lsn":"0/1a"}"#,
        r#"{"op":"commit","xid":7,"end_lsn":"0/1A","more":1}"#,
        r#"{"op":"delete","schema":"s","table":"t","key":{}}"#,
        r#"{"op":"insert","schema":"s","table":"t","new":{},"seq":1}"#,
        r#"{"op":"message","transactional":true,"prefix":"p"}"#,
    ] {
        assert!(check(record).is_err(), "{record}");
    }
}

#[test]
fn the_records_in_the_manual_are_valid() {
    let lines = include_str!("../../../../docs/formats/json.md").lines();
    let examples = lines.filter(|line| line.starts_with(r#"{"op""#)).map(String::from);
    assert!(validated(examples.collect()).len() > 10);
}
