//! What each API must provide.

use secrecy::SecretString;
use serde_json::Value;

use super::event::Event;
use super::request::GenerationRequest;
use crate::request_error::RequestError;

pub trait Protocol: Sync {
    fn route(&self) -> &'static str;
    fn body(&self, request: &GenerationRequest) -> Value;
    fn decoder(&self, request: &GenerationRequest) -> Box<dyn Decoder>;

    /// The headers that carry a key, and any others that the API requires.
    fn headers(&self, key: Option<&str>) -> Vec<(String, SecretString)> {
        key.map(bearer).into_iter().collect()
    }
}

pub fn bearer(key: &str) -> (String, SecretString) {
    ("authorization".into(), format!("Bearer {key}").into())
}

/// Decodes one reply.
pub trait Decoder: Send {
    /// Decodes the data of one streamed event.
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError>;
    /// Decodes a reply that was not streamed.
    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError>;
}
