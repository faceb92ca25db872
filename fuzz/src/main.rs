//! Feeds the plugin's own parsers. An input's first byte chooses which.

#![no_main]
#![allow(dead_code, unused_imports, reason = "only the parsers of these modules are called")]

#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/filter/mod.rs"]
mod filter;
#[path = "../../src/gate"]
mod gate {
    pub mod policy;
}
#[path = "../../src/model.rs"]
mod model;
#[path = "../../src/options/mod.rs"]
mod options;
#[path = "../../src/store/mod.rs"]
mod store;
#[path = "../../src/user_text.rs"]
mod user_text;

mod pg;
mod properties;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [b'o', rest @ ..] => properties::options(rest),
        [b'n', rest @ ..] => properties::names(rest),
        [b's', rest @ ..] => properties::state(rest),
        [b'S', rest @ ..] => properties::state(&properties::sealed(rest)),
        [b'j', rest @ ..] => properties::journals(rest),
        [b'J', rest @ ..] => properties::journals(&properties::sealed(rest)),
        _ => {}
    }
});
