//! Decoding from an SQL function.
