//! Decides what to send: each request's workload, prompt, size, cache isolation and time.

mod cache_isolation;
mod error;
mod prompt;
mod prompt_choice;
mod prompt_sources;
mod request_source;
mod sizing;
mod token_counter;

pub use error::PrepareError;
pub use prompt_choice::RequestRange;
pub use prompt_sources::PromptSources;
pub use request_source::{RequestSource, SourceSettings};
pub use sizing::SizedWorkload;
