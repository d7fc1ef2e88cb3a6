//! Resolves `{ env }` and `{ file }` values, and keeps what is secret or private out of the
//! recorded plan.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use secrecy::SecretString;
use serde_json::Value;

use super::error::Problem;
use super::paths::{ReferenceKind, children, holds_paths, selects_by_workload_key, split_at_table};
use super::privacy::{Privacy, credential_search, spells_out_secret};

use crate::json;
use crate::secret::{
    CredentialSearch, HIDDEN, is_setting_a_credential, looks_generated, means_no_key, protect,
    protect_from_echo,
};
use crate::text::replace_ranges;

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
    /// Whether a credential is written out in it, such as a URL's password.
    pub has_written_credentials: bool,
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
    /// The texts that were looked up, and may not be shown.
    pub private_texts: Vec<SecretString>,
}

/// Follows every reference in `recorded`, and turns `recorded` into what results may hold.
pub fn resolve(recorded: &mut Value, folder: &Path, access: Access) -> Resolved {
    let mut resolver = Resolver {
        folder,
        access,
        path: Vec::new(),
        previous_item: String::new(),
        found: Resolved::default(),
    };
    let tree = resolver.resolve(recorded);
    // A file that holds a secret in one place holds it in all.
    let Dependencies {
        inputs,
        secret_files,
        ..
    } = &mut resolver.found.dependencies;
    inputs.retain(|file| !secret_files.contains(file));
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
    /// The text before it in its list, which in a command may be the flag that names it.
    previous_item: String,
    found: Resolved,
}

struct Reference {
    kind: ReferenceKind,
    name: String,
    default: Option<Value>,
    privacy: Privacy,
}

impl Reference {
    /// A variable such as `API_KEY` holds a secret wherever the plan uses it.
    fn is_named_as_secret(&self) -> bool {
        is_setting_a_credential(&self.name)
    }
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
            // `plan --diff` reads an old plan whatever is wrong with it.
            if recorded.is_string() {
                return std::mem::replace(recorded, HIDDEN.into());
            }
        }
        match recorded {
            Value::Object(_) => children(recorded)
                .into_iter()
                .map(|(key, child)| (key.clone(), self.resolve_child(key, child)))
                .collect(),
            Value::Array(_) => self.resolve_list(recorded),
            Value::String(text) => self.resolve_text(text),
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

    fn resolve_list(&mut self, recorded: &mut Value) -> Value {
        let mut items = Vec::new();
        for (index, item) in children(recorded) {
            let item = self.resolve_child(index, item);
            self.previous_item = item.as_str().unwrap_or_default().into();
            items.push(item);
        }
        self.previous_item.clear();
        items.into()
    }

    fn resolve_text(&mut self, recorded: &mut String) -> Value {
        let text = recorded.clone();
        let was_redacted = text.contains(HIDDEN) && credential_search(&self.path).is_some();
        if was_redacted && self.access == Access::Run {
            let key = self
                .path
                .iter()
                .take_while(|key| key.parse::<usize>().is_err())
                .join(".");
            let what = if credential_search(&self.path) == Some(CredentialSearch::Url) {
                "URL"
            } else {
                "VALUE"
            };
            let help = format!("give it again with --set {key}={what}");
            self.report("the credentials in this value were not recorded", &help);
        }
        let credentials = self.protect_credentials(&text);
        if !credentials.is_empty() {
            self.found.dependencies.has_written_credentials = true;
            *recorded = replace_ranges(&text, credentials, |_| HIDDEN.into());
        }
        text.into()
    }

    /// Finds the credentials inside the text of the value that is being resolved.
    fn protect_credentials(&self, text: &str) -> Vec<Range<usize>> {
        let Some(search) = credential_search(&self.path) else {
            return Vec::new();
        };
        let mut credentials = search.find_after(&self.previous_item, text);
        if self.is_at_credential_key() && looks_generated(text) {
            credentials.push(0..text.len());
        }
        // A server's URL is taken apart when it is connected to, which tells more exactly.
        if search != CredentialSearch::Url {
            for range in &credentials {
                let credential = &text[range.clone()];
                protect(credential);
                if let Some((_user, password)) = credential.split_once(':') {
                    protect(password);
                }
            }
        }
        credentials
    }

    /// As in `body.token`.
    fn is_at_credential_key(&self) -> bool {
        self.path
            .last()
            .is_some_and(|key| is_setting_a_credential(key))
    }

    fn follow(&mut self, recorded: &mut Value, kind: ReferenceKind) -> Value {
        let name = match kind {
            ReferenceKind::Env => recorded["env"].clone(),
            ReferenceKind::File => {
                // A flag before it names the file's text, and not its path.
                let flag = std::mem::take(&mut self.previous_item);
                let name = self.resolve_child("file".into(), &mut recorded["file"]);
                self.previous_item = flag;
                name
            }
        };
        let name = json::to_text(&name);
        // A cell holds such a value by its name, so that is what selects the cell.
        if selects_by_workload_key(&self.path) {
            return label_of_reference(&name);
        }
        let default = recorded
            .get_mut("default")
            .map(|default| self.resolve_child("default".into(), default));
        let mut privacy = Privacy::at(&self.path);
        let follows_credential_flag =
            self.previous_item.starts_with('-') && is_setting_a_credential(&self.previous_item);
        if credential_search(&self.path).is_some()
            && (follows_credential_flag || self.is_at_credential_key())
        {
            privacy = Privacy::Secret;
        }
        let reference = Reference {
            kind,
            name,
            default,
            privacy,
        };
        self.drop_secret_default(&reference, recorded);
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
        let has_credentials = !self.protect_credentials(&json::to_text(&value)).is_empty();
        let is_public = matches!(reference.privacy, Privacy::Public | Privacy::Url)
            && !has_credentials
            && !reference.is_named_as_secret();
        // Offline commands need every setting of a bench or a gate, and read no file.
        let (table, _) = split_at_table(&self.path);
        let is_wanted = kind == ReferenceKind::Env || ["bench", "gate"].contains(&table);
        if is_public && is_wanted {
            recorded.clone_from(&value);
        } else if !is_public {
            self.found.private_texts.push(json::to_text(&value).into());
        }
        value
    }

    /// Without the default, a rerun asks for the variable.
    fn drop_secret_default(&mut self, reference: &Reference, recorded: &mut Value) {
        let default = reference.default.as_ref().and_then(Value::as_str);
        if let Some(default) = default.filter(|default| looks_generated(default))
            && reference.is_named_as_secret()
            && let Value::Object(fields) = recorded
        {
            protect(default);
            fields.shift_remove("default");
            self.found.dependencies.has_written_credentials = true;
        }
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

        // A server quotes a model's name in its lists and complaints, apart from any prompt.
        let is_private_model = is_private && split_at_table(&self.path).1 == ["model"];
        if !means_no_key(text) {
            // A header with an ordinary name may hold an ordinary value, such as the model's name.
            if reference.is_named_as_secret() || self.is_at_credential_key() {
                protect(text.trim());
            } else if reference.privacy == Privacy::Secret || is_private_model {
                protect_from_echo(text);
            }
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
        label_of_reference(name)
    }

    fn report(&mut self, message: &str, help: &str) {
        self.found
            .problems
            .push(Problem::at(&self.path, message).help(help));
    }
}

fn label_of_reference(name: &str) -> Value {
    format!("<{name}>").into()
}

/// A recorded value as a cell's axis shows it: each reference in it is `<name>`.
pub fn labelled(recorded: &Value, path: &mut Vec<String>) -> Value {
    if let Some(kind) = ReferenceKind::of(recorded, path) {
        let name = &recorded[kind.key()];
        return label_of_reference(&json::to_text(name.get("env").unwrap_or(name)));
    }
    let mut label = recorded.clone();
    for (key, child) in children(&mut label) {
        path.push(key);
        *child = labelled(child, path);
        path.pop();
    }
    label
}
