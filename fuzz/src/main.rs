//! Feeds the plugin's own parsers. An input's first byte chooses which.

#![no_main]

mod literals;
mod messages;
mod properties;
mod wal;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [b'o', rest @ ..] => properties::options(rest),
        [b'n', rest @ ..] => properties::names(rest),
        [b's', rest @ ..] => properties::state(rest),
        [b'S', rest @ ..] => properties::state(&properties::sealed(rest)),
        [b'j', rest @ ..] => properties::journals(rest),
        [b'J', rest @ ..] => properties::journals(&properties::sealed(rest)),
        [b'p', rest @ ..] => messages::parcel(rest),
        [b'm', rest @ ..] => messages::message(rest),
        [b'h', rest @ ..] => wal::heap_record(rest),
        [b't', rest @ ..] => wal::tuple(rest),
        [b'g', rest @ ..] => wal::heap_page(rest),
        [b'w', rest @ ..] => wal::wal_page(rest),
        [b'f', rest @ ..] => wal::stretch(rest),
        [b'k', rest @ ..] => wal::mark(rest),
        [b'i', rest @ ..] => wal::index_file(rest),
        [b'c', rest @ ..] => wal::commit(rest),
        _ => {}
    }
});
