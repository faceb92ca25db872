//! What must hold of each parser on any input, besides not panicking.

use std::fs;

use walgate_core::error::Error;
use walgate_core::options::{Options, Setting};
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::pins::PinJournal;
use walgate_core::store::state::State;
use walgate_core::store::status::Status;
use walgate_core::store::withheld::Withheld;
use walgate_core::{names, user_text};

use crate::literals::PlainLiterals;

/// One option a line, as `name=value` or `name`.
pub fn options(input: &[u8]) {
    let input = user_text::from_bytes(input);
    let setting = |line: &str| {
        let (name, value) =
            line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value)));
        Setting { name: name.into(), value: value.map(Into::into) }
    };
    check_settings(&input.split('\n').map(setting).collect::<Vec<_>>());
}

fn check_settings(settings: &[Setting]) {
    if let Err(error) = Options::for_stream(settings.iter(), "walgate", &PlainLiterals) {
        assert_clear(&error, &["22023"]);
    }
    for error in settings.iter().filter_map(|it| it.misreading(&PlainLiterals).ok()?) {
        assert_clear(&error, &["22023"]);
    }
    for stored in settings.iter().filter_map(|setting| setting.for_storing(&PlainLiterals).ok()) {
        assert_eq!(stored.for_storing(&PlainLiterals).ok(), Some(stored), "storing is not stable");
    }
}

fn assert_clear(error: &Error, sqlstates: &[&str]) {
    assert!(sqlstates.contains(&error.sqlstate()) && error.hint().is_some(), "{error:?}");
    let all = format!("{error}{}", error.detail().unwrap_or_default());
    assert!(!all.contains(['\n', '\r', '\0']), "a message could forge a log line: {all:?}");
    assert!(all.chars().count() < 4000, "{all}");
}

/// A list, a line break, and a name to match.
pub fn names(input: &[u8]) {
    assert_eq!(user_text::to_bytes(&user_text::from_bytes(input)), input);
    let (list, name) = input.split_at(memchr::memchr(b'\n', input).unwrap_or(input.len()));
    let name = name.get(1..).unwrap_or_default();
    for pattern in names::qualified_list(list, &<[u8]>::len).into_iter().flatten().flatten() {
        assert!(pattern.plain().is_none_or(|plain| pattern.matches(name) == (plain == name)));
    }
    if !list.iter().any(|byte| b"\",".contains(byte) || byte.is_ascii_whitespace())
        && let Ok(patterns) = names::free_list(list)
    {
        assert_eq!(patterns[0].matches(name), matches_by_table(list, name));
    }
    if !name.is_empty() {
        let pieces: Vec<_> = name.split(|&byte| byte == b'"').collect();
        let quoted = [b"\"", &pieces.join(&b"\"\""[..])[..], b"\""].concat();
        assert_eq!(names::free_list(&quoted).unwrap()[0].plain(), Some(name));
        let escaped: Vec<_> = name.iter().flat_map(|&byte| [b'\\', byte]).collect();
        let mut items = names::escaped_list(&escaped).unwrap();
        items.iter_mut().for_each(names::unescape);
        assert_eq!(items, [name]);
    }
    names::escaped_list(list).ok();
}

/// The textbook wildcard match: which beginnings of `name` the pattern so far can stand for.
fn matches_by_table(pattern: &[u8], name: &[u8]) -> bool {
    let mut reached: Vec<_> = (0..=name.len()).map(|length| length == 0).collect();
    for &byte in pattern {
        let first = reached.iter().position(|&is_reached| is_reached).unwrap_or(usize::MAX);
        let step = |length: usize| match byte {
            b'*' => length >= first,
            _ => length > 0 && reached[length - 1] && name[length - 1] == byte,
        };
        reached = (0..=name.len()).map(step).collect();
    }
    reached[name.len()]
}

/// Whatever is read as state has a true checksum.
pub fn state(bytes: &[u8]) {
    let directory = SlotDirectory::open("slot").unwrap();
    match State::parse(&directory, bytes) {
        Ok(state) => {
            let fields: Vec<_> = str::from_utf8(bytes).unwrap().trim_end().splitn(4, ' ').collect();
            assert_eq!(
                u32::from_str_radix(fields[2], 16),
                Ok(crc32fast::hash(fields[3].as_bytes()))
            );
            check_settings(&state.options);
        }
        Err(error) => assert_clear(&error, &["XX001", "55000"]),
    }
}

/// The reader's own two files.
pub fn journals(bytes: &[u8]) {
    let directory = SlotDirectory::open("slot").unwrap();
    for name in ["status", "withheld", "pins"] {
        let path = format!("pg_replslot/slot/walgate.{name}");
        // Truncating a file makes some file systems flush it.
        fs::remove_file(&path).ok();
        fs::write(path, bytes).unwrap();
    }
    Status::read(&directory);
    for error in
        [Withheld::open(&directory).err(), PinJournal::open(&directory).err()].into_iter().flatten()
    {
        assert_clear(&error, &["XX001", "55000"]);
    }
}

/// A fuzzer cannot guess a checksum, so this supplies it.
pub fn sealed(json: &[u8]) -> Vec<u8> {
    let header = format!("walgate 1 {:08x} ", crc32fast::hash(json));
    [header.as_bytes(), json, b"\n"].concat()
}
