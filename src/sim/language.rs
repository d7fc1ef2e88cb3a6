//! The simulated model's tokenizer, chat template and replies.

use std::borrow::Cow;

use serde_json::Value;

const IMAGE_TOKENS: usize = 256;
const WORDS: [&str; 16] = [
    " the", " model", " reads", " each", " token", " and", " writes", " one", " more", ",",
    " while", " time", " goes", " by", " slowly", ".",
];

pub fn mix(hash: u64, value: u64) -> u64 {
    let mixed = (hash ^ value)
        .wrapping_add(0x9e37_79b9_7f4a_7c15)
        .wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed ^ (mixed >> 29)
}

pub fn hash(text: &str) -> u64 {
    text.bytes().fold(0, |hash, byte| mix(hash, byte.into()))
}

/// A token is up to seven letters or any one other character, with the space before it.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let space = usize::from(*text.as_bytes().first()? == b' ');
        let letters = text.as_bytes()[space..]
            .iter()
            .take(7)
            .take_while(|byte| byte.is_ascii_alphabetic())
            .count();
        let (piece, rest) = text.split_at(text.ceil_char_boundary(space + letters.max(1)));
        text = rest;
        Some(piece)
    })
}

fn encode(text: &str, tokens: &mut Vec<u32>) {
    tokens.extend(pieces(text).map(|piece| {
        piece.bytes().fold(7u32, |id, byte| {
            id.wrapping_mul(31).wrapping_add(byte.into())
        }) % 50_000
    }));
}

/// The prompt of a request to any route, through the chat template if it is made of messages.
pub fn prompt_tokens(body: &Value) -> Vec<u32> {
    let mut tokens = Vec::new();
    if let Some(tools) = body["tools"].as_array() {
        tools.iter().for_each(|tool| {
            encode(
                tool["name"]
                    .as_str()
                    .or(tool["function"]["name"].as_str())
                    .unwrap_or_default(),
                &mut tokens,
            )
        });
    }
    if !body["system"].is_null() {
        add(
            &serde_json::json!({ "role": "system", "content": body["system"] }),
            &mut tokens,
        );
    }
    [
        "messages",
        "input",
        "prompt",
        "text",
        "input_ids",
        "query",
        "documents",
    ]
    .iter()
    .for_each(|field| add(&body[field], &mut tokens));
    if body["messages"].is_array() || body["input"][0].is_object() {
        encode("<assistant>\n", &mut tokens);
    }
    tokens
}

fn add(content: &Value, tokens: &mut Vec<u32>) {
    match content {
        Value::String(text) => encode(text, tokens),
        Value::Number(id) => tokens.push(id.as_u64().unwrap_or_default() as u32),
        Value::Array(parts) => parts.iter().for_each(|part| add(part, tokens)),
        Value::Object(_)
            if content["type"]
                .as_str()
                .is_some_and(|kind| kind.contains("image")) =>
        {
            tokens.extend([hash(&content.to_string()) as u32; IMAGE_TOKENS]);
        }
        Value::Object(_) => {
            let role = content["role"].as_str();
            role.iter()
                .for_each(|role| encode(&format!("<{role}>\n"), tokens));
            ["content", "text", "output"]
                .iter()
                .for_each(|field| add(&content[field], tokens));
            role.iter().for_each(|_| encode("\n", tokens));
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// A reply, decided before it is generated. The same prompt always gets the same one.
pub struct Reply {
    seed: u64,
    /// The first this many tokens are reasoning.
    pub reasoning: usize,
    pub len: usize,
    /// The answer's tokens, where the request dictated them.
    dictated: Option<Vec<String>>,
    /// The tool that is called, with the answer as its arguments.
    pub tool: Option<String>,
    pub finish: &'static str,
}

impl Reply {
    /// The simulator understands no prompt. A request can dictate its answer in `sim_reply`.
    pub fn to(body: &Value, prompt: &[u32], room: usize) -> Self {
        let sampling = if body["sampling_params"].is_object() {
            &body["sampling_params"]
        } else {
            body
        };
        let cap = [
            "max_completion_tokens",
            "max_tokens",
            "max_output_tokens",
            "max_new_tokens",
        ]
        .iter()
        .find_map(|field| sampling[field].as_u64());
        let (cap, wish) = (
            cap.map_or(room, |cap| cap as usize).max(1),
            &body["sim_reply"],
        );
        let seed = prompt
            .iter()
            .fold(0, |hash, token| mix(hash, u64::from(*token)));
        let text = wish["call"]["arguments"]
            .as_str()
            .or(wish["answer"].as_str());
        let dictated: Option<Vec<String>> =
            text.map(|text| pieces(text).map(String::from).collect());
        let answer = match (&dictated, wish["finish"].as_str()) {
            (Some(tokens), _) => tokens.len().max(1),
            (None, Some("stop")) => cap.div_ceil(2).min(200),
            (None, _) => 600 + (seed % 1400) as usize,
        };
        let thinks = body["chat_template_kwargs"]["enable_thinking"] == true;
        let reasoning = if thinks {
            (cap / 3).min(200).min(if dictated.is_some() {
                cap.saturating_sub(answer + 1)
            } else {
                cap
            })
        } else {
            0
        };
        let must_fill = sampling["ignore_eos"] == true || wish["finish"] == "length";
        let len = if must_fill {
            cap
        } else {
            cap.min(reasoning + answer)
        };
        let tool = wish["call"]["name"].as_str().map(String::from);
        let finish = if len == cap && (must_fill || reasoning + answer > cap) {
            "length"
        } else if tool.is_some() {
            "tool_calls"
        } else {
            "stop"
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

    /// The text of some tokens, escaped for a JSON string.
    pub fn text(&self, tokens: std::ops::Range<usize>) -> Cow<'_, str> {
        let word =
            |position: usize| WORDS[(mix(self.seed, position as u64) >> 8) as usize % WORDS.len()];
        let Some(dictated) = &self.dictated else {
            return if tokens.len() == 1 {
                word(tokens.start).into()
            } else {
                tokens.map(word).collect()
            };
        };
        let token = |position: usize| {
            position
                .checked_sub(self.reasoning)
                .map_or(word(position), |at| {
                    dictated.get(at).map_or(" ", String::as_str)
                })
        };
        let quoted = Value::from(tokens.map(token).collect::<String>()).to_string();
        quoted[1..quoted.len() - 1].to_owned().into()
    }

    /// Whether the drafted token at a position is accepted.
    pub fn accepts(&self, position: usize) -> bool {
        (mix(!self.seed, position as u64) >> 8) % 10 < 7
    }
}
