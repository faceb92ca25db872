//! `preserve`, `release`, and the rows behind the view `walgate.protection`.

use walgate_core::error::Result;
use walgate_core::model::Timestamp;
use walgate_core::user_text;

use crate::pg::backend::{report, worker};
use crate::pg::call::{Call, Field};
use crate::pg::catalog::conversion::Utf8Conversion;
use crate::pg::slot::wal;
use crate::retention::{protection, server};
use crate::tending;

pub fn preserve() -> Result<Option<Timestamp>> {
    wal::flush();
    server::preserve(tending::start_launcher)?;
    tending::enforce_cap()?;
    if !worker::has_launcher() {
        report::notice(
            "the server retains its WAL until you run SELECT walgate.release()",
            Some("A restart ends that. After one, run SELECT walgate.preserve() again at once."),
        );
    }
    server::reaches_back()
}

pub fn release(_: &Call) -> Result<()> {
    server::release()
}

pub fn protection_states(call: &Call) -> Result<()> {
    let mut rows = call.rows()?;
    let conversion = Utf8Conversion::look_up(call.catalog());
    wal::flush();
    for (database, found) in protection::of_all(call.catalog())? {
        let element =
            |text: &String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let problems = Vec::from_iter(found.problems.iter().map(element)).join(",");
        rows.push(&[
            found.slot.as_ref().map_or(Field::Null, |slot| Field::Literal(slot.as_bytes())),
            Field::Literal(&conversion.made_safe(database)),
            Field::Boolean(found.is_protected),
            found.reaches_back.map_or(Field::Null, Field::Time),
            Field::Count(found.kept_bytes),
            Field::Literal(&conversion.made_safe(user_text::to_bytes(&format!("{{{problems}}}")))),
        ])?;
    }
    Ok(())
}
