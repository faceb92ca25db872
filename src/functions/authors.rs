//! `expect` and `authors`: the notes that a transaction leaves in the WAL.

use walgate_core::error::Result;
use walgate_core::note::{LONGEST_TEXT, Note};
use walgate_core::user_text;

use super::arguments::slot_argument;
use crate::format::Authorship;
use crate::past;
use crate::pg::backend::{encoding, note};
use crate::pg::call::{Call, Field};
use crate::pg::catalog::conversion::Utf8Conversion;
use crate::pg::xlog::cluster;

pub fn expect(call: &Call) -> Result<()> {
    let reason = user_text::to_bytes(&call.text(0, "reason")?);
    let mark = cluster::write_expect(encoding::clipped(&reason, LONGEST_TEXT));
    note::write(&Note::ExpectAt(mark));
    Ok(())
}

pub fn authors(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let (mut rows, conversion) = (call.rows()?, Utf8Conversion::look_up(call.catalog()));
    past::pending::authors(call.catalog(), &slot, |xid, author| {
        let texts = author_texts(Some(&author.into()), &conversion);
        rows.push(&[&[Field::Xid(xid)][..], &texts.each_ref().map(literal)].concat())
    })
}

/// `role`, `application_name`, `client_addr` and `statement`.
pub(super) fn author_texts(
    author: Option<&Authorship>,
    conversion: &Utf8Conversion,
) -> [Option<Vec<u8>>; 4] {
    author.map_or([None; 4], Authorship::texts).map(|text| Some(conversion.made_safe(text?.into())))
}

pub(super) fn literal(text: &Option<Vec<u8>>) -> Field<'_> {
    text.as_deref().map_or(Field::Null, Field::Literal)
}
