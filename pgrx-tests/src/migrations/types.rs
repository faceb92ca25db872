//! Migrations of the enum, the composite type and the domain. All of them are harmless.

use super::draw::{Draw, Kind, Statement};

pub(super) const KINDS: &[Kind] = &[
    Kind::new(2, "add an enum label", add_label),
    Kind::new(2, "rename an enum label", rename_label),
    Kind::new(1, "exchange enum labels", exchange_labels),
    Kind::new(2, "add an attribute", add_attribute),
    Kind::new(2, "drop an attribute", drop_attribute),
    Kind::new(1, "rename an attribute", rename_attribute),
    Kind::new(2, "rename or move a type", rename_type),
    Kind::new(2, "alter the domain", alter_domain),
];

const MOST_ATTRIBUTES: usize = 4;

fn alter_type(name: &str, action: &str) -> Option<Statement> {
    Some(Statement::harmless(format!("ALTER TYPE {name} {action}")))
}

fn add_label(draw: &mut Draw) -> Option<Statement> {
    let enumeration = &draw.catalog.enumeration;
    let next = draw.one_of(&enumeration.labels);
    alter_type(&enumeration.name, &format!("ADD VALUE '{}' BEFORE '{next}'", draw.name("label")))
}

fn rename_label(draw: &mut Draw) -> Option<Statement> {
    let enumeration = &draw.catalog.enumeration;
    let old = draw.one_of(&enumeration.labels);
    alter_type(&enumeration.name, &format!("RENAME VALUE '{old}' TO '{}'", draw.name("label")))
}

/// An old label then still reads as a value, but as the wrong one.
fn exchange_labels(draw: &mut Draw) -> Option<Statement> {
    let enumeration = &draw.catalog.enumeration;
    let one = enumeration.labels.first()?.as_str();
    let other = enumeration.labels.last()?.as_str();
    let renames = [(one, "aside"), (other, one), ("aside", other)].map(|(from, to)| {
        format!("ALTER TYPE {} RENAME VALUE '{from}' TO '{to}'", enumeration.name)
    });
    Some(Statement::harmless(renames.join("; ")))
}

fn add_attribute(draw: &mut Draw) -> Option<Statement> {
    let composite = &draw.catalog.composite;
    if composite.attributes.len() >= MOST_ATTRIBUTES {
        return None;
    }
    let type_name = draw.one_of(&["int", "bigint", "text"]);
    alter_type(&composite.name, &format!("ADD ATTRIBUTE {} {type_name}", draw.name("a")))
}

fn drop_attribute(draw: &mut Draw) -> Option<Statement> {
    let composite = &draw.catalog.composite;
    if composite.attributes.len() == 1 {
        return None;
    }
    let attribute = draw.one_of(&composite.attributes);
    alter_type(&composite.name, &format!("DROP ATTRIBUTE {}", attribute.name))
}

fn rename_attribute(draw: &mut Draw) -> Option<Statement> {
    let composite = &draw.catalog.composite;
    let attribute = draw.one_of(&composite.attributes);
    alter_type(
        &composite.name,
        &format!("RENAME ATTRIBUTE {} TO {}", attribute.name, draw.name("a")),
    )
}

fn rename_type(draw: &mut Draw) -> Option<Statement> {
    let catalog = draw.catalog;
    let chosen = draw.one_of(&[&catalog.composite, &catalog.domain, &catalog.enumeration]);
    let action = match draw.rng.u32(..4) {
        0 => format!("SET SCHEMA {}", catalog.other_schema),
        1 => "OWNER TO app".into(),
        _ => format!("RENAME TO {}", draw.name("type")),
    };
    alter_type(&chosen.name, &action)
}

/// Every value meets the constraint. It matters because it makes an added column need a rewrite.
fn alter_domain(draw: &mut Draw) -> Option<Statement> {
    let action = draw.one_of(&[
        "ADD CONSTRAINT not_negative CHECK (VALUE >= 0)",
        "DROP CONSTRAINT not_negative",
        "SET DEFAULT 7",
        "DROP DEFAULT",
    ]);
    Some(Statement::harmless(format!("ALTER DOMAIN {} {action}", draw.catalog.domain.name)))
}
