//! The arguments that several functions share.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::{Timestamp, Xid};
use walgate_core::options::Setting;

use crate::past::history::Times;
use crate::pg::call::{self, Call};
use crate::pg::catalog::oids;
use crate::pg::slot::Slot;

pub fn slot_argument(call: &Call) -> Result<Slot> {
    Slot::find(&call.text(0, "slot")?)
}

/// For a function whose slot is optional: that, and the index of the next argument.
pub fn optional_slot_argument(call: &Call) -> Result<(Option<Slot>, usize)> {
    Ok(match call.argument_type(0)? == oids::NAMEOID {
        true => (Some(slot_argument(call)?), 1),
        false => (None, 0),
    })
}

/// `since` and `until`, of which the first has this index. Either may be null or left out.
pub fn times_arguments(call: &Call, index: usize) -> Result<Times> {
    let time = |index, name| call.is_given(index).then(|| call.timestamp(index, name)).transpose();
    let after = time(index, "since")?.map(|since| Timestamp(since.0.saturating_sub(1)));
    Ok(Times { after, until: time(index + 1, "until")?.unwrap_or(Timestamp::INFINITY) })
}

pub fn xids_argument(call: &Call) -> Result<BTreeSet<Xid>> {
    xids_argument_at(call, 1)
}

/// One transaction or an array of them, each as the 32 bits that a stream prints or as the 64 of
/// `pg_current_xact_id()`.
pub fn xids_argument_at(call: &Call, index: usize) -> Result<BTreeSet<Xid>> {
    let given = call.one_or_many(index, "xid")?;
    if given.is_empty() {
        return Err(Error::InvalidXid(call.text(index, "xid")?));
    }
    given.into_iter().map(parse_xid).collect()
}

fn parse_xid(text: String) -> Result<Xid> {
    let number = text.trim_ascii().parse::<u64>().ok();
    let xid =
        number.and_then(|number| number.try_into().ok().or_else(|| call::current_xid(number)));
    xid.ok_or(Error::InvalidXid(text))
}

pub fn options_argument(call: &Call) -> Result<Vec<Setting>> {
    let texts = call.texts(1, "options")?;
    let (pairs, odd) = texts.as_chunks();
    if let [last] = odd {
        return Err(Error::UnpairedOption(last.clone()));
    }
    let setting =
        |[name, value]: &[String; 2]| Setting { name: name.clone(), value: Some(value.clone()) };
    Ok(pairs.iter().map(setting).collect())
}
