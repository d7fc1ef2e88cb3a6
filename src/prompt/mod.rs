//! Makes prompts: templates, pools, datasets, traces and filler, and the search that fits one to a token count.
//!
//! A prompt is a pure function of the seed, the workload, the context, the repetition and the request's index.

mod builder;
mod check;
mod dataset;
mod expect;
mod filler;
mod fit;
mod grammar;
mod images;
mod records;
mod template;
mod trace;

pub use builder::{DatasetCache, FollowUp, PromptBuilder, PromptKey, PromptSpec};
pub use check::problems;
pub use expect::{Expectation, codes_in};
pub use filler::FillerText;
pub use fit::{Fit, Next};
pub use template::ChatTemplate;
pub use trace::{TraceFile, TraceRequest};
