//! `format=text` is byte for byte what the same server's `test_decoding` writes.

mod oracle;
mod rows;
mod settings;
mod transactions;
