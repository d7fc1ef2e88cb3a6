//! Resolves `{ env }` and `{ file }` values, and keeps what is secret or private out of the recorded plan.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::load::Access;
use super::paths::{holds_paths, inside_table, source_of};
use super::problem::Problem;
use crate::secret::{HIDDEN, is_credential_name, is_secret_name, means_no_key, public_url};

const MAX_VALUE_MIB: u64 = 64;

/// What a plan takes from outside itself.
#[derive(Default)]
pub struct Dependencies {
    /// Files that shape the load or describe the server, to be hashed into the results.
    pub inputs: IndexSet<String>,
    /// Files that hold secrets, which are not even hashed.
    pub secret_files: IndexSet<String>,
    /// Those of the files that have a `default`, and so may be absent.
    pub optional_files: IndexSet<PathBuf>,
    /// Each variable that it reads, and whether it must be set.
    pub variables: IndexMap<String, bool>,
    /// The secrets that it read.
    pub secret_values: Vec<String>,
    /// Whether a workload has text from a file or a variable, which must not reach the results.
    pub private_text: bool,
}

pub struct Resolver<'a> {
    pub folder: &'a Path,
    pub access: Access,
    pub needs: Dependencies,
    pub problems: Vec<Problem>,
    /// Values that were not looked up, and stand as a placeholder.
    pub unknown: Vec<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Privacy {
    /// Recorded, so that a rerun needs no variable.
    Public,
    /// Recorded without its credentials.
    Url,
    /// May be anything, so only its name is recorded.
    Private,
    /// As `Private`, and its file is not even hashed.
    Secret,
}

fn privacy(path: &[String]) -> Privacy {
    let (kind, inside) = inside_table(path);
    if path.iter().skip(3).any(|key| key == "file")
        || (1..=path.len()).any(|len| holds_paths(&path[..len]))
    {
        return Privacy::Public;
    }
    match (kind, &inside[..]) {
        ("endpoint", ["key" | "headers", ..]) => Privacy::Secret,
        ("endpoint" | "telemetry", ["url" | "metrics_url" | "proxy", ..]) => Privacy::Url,
        ("endpoint", ["start" | "stop", ..]) | ("finally", _) => Privacy::Private,
        ("workload", ["model" | "reasoning_effort"]) => Privacy::Public,
        ("workload", _) => Privacy::Private,
        _ => Privacy::Public,
    }
}

/// Whether text at `path` is a secret by its name.
fn is_credential(privacy: Privacy, path: &[String]) -> bool {
    match (privacy, &inside_table(path).1[..]) {
        (Privacy::Secret, inside) => inside.iter().any(|key| is_secret_name(key)),
        (Privacy::Private, ["body", .., name]) => is_credential_name(name),
        _ => false,
    }
}

impl Resolver<'_> {
    /// Turns `recorded` into what results may hold, and returns what the run uses.
    pub fn resolve(&mut self, recorded: &mut Value, path: &mut Vec<String>) -> Value {
        if let Some(source) = source_of(recorded, path) {
            return self.follow(recorded, source, path);
        }
        if let Some(words) = recorded
            .as_array()
            .filter(|_| privacy(path) == Privacy::Private && inside_table(path).0 != "workload")
        {
            self.check_command(words, path);
        }
        let mut child = |key: String, value: &mut Value| {
            path.push(key);
            let resolved = self.resolve(value, path);
            if holds_paths(path) {
                let files = resolved
                    .as_array()
                    .map_or(std::slice::from_ref(&resolved), Vec::as_slice);
                self.needs
                    .inputs
                    .extend(files.iter().filter_map(Value::as_str).map(String::from));
                self.needs.private_text |= inside_table(path).0 != "endpoint";
            }
            path.pop();
            resolved
        };
        match recorded {
            Value::Object(table) => table
                .iter_mut()
                .map(|(key, value)| (key.clone(), child(key.clone(), value)))
                .collect(),
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .map(|(at, item)| child(at.to_string(), item))
                .collect(),
            Value::String(text) => self.literal(text, path).into(),
            other => other.clone(),
        }
    }

    fn literal(&mut self, recorded: &mut String, path: &[String]) -> String {
        let text = recorded.clone();
        match privacy(path) {
            privacy if is_credential(privacy, path) && !means_no_key(&text) => {
                self.refuse_literal(path)
            }
            Privacy::Url if text.contains(HIDDEN) && self.access == Access::Run => {
                let help = format!("give it again with --set {}=URL", path.join("."));
                self.problems
                    .push(Problem::at(path, "this URL's credentials were not recorded").help(help));
            }
            Privacy::Url => *recorded = public_url(&text),
            _ => {}
        }
        text
    }

    fn refuse_literal(&mut self, path: &[String]) {
        let help =
            "use { env = \"NAME\" } or { file = \"path\" }: plans are committed and reviewed";
        self.problems
            .push(Problem::at(path, "a secret cannot be written in a plan").help(help));
    }

    /// Refuses a command that spells out a secret, as in `--api-key X` or `HF_TOKEN=X`.
    fn check_command(&mut self, words: &[Value], path: &[String]) {
        let after_flag = words.windows(2).filter_map(|pair| {
            pair[0]
                .as_str()
                .filter(|flag| flag.starts_with('-'))
                .zip(pair[1].as_str())
        });
        let mut settings = words
            .iter()
            .filter_map(|word| word.as_str()?.split_once('='))
            .chain(after_flag);
        if settings.any(|(name, value)| {
            is_credential_name(name) && !means_no_key(value) && !value.starts_with(['$', '"'])
        }) {
            self.refuse_literal(path);
        }
    }

    fn follow(&mut self, recorded: &mut Value, source: &str, path: &mut Vec<String>) -> Value {
        let privacy = privacy(path);
        let mut inner = |key: &str, resolver: &mut Self| {
            path.push(key.into());
            let value = recorded.get_mut(key).map(|value| match (key, &*value) {
                ("env", _) => value.clone(),
                _ => resolver.resolve(value, path),
            });
            path.pop();
            value
        };
        let name = inner(source, self)
            .as_ref()
            .map(crate::json::to_text)
            .unwrap_or_default();
        let default = inner("default", self);
        let is_address = matches!(privacy, Privacy::Url | Privacy::Secret);
        let may_look =
            self.access == Access::Run || (self.access == Access::Rehearse && !is_address);
        let found = may_look.then(|| self.look_up(source, &name));
        self.needs
            .optional_files
            .extend((source == "file" && default.is_some()).then(|| name.clone().into()));
        match source {
            "env" => *self.needs.variables.entry(name.clone()).or_default() |= default.is_none(),
            _ if matches!(found, Some(Ok(None))) => {}
            _ if is_address => drop(self.needs.secret_files.insert(name.clone())),
            _ => drop(self.needs.inputs.insert(name.clone())),
        }
        let absent = || {
            if source == "env" {
                format!("the variable {name} is not set")
            } else {
                format!("there is no file {name}")
            }
        };
        let value = match (found, default) {
            (Some(Ok(Some(value))), _) => value,
            (Some(Err(why)), _) => return self.placeholder(path, &name, Some(why)),
            (Some(Ok(None)), Some(default)) => {
                return Self::keep(recorded, default, source, privacy);
            }
            (Some(Ok(None)), None) => return self.placeholder(path, &name, Some(absent())),
            (None, Some(default)) => return default,
            (None, None) => return self.placeholder(path, &name, None),
        };
        // A file ends with a line end that is not part of a key, a name or a prompt.
        let value = if privacy == Privacy::Private && source == "env" {
            &value
        } else {
            value.trim()
        };
        let sounds_secret =
            is_secret_name(&name) || path.last().is_some_and(|key| is_secret_name(key));
        let must_hide =
            privacy == Privacy::Secret || (privacy == Privacy::Private && sounds_secret);
        self.needs
            .secret_values
            .extend((must_hide && !means_no_key(value)).then(|| value.to_owned()));
        self.needs.private_text |= privacy == Privacy::Private;
        Self::keep(recorded, value.into(), source, privacy)
    }

    /// Records a variable's value where it is public.
    fn keep(recorded: &mut Value, value: Value, source: &str, privacy: Privacy) -> Value {
        let is_clean_url = |url: &str| privacy == Privacy::Url && public_url(url) == url;
        if source == "env"
            && (privacy == Privacy::Public || value.as_str().is_some_and(is_clean_url))
        {
            recorded.clone_from(&value);
        }
        value
    }

    fn look_up(&self, source: &str, name: &str) -> Result<Option<String>, String> {
        if source == "env" {
            return Ok(std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()));
        }
        match crate::text::read(&self.folder.join(name), MAX_VALUE_MIB) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => read
                .map(Some)
                .map_err(|error| format!("cannot read {name}: {error}")),
        }
    }

    fn placeholder(&mut self, path: &[String], label: &str, problem: Option<String>) -> Value {
        self.problems.extend(
            problem.map(|why| {
                Problem::at(path, why).help("provide it, or give this value a `default`")
            }),
        );
        self.unknown.push(path.to_vec());
        format!("<{label}>").into()
    }
}
