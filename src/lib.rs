//! walgate: a logical decoding output plugin with a gate.
//!
//! A change flows one way: the server calls [`pg`], which hands it to the [`decoder`]. That asks
//! the [`filter`] whether to send it and the [`gate`] when, and a [`format`] spells it.

#![deny(unsafe_code)]

mod buffer;
mod decoder;
mod error;
mod filter;
mod format;
mod functions;
mod gate;
mod model;
mod options;
#[allow(unsafe_code)]
mod pg;
mod store;
mod undo;
mod user_text;
