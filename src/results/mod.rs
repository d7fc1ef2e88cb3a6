//! The results file: its records, the append-only writer and the streaming reader.

mod axes;
mod baseline;
mod exit;
mod lines;
mod reader;
mod records;
mod requests;
mod sittings;
mod writer;

pub use axes::{cell_key, describe_cell, key_without, varying_axes};
pub use baseline::{Baseline, without_addresses};
pub use exit::Exit;
pub use lines::ReadError;
pub use reader::{Results, RunKey, read_end};
pub use records::*;
pub use requests::{RequestsInFile, RunRequests};
pub use sittings::Sittings;
pub use writer::{WriteError, Writer};
