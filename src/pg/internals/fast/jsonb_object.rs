//! A row as a `jsonb` object, put together in its stored form and not parsed from text.

use pgrx::pg_sys;
use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::wal::tuple::varlena_header;

use super::jsonb::{
    CONTAINER, FALSE, HAS_END, IS_OBJECT, IS_SCALAR, LENGTH_OR_END, NULL, NUMERIC, STRING, TRUE,
    TYPE,
};
use super::numeric::numeric_is_finite;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::c_string;
use crate::pg::datum::counter::integer;
use crate::pg::datum::tuple::PlainValue;

/// Every so many entries, one has its end in place of its length.
const STRIDE: usize = 32;
/// The header of a numeric in its short form, whose digits are in base 10,000.
const SHORT_NUMERIC: u16 = 0x8000;
const NEGATIVE: u16 = 0x2000;

pub struct JsonbObject {
    /// The keys' entries, and then the values'. Each has its type and its end.
    entries: Vec<u32>,
    keys: usize,
    data: Buffer,
    memory: MemoryContext,
}

impl Default for JsonbObject {
    fn default() -> Self {
        Self {
            entries: vec![],
            keys: 0,
            data: Buffer::default(),
            memory: MemoryContext::new(c"walgate jsonb"),
        }
    }
}

impl JsonbObject {
    /// How keys are ordered.
    pub fn rank(key: &[u8]) -> (usize, &[u8]) {
        (key.len(), key)
    }

    /// Starts again with these keys, in the order of their ranks. A value must follow for each.
    pub fn begin<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>) {
        self.entries.clear();
        self.data.clear();
        keys.for_each(|key| self.add(STRING, &[key]));
        self.keys = self.entries.len();
    }

    #[inline]
    fn add(&mut self, ty: u32, parts: &[&[u8]]) {
        if ty == NUMERIC || ty == CONTAINER {
            self.data.fill(0, self.data.len().next_multiple_of(4) - self.data.len());
        }
        parts.iter().for_each(|part| self.data.extend(part));
        self.entries.push(ty | (self.data.len() as u32 & LENGTH_OR_END));
    }

    /// Adds the value if it is null or of one of the commonest types, and returns whether it has. The caller has
    /// read it from a column whose base type is `ty`.
    #[inline]
    pub fn add_plain(&mut self, ty: Oid, value: Option<&PlainValue>) -> bool {
        let Some(value) = value else {
            self.add(NULL, &[]);
            return true;
        };
        let bytes = value.bytes();
        match pg_sys::Oid::from(ty) {
            pg_sys::BOOLOID => self.add(if bytes == [0] { FALSE } else { TRUE }, &[]),
            pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => self.add_integer(integer(value)),
            pg_sys::TEXTOID | pg_sys::VARCHAROID => self.add(STRING, &[bytes]),
            pg_sys::NUMERICOID if numeric_is_finite(bytes) => {
                self.add(NUMERIC, &[&varlena_header(bytes.len(), false), bytes])
            }
            _ => return false,
        }
        true
    }

    fn add_integer(&mut self, value: i64) {
        // The digits fill this from its end, and the header goes before them.
        let mut words = [[0; 2]; 6];
        let (mut rest, mut first, mut end) = (value.unsigned_abs(), words.len(), words.len());
        while rest > 0 {
            first -= 1;
            words[first] = ((rest % 10_000) as u16).to_ne_bytes();
            end -= usize::from(first + 1 == end && rest.is_multiple_of(10_000));
            rest /= 10_000;
        }
        let weight = (words.len() - first).saturating_sub(1) as u16;
        words[first - 1] =
            (SHORT_NUMERIC | if value < 0 { NEGATIVE } else { 0 } | weight).to_ne_bytes();
        let bytes = words[first - 1..end].as_flattened();
        self.add(NUMERIC, &[&varlena_header(bytes.len(), false), bytes]);
    }

    /// Adds a value from its JSON text.
    pub fn add_text(&mut self, json: &[u8]) {
        if let [b'"', string @ .., b'"'] = json
            && !string.contains(&b'\\')
        {
            return self.add(STRING, &[string]);
        }
        let text = c_string(json);
        // SAFETY: the input function returns a container, which stays until the reset below.
        let parsed = self.memory.run(|| unsafe {
            let (function, text) = (pg_sys::F_JSONB_IN.into(), text.as_ptr().cast_mut());
            let datum = pg_sys::OidInputFunctionCall(function, text, pg_sys::JSONBOID, -1);
            pgrx::varlena_to_byte_slice(datum.cast_mut_ptr())
        });
        match parsed.as_chunks().0 {
            // A lone value is wrapped in an array.
            [header, entry, ..] if u32::from_ne_bytes(*header) & IS_SCALAR != 0 => {
                self.add(u32::from_ne_bytes(*entry) & TYPE, &[&parsed[8..]])
            }
            _ => self.add(CONTAINER, &[parsed]),
        }
        self.memory.reset();
    }

    /// In the current memory context.
    pub(in crate::pg) fn datum(&self) -> Result<pg_sys::Datum> {
        let length = 4 * (1 + self.entries.len()) + self.data.len();
        if self.entries.len() != 2 * self.keys {
            return Err(Error::MismatchedDeclaration);
        } else if self.data.overflowed() || length > LENGTH_OR_END as usize {
            return Err(Error::server("54000", "a row is too large for jsonb".into()));
        }
        // SAFETY: the server gives aligned room for the varlena's header and that length.
        let out = unsafe {
            std::slice::from_raw_parts_mut(pg_sys::palloc0(4 + length).cast::<u8>(), 4 + length)
        };
        let (words, data) = out.split_at_mut(4 * (2 + self.entries.len()));
        let words = words.as_chunks_mut().0;
        words[0] = varlena_header(length, false);
        words[1] = (IS_OBJECT | self.keys as u32).to_ne_bytes();
        let mut start = 0;
        for (nth, (word, &entry)) in words[2..].iter_mut().zip(&self.entries).enumerate() {
            *word = if nth.is_multiple_of(STRIDE) { entry | HAS_END } else { entry - start }
                .to_ne_bytes();
            start = entry & LENGTH_OR_END;
        }
        data.copy_from_slice(self.data.as_slice());
        Ok(out.as_mut_ptr().into())
    }
}
