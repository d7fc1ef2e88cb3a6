//! Behaviour, through the real binary. Timings are asserted only as floors that the script itself
//! guarantees.

mod answers;
mod commands;
mod comparing;
mod endpoints;
mod faults;
mod files;
mod load;
mod plans;
mod released_files;
mod reports;
mod resuming;
mod review;
mod secrets;
mod shards;
mod shipped;
mod snapshots;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod telemetry;
mod traffic;
mod transcripts;
mod validity;
