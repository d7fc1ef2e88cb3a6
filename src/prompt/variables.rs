//! A workload's templates, and the variables that they see.

use minijinja::context;
use minijinja::value::Serde;
use serde_json::Value;

use super::template::RANDOM_SEED;
use crate::plan::{ValueOrTable, Workload};

pub const BUILT_IN_VARIABLES: [&str; 8] = [
    "filler",
    "code",
    "index",
    "rep",
    "context",
    "max_tokens",
    "seed",
    "workload",
];

pub const PROMPT_TEMPLATE_KEY: &str = "prompts.template";
/// The variable that holds a dataset's record.
pub const RECORD: &str = "record";

/// The values of the built-in variables for one request. `filler` is set later, once it has been
/// fitted.
pub struct Variables<'a> {
    pub workload: &'a str,
    pub code: &'a str,
    pub index: u64,
    pub rep: u32,
    pub context: u64,
    pub max_tokens: Option<u64>,
    pub seed: u64,
    /// Seeds `number()` and `date()`.
    pub random_seed: u64,
}

impl Variables<'_> {
    /// These and the workload's own `vars`.
    pub fn with_vars_of(&self, workload: &Workload) -> minijinja::Value {
        let turn = self.index + u64::from(self.rep);
        let mut own = vec![(RANDOM_SEED, minijinja::Value::from(self.random_seed))];
        for (name, value) in &workload.vars {
            let value = value
                .as_array()
                .and_then(|list| in_turn(list, turn))
                .unwrap_or(value);
            own.push((name.as_str(), Serde(value).into()));
        }
        context! {
            code => self.code,
            index => self.index,
            rep => self.rep,
            context => self.context,
            max_tokens => self.max_tokens,
            seed => self.seed,
            workload => self.workload,
            filler => "",
            ..minijinja::Value::from_pairs(own)
        }
    }
}

/// The item whose turn it is. None if there are none.
pub(super) fn in_turn<T>(items: &[T], turn: u64) -> Option<&T> {
    items.get(turn.checked_rem(items.len() as u64)? as usize)
}

/// Every template that is rendered with a request's variables, after its key path in the workload.
pub fn templates_of(workload: &Workload) -> Vec<(String, &str)> {
    let mut found: Vec<(String, Option<&String>)> = vec![
        ("prompt".into(), workload.prompt.as_ref()),
        ("system".into(), workload.system.as_ref()),
    ];
    if let Some(ValueOrTable::Plain(prompts)) = &workload.prompts {
        for (index, text) in prompts.iter().enumerate() {
            found.push((format!("prompts.{index}"), Some(text)));
        }
    }
    if let Some(source) = workload.dataset() {
        found.push((PROMPT_TEMPLATE_KEY.into(), source.template.as_ref()));
    }
    for (index, turn) in workload.turns.iter().enumerate() {
        let text = match turn {
            ValueOrTable::Plain(text) => text,
            ValueOrTable::Table(result) => &result.tool,
        };
        found.push((format!("turns.{index}"), Some(text)));
    }
    if let Some(filler) = &workload.filler {
        found.push(("filler.insert".into(), filler.insert.as_ref()));
    }
    if let Some(expect) = &workload.expect {
        found.push(("expect.equals".into(), expect.equals.as_ref()));
        found.push(("expect.regex".into(), expect.regex.as_ref()));
        found.push((
            "expect.number".into(),
            expect.number.as_ref().map(|number| &number.0),
        ));
        found.push(("expect.choice".into(), expect.choice.as_ref()));
        for text in expect.contains.iter() {
            found.push(("expect.contains".into(), Some(text)));
        }
        for (name, value) in expect.tool_call.iter().flat_map(|call| &call.arguments) {
            if let Value::String(text) = value {
                found.push((format!("expect.tool_call.arguments.{name}"), Some(text)));
            }
        }
    }
    found
        .into_iter()
        .filter_map(|(key, text)| Some((key, text?.as_str())))
        .collect()
}
