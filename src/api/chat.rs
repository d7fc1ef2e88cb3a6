//! OpenAI's chat completions.

use serde_json::Value;

use super::{Ask, Decoder, Dialect, Input, openai};

pub struct Chat;

impl Dialect for Chat {
    fn route(&self) -> &'static str {
        "/v1/chat/completions"
    }

    fn input(&self) -> Input {
        Input::Messages
    }

    fn body(&self, ask: &Ask) -> Value {
        let mut body = openai::body(ask, "messages", ask.messages.clone().into());
        crate::json::merge(&mut body, &ask.template_fields());
        body
    }

    fn decoder(&self, _: &Ask) -> Box<dyn Decoder> {
        Box::<openai::Chunks>::default()
    }
}
