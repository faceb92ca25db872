//! The options whose rules are SQL expressions. Only the server can read those.

use std::rc::Rc;

use super::input::Input;
use crate::error::Result;
use crate::filter::tables::{ColumnList, ColumnPattern, TablePattern};
use crate::limits::HoldRules;
use crate::names::Pattern;
use crate::rules::{Formula, Rule};
use crate::user_text;

const MOST_RULES: usize = 10_000;

pub fn conditions(input: &Input) -> Result<ColumnList> {
    let forms = "rules such as orders: tenant = 7; events_*: kind <> 'debug'";
    let entry = |(table, formula): (TablePattern, _)| ColumnPattern {
        text: table.to_string(),
        table,
        column: Pattern::any(),
        formula: Some(formula),
    };
    Ok(ColumnList(table_rules(input, forms)?.into_iter().map(entry).collect()))
}

pub fn holds(input: &Input) -> Result<Rc<HoldRules>> {
    let forms = "rules such as accounts: op = 'delete' AND old.vip; prices: new.amount = 0";
    Ok(Rc::new(HoldRules { text: input.text(forms)?.into(), rules: table_rules(input, forms)? }))
}

pub fn replacements(input: &Input) -> Result<ColumnList> {
    let forms = "rules such as users.email: md5(email); users.ssn: NULL";
    let mut entries: Vec<ColumnPattern> = vec![];
    for (name, text) in named_rules(input, forms)? {
        let list = ColumnList::parse(&user_text::to_bytes(name), &|name| {
            input.literals.identifier_length(name)
        });
        for mut entry in list.map_err(|error| input.invalid_because(error.to_string(), forms))?.0 {
            if entries.iter().any(|earlier| earlier.text == entry.text)
                || entries.len() >= MOST_RULES
            {
                let detail =
                    format!("There are two rules for {}, or over {MOST_RULES} in all.", entry.text);
                return Err(input.invalid_because(detail, forms));
            }
            entry.formula = Some(formula(input, &text, &entry.table, entry.column.plain()));
            entries.push(entry);
        }
    }
    Ok(ColumnList(entries))
}

fn table_rules(input: &Input, forms: &str) -> Result<Vec<(TablePattern, Rc<Formula>)>> {
    let mut rules = vec![];
    for (name, text) in named_rules(input, forms)? {
        for table in input.rule_tables(name, forms)? {
            let formula = formula(input, &text, &table, None);
            rules.push((table, formula));
        }
    }
    match rules.len() {
        ..=MOST_RULES => Ok(rules),
        _ => Err(input.invalid_because(format!("There are over {MOST_RULES} rules."), forms)),
    }
}

fn named_rules<'a>(input: &Input<'a>, forms: &str) -> Result<Vec<(&'a str, Rc<str>)>> {
    let named = |Rule { name, value }: Rule<'a>| match name.filter(|_| !value.is_empty()) {
        Some(name) => Ok((name, value.into())),
        None => {
            Err(input.invalid_because("Each rule needs a name, a colon and an expression.", forms))
        }
    };
    input.rules(forms)?.into_iter().map(named).collect()
}

fn formula(
    input: &Input,
    text: &Rc<str>,
    table: &TablePattern,
    column: Option<&[u8]>,
) -> Rc<Formula> {
    let (table, column) = (table.table.plain().map(Into::into), column.map(Into::into));
    Rc::new(Formula { option: input.name, text: Rc::clone(text), table, column })
}
