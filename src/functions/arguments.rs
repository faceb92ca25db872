//! The arguments that several functions share.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;
use walgate_core::options::Setting;

use crate::pg::call::{self, Call};
use crate::pg::slot::Slot;

pub fn slot_argument(call: &Call) -> Result<Slot> {
    Slot::find(&call.text(0, "slot")?)
}

/// One transaction or an array of them, each as the 32 bits that a stream prints or as the 64 of
/// `pg_current_xact_id()`.
pub fn xids_argument(call: &Call) -> Result<BTreeSet<Xid>> {
    let given = call.text(1, "xid")?;
    let elements = given.trim_ascii().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let xid = |text: &str| {
        let number = text.trim_ascii().trim_matches('"').trim_ascii().parse::<u64>().ok();
        let xid =
            number.and_then(|number| number.try_into().ok().or_else(|| call::current_xid(number)));
        xid.ok_or_else(|| Error::InvalidXid(text.into()))
    };
    match elements {
        None => Ok([xid(&given)?].into()),
        Some(list) if list.trim_ascii().is_empty() => Err(Error::InvalidXid(given)),
        Some(list) if list.split(',').any(|element| element == "NULL") => {
            Err(Error::NullElement("xid"))
        }
        Some(list) => list.split(',').map(xid).collect(),
    }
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
