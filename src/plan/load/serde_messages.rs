//! Puts serde's messages into a plan's words, with advice.

use serde_json::Value;

use super::error::Problem;
use crate::secret::is_secret_name;
use crate::text::{suggest, with_commas};

/// serde's phrase, and then ours.
const PHRASES: [(&str, &str); 12] = [
    ("invalid type: ", "found "),
    ("invalid value: ", "found "),
    ("missing field", "this table needs the key"),
    ("u32", "a whole number, not negative"),
    ("u64", "a whole number, not negative"),
    ("i64", "a whole number"),
    ("f64", "a number"),
    ("floating point", "the number"),
    ("sequence", "list"),
    ("found map", "found a table"),
    ("a map", "a table"),
    ("expected struct ", "expected a table of "),
];

/// The problem that serde's `message` about the `value` at `path` stands for.
pub fn explain(path: &[String], message: &str, value: &Value) -> Problem {
    if let Some(problem) = unknown_name(path, message).or_else(|| ambiguous_size(path, value)) {
        return problem;
    }
    // serde quotes a wrong value, and that one may be a secret.
    if path.iter().any(|key| key == "key" || key == "headers") {
        return Problem::at(path, "expected { env = \"NAME\" } or { file = \"path\" }");
    }
    let mut message = message.to_owned();
    for (theirs, ours) in PHRASES {
        message = message.replace(theirs, ours);
    }
    Problem::at(path, message)
}

/// serde says "unknown field `a`, expected one of `b`, `c`", and the same of a variant.
fn unknown_name(path: &[String], message: &str) -> Option<Problem> {
    let what = message.strip_prefix("unknown ")?;
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let (name, known) = quoted.split_first()?;
    let problem = if what.starts_with("field") {
        Problem::at(path, format!("unknown key `{name}`")).about_key()
    } else {
        Problem::at(path, format!("unknown value `{name}`"))
    };
    // `api_key` and `token` mean `key`, though they do not look like it.
    let means_key = known.contains(&"key") && is_secret_name(name);
    Some(problem.help(suggest(if means_key { "key" } else { name }, known)))
}

/// `32k` and `1M` could count in thousands or in 1,024s.
fn ambiguous_size(path: &[String], value: &Value) -> Option<Problem> {
    let text = value.as_str()?.trim().to_lowercase();
    let (number, power) = match text.strip_suffix('k') {
        Some(number) => (number, 1),
        None => (text.strip_suffix('m')?, 2),
    };
    let number: f64 = number.trim().parse().ok()?;
    let spell = |base: f64| with_commas((number * base.powi(power)) as u64).replace(',', "_");
    let help = format!("write {} or {}", spell(1000.0), spell(1024.0));
    Some(Problem::at(path, format!("the size {value} is ambiguous")).help(help))
}
