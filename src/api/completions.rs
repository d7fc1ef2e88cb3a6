//! OpenAI's text completions.

use serde_json::Value;

use super::{Ask, Decoder, Dialect, Input, openai};

pub struct Completions;

impl Dialect for Completions {
    fn route(&self) -> &'static str {
        "/v1/completions"
    }

    fn input(&self) -> Input {
        Input::Text
    }

    fn body(&self, ask: &Ask) -> Value {
        openai::body(ask, "prompt", ask.bare_prompt())
    }

    fn decoder(&self, _: &Ask) -> Box<dyn Decoder> {
        Box::<openai::Chunks>::default()
    }
}
