//! Calls of the SQL functions.
