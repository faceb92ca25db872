//! All that touches the server, behind safe types. Each module imports only those above it.
//!
//! Some things are static, because the server's hooks for them take no argument: the connection's state,
//! the list of invalidations, the session's author, what the current transaction has dropped or applied,
//! and the settings.

pub mod backend;

pub mod catalog;
pub mod hooks;

pub mod datum;
pub mod storage;
pub mod system_catalog;

pub mod expression;

pub mod decode;

pub mod guards;
pub mod internals;
pub mod peer;

pub mod executor;
pub mod xlog;

pub mod mesh;
pub mod slot;

pub mod alterations;
pub mod authors;
pub mod call;
