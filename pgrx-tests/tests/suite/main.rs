//! The tests that need a server: one binary, one module per behaviour.

mod harness;
