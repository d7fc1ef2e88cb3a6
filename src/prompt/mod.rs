//! Makes prompts: templates, pools, datasets, traces and filler, and the search that fits one to a
//! token count.
//!
//! A prompt is a pure function of the seed, the workload, the context, the repetition and the
//! request's index.

mod builder;
mod data_file;
mod dataset;
mod error;
mod expect;
mod filler;
mod fit;
mod grammar;
mod images;
mod key;
mod messages;
mod offered_tools;
mod template;
mod trace;
mod variables;

pub use builder::{FollowUp, PromptBuilder, PromptSpec, Supply};
pub use dataset::DatasetCache;
pub use error::PromptError;
pub use expect::{Expectation, Mismatch, code_words_in};
pub use fit::{Fit, FitStep};
pub use key::{PromptKey, Purpose};
pub use messages::{message, prepend_text, user_message};
pub use offered_tools::OfferedTools;
pub use template::{ChatTemplate, TemplateError, Templates};
pub use trace::{LargestRequest, TraceRequest};
pub use variables::{BUILT_IN_VARIABLES, EXPECT_REGEX_KEY, Variables, templates_of};
