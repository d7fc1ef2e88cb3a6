//! Reads the records of a JSONL, JSON, CSV or text file.

mod field;
mod lines;
mod sample;
mod table;

pub use field::field_of;
pub use lines::NumberedLines;
pub use sample::{RawRecord, RecordSample, TextUnit};
