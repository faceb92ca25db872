//! Casts to and from enums, by their labels. An enum need not exist any more.

use std::borrow::Cow;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::schema::{Column, Declared};
use walgate_core::wal::tuple::Layout;

use super::cast::{Cast, Fidelity};
use super::tuple::PlainValue;
use crate::pg::catalog::{Catalog, oids};

const TEXT: Declared = Declared { oid: oids::TEXTOID, typmod: -1 };

/// Pairs of the bytes of a value and of its label, in both directions.
#[derive(Default)]
struct Labels {
    by_value: FxHashMap<Vec<u8>, Vec<u8>>,
    by_label: FxHashMap<Vec<u8>, Vec<u8>>,
}

#[derive(Default)]
pub struct Enums(FxHashMap<Oid, Rc<Labels>>);

impl Enums {
    /// Adds all that there are now.
    pub fn read(&mut self, catalog: Catalog) -> Result<()> {
        let mut found = FxHashMap::<Oid, Labels>::default();
        let number = |text: &[u8]| str::from_utf8(text).ok()?.parse::<Oid>().ok();
        for row in catalog.execute(b"SELECT enumtypid, oid, enumlabel FROM pg_catalog.pg_enum")? {
            let [ty, value, label] = &row[..] else { return Err(Error::MismatchedDeclaration) };
            let (ty, value) = number(ty).zip(number(value)).ok_or(Error::MismatchedDeclaration)?;
            let labels = found.entry(ty).or_default();
            labels.by_value.insert(value.to_ne_bytes().into(), label.clone());
            labels.by_label.insert(label.clone(), value.to_ne_bytes().into());
        }
        self.0.extend(found.into_iter().map(|(ty, labels)| (ty, Rc::new(labels))));
        Ok(())
    }
}

/// A [`Cast`] in which text stands for each enum.
pub struct Conversion {
    from: Option<Rc<Labels>>,
    cast: Cast,
    to: Option<Rc<Labels>>,
}

impl Conversion {
    pub fn new(catalog: Catalog, enums: &Enums, column: &Column, ty: Declared) -> Option<Self> {
        let [from, to] = [column.ty, ty].map(|it| enums.0.get(&it.oid).cloned());
        let layout = Layout { length: None, alignment: 4 };
        let text = from.as_ref().map(|_| Column { ty: TEXT, layout, ..column.clone() });
        let ty = if to.is_some() { TEXT } else { ty };
        Some(Self { from, cast: Cast::new(catalog, text.as_ref().unwrap_or(column), ty)?, to })
    }

    pub fn is_between_strings(&self) -> bool {
        self.cast.is_between_strings()
    }

    /// As [`Cast::apply`]. `None` if the enum has no such label.
    pub fn apply(
        &mut self,
        value: &PlainValue,
        refuse: impl FnOnce(String) -> Error,
    ) -> Result<Option<(Option<PlainValue<'static>>, Fidelity)>> {
        let look_up = |pairs: &FxHashMap<Vec<u8>, Vec<u8>>, value: &PlainValue| {
            // SAFETY: a label is a text in the database's encoding, and its oid is a value of its enum.
            pairs.get(value.bytes()).map(|it| unsafe { PlainValue::new(Cow::Owned(it.clone())) })
        };
        let label = self.from.as_ref().map(|labels| look_up(&labels.by_value, value));
        let Some(value) = label.as_ref().map_or(Some(value), Option::as_ref) else {
            return Ok(None);
        };
        Ok(match (self.cast.apply(value, refuse)?, &self.to) {
            ((Some(label), fidelity), Some(labels)) => {
                look_up(&labels.by_label, &label).map(|value| (Some(value), fidelity))
            }
            (cast, _) => Some(cast),
        })
    }
}
