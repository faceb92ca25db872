//! Built-in types, and domains, enums, ranges, arrays and composites nested in each other.

use std::rc::Rc;

use walgate_tests::{Rng, identifier, literal};

use super::scalars::{self, BUILT_IN, Generator};
use super::{NAMES, one_in, pick};

#[derive(Clone)]
pub struct Type {
    /// As written in SQL.
    pub name: String,
    shape: Rc<Shape>,
}

enum Shape {
    Scalar(Generator),
    Enum(Vec<&'static str>),
    Domain(Type),
    Array(Type),
    Composite(Vec<Type>),
}

impl Type {
    fn new(name: impl Into<String>, shape: Shape) -> Self {
        Self { name: name.into(), shape: Rc::new(shape) }
    }

    pub fn all_built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.iter().map(|&(name, generate)| Self::new(name, Shape::Scalar(generate)))
    }

    #[track_caller]
    pub fn built_in(name: &str) -> Self {
        Self::all_built_in().find(|ty| ty.name == name).expect("no such built-in type")
    }

    /// An array of this type, or this type if it is one.
    pub fn array(&self) -> Self {
        match *self.shape {
            Shape::Array(_) => self.clone(),
            _ => Self::new(format!("{}[]", self.name), Shape::Array(self.clone())),
        }
    }

    /// An SQL expression of this type, which now and then is null.
    pub fn value(&self, rng: &mut Rng) -> String {
        let text = self.text_or_null(rng).map_or("NULL".into(), |text| literal(&text));
        format!("{text}::{}", self.name)
    }

    /// Text that the type's input function takes.
    pub fn text(&self, rng: &mut Rng) -> String {
        match &*self.shape {
            Shape::Scalar(generate) => generate(rng),
            Shape::Enum(labels) => pick(rng, labels).to_string(),
            Shape::Domain(base) => base.text(rng),
            Shape::Array(element) => element.array_text(rng),
            Shape::Composite(fields) => {
                let field = |ty: &Type| ty.text_or_null(rng).map(quote).unwrap_or_default();
                format!("({})", fields.iter().map(field).collect::<Vec<_>>().join(","))
            }
        }
    }

    fn text_or_null(&self, rng: &mut Rng) -> Option<String> {
        (!one_in(rng, 8)).then(|| self.text(rng))
    }

    fn array_text(&self, rng: &mut Rng) -> String {
        let lengths: &[i32] =
            pick::<&[i32]>(rng, &[&[], &[1], &[2], &[3], &[3], &[2, 2], &[1, 2, 1]]);
        if lengths.is_empty() {
            return "{}".into();
        }
        let mut bounds = String::new();
        if one_in(rng, 8) {
            for length in lengths {
                let lower = rng.i32(-2..3);
                bounds += &format!("[{lower}:{}]", lower + length - 1);
            }
            bounds += "=";
        }
        bounds + &self.elements(rng, lengths)
    }

    fn elements(&self, rng: &mut Rng, lengths: &[i32]) -> String {
        let Some((&length, inner)) = lengths.split_first() else {
            return self.text_or_null(rng).map_or("NULL".into(), quote);
        };
        let items: Vec<_> = (0..length).map(|_| self.elements(rng, inner)).collect();
        format!("{{{}}}", items.join(self.delimiter()))
    }

    fn delimiter(&self) -> &'static str {
        match &*self.shape {
            Shape::Domain(inner) | Shape::Array(inner) => inner.delimiter(),
            _ if self.name == "box" => ";",
            _ => ",",
        }
    }
}

/// Quotes an element, a field or a bound.
fn quote(text: String) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Makes up types, and collects the statements that create them.
#[derive(Default)]
pub struct Types {
    statements: Vec<String>,
}

impl Types {
    /// Creates the types made so far, in schema `public`.
    pub fn ddl(&self) -> String {
        self.statements.iter().map(|statement| format!("{statement};\n")).collect()
    }

    /// A type that nests others at most `depth` deep.
    pub fn any(&mut self, rng: &mut Rng, depth: u32) -> Type {
        match rng.u8(..if depth == 0 { 8 } else { 20 }) {
            0..3 => Type::built_in(pick(rng, BUILT_IN).0),
            3..6 => Type::built_in(pick::<&str>(
                rng,
                &["text", "json", "jsonb", "numeric", "timestamptz"],
            )),
            6 => self.enumeration(rng),
            7 => self.range(rng),
            8..13 => self.any(rng, depth - 1).array(),
            13..16 => {
                let base = self.any(rng, depth - 1);
                self.domain(rng, base)
            }
            _ => {
                let fields = (0..rng.usize(1..4)).map(|_| self.any(rng, depth - 1)).collect();
                self.composite(rng, fields)
            }
        }
    }

    pub fn domain(&mut self, rng: &mut Rng, base: Type) -> Type {
        Type::new(self.create(rng, "DOMAIN", &base.name), Shape::Domain(base))
    }

    pub fn enumeration(&mut self, rng: &mut Rng) -> Type {
        let labels = rng.choose_multiple(NAMES.iter().copied().chain(["", "NULL"]), 4);
        let list: Vec<_> = labels.iter().map(|label| literal(label)).collect();
        Type::new(
            self.create(rng, "TYPE", &format!("ENUM ({})", list.join(", "))),
            Shape::Enum(labels),
        )
    }

    pub fn composite(&mut self, rng: &mut Rng, fields: Vec<Type>) -> Type {
        let names = rng.choose_multiple(NAMES, fields.len());
        let field = |(name, ty): (&&str, &Type)| format!("{} {}", identifier(name), ty.name);
        let list: Vec<_> = names.into_iter().zip(&fields).map(field).collect();
        let name = self.create(rng, "TYPE", &format!("(dropped int, {})", list.join(", ")));
        self.statements.push(format!("ALTER TYPE {name} DROP ATTRIBUTE dropped"));
        Type::new(name, Shape::Composite(fields))
    }

    fn range(&mut self, rng: &mut Rng) -> Type {
        let ranges: [(&str, Generator); 2] = [
            ("text", |rng| format!("[{},)", quote(scalars::text(rng)))),
            ("float8", |rng| format!("({},{}]", -rng.f64(), rng.f64())),
        ];
        let &(subtype, generate) = pick(rng, &ranges);
        let multirange = format!("public.multirange_{}", self.statements.len());
        let definition =
            format!("RANGE (subtype = {subtype}, multirange_type_name = {multirange})");
        Type::new(self.create(rng, "TYPE", &definition), Shape::Scalar(generate))
    }

    fn create(&mut self, rng: &mut Rng, kind: &str, definition: &str) -> String {
        let name = format!("{}_{}", pick(rng, NAMES), self.statements.len());
        let name = format!("public.{}", identifier(&name));
        self.statements.push(format!("CREATE {kind} {name} AS {definition}"));
        name
    }
}
