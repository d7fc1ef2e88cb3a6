//! Why a run's prompts cannot be made ready.

use crate::prompt::{PromptError, TemplateError};
use crate::request_error::RequestError;
use crate::text::with_commas;

#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    #[error("workload `{workload}`: {cause}")]
    Unfittable { workload: String, cause: FitError },
    #[error(transparent)]
    Prompt(#[from] PromptError),
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("endpoint `{0}` cannot apply its chat template; give it a `chat_template`")]
    NoChatTemplate(String),
    #[error("endpoint `{endpoint}` cannot tokenize: {cause}")]
    Tokenize {
        endpoint: String,
        cause: RequestError,
    },
    #[error("endpoint `{0}` has stopped tokenizing")]
    StoppedTokenizing(String),
    #[error("{0}")]
    LocalTokenizer(Box<dyn std::error::Error + Send + Sync>),
    #[error("a request to calibrate the prompt's size failed: {0}")]
    Calibration(RequestError),
    #[error("the server neither tokenizes nor reports usage, so prompts cannot be given a size")]
    NoUsage,
}

impl PrepareError {
    /// Whether the plan is at fault, and not the server.
    pub fn is_in_plan(&self) -> bool {
        matches!(
            self,
            Self::Unfittable { .. } | Self::Prompt(_) | Self::Template(_) | Self::NoChatTemplate(_)
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FitError {
    #[error(transparent)]
    Prompt(#[from] PromptError),
    #[error(
        "with no filler, and with room for a nonce, it already has {} tokens, and the prompt should have {}",
        with_commas(*tokens), with_commas(*size)
    )]
    TooLong { tokens: u64, size: u64 },
    #[error(
        "the corpus is too short: all of it gives {} tokens, and the prompt should have {}",
        with_commas(*tokens), with_commas(*size)
    )]
    CorpusTooShort { tokens: u64, size: u64 },
    #[error(
        "no length of filler gives a prompt of {} tokens; is `filler` used in the prompt?",
        with_commas(*.0)
    )]
    Stuck(u64),
}
