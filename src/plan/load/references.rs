//! Resolves `{ env }` and `{ file }` values, and keeps what is secret or private out of the
//! recorded plan.

use std::path::Path;

use itertools::Itertools;
use secrecy::SecretString;
use serde_json::Value;

use super::error::Problem;
use super::paths::{ReferenceKind, children, holds_paths, selects_by_workload_key, split_at_table};
use super::privacy::{
    Privacy, credential_search, is_credential_key, protect_credentials, spells_out_secret,
};

use super::lookup::{Access, Dependencies, Lookup, Reference};
use crate::json;
use crate::secret::{
    CredentialSearch, HIDDEN, is_setting_a_credential, looks_generated, means_no_key, protect,
    protect_from_echo,
};
use crate::text::replace_ranges;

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
        let credentials = protect_credentials(&text, &self.path, &self.previous_item);
        if !credentials.is_empty() {
            self.found.dependencies.has_written_credentials = true;
            *recorded = replace_ranges(&text, credentials, |_| HIDDEN.into());
        }
        text.into()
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
            && (follows_credential_flag || is_credential_key(&self.path))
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
        let lookup = reference.look_up(self.folder, self.access);
        self.found.dependencies.add(&reference, &lookup);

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
        let credentials =
            protect_credentials(&json::to_text(&value), &self.path, &self.previous_item);
        let is_public = matches!(reference.privacy, Privacy::Public | Privacy::Url)
            && credentials.is_empty()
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
            if reference.is_named_as_secret() || is_credential_key(&self.path) {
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
