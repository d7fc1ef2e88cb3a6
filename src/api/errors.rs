//! The many shapes in which servers report an error.

use serde::Deserialize;
use serde_json::Value;

use crate::request_error::{RequestError, RequestErrorKind};

/// The message of an error object, in any of the shapes that servers use.
fn message_in(reply: &Value) -> Option<String> {
    let is_flat = reply["object"] == "error" || reply["type"] == "error";
    let places = [
        &reply["error"]["message"],
        &reply["error"],
        &reply["detail"],
        if is_flat {
            &reply["message"]
        } else {
            &Value::Null
        },
    ];
    places
        .into_iter()
        .find(|place| !place.is_null())
        .or(is_flat.then_some(reply))
        .map(crate::json::to_text)
}

/// What the server said in a body that is known to be an error.
pub fn error_message(body: &str) -> String {
    let reply: Value = serde_json::from_str(body).unwrap_or_default();
    message_in(&reply)
        .or_else(|| reply["message"].as_str().map(String::from))
        .unwrap_or_else(|| body.trim().to_owned())
}

fn reported(body: &str) -> Option<RequestError> {
    message_in(&serde_json::from_str(body).ok()?)
        .map(|message| RequestErrorKind::ErrorEvent.with_message(message))
}

/// The fault in a successful HTTP reply whose body is not the `wanted` thing.
pub fn unexpected(wanted: &str, body: &str) -> RequestError {
    let found = match serde_json::from_str::<Value>(body) {
        // Only the keys, since the values may be a reply's text.
        Ok(Value::Object(fields)) => {
            format!(
                "JSON with the keys {}",
                fields.keys().cloned().collect::<Vec<_>>().join(", ")
            )
        }
        _ if body.trim().is_empty() => "nothing".into(),
        _ => body.trim().into(),
    };
    reported(body).unwrap_or_else(|| {
        RequestErrorKind::WrongKind.with_message(format!("expected {wanted}, and got {found}"))
    })
}

pub(super) fn parse<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, RequestError> {
    serde_json::from_str(data).map_err(|error| {
        reported(data).unwrap_or_else(|| {
            RequestErrorKind::Malformed.with_message(format!(
                "an event of {} bytes is malformed: {error}",
                data.len()
            ))
        })
    })
}

/// Parses an event or a reply, and fails if it reports an error.
pub(super) fn parse_value(data: &str) -> Result<Value, RequestError> {
    let value = parse(data)?;
    message_in(&value).map_or(Ok(value), |message| {
        Err(RequestErrorKind::ErrorEvent.with_message(message))
    })
}

/// Fails if `data` reports an error.
pub(super) fn refuse(data: &str) -> Result<(), RequestError> {
    reported(data).map_or(Ok(()), Err)
}
