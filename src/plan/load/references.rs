//! Resolves `{ env }` and `{ file }` values, and keeps what is secret or private out of the
//! recorded plan.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use secrecy::SecretString;
use serde_json::Value;

use super::error::Problem;
use super::paths::{ReferenceKind, children, holds_paths, split_at_table};
use super::privacy::{Privacy, spells_out_secret};
use crate::http_url::{may_hold_secret, public_url};
use crate::json;
use crate::secret::{HIDDEN, is_secret_name, means_no_key};

const MAX_VALUE_MIB: u64 = 64;

/// How much of the outside world loading may look at.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Nothing, so that a review needs no secret or private file, and someone else's plan can
    /// reveal none.
    Offline,
    /// All but addresses and secrets, which the simulator does not need.
    Rehearse,
    Run,
}

impl Access {
    pub fn for_run(is_rehearsal: bool) -> Self {
        if is_rehearsal {
            Self::Rehearse
        } else {
            Self::Run
        }
    }

    fn allows(self, privacy: Privacy) -> bool {
        match self {
            Self::Offline => false,
            Self::Rehearse => matches!(privacy, Privacy::Public | Privacy::Private),
            Self::Run => true,
        }
    }
}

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
    pub secrets: Vec<SecretString>,
    /// Whether a workload has text from a file or a variable, which must not reach the results.
    pub has_private_text: bool,
}

/// A plan whose references have been followed.
#[derive(Default)]
pub struct Resolved {
    /// What the run uses.
    pub tree: Value,
    pub dependencies: Dependencies,
    pub problems: Vec<Problem>,
    /// The paths of values that were not looked up, and stand as a placeholder.
    pub placeholders: Vec<Vec<String>>,
}

/// Follows every reference in `recorded`, and turns `recorded` into what results may hold.
pub fn resolve(recorded: &mut Value, folder: &Path, access: Access) -> Resolved {
    let mut resolver = Resolver {
        folder,
        access,
        path: Vec::new(),
        found: Resolved::default(),
    };
    let tree = resolver.resolve(recorded);
    Resolved {
        tree,
        ..resolver.found
    }
}

struct Resolver<'a> {
    folder: &'a Path,
    access: Access,
    /// The path of the value that is being resolved.
    path: Vec<String>,
    found: Resolved,
}

struct Reference {
    kind: ReferenceKind,
    name: String,
    default: Option<Value>,
    privacy: Privacy,
}

enum Lookup {
    NotAllowed,
    Found(String),
    Absent,
    Unreadable(io::Error),
}

impl Resolver<'_> {
    fn resolve(&mut self, recorded: &mut Value) -> Value {
        if let Some(kind) = ReferenceKind::of(recorded, &self.path) {
            return self.follow(recorded, kind);
        }
        if spells_out_secret(recorded, &self.path) {
            let help =
                "use { env = \"NAME\" } or { file = \"path\" }: plans are committed and reviewed";
            self.report("a secret cannot be written in a plan", help);
        }
        match recorded {
            Value::Object(_) => children(recorded)
                .into_iter()
                .map(|(key, child)| (key.clone(), self.resolve_child(key, child)))
                .collect(),
            Value::Array(_) => children(recorded)
                .into_iter()
                .map(|(key, child)| self.resolve_child(key, child))
                .collect(),
            Value::String(url) if Privacy::at(&self.path) == Privacy::Url => self.resolve_url(url),
            other => other.clone(),
        }
    }

    fn resolve_child(&mut self, key: String, recorded: &mut Value) -> Value {
        self.path.push(key);
        let resolved = self.resolve(recorded);
        if holds_paths(&self.path) {
            let dependencies = &mut self.found.dependencies;
            let files = json::items(&resolved).iter().filter_map(Value::as_str);
            dependencies.inputs.extend(files.map(String::from));
            let (kind, _) = split_at_table(&self.path);
            dependencies.has_private_text |= kind != "endpoint";
        }
        self.path.pop();
        resolved
    }

    fn resolve_url(&mut self, recorded: &mut String) -> Value {
        let url = recorded.clone();
        if url.contains(HIDDEN) && self.access == Access::Run {
            let help = format!("give it again with --set {}=URL", self.path.join("."));
            self.report("this URL's credentials were not recorded", &help);
        }
        *recorded = public_url(&url);
        url.into()
    }

    fn follow(&mut self, recorded: &mut Value, kind: ReferenceKind) -> Value {
        let name = match kind {
            ReferenceKind::Env => recorded["env"].clone(),
            ReferenceKind::File => self.resolve_child("file".into(), &mut recorded["file"]),
        };
        let default = recorded
            .get_mut("default")
            .map(|default| self.resolve_child("default".into(), default));
        let reference = Reference {
            kind,
            name: json::to_text(&name),
            default,
            privacy: Privacy::at(&self.path),
        };
        let lookup = self.look_up(&reference);
        self.add_dependency(&reference, &lookup);

        let name = &reference.name;
        let value = match (lookup, &reference.default) {
            (Lookup::Found(text), _) => self.accept(&reference, &text),
            (Lookup::Absent, Some(default)) => default.clone(),
            (Lookup::NotAllowed, Some(default)) => return default.clone(),
            (Lookup::NotAllowed, None) => return self.placeholder(name),
            (Lookup::Unreadable(error), _) => {
                return self.missing(name, &format!("cannot read {name}: {error}"));
            }
            (Lookup::Absent, None) => {
                let why = match kind {
                    ReferenceKind::Env => format!("the variable {name} is not set"),
                    ReferenceKind::File => format!("there is no file {name}"),
                };
                return self.missing(name, &why);
            }
        };
        let is_public = match reference.privacy {
            Privacy::Public => true,
            Privacy::Url => value.as_str().is_some_and(|url| !may_hold_secret(url)),
            Privacy::Private | Privacy::Secret => false,
        };
        if kind == ReferenceKind::Env && is_public {
            recorded.clone_from(&value);
        }
        value
    }

    fn look_up(&self, reference: &Reference) -> Lookup {
        if !self.access.allows(reference.privacy) {
            return Lookup::NotAllowed;
        }
        match reference.kind {
            ReferenceKind::Env => match std::env::var_os(&reference.name) {
                Some(value) => Lookup::Found(value.to_string_lossy().into_owned()),
                None => Lookup::Absent,
            },
            ReferenceKind::File => {
                match crate::text_file::read(&self.folder.join(&reference.name), MAX_VALUE_MIB) {
                    Ok(text) => Lookup::Found(text),
                    Err(error) if error.kind() == ErrorKind::NotFound => Lookup::Absent,
                    Err(error) => Lookup::Unreadable(error),
                }
            }
        }
    }

    fn add_dependency(&mut self, reference: &Reference, lookup: &Lookup) {
        let dependencies = &mut self.found.dependencies;
        let name = reference.name.clone();
        if reference.kind == ReferenceKind::Env {
            *dependencies.variables.entry(name).or_default() |= reference.default.is_none();
            return;
        }
        if reference.default.is_some() {
            dependencies.optional_files.insert(name.clone().into());
        }
        if matches!(lookup, Lookup::Absent) {
            return;
        }
        match reference.privacy {
            Privacy::Url | Privacy::Secret => dependencies.secret_files.insert(name),
            Privacy::Public | Privacy::Private => dependencies.inputs.insert(name),
        };
    }

    /// Takes the text that a reference led to, and notes whether it must be kept out of the
    /// results.
    fn accept(&mut self, reference: &Reference, text: &str) -> Value {
        let is_private = reference.privacy == Privacy::Private;
        // A file ends with a line end that is not part of a key, a name or a prompt.
        let text = if is_private && reference.kind == ReferenceKind::Env {
            text
        } else {
            text.trim()
        };
        let sounds_secret = is_secret_name(&reference.name)
            || self.path.last().is_some_and(|key| is_secret_name(key));
        let is_secret = reference.privacy == Privacy::Secret || (is_private && sounds_secret);
        if is_secret && !means_no_key(text) {
            self.found.dependencies.secrets.push(text.into());
        }
        self.found.dependencies.has_private_text |= is_private;
        text.into()
    }

    fn missing(&mut self, name: &str, why: &str) -> Value {
        self.report(why, "provide it, or give this value a `default`");
        self.placeholder(name)
    }

    fn placeholder(&mut self, name: &str) -> Value {
        self.found.placeholders.push(self.path.clone());
        format!("<{name}>").into()
    }

    fn report(&mut self, message: &str, help: &str) {
        self.found
            .problems
            .push(Problem::at(&self.path, message).help(help));
    }
}
