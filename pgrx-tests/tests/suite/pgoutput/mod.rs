//! Tests of pgoutput.
