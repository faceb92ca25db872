//! Tests of privileges.
