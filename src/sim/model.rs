//! What the simulated model replies.

use std::borrow::Cow;
use std::ops::Range;

use serde::Serialize;
use serde_json::{Value, json};

use super::tokenizer::{self, mix};

pub const MODEL: &str = "sim";

const WORDS: [&str; 16] = [
    " the", " model", " reads", " each", " token", " and", " writes", " one", " more", ",",
    " while", " time", " goes", " by", " slowly", ".",
];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop,
    Length,
    ToolCalls,
}

/// A reply, decided before it is generated. The same prompt always gets the same one.
pub struct Completion {
    seed: u64,
    /// The first this many tokens are reasoning.
    pub reasoning: usize,
    pub len: usize,
    /// The answer's tokens, where the request dictated them.
    dictated: Option<Vec<String>>,
    /// The tool that is called, with the answer as its arguments.
    pub tool: Option<String>,
    pub finish: Finish,
}

impl Completion {
    /// The simulator understands no prompt. A request can dictate its answer in `sim_reply`.
    /// `room` is what the prompt leaves of the context. For `wrong_share` of all prompts, it gives
    /// other words in place of those.
    pub fn new(body: &Value, prompt: &[u32], room: usize, wrong_share: f64) -> Self {
        let sampling = if body["sampling_params"].is_object() {
            &body["sampling_params"]
        } else {
            body
        };
        let cap_fields = [
            "max_completion_tokens",
            "max_tokens",
            "max_output_tokens",
            "max_new_tokens",
        ];
        let cap = cap_fields.iter().find_map(|field| sampling[field].as_u64());
        let cap = cap.map_or(room, |cap| cap as usize).max(1);
        let mut seed = prompt
            .iter()
            .fold(0, |hash, token| mix(hash, u64::from(*token)));

        let mut wanted = &body["sim_reply"];
        let wrong_reply = json!({ "finish": "stop" });
        if ((mix(seed, 1) >> 11) as f64) < wrong_share * (1u64 << 53) as f64 {
            wanted = &wrong_reply;
            seed = !seed;
        }
        let text = wanted["call"]["arguments"]
            .as_str()
            .or(wanted["answer"].as_str());
        let dictated: Option<Vec<String>> =
            text.map(|text| tokenizer::split(text).map(String::from).collect());
        let tool = wanted["call"]["name"].as_str().map(String::from);
        let answer = match &dictated {
            Some(tokens) => tokens.len().max(1),
            None if wanted["finish"] == "stop" => cap.div_ceil(2).min(200),
            None => 600 + (seed % 1400) as usize,
        };

        let mut reasoning = 0;
        if body["chat_template_kwargs"]["enable_thinking"] == true {
            reasoning = (cap / 3).min(200);
        }
        if dictated.is_some() {
            reasoning = reasoning.min(cap.saturating_sub(answer + 1));
        }

        let reaches_cap = sampling["ignore_eos"] == true
            || wanted["finish"] == "length"
            || reasoning + answer > cap;
        let len = if reaches_cap { cap } else { reasoning + answer };
        let finish = if reaches_cap {
            Finish::Length
        } else if tool.is_some() {
            Finish::ToolCalls
        } else {
            Finish::Stop
        };
        Self {
            seed,
            reasoning,
            len,
            dictated,
            tool,
            finish,
        }
    }

    fn token(&self, position: usize) -> &str {
        match &self.dictated {
            Some(dictated) if position >= self.reasoning => dictated
                .get(position - self.reasoning)
                .map_or(" ", String::as_str),
            _ => WORDS[(mix(self.seed, position as u64) >> 8) as usize % WORDS.len()],
        }
    }

    pub fn text(&self, tokens: Range<usize>) -> Cow<'_, str> {
        if tokens.len() == 1 {
            return self.token(tokens.start).into();
        }
        tokens.map(|position| self.token(position)).collect()
    }

    /// The text of some tokens, escaped for a JSON string.
    pub fn escaped_text(&self, tokens: Range<usize>) -> Cow<'_, str> {
        let text = self.text(tokens);
        if self.dictated.is_none() {
            return text;
        }
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned().into()
    }

    /// The token at a position and then its runners-up, each with its log-probability.
    pub fn candidates(&self, position: usize) -> Vec<(&str, f64)> {
        let chosen = self.token(position);
        let draw = (mix(self.seed, position as u64) >> 16) as usize;
        let others = WORDS
            .iter()
            .cycle()
            .skip(draw % WORDS.len())
            .filter(|word| **word != chosen);
        let logprob = -0.1 - (draw % 500) as f64 / 1000.0;
        let runners_up = others
            .take(4)
            .zip([-3.0, -4.0, -5.0, -6.0])
            .map(|(word, logprob)| (*word, logprob));
        [(chosen, logprob)].into_iter().chain(runners_up).collect()
    }

    /// Whether the drafted token at a position is accepted, as seven in ten are.
    pub fn accepts_draft(&self, position: usize) -> bool {
        (mix(!self.seed, position as u64) >> 8) % 10 < 7
    }
}
