//! OpenAI's chat completions.

use serde_json::Value;

use super::{Decoder, GenerationRequest, PromptFormat, Protocol, openai};

pub struct Chat;

impl Protocol for Chat {
    fn route(&self) -> &'static str {
        "/v1/chat/completions"
    }

    fn input(&self) -> PromptFormat {
        PromptFormat::Messages
    }

    fn body(&self, ask: &GenerationRequest) -> Value {
        let mut body = openai::body(ask, "messages", ask.messages.clone().into());
        crate::json::merge(&mut body, &ask.template_fields());
        body
    }

    fn decoder(&self, _: &GenerationRequest) -> Box<dyn Decoder> {
        Box::<openai::Chunks>::default()
    }
}
