//! Tests of standby.
