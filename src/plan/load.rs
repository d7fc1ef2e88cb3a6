//! From layers to a typed plan, collecting every problem on the way.

use std::path::{Path, PathBuf};

use serde_json::Value;
use serde_path_to_error::Segment;

use super::layers::{Layers, Overrides, PlanSource};
use super::problem::{PlanError, Problem};
use super::references::{Dependencies, Resolver};
use super::{Plan, check};
use crate::json;
use crate::text::suggest;

/// How much of the outside world loading may look at.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Nothing, so that a review needs no secret or private file, and someone else's plan can reveal none.
    Offline,
    /// All but addresses and secrets, which the simulator does not need.
    Rehearse,
    Run,
}

pub struct LoadedPlan {
    pub plan: Plan,
    /// The merged plan without secrets or private text, as results hold it.
    pub recorded: Value,
    pub needs: Dependencies,
    layers: Layers,
    problems: Vec<Problem>,
    /// Keys that were wrong or unknown. What follows from them is not a second problem.
    excused: Vec<Vec<String>>,
}

impl LoadedPlan {
    /// Fails only on unreadable files. Other problems wait for `verify`, so that all are reported together.
    pub fn read(
        origin: PlanSource,
        overrides: &Overrides,
        access: Access,
    ) -> Result<Self, PlanError> {
        let layers = Layers::read(origin, overrides)?;
        let mut recorded = layers.merged();
        let mut resolver = Resolver {
            folder: &layers.folder,
            access,
            needs: Dependencies::default(),
            problems: Vec::new(),
            unknown: Vec::new(),
        };
        let tree = resolver.resolve(&mut recorded, &mut Vec::new());
        let Resolver {
            needs,
            problems,
            unknown,
            ..
        } = resolver;
        let mut loaded = Self {
            plan: Plan::default(),
            recorded,
            needs,
            layers,
            problems,
            excused: unknown,
        };
        loaded.type_tree(tree);
        // Every table already has its defaults.
        loaded
            .recorded
            .as_object_mut()
            .map(|tree| tree.shift_remove("defaults"));
        Ok(loaded)
    }

    /// serde stops at its first error, so take each wrong key out and try again.
    fn type_tree(&mut self, mut tree: Value) {
        const MAX_ATTEMPTS: usize = 200;
        let placeholders = self.excused.clone();
        for _ in 0..MAX_ATTEMPTS {
            let error = match serde_path_to_error::deserialize::<_, Plan>(&tree) {
                Ok(plan) => return self.plan = Plan { tree, ..plan },
                Err(error) => error,
            };
            let path: Vec<String> = error.path().iter().filter_map(key_of).collect();
            let message = error.inner().to_string();
            let Some(value) = json::at(&mut tree, &path) else {
                break;
            };
            // `--set endpoint.e.model=7` and `label = 2027` mean text.
            if message.ends_with("expected a string") && value.is_number() {
                *value = value.to_string().into();
                continue;
            }
            if !placeholders.contains(&path) {
                self.problems.push(explain(&path, &message, value));
            }
            // Without one item, a list's later items would be reported at the wrong place.
            let key = error
                .path()
                .iter()
                .rposition(|segment| matches!(segment, Segment::Map { .. }));
            let Some(key) = key else { break };
            json::at(&mut tree, &path[..key])
                .and_then(Value::as_object_mut)
                .map(|table| table.shift_remove(&path[key]));
            self.excused.push(path[..=key].to_vec());
        }
        self.excused.push(Vec::new());
        if self.problems.is_empty() {
            self.problems
                .push(Problem::at::<&str>(&[], "the plan cannot be read"));
        }
    }

    /// Refuses the plan if it has any problem of its own, or any of `more`.
    pub fn verify(&self, more: Vec<Problem>) -> Result<(), PlanError> {
        let excused = |problem: &Problem| {
            self.excused.iter().any(|path| {
                problem.path.starts_with(path)
                    || (!problem.path.is_empty() && path.starts_with(&problem.path))
            })
        };
        let found = check::problems(&self.plan)
            .into_iter()
            .chain(more)
            .filter(|problem| !excused(problem));
        let problems: Vec<Problem> = self.problems.iter().cloned().chain(found).collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(self.refuse(&problems))
        }
    }

    pub fn refuse(&self, problems: &[Problem]) -> PlanError {
        self.layers.refuse(problems)
    }

    /// The hash of the plan's files as they are merged, which comments and layout do not change.
    pub fn source_sha256(&self) -> String {
        let files = self.layers.stack.iter().filter(|layer| layer.is_file);
        crate::seed::sha256_json(&files.map(|layer| layer.tree.clone()).collect())
    }

    /// The plan's own files, from its folder.
    pub fn files(&self) -> &[PathBuf] {
        &self.layers.files
    }

    /// Whether any `INFERPLAN_*` variable applies.
    pub fn has_variable_layers(&self) -> bool {
        self.layers
            .stack
            .iter()
            .any(|layer| !layer.is_file && layer.text.is_none())
    }

    pub fn folder(&self) -> &Path {
        &self.layers.folder
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.layers.folder.join(file)
    }
}

fn key_of(segment: &Segment) -> Option<String> {
    match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } => Some(key.clone()),
        Segment::Enum { .. } | Segment::Unknown => None,
    }
}

/// serde's message in a plan's words, with advice.
pub fn explain(path: &[String], message: &str, value: &Value) -> Problem {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    if let (true, [name, known @ ..]) = (message.starts_with("unknown "), &quoted[..]) {
        let problem = match message.starts_with("unknown field") {
            true => Problem::at(path, format!("unknown key `{name}`")).about_key(),
            false => Problem::at(path, format!("unknown value `{name}`")),
        };
        let is_key = known.contains(&"key") && crate::secret::is_secret_name(name);
        return problem.help(suggest(if is_key { "key" } else { name }, known));
    }
    if let Some((thousands, binary)) = value.as_str().and_then(both_sizes) {
        return Problem::at(path, format!("the size {value} is ambiguous"))
            .help(format!("write {thousands} or {binary}"));
    }
    let words = [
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
    // serde quotes a wrong value, and that one may be a secret.
    if path.iter().any(|key| key == "key" || key == "headers") {
        return Problem::at(path, "expected { env = \"NAME\" } or { file = \"path\" }");
    }
    Problem::at(
        path,
        words
            .iter()
            .fold(message.to_owned(), |message, (theirs, ours)| {
                message.replace(theirs, ours)
            }),
    )
}

/// What `32k` or `1M` could mean.
fn both_sizes(text: &str) -> Option<(String, String)> {
    let text = text.trim().to_lowercase();
    let (number, power) = [("k", 1), ("m", 2)]
        .iter()
        .find_map(|(end, power)| Some((text.strip_suffix(end)?, *power)))?;
    let number: f64 = number.trim().parse().ok()?;
    let spell =
        |base: f64| crate::text::with_commas((number * base.powi(power)) as u64).replace(',', "_");
    Some((spell(1000.0), spell(1024.0)))
}
