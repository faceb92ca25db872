//! The tests that need a server: one binary, one module per behaviour.

mod delivery;
mod encodings;
mod faults;
mod filters;
mod functions;
mod gate;
mod generate;
mod harness;
mod json;
mod layers;
mod limits;
mod options;
mod pgoutput;
mod postgis;
mod privileges;
mod repack;
mod replicas;
mod rescue;
mod runbook;
mod scenarios;
mod standby;
mod text;
mod undo;
mod values;
mod waits;
mod wal2json;
