//! A completion's log-probabilities, in each API's layout.

use std::ops::Range;

use serde_json::{Value, json};

use super::model::Completion;
use super::tokenizer;

fn each_position(
    completion: &Completion,
    tokens: Range<usize>,
    layout: impl Fn(&[(&str, f64)]) -> Value,
) -> Value {
    tokens
        .map(|position| layout(&completion.candidates(position)))
        .collect()
}

/// As in chat and responses.
pub fn entries(completion: &Completion, tokens: Range<usize>) -> Value {
    let entry = |(token, logprob): &(&str, f64)| json!({ "token": token, "logprob": logprob });
    each_position(completion, tokens, |candidates| {
        let mut chosen = entry(&candidates[0]);
        chosen["top_logprobs"] = candidates.iter().map(entry).collect();
        chosen
    })
}

/// As in completions.
pub fn lists(completion: &Completion, tokens: Range<usize>) -> Value {
    json!({
        "tokens": each_position(completion, tokens.clone(), |candidates| candidates[0].0.into()),
        "token_logprobs": each_position(completion, tokens.clone(), |candidates| candidates[0].1.into()),
        "top_logprobs": each_position(completion, tokens, |candidates| candidates.iter().copied().collect()),
    })
}

/// As in SGLang's `meta_info`.
pub fn triples(completion: &Completion, tokens: Range<usize>) -> Value {
    let triple =
        |(token, logprob): &(&str, f64)| json!([logprob, tokenizer::hash(token) as u32, null]);
    json!({
        "output_token_logprobs": each_position(completion, tokens.clone(), |candidates| triple(&candidates[0])),
        "output_top_logprobs": each_position(completion, tokens, |candidates| candidates.iter().map(triple).collect()),
    })
}
