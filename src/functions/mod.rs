//! The SQL functions, as `sql/walgate.sql` declares them. Each takes a slot first.

mod changes;
mod decisions;
mod pending;
mod stored;
mod undo;
mod view;

pub use self::changes::{get_binary_changes, get_changes, peek_binary_changes, peek_changes};
pub use self::decisions::{approve, skip};
pub use self::pending::pending;
pub use self::stored::{configure, pause, reset, resume};
pub use self::undo::undo;
pub use self::view::slot_states;
use crate::error::{Error, Result};
use crate::model::Xid;
use crate::options::Setting;
use crate::pg::call::{self, Call};
use crate::pg::slot::Slot;
use crate::store::status::Status;

fn slot_argument(call: &Call) -> Result<Slot> {
    Slot::find(&call.text(0, "slot")?)
}

/// Takes the 32 bits that a stream prints, or the 64 of `pg_current_xact_id()`.
fn xid_argument(call: &Call) -> Result<Xid> {
    let given = call.text(1, "xid")?;
    let number = given.trim_ascii().parse::<u64>().ok();
    let xid =
        number.and_then(|number| number.try_into().ok().or_else(|| call::current_xid(number)));
    xid.ok_or(Error::InvalidXid(given))
}

fn options_argument(call: &Call) -> Result<Vec<Setting>> {
    let texts = call.texts(1, "options")?;
    let (pairs, odd) = texts.as_chunks();
    if let [last] = odd {
        return Err(Error::UnpairedOption(last.clone()));
    }
    let setting =
        |[name, value]: &[String; 2]| Setting { name: name.clone(), value: Some(value.clone()) };
    Ok(pairs.iter().map(setting).collect())
}

/// Where the slot's reader stands at the gate. What an earlier reader left does not count.
fn reader_status(slot: &Slot) -> Option<Status> {
    let reader = slot.reader()?;
    Status::read(slot.directory()).filter(|status| status.pid == Some(reader))
}
