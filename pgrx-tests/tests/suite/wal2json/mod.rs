//! Tests of wal2json.
