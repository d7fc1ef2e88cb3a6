//! Turns one workload into each request's messages.

use std::borrow::Cow;
use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;
use std::sync::Arc;

use minijinja::context;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::check::templates_of;
use super::dataset::Dataset;
use super::expect::Expectation;
use super::filler::{self, FillerText};
use super::grammar::{FILLER, pool_prompt, pool_size};
use super::images;
use super::template::{CHANCE, Templates};
use super::trace::TraceFile;
use crate::api::text_of;
use crate::plan::ValueOrTable;
use crate::plan::{Length, Workload};
use crate::random::{Rng, Shuffle};

/// The variables that every template has.
pub const VARIABLES: [&str; 8] = [
    "filler",
    "code",
    "index",
    "rep",
    "context",
    "max_tokens",
    "seed",
    "workload",
];

/// Everything that decides a prompt, besides the seed and the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PromptKey {
    pub context: u64,
    pub rep: u32,
    pub index: u64,
    /// Keeps prompts that are not measured apart from those that are.
    pub purpose: &'static str,
}

/// One request, short of its filler.
pub struct PromptSpec {
    key: PromptKey,
    /// The prompt's size in tokens, if it has one.
    pub size: Option<u64>,
    pub max_tokens: Option<u64>,
    /// The code word, if the workload uses one.
    pub code: Option<String>,
    pub depth: Option<f64>,
    variables: minijinja::Value,
    insert: Option<String>,
    /// The opening messages, unless a template makes them.
    literal: Option<Vec<Value>>,
    pub follow_ups: Vec<FollowUp>,
}

/// A later turn of a conversation.
#[derive(Clone, Debug)]
pub struct FollowUp {
    pub text: String,
    pub is_tool_result: bool,
}

/// Where workloads' files are, and the datasets already read, which variants of a workload share.
pub struct DatasetCache<'a> {
    folder: &'a Path,
    seed: u64,
    datasets: HashMap<(String, Option<String>), Arc<Dataset>>,
}

impl<'a> DatasetCache<'a> {
    pub fn new(folder: &'a Path, seed: u64) -> Self {
        Self {
            folder,
            seed,
            datasets: HashMap::new(),
        }
    }

    fn dataset(&mut self, file: &str, field: Option<&str>) -> Result<Arc<Dataset>, String> {
        Ok(
            match self.datasets.entry((file.into(), field.map(String::from))) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new
                    .insert(Arc::new(Dataset::load(
                        &self.folder.join(file),
                        field,
                        self.seed,
                    )?))
                    .clone(),
            },
        )
    }
}

pub struct PromptBuilder {
    name: String,
    workload: Workload,
    seed: u64,
    templates: Templates,
    /// The templates that say where the filler goes.
    placing_filler: Vec<String>,
    uses_code: bool,
    fixed_regex: Option<regex::Regex>,
    dataset: Option<Arc<Dataset>>,
    pub trace: Option<TraceFile>,
    filler: Option<filler::Source>,
    images: Vec<String>,
}

impl PromptBuilder {
    /// Reads and checks every file that the workload names. `is_sized` says whether it will need filler.
    pub fn load(
        name: &str,
        workload: &Workload,
        shelf: &mut DatasetCache,
        is_sized: bool,
    ) -> Result<Self, String> {
        let (folder, seed) = (shelf.folder, shelf.seed);
        let (mut templates, mut placing_filler, mut uses_code, mut fixed_regex) =
            (Templates::default(), Vec::new(), false, None);
        for (key, text) in templates_of(workload) {
            let needed = templates.add(text)?;
            placing_filler.extend(
                needed
                    .iter()
                    .any(|variable| variable == "filler")
                    .then(|| text.to_owned()),
            );
            uses_code |= needed.iter().any(|variable| variable == "code");
            if key == "expect.regex" && needed.is_empty() {
                fixed_regex = regex::Regex::new(&templates.render(text, &context! {})?).ok();
            }
        }
        let dataset = workload
            .dataset()
            .and_then(|source| Some(shelf.dataset(source.file.as_ref()?, source.field.as_deref())));
        let files = workload.images.iter().flat_map(|images| images.file.iter());
        Ok(Self {
            name: name.into(),
            seed,
            templates,
            placing_filler,
            uses_code,
            fixed_regex,
            dataset: dataset.transpose()?,
            trace: workload
                .trace
                .as_ref()
                .map(|trace| TraceFile::load(trace, folder))
                .transpose()?,
            filler: is_sized
                .then(|| {
                    filler::Source::load(&workload.filler.clone().unwrap_or_default(), folder, seed)
                })
                .transpose()?,
            images: files
                .map(|file| images::read(&folder.join(file)))
                .collect::<Result<_, _>>()?,
            workload: workload.clone(),
        })
    }

    /// How many prompts there are before one must be used again, and whether that is only a sample of the file.
    pub fn supply(&self) -> Option<(u64, bool)> {
        let pool = if let Some(ValueOrTable::Table(source)) = &self.workload.prompts {
            source.builtin
        } else {
            None
        };
        self.dataset
            .as_ref()
            .map(|dataset| (dataset.len(), dataset.is_sampled))
            .or(pool.map(|pool| (pool_size(pool), false)))
    }

    /// The repetition that a prompt's whole text depends on, a needle's place included.
    pub fn text_rep(&self, rep: u32) -> u32 {
        if self.workload.depths().len() > 1 {
            rep
        } else {
            self.rep(rep)
        }
    }

    fn rep(&self, rep: u32) -> u32 {
        if self.workload.same_every_rep { 0 } else { rep }
    }

    fn rng(&self, what: &str, key: PromptKey) -> Rng {
        Rng::named(&[
            &self.seed,
            &self.name,
            &what,
            &key.purpose,
            &key.context,
            &self.rep(key.rep),
            &key.index,
        ])
    }

    /// Which of `len` prompts a request takes. No two requests of a run share one until all are used.
    fn position(&self, len: u64, key: PromptKey) -> u64 {
        /// Starting repetitions a golden ratio apart keeps them from overlapping for as long as can be.
        const GOLDEN: f64 = 0.618_033_988_749_895;
        let apart =
            f64::from(self.rep(key.rep)) * GOLDEN + if key.purpose.is_empty() { 0.0 } else { 0.5 };
        ((apart.fract() * len as f64) as u64 + key.index) % len
    }

    pub fn draft(&self, key: PromptKey) -> Result<PromptSpec, String> {
        let workload = &self.workload;
        let mut rng = self.rng("request", key);
        let (chance, mut code) = (rng.bits(), String::new());
        if self.uses_code {
            FILLER.expand(
                FILLER.rule("code-word"),
                &mut |choices| rng.below(choices),
                &mut code,
            );
        }
        let draw = |what, length: &Option<Length>| {
            length
                .as_ref()
                .map(|length| draw(length, || self.rng(what, key)))
        };
        let size = draw("input", &workload.input_tokens)
            .or(Some(key.context).filter(|context| *context > 0));
        let max_tokens = draw("output", &workload.max_tokens);
        let rep = self.rep(key.rep);
        let turn = key.index + u64::from(rep);
        let variables = variables(
            workload,
            turn,
            context! { code => code.as_str(), index => key.index, rep, context => size.unwrap_or_default(), max_tokens, seed => self.seed, workload => self.name.as_str(), filler => "" },
            chance,
        );
        let render = |text: &str| self.templates.render(text, &variables);
        let insert = workload
            .filler
            .as_ref()
            .and_then(|filler| filler.insert.as_deref())
            .map(render)
            .transpose()?;
        // Depths go on rotating when prompts do not, or a single stream would try only the first.
        let depth = insert.as_ref().map(|_| {
            in_turn(workload.depths(), key.index + u64::from(key.rep))
                .copied()
                .unwrap_or(0.5)
        });
        let (literal, mut follow_ups) = self.literal(key)?;
        for turn in &workload.turns {
            follow_ups.push(match turn {
                ValueOrTable::Plain(text) => FollowUp {
                    text: render(text)?,
                    is_tool_result: false,
                },
                ValueOrTable::Table(result) => FollowUp {
                    text: render(&result.tool)?,
                    is_tool_result: true,
                },
            });
        }
        Ok(PromptSpec {
            key,
            size,
            max_tokens,
            code: self.uses_code.then_some(code),
            depth,
            variables,
            insert,
            literal,
            follow_ups,
        })
    }

    /// A pool's or a dataset's opening messages, and the rest of a dataset's conversation.
    fn literal(&self, key: PromptKey) -> Result<(Option<Vec<Value>>, Vec<FollowUp>), String> {
        // A trace brings its own prompts, and needs others only to warm up.
        let for_warmup = self
            .trace
            .as_ref()
            .map(|_| vec![user(pool_prompt(crate::plan::Pool::Prose, key.index))]);
        let Some(ValueOrTable::Table(source)) = &self.workload.prompts else {
            return Ok((for_warmup, Vec::new()));
        };
        if let Some(pool) = source.builtin {
            let order = Shuffle::new(
                pool_size(pool),
                &mut Rng::named(&[&self.seed, &self.name, &"pool", &key.context]),
            );
            return Ok((
                Some(vec![user(pool_prompt(
                    pool,
                    order.at(self.position(pool_size(pool), key)),
                ))]),
                Vec::new(),
            ));
        }
        let Some(dataset) = &self.dataset else {
            return Ok((None, Vec::new()));
        };
        let mut messages = dataset.messages(self.position(dataset.len(), key))?;
        let opening = messages
            .iter()
            .position(|message| message["role"] == "user")
            .filter(|_| source.conversation);
        let later = opening
            .map(|at| messages.split_off(at + 1))
            .unwrap_or_default();
        let follow_up = |message: &Value| FollowUp {
            text: text_of(&message["content"]).into(),
            is_tool_result: message["role"] == "tool",
        };
        Ok((
            Some(messages),
            later
                .iter()
                .filter(|message| message["role"] == "user" || message["role"] == "tool")
                .map(follow_up)
                .collect(),
        ))
    }

    /// The filler for one request, or for the prefix that a group shares.
    pub fn filler(&self, key: PromptKey) -> Result<FillerText<'_>, String> {
        Ok(self
            .filler
            .as_ref()
            .ok_or("the workload was loaded without filler")?
            .text(self.rng("filler", key)))
    }

    /// The opening messages, around `filler`.
    pub fn messages(&self, draft: &PromptSpec, filler: &str) -> Result<Vec<Value>, String> {
        let filler: Cow<str> = draft
            .insert
            .as_ref()
            .zip(draft.depth)
            .map_or(filler.into(), |(insert, depth)| {
                filler::with_insert(filler, insert, depth).into()
            });
        let listed = if let Some(ValueOrTable::Plain(list)) = &self.workload.prompts {
            &list[..]
        } else {
            &[]
        };
        let prompt = self.workload.prompt.as_ref().or(in_turn(
            listed,
            draft.key.index + u64::from(self.rep(draft.key.rep)),
        ));
        let is_placed = prompt
            .into_iter()
            .chain(&self.workload.system)
            .any(|text| self.placing_filler.contains(text));
        let variables = if is_placed {
            context! { filler => &*filler, ..draft.variables.clone() }
        } else {
            draft.variables.clone()
        };
        let render = |text: &String| self.templates.render(text, &variables);
        let system = self
            .workload
            .system
            .as_ref()
            .map(render)
            .transpose()?
            .map(|text| message("system", text));
        let opening = draft
            .literal
            .clone()
            .unwrap_or_default()
            .into_iter()
            .chain(prompt.map(render).transpose()?.map(user));
        let mut messages: Vec<Value> = system.into_iter().chain(opening).collect();
        if let Some(first) = messages
            .iter_mut()
            .find(|message| message["role"] == "user")
        {
            if !is_placed && !filler.is_empty() {
                Self::lead_with(first, &[&filler, "\n\n"]);
            }
            self.attach_images(first, draft.key)?;
        }
        Ok(messages)
    }

    /// Puts text at the very start of a message.
    pub fn lead_with(message: &mut Value, lead: &[&str]) {
        match &mut message["content"] {
            Value::Array(parts) => {
                parts.insert(0, json!({ "type": "text", "text": lead.concat() }))
            }
            content => {
                *content = [lead, &[content.as_str().unwrap_or_default()]]
                    .concat()
                    .concat()
                    .into()
            }
        }
    }

    fn attach_images(&self, message: &mut Value, key: PromptKey) -> Result<(), String> {
        let Some(wanted) = &self.workload.images else {
            return Ok(());
        };
        let (count, mut rng) = (
            u64::from(wanted.count.unwrap_or(1)),
            self.rng("images", key),
        );
        let mut parts = message["content"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![json!({ "type": "text", "text": message["content"] })]);
        for number in 0..count {
            let file = in_turn(
                &self.images,
                (key.index + u64::from(self.rep(key.rep))) * count + number,
            )
            .cloned();
            let url = file.map_or_else(
                || images::generate(wanted.size.unwrap_or([1, 1]), &mut rng),
                Ok,
            )?;
            parts.push(json!({ "type": "image_url", "image_url": { "url": url } }));
        }
        message["content"] = parts.into();
        Ok(())
    }

    pub fn expectation(&self, draft: &PromptSpec) -> Result<Option<Expectation>, String> {
        let render = |text: &str| self.templates.render(text, &draft.variables);
        self.workload
            .expect
            .as_ref()
            .map(|expect| Expectation::new(expect, self.fixed_regex.as_ref(), render))
            .transpose()
    }
}

fn message(role: &str, text: String) -> Value {
    // `json!` would copy the text, which can be megabytes.
    [("role", Value::from(role)), ("content", text.into())]
        .into_iter()
        .collect()
}

fn user(text: String) -> Value {
    message("user", text)
}

fn in_turn<T>(items: &[T], turn: u64) -> Option<&T> {
    items.get(turn.checked_rem(items.len() as u64)? as usize)
}

fn variables(
    workload: &Workload,
    turn: u64,
    built_in: minijinja::Value,
    chance: u64,
) -> minijinja::Value {
    let own = workload.vars.iter().map(|(name, value)| {
        (
            name.as_str(),
            Serde(
                value
                    .as_array()
                    .and_then(|list| in_turn(list, turn))
                    .unwrap_or(value),
            )
            .into(),
        )
    });
    let own = minijinja::Value::from_pairs(own.chain([(CHANCE, minijinja::Value::from(chance))]));
    context! { ..built_in, ..own }
}

/// Variables like a real request's, for trying a template without reading any file.
pub fn sample_variables(name: &str, workload: &Workload) -> minijinja::Value {
    let max_tokens = workload.max_tokens.as_ref().map(Length::max);
    variables(
        workload,
        0,
        context! { code => "teal-otter-1000", index => 0, rep => 0, context => 1000, max_tokens, seed => 0, workload => name, filler => "" },
        0,
    )
}

fn draw(length: &Length, rng: impl FnOnce() -> Rng) -> u64 {
    let ValueOrTable::Table(range) = length else {
        return length.max();
    };
    let mut rng = rng();
    let Some((mean, sd)) = range.mean.zip(range.sd) else {
        return range.min + rng.below(range.max - range.min + 1);
    };
    // These make the log-normal's own mean and deviation the ones asked for.
    let variance = (1.0 + (sd / mean).powi(2)).ln();
    let drawn = if range.lognormal {
        mean * (variance.sqrt() * rng.normal() - variance / 2.0).exp()
    } else {
        mean + sd * rng.normal()
    };
    (drawn.round() as u64).clamp(range.min, range.max)
}
