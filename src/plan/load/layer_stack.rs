//! The stack of a plan's layers: its includes, its file, and then any overrides.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use super::error::{PlanError, Problem};
use super::layer::{Layer, LayerKind};
use super::merge::merge_plan;
use super::paths::{parent_of, rebase, without_dots};
use crate::json;
use crate::text::counted;

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_FILES: usize = 256;
pub const MAX_FILE_MIB: u64 = 16;
const MAX_PROBLEMS_SHOWN: usize = 50;

/// Where a plan's files are read from.
pub trait Files {
    fn read(&self, path: &Path) -> io::Result<String>;
}

struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<String> {
        crate::text_file::read(path, MAX_FILE_MIB)
    }
}

/// The lowest layers of a plan.
pub enum PlanSource<'a> {
    /// A file and its includes.
    File(&'a Path),
    /// The same, read from somewhere other than the disk.
    Elsewhere(&'a Path, &'a dyn Files),
    /// The plan in a results file, and the folder that its paths are relative to.
    Recorded(&'a Value, &'a Path),
}

/// The layers of a plan, lowest first.
pub struct Layers {
    pub stack: Vec<Layer>,
    /// The folder that every path in the merged plan is relative to.
    pub folder: PathBuf,
    pub files: Vec<PathBuf>,
}

/// Where a problem is shown.
#[derive(PartialEq)]
struct Location {
    layer: usize,
    span: Option<Range<usize>>,
}

impl Layers {
    pub fn read(source: PlanSource) -> Result<Self, PlanError> {
        match source {
            PlanSource::File(path) => Self::from_file(path, &Disk),
            PlanSource::Elsewhere(path, files) => Self::from_file(path, files),
            PlanSource::Recorded(tree, folder) => {
                let layer = Layer {
                    kind: LayerKind::File,
                    name: "the recorded plan".into(),
                    text: None,
                    tree: tree.clone(),
                    spans: HashMap::new(),
                };
                Ok(Self {
                    stack: vec![layer],
                    folder: folder.into(),
                    files: Vec::new(),
                })
            }
        }
    }

    fn from_file(path: &Path, files: &dyn Files) -> Result<Self, PlanError> {
        let text = files.read(path).map_err(|cause| PlanError::Unreadable {
            path: path.into(),
            cause,
        })?;
        let mut layers = Self {
            stack: Vec::new(),
            folder: without_dots(parent_of(path)),
            files: Vec::new(),
        };
        let name = path.file_name().unwrap_or_default();
        layers.add_file(name.into(), text, &[], files)?;
        Ok(layers)
    }

    /// Adds a file, after its own includes. `includers` is the chain of files that led to it.
    fn add_file(
        &mut self,
        path: PathBuf,
        text: String,
        includers: &[PathBuf],
        files: &dyn Files,
    ) -> Result<(), PlanError> {
        let mut layer = Layer::parse(self.folder.join(&path).display().to_string(), text)?;
        let folder = parent_of(&path);
        rebase(&mut layer.tree, folder);
        let chain = [includers, std::slice::from_ref(&path)].concat();
        let includes = layer
            .tree
            .as_object_mut()
            .and_then(|tree| tree.shift_remove("include"));
        for (index, include) in includes.iter().flat_map(json::items).enumerate() {
            let refuse =
                |why: String| layer.refuse(&Problem::at(&["include", &index.to_string()], why));
            // Errors show the source, so anything else could make them show a key file.
            let Some(name) = include.as_str().filter(|name| name.ends_with(".toml")) else {
                return Err(refuse("an include is the path of a .toml file".into()));
            };
            let included = without_dots(&folder.join(name));
            if chain.contains(&included) {
                return Err(refuse(format!(
                    "`{name}` includes itself, through this line"
                )));
            }
            if chain.len() > MAX_INCLUDE_DEPTH || self.stack.len() >= MAX_FILES {
                return Err(refuse(format!(
                    "includes are limited to {MAX_INCLUDE_DEPTH} deep and {MAX_FILES} files"
                )));
            }
            let text = files
                .read(&self.folder.join(&included))
                .map_err(|error| refuse(format!("cannot read `{name}`: {error}")))?;
            self.add_file(included, text, &chain, files)?;
        }
        self.stack.push(layer);
        self.files.push(path);
        Ok(())
    }

    /// The merged plan in file order, with `[defaults]` applied.
    pub fn merged(&self) -> Value {
        let trees: Vec<&Value> = self.stack.iter().map(|layer| &layer.tree).collect();
        merge_plan(&trees)
    }

    /// One error that shows all of `problems`, in the order of the source.
    pub fn refuse(&self, problems: &[Problem]) -> PlanError {
        let mut located: Vec<_> = problems
            .iter()
            .map(|problem| (self.locate(problem), problem))
            .collect();
        located.sort_by_key(|(at, _)| (at.layer, at.span.as_ref().map(|span| span.start)));
        located.dedup_by(|(a_at, a), (b_at, b)| a_at == b_at && a.message == b.message);
        let mut shown = located
            .iter()
            .take(MAX_PROBLEMS_SHOWN)
            .map(|(at, problem)| self.stack[at.layer].render(problem, at.span.clone()))
            .collect_vec();
        if located.len() > 1 {
            shown.push(format!(
                "the plan has {}",
                counted(located.len(), "problem")
            ));
        }
        PlanError::Problems(shown.join("\n\nerror: "))
    }

    /// The layer that gave a problem's key its value, or else the nearest table around it.
    fn locate(&self, problem: &Problem) -> Location {
        for len in (1..=problem.path.len()).rev() {
            let path = &problem.path[..len];
            if let Some(location) = self.find(path, problem.points_at_key) {
                return location;
            }
            // The table may have taken the key from `[defaults]`.
            if let [kind, _name, inside @ ..] = path
                && !inside.is_empty()
            {
                let in_defaults = [&["defaults".to_owned(), kind.clone()], inside].concat();
                if let Some(location) = self.find(&in_defaults, problem.points_at_key) {
                    return location;
                }
            }
        }
        let last_file = self
            .stack
            .iter()
            .rposition(|layer| layer.kind == LayerKind::File);
        Location {
            layer: last_file.unwrap_or_default(),
            span: None,
        }
    }

    /// A table belongs to the file that opened it, and a value to the last layer that set it.
    fn find(&self, path: &[String], at_key: bool) -> Option<Location> {
        let has_path = |layer: &Layer| layer.spans.contains_key(path);
        let is_table = path.len() == 2 && path[0] != "include";
        let layer = if is_table {
            self.stack.iter().position(has_path)?
        } else {
            self.stack.iter().rposition(has_path)?
        };
        let spans = self.stack[layer].spans[path].clone();
        Some(Location {
            layer,
            span: Some(if at_key { spans.key } else { spans.value }),
        })
    }
}
