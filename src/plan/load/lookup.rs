//! Looks up one `{ env }` or `{ file }` value, and keeps the list of all that a plan looks up.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::paths::ReferenceKind;
use super::privacy::Privacy;
use crate::secret::is_setting_a_credential;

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

pub struct Reference {
    pub kind: ReferenceKind,
    pub name: String,
    pub default: Option<Value>,
    pub privacy: Privacy,
}

pub enum Lookup {
    NotAllowed,
    Found(String),
    Absent,
    Unreadable(io::Error),
}

impl Reference {
    /// A variable such as `API_KEY` holds a secret wherever the plan uses it.
    pub fn is_named_as_secret(&self) -> bool {
        is_setting_a_credential(&self.name)
    }

    pub fn look_up(&self, folder: &Path, access: Access) -> Lookup {
        if !access.allows(self.privacy) {
            return Lookup::NotAllowed;
        }
        match self.kind {
            ReferenceKind::Env => match std::env::var_os(&self.name) {
                Some(value) => Lookup::Found(value.to_string_lossy().into_owned()),
                None => Lookup::Absent,
            },
            ReferenceKind::File => {
                match crate::text_file::read(&folder.join(&self.name), MAX_VALUE_MIB) {
                    Ok(text) => Lookup::Found(text),
                    Err(error) if error.kind() == ErrorKind::NotFound => Lookup::Absent,
                    Err(error) => Lookup::Unreadable(error),
                }
            }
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

impl Dependencies {
    pub(super) fn add(&mut self, reference: &Reference, lookup: &Lookup) {
        let name = reference.name.clone();
        if reference.kind == ReferenceKind::Env {
            *self.variables.entry(name).or_default() |= reference.default.is_none();
            return;
        }
        if reference.default.is_some() {
            self.optional_files.insert(name.clone().into());
        }
        if matches!(lookup, Lookup::Absent) {
            return;
        }
        match reference.privacy {
            Privacy::Url | Privacy::Secret => self.secret_files.insert(name),
            Privacy::Public | Privacy::Private => self.inputs.insert(name),
        };
    }
}
