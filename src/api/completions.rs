//! OpenAI's text completions.

use serde_json::Value;

use super::openai_common::{self, ChunkDecoder};
use super::protocol::{Decoder, Protocol};
use super::request::GenerationRequest;

pub struct Completions;

impl Protocol for Completions {
    fn route(&self) -> &'static str {
        "/v1/completions"
    }

    fn body(&self, request: &GenerationRequest) -> Value {
        let mut body = openai_common::sampling_fields(request);
        body["prompt"] = request.bare_prompt();
        if let Some(count) = request.top_logprobs() {
            body["logprobs"] = count.into();
        }
        body
    }

    fn decoder(&self, request: &GenerationRequest) -> Box<dyn Decoder> {
        Box::new(ChunkDecoder::new(request))
    }
}
