//! `expect` and `authors`: the notes that a transaction leaves in the WAL.

use walgate_core::error::Result;
use walgate_core::note::Note;
use walgate_core::user_text;

use super::arguments::slot_argument;
use crate::format::Authorship;
use crate::pg::backend::note;
use crate::pg::call::{Call, Field};
use crate::rescue;

pub fn expect(call: &Call) -> Result<()> {
    note::write(&Note::Expect(note::clipped(&user_text::to_bytes(&call.text(0, "reason")?))));
    Ok(())
}

pub fn authors(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let mut rows = call.rows()?;
    rescue::authors::for_each(call.catalog(), &slot, |author| {
        rows.push(&[&[Field::Xid(author.xid)][..], &author_fields(Some(&author))].concat())
    })
}

/// `role`, `application_name`, `client_addr` and `statement`.
pub(super) fn author_fields(author: Option<&Authorship>) -> [Field<'_>; 4] {
    author.map_or([None; 4], Authorship::texts).map(|text| text.map_or(Field::Null, Field::Literal))
}
