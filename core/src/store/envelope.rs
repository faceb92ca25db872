//! The frame of every stored record: one line of `walgate VERSION CRC32 JSON`.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The format version that is written. All earlier ones are still read.
const LATEST: u32 = 2;

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    Newer(u32),
    Damaged(String),
}

pub fn seal(record: &impl Serialize) -> Vec<u8> {
    // These records hold only strings and numbers, which always serialize.
    let json = serde_json::to_string(record).unwrap_or_default();
    format!("walgate {LATEST} {:08x} {json}\n", crc32fast::hash(json.as_bytes())).into_bytes()
}

pub fn open<T: DeserializeOwned>(line: &[u8]) -> Result<T, Fault> {
    let damaged = |reason: &str| Fault::Damaged(reason.into());
    let line = str::from_utf8(line).map_err(|_| damaged("it is not text"))?;
    let fields: Vec<_> = line.trim_end().splitn(4, ' ').collect();
    let ["walgate", version, checksum, json] = fields[..] else {
        return Err(damaged("it has no header"));
    };
    match version.parse() {
        Ok(1..=LATEST) => {}
        Ok(version) if version > LATEST => return Err(Fault::Newer(version)),
        _ => return Err(damaged("it has no format version")),
    }
    if u32::from_str_radix(checksum, 16) != Ok(crc32fast::hash(json.as_bytes())) {
        return Err(damaged("its checksum is wrong"));
    }
    serde_json::from_str(json).map_err(|_| damaged("its content is not understood"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_or_changed_byte_reads_as_another_value() {
        let sealed = seal(&["delay", "3600"]);
        let read = |line: &[u8]| open::<Vec<String>>(line);
        assert_eq!(read(&sealed).unwrap(), ["delay", "3600"]);
        for at in 0..sealed.len() - 1 {
            assert!(read(&sealed[..at]).is_err(), "cut at {at}");
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(read(&changed).is_err(), "changed at {at}");
        }
    }

    #[test]
    fn a_later_format_is_told_apart_from_damage() {
        assert_eq!(open::<u8>(b"walgate 3 0 anything"), Err(Fault::Newer(3)));
    }
}
