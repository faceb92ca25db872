//! `format=json`.

use super::Format;
use crate::error::{Error, Result};
use crate::options::Options;

pub fn open(_options: &Options) -> Result<Box<dyn Format>> {
    let (name, value) = ("format".into(), "json".into());
    let detail = Some("This format is not built yet.".into());
    Err(Error::InvalidOption { name, value, detail, hint: "Give text or pgoutput.".into() })
}
