//! A row of a catalog, with all its values at hand.

use std::rc::Rc;

use pgrx::pg_sys;
use walgate_core::error::Result;
use walgate_core::model::Oid;
use walgate_core::wal::tuple::{self, Pointer};

use super::description::SystemCatalog;
use crate::pg::catalog::Catalog;
use crate::pg::datum::tuple::{Detoaster, PlainValue, StoredTuple, Unpacked};
use crate::pg::datum::versions::scan_chunks;

const IS_NULL: u32 = 1 << 31;
/// Where the elements start in an array of one dimension with no nulls, after its varlena header.
const ELEMENTS: usize = 20;

/// An `ObjectAddress`: a catalog, a row of it, and a column's number or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub class: Oid,
    pub oid: Oid,
    pub column: i16,
}

/// No value is compressed or TOASTed, so equal values have equal bytes.
#[derive(Clone)]
pub struct Row {
    pub of: Rc<SystemCatalog>,
    bytes: Vec<u8>,
    /// Where each value ends in `bytes`, with [`IS_NULL`].
    ends: Box<[u32]>,
}

impl Row {
    /// Whether the tuple has as many columns as the catalog.
    pub fn fits(of: &SystemCatalog, tuple: StoredTuple) -> bool {
        tuple::attribute_count(tuple.bytes()) == Some(of.columns.len())
    }

    /// `tuple` is from the catalog's own file. `logged` gives a TOASTed value that may have been deleted.
    /// `None` if a value cannot be found.
    pub fn new(
        catalog: Catalog,
        of: &Rc<SystemCatalog>,
        tuple: StoredTuple,
        logged: impl Fn(Pointer) -> Result<Option<PlainValue<'static>>>,
    ) -> Result<Option<Self>> {
        let Some(values) = tuple.values(&of.layouts).filter(|_| Self::fits(of, tuple)) else {
            return Ok(None);
        };
        let (mut bytes, mut ends) = (Vec::with_capacity(tuple.bytes().len()), vec![]);
        for value in values {
            let plain = match value.map(|it| it.unpack()).transpose()? {
                None => None,
                Some(Unpacked::Value(plain)) => Some(plain),
                Some(Unpacked::Toasted(pointer)) => match logged(pointer)? {
                    None => live_value(catalog, of, pointer)?,
                    found => found,
                },
            };
            match (value, plain) {
                (None, _) => ends.push(bytes.len() as u32 | IS_NULL),
                (Some(_), None) => return Ok(None),
                (Some(_), Some(plain)) => {
                    bytes.extend_from_slice(plain.bytes());
                    ends.push(bytes.len() as u32);
                }
            }
        }
        Ok(Some(Self { of: of.clone(), bytes, ends: ends.into() }))
    }

    pub fn is_in(&self, catalog: &str) -> bool {
        self.of.name == catalog
    }

    fn range(&self, position: usize) -> std::ops::Range<usize> {
        let end = |position: usize| (self.ends[position] & !IS_NULL) as usize;
        position.checked_sub(1).map_or(0, end)..end(position)
    }

    pub fn at(&self, position: usize) -> Option<&[u8]> {
        (self.ends[position] & IS_NULL == 0).then(|| &self.bytes[self.range(position)])
    }

    /// `None` for a null, and if the catalog has no such column.
    pub fn get(&self, column: &str) -> Option<&[u8]> {
        self.at(self.of.position(column)?)
    }

    /// Any integer, oid, `"char"` or boolean. It is 0 where [`Self::get`] gives `None`.
    pub fn number(&self, column: &str) -> u32 {
        self.of.position(column).map_or(0, |position| self.number_at(position))
    }

    pub fn number_at(&self, position: usize) -> u32 {
        self.at(position).map_or(0, number)
    }

    pub fn flag(&self, column: &str) -> bool {
        self.number(column) != 0
    }

    pub fn letter(&self, column: &str) -> u8 {
        self.number(column) as u8
    }

    /// The elements of an array of oids or of `int2`.
    pub fn numbers_at(&self, position: usize, size: usize) -> impl Iterator<Item = u32> {
        let elements = self.at(position).and_then(|it| it.get(ELEMENTS..)).unwrap_or_default();
        elements.chunks_exact(size).map(number)
    }

    /// A `name`, without its padding.
    pub fn name(&self, column: &str) -> &[u8] {
        self.get(column).and_then(|it| it.split(|&byte| byte == 0).next()).unwrap_or_default()
    }

    /// Bytes that are equal for rows of one catalog if these columns are.
    pub fn project(&self, positions: &[usize]) -> Vec<u8> {
        let mut key = vec![];
        for &position in positions {
            let value = self.at(position);
            key.extend(value.map_or(u32::MAX, |it| it.len() as u32).to_ne_bytes());
            key.extend_from_slice(value.unwrap_or_default());
        }
        key
    }

    /// The positions at which another row of the catalog has other values.
    pub fn differences<'r>(&'r self, other: &'r Self) -> impl Iterator<Item = usize> + 'r {
        (0..self.ends.len()).filter(|&position| self.at(position) != other.at(position))
    }

    /// Takes one value from another row of the catalog.
    pub fn copy_from(&mut self, other: &Self, position: usize) {
        if self.of.oid == other.of.oid {
            self.put(position, other.at(position));
        }
    }

    /// For a column that [`Self::number`] reads. A catalog that lacks the column stays as it is.
    pub fn set_number(&mut self, column: &str, value: u32) {
        let Some(position) = self.of.position(column) else { return };
        match self.of.layouts[position].length {
            Some(1) => self.put(position, Some(&[value as u8])),
            Some(2) => self.put(position, Some(&(value as u16).to_ne_bytes())),
            Some(4) => self.put(position, Some(&value.to_ne_bytes())),
            _ => {}
        }
    }

    /// Sets the `name` by which the catalog tells its rows apart.
    pub fn set_name(&mut self, name: &str) {
        let length = pg_sys::NAMEDATALEN as usize;
        let mut padded = Vec::from_iter(name.bytes().take(length - 1));
        padded.resize(length, 0);
        let is_name = |&position: &usize| self.of.layouts[position].length == Some(length);
        if let Some(position) = self.of.unique.iter().flatten().copied().find(is_name) {
            self.put(position, Some(&padded));
        }
    }

    /// Makes a row of `pg_attribute` that of a dropped column, as `RemoveAttributeById` does.
    pub fn mark_dropped(&mut self) {
        self.set_name(&format!("........pg.dropped.{}........", self.number("attnum")));
        self.set_number("attisdropped", 1);
        let cleared = ["atttypid", "attnotnull", "atthasdef", "atthasmissing", "attidentity"];
        cleared
            .into_iter()
            .chain(["attgenerated", "attstattarget"])
            .for_each(|it| self.set_number(it, 0));
        for column in ["attacl", "attoptions", "attfdwoptions", "attmissingval"] {
            self.of.position(column).into_iter().for_each(|it| self.put(it, None));
        }
    }

    fn put(&mut self, position: usize, value: Option<&[u8]>) {
        let range = self.range(position);
        let bytes = value.unwrap_or_default();
        let growth = (bytes.len() as u32).wrapping_sub(range.len() as u32);
        self.bytes.splice(range, bytes.iter().copied());
        for end in &mut self.ends[position..] {
            *end = (*end & !IS_NULL).wrapping_add(growth) | (*end & IS_NULL);
        }
        self.ends[position] &= !IS_NULL;
        self.ends[position] |= if value.is_none() { IS_NULL } else { 0 };
    }
}

fn number(bytes: &[u8]) -> u32 {
    match *bytes {
        [a] => a.into(),
        [a, b] => i16::from_ne_bytes([a, b]) as u32,
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]),
        _ => 0,
    }
}

fn live_value(
    catalog: Catalog,
    of: &SystemCatalog,
    pointer: Pointer,
) -> Result<Option<PlainValue<'static>>> {
    let Some((toast, _)) = of.toast else { return Ok(None) };
    let (mut value, mut outcome) = (Detoaster::new(pointer), Ok(()));
    scan_chunks(catalog, toast, pointer.value, |chunk| {
        if outcome.is_ok() {
            outcome = value.offer(chunk.tuple);
        }
    });
    outcome.and_then(|()| value.finish())
}
