//! Each metric once, as a type: the one vocabulary of records, tables and gates.

mod catalogue;
mod definition;
mod figure;
mod values;

pub use catalogue::{RequestMetric, RunMetric};
pub use definition::{Better, Combine, Definition, Unit};
pub use figure::{Figure, FigureError, Statistic};
pub use values::{Metrics, RequestMetrics, RequestValue, Summary};
