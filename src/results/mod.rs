//! The results file: its records, the append-only writer and the streaming reader.

mod header;
mod reader;
mod request;
mod run;
mod timeline;
mod verdict;
mod writer;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;

pub use header::*;
pub use reader::{ReadError, Results, each_request};
pub use request::*;
pub use run::*;
pub use timeline::{Channel, OutputEvent, Timeline, TimelineBuilder};
pub use verdict::*;
pub use writer::{WriteError, Writer};

/// The version of the format. A reader opens every version up to its own.
pub const FORMAT: u32 = 1;

/// One line of a results file. Unknown values are null, never 0.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record<'a> {
    /// The first line: what was run, and against what.
    Header(&'a Header),
    /// A server that was met after the header was written, or that has changed since.
    Server(&'a ServerRecord),
    /// One request, written when it ends.
    Request(&'a Request),
    /// One sample of one host.
    Telemetry(&'a Telemetry),
    /// One repetition of a cell, written after its requests.
    Run(&'a Run),
    /// The verdict of one gate.
    Gate(&'a GateVerdict),
    /// The end of an invocation. `resume` appends after it.
    End(&'a End),
}

pub fn schema() -> serde_json::Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    settings
        .into_generator()
        .into_root_schema_for::<Record>()
        .to_value()
}

/// Milliseconds, to the microsecond.
pub fn ms(micros: u64) -> f64 {
    micros as f64 / 1e3
}

pub fn micros(ms: f64) -> u64 {
    (ms * 1e3).round() as u64
}
