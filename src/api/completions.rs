//! OpenAI's text completions.

use serde_json::Value;

use super::{Decoder, GenerationRequest, PromptFormat, Protocol, openai};

pub struct Completions;

impl Protocol for Completions {
    fn route(&self) -> &'static str {
        "/v1/completions"
    }

    fn input(&self) -> PromptFormat {
        PromptFormat::Text
    }

    fn body(&self, ask: &GenerationRequest) -> Value {
        openai::body(ask, "prompt", ask.bare_prompt())
    }

    fn decoder(&self, _: &GenerationRequest) -> Box<dyn Decoder> {
        Box::<openai::Chunks>::default()
    }
}
