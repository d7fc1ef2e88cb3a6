//! A Kubernetes manifest or a Slurm script that runs a plan.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexSet;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde_json::{Value, json};

use crate::plan::LoadedPlan;
use crate::results::{Baseline, Results, time_now};
use crate::secret::{CredentialSearch, redact};
use crate::text::shell_quoted;

const MAX_CONFIG_MAP_BYTES: u64 = 1 << 20;
const MAX_NAME_LEN: usize = 50;

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("a job's name is up to {MAX_NAME_LEN} lower-case letters, digits and inner dashes")]
    BadName,
    #[error(
        "a value in --set may hold a secret, which would be printed; have the plan read it from a \
         variable"
    )]
    SecretInSet,
    #[error(
        "the plan has a credential written in it, such as a URL's password, which the manifest \
         would hold; have the plan read it from a variable"
    )]
    SecretInPlan,
    #[error("INFERPLAN_* variables would not reach the pods; give those settings with --set")]
    VariableLayers,
    #[error("{} cannot be placed in a pod; name it relative to the plan", .0.display())]
    AbsolutePath(PathBuf),
    #[error("with {}, the plan's files are over the 1 MiB that a ConfigMap holds; \
         put large inputs in the image or on a volume", .0.display())]
    TooLarge(PathBuf),
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Template(#[from] minijinja::Error),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ClusterKind {
    Kubernetes,
    Slurm,
}

pub struct JobSettings<'a> {
    pub cluster: ClusterKind,
    pub plan_path: &'a Path,
    pub sets: &'a [String],
    pub shards: u32,
    pub name: Option<&'a str>,
    pub baseline: Option<&'a Path>,
    /// The baseline's sittings.
    pub sittings: &'a [Results],
    pub image: Option<&'a str>,
    pub secret: &'a str,
    pub claim: Option<&'a str>,
}

pub fn render_manifest(job: &JobSettings, loaded: &LoadedPlan) -> Result<String, ManifestError> {
    let name = job_name(job.name)?;
    if job.sets.iter().any(|set| may_hold_credential(set)) {
        return Err(ManifestError::SecretInSet);
    }
    let (template, mut variables) = match job.cluster {
        ClusterKind::Kubernetes => (
            include_str!("templates/kubernetes.yaml.j2"),
            kubernetes_variables(job, loaded)?,
        ),
        ClusterKind::Slurm => (include_str!("templates/slurm.sh.j2"), slurm_variables(job)?),
    };
    variables["name"] = name.into();
    variables["shards"] = job.shards.into();
    variables["sets"] = job.sets.iter().flat_map(|set| ["--set", set]).collect();
    variables["baseline"] = json!(job.baseline.map(std::path::absolute).transpose()?);

    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build()?;
    let mut engine = minijinja::Environment::new();
    engine.set_syntax(syntax);
    engine.add_filter("shell", |word: &str| shell_quoted(word));
    engine.add_filter("yaml", |text: &str| Value::from(text).to_string());
    Ok(engine.render_str(template, Serde(&variables))?)
}

fn may_hold_credential(set: &str) -> bool {
    let (_, value) = set.split_once('=').unwrap_or_default();
    // A list's quotes and commas would part a command's flag from its value.
    let words = value.replace(['"', ',', '[', ']'], " ");
    let is_url = value.contains("://") && !value.starts_with('[');
    CredentialSearch::Settings.finds_any(&words)
        || (is_url && CredentialSearch::Url.finds_any(value))
}

fn job_name(given: Option<&str>) -> Result<String, ManifestError> {
    let Some(name) = given else {
        let time = time_now().replace(['-', ':', 'Z'], "").replace('T', "-");
        return Ok(format!("inferplan-{time}"));
    };
    let has_plain_characters = name
        .chars()
        .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    if !has_plain_characters
        || name.trim_matches('-') != name
        || !(1..=MAX_NAME_LEN).contains(&name.len())
    {
        return Err(ManifestError::BadName);
    }
    Ok(name.into())
}

fn slurm_variables(job: &JobSettings) -> io::Result<Value> {
    Ok(json!({ "plan": std::path::absolute(job.plan_path)?, "program": std::env::current_exe()? }))
}

fn kubernetes_variables(job: &JobSettings, loaded: &LoadedPlan) -> Result<Value, ManifestError> {
    if loaded.has_variable_layers() {
        return Err(ManifestError::VariableLayers);
    }
    let dependencies = &loaded.dependencies;
    // The files are shipped whole, with any value that a higher layer replaces.
    let has_replaced_password = loaded
        .file_texts()
        .any(|text| CredentialSearch::Text.finds_any(text));
    if dependencies.has_written_credentials || has_replaced_password {
        return Err(ManifestError::SecretInPlan);
    }
    let is_optional = |name: &Path| dependencies.optional_files.contains(name);
    let mut shipped: IndexSet<&Path> = loaded.files().iter().map(PathBuf::as_path).collect();
    for input in dependencies.inputs.iter().map(Path::new) {
        if !is_optional(input) || loaded.folder().join(input).exists() {
            shipped.insert(input);
        }
    }
    let secret_files: Vec<&Path> = dependencies.secret_files.iter().map(Path::new).collect();
    let layout = PodLayout::new(
        loaded.folder(),
        shipped.iter().chain(&secret_files).copied(),
    )?;

    let mut config_map = ConfigMap::default();
    for name in shipped {
        config_map.add_file(&loaded.folder().join(name), &layout.place(name))?;
    }
    if let Some(baseline) = job.baseline {
        let lines = Baseline::of(job.sittings).to_jsonl();
        config_map.add(
            baseline,
            redact(&lines).as_bytes(),
            Path::new("inferplan-baseline.jsonl"),
        )?;
    }
    let key_file = |name: &&Path| {
        let key = name.file_name().map(|name| name.to_string_lossy());
        json!({ "key": key, "path": layout.place(name), "optional": is_optional(name) })
    };
    let plan_name = Path::new(job.plan_path.file_name().unwrap_or_default());
    Ok(json!({
        "plan": Path::new("/plan").join(layout.place(plan_name)),
        "files": config_map.files,
        "key_files": secret_files.iter().map(key_file).collect::<Value>(),
        "variables": dependencies.variables,
        "image": job.image,
        "secret": job.secret,
        "claim": job.claim,
    }))
}

/// The plan's files keep their places relative to each other, under the folder that holds them all.
struct PodLayout {
    /// The plan's folder, from that one.
    plan_folder: PathBuf,
}

impl PodLayout {
    fn new<'a>(
        plan_folder: &Path,
        names: impl Iterator<Item = &'a Path>,
    ) -> Result<Self, ManifestError> {
        let mut levels_up = 0;
        for name in names {
            if name.is_absolute() {
                return Err(ManifestError::AbsolutePath(name.into()));
            }
            levels_up = levels_up.max(
                name.components()
                    .filter(|part| *part == Component::ParentDir)
                    .count(),
            );
        }
        let absolute = Path::new(".").join(plan_folder).canonicalize()?;
        let above = absolute.iter().count().saturating_sub(levels_up).max(1);
        Ok(Self {
            plan_folder: absolute.iter().skip(above).collect(),
        })
    }

    fn place(&self, name: &Path) -> PathBuf {
        let mut place = self.plan_folder.clone();
        for part in name.components() {
            if part == Component::ParentDir {
                place.pop();
            } else {
                place.push(part);
            }
        }
        place
    }
}

#[derive(Default)]
struct ConfigMap {
    files: Vec<Value>,
    bytes: u64,
}

impl ConfigMap {
    fn add_file(&mut self, path: &Path, place: &Path) -> Result<(), ManifestError> {
        // A file that is too large need not be read to its end.
        let mut contents = Vec::new();
        let read = File::open(path).and_then(|file| {
            file.take(MAX_CONFIG_MAP_BYTES + 1)
                .read_to_end(&mut contents)
        });
        read.map_err(|cause| ManifestError::Unreadable {
            path: path.into(),
            cause,
        })?;
        self.add(path, &contents, place)
    }

    fn add(&mut self, source: &Path, contents: &[u8], place: &Path) -> Result<(), ManifestError> {
        self.bytes += contents.len() as u64;
        if self.bytes > MAX_CONFIG_MAP_BYTES {
            return Err(ManifestError::TooLarge(source.into()));
        }
        let contents = BASE64_STANDARD.encode(contents);
        let key = format!("file-{}", self.files.len());
        self.files
            .push(json!({ "key": key, "path": place, "base64": contents }));
        Ok(())
    }
}
