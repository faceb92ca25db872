//! Feeds the plugin's own parsers. An input's first byte chooses which.

#![no_main]

mod literals;
mod messages;
mod properties;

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
        _ => {}
    }
});
