//! The APIs that an endpoint can speak, and what each takes as its prompt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// OpenAI's `/v1/chat/completions`.
    #[default]
    Chat,
    /// OpenAI's `/v1/completions`.
    Completions,
    /// SGLang's native `/generate`.
    Sglang,
    /// OpenAI's `/v1/responses`.
    Responses,
    /// Anthropic's `/v1/messages`.
    Messages,
    /// OpenAI's `/v1/embeddings`.
    Embeddings,
    /// `/v1/rerank`.
    Rerank,
}

impl Api {
    pub fn prompt_format(self) -> PromptFormat {
        match self {
            Self::Chat | Self::Responses | Self::Messages => PromptFormat::Messages,
            Self::Completions => PromptFormat::Text,
            Self::Sglang => PromptFormat::Templated,
            Self::Embeddings | Self::Rerank => PromptFormat::Batch,
        }
    }

    /// Whether it replies in OpenAI's chunks, which servers extend with running counts.
    pub fn has_openai_chunks(self) -> bool {
        matches!(self, Self::Chat | Self::Completions)
    }
}

/// What an API takes as its prompt.
#[derive(Clone, Copy, PartialEq)]
pub enum PromptFormat {
    /// Messages, to which the server applies its chat template.
    Messages,
    /// Bare text.
    Text,
    /// Text or token ids to which the chat template has already been applied.
    Templated,
    /// Several texts, for which nothing is generated.
    Batch,
}
