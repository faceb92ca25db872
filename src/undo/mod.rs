//! The script that reverses a transaction.
