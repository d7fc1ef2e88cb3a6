//! OpenAI's chat completions.

use serde_json::Value;

use super::openai_common::{self, ChunkDecoder};
use super::protocol::{Decoder, Protocol};
use super::request::GenerationRequest;

pub struct Chat;

impl Protocol for Chat {
    fn route(&self) -> &'static str {
        "/v1/chat/completions"
    }

    fn body(&self, request: &GenerationRequest) -> Value {
        let mut body = openai_common::sampling_fields(request);
        body["messages"] = request.messages.clone().into();
        if let Some(count) = request.top_logprobs() {
            body["logprobs"] = true.into();
            body["top_logprobs"] = count.into();
        }
        crate::json::merge(&mut body, &request.template_fields());
        body
    }

    fn decoder(&self, request: &GenerationRequest) -> Box<dyn Decoder> {
        Box::new(ChunkDecoder::new(request))
    }
}
