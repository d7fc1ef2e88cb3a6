//! `job`: prints a Kubernetes manifest or a Slurm script that runs a plan.

use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::loading::{CheckedPlan, Sets, read_baseline};
use super::run::MAX_SHARDS;
use super::{emit, quoted, refused};
use crate::executor::Halt;
use crate::plan::{Access, PlanSource};
use crate::planner::{self, Selection};
use crate::results::{Exit, time_now};

const MAX_CONFIG_MAP_BYTES: u64 = 1 << 20;

/// Print a Kubernetes manifest or a Slurm script that runs a plan in a cluster
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferplan job kubernetes plan.toml --image IMAGE --shards 4 | kubectl apply -f -\n  inferplan job slurm plan.toml --shards 4 | sbatch"
)]
pub struct Args {
    /// The scheduler
    #[arg(value_parser = ["kubernetes", "slurm"])]
    scheduler: String,
    /// The plan
    plan: PathBuf,
    /// How many processes share the load
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SHARDS)))]
    shards: u32,
    /// The job's name, and its results folder [default: inferplan-TIME]
    #[arg(long)]
    name: Option<String>,
    /// Kubernetes: an image built from the project's Dockerfile
    #[arg(long, required_if_eq("scheduler", "kubernetes"))]
    image: Option<String>,
    /// Kubernetes: the Secret with the plan's variables and key files
    #[arg(long, default_value = "inferplan")]
    secret: String,
    /// Kubernetes: an existing PersistentVolumeClaim that every pod can write to [default: a new one]
    #[arg(long)]
    claim: Option<String>,
    /// The results that `max_regression` gates compare with
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    sets: Sets,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    let checked = CheckedPlan::new(
        PlanSource::File(&args.plan),
        &args.sets,
        &Selection::default(),
        Access::Offline,
    )?;
    let problems = planner::unshardable(&checked.loaded.plan, &checked.cells);
    if args.shards > 1 && !problems.is_empty() {
        return Err(checked.loaded.refuse(&problems).into());
    }
    let name = args.name.clone().unwrap_or_else(|| {
        format!(
            "inferplan-{}",
            time_now().replace(['-', ':', 'Z'], "").replace('T', "-")
        )
    });
    if !(1..=50).contains(&name.len())
        || name.starts_with('-')
        || name.ends_with('-')
        || !name
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    {
        return Err(refused(
            "a job's name is up to 50 lower-case letters, digits and inner dashes",
        ));
    }
    if args.sets.all.iter().any(|set| {
        set.split_once('=')
            .is_some_and(|(_, value)| crate::http_url::public_url(value) != value)
    }) {
        return Err(refused(
            "a URL in --set may hold a secret, which would be printed; have the plan read it from a variable",
        ));
    }
    read_baseline(args.baseline.as_ref())?;
    if args.scheduler == "kubernetes" && checked.loaded.has_variable_layers() {
        return Err(refused(
            "INFERPLAN_* variables would not reach the pods; give those settings with --set",
        ));
    }
    let baseline = args
        .baseline
        .as_ref()
        .map(std::path::absolute)
        .transpose()
        .map_err(refused)?;
    let sets: Vec<&str> = args
        .sets
        .all
        .iter()
        .flat_map(|set| ["--set", set])
        .collect();
    let (template, mut variables) = match args.scheduler.as_str() {
        "slurm" => (
            include_str!("job/slurm.sh.j2"),
            json!({ "plan": std::path::absolute(&args.plan).map_err(refused)?, "program": std::env::current_exe().map_err(refused)? }),
        ),
        _ => (
            include_str!("job/kubernetes.yaml.j2"),
            kubernetes(&args, &checked)?,
        ),
    };
    crate::json::merge(
        &mut variables,
        &json!({ "name": name, "shards": args.shards, "sets": sets, "baseline": baseline }),
    );
    let mut engine = minijinja::Environment::new();
    engine.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build()
            .map_err(refused)?,
    );
    engine.add_filter("shell", |word: &str| quoted(word));
    engine.add_filter("yaml", |value: &str| Value::from(value).to_string());
    emit(
        &engine
            .render_str(template, Serde(&variables))
            .map_err(refused)?,
    )
}

/// The plan's files keep their places relative to each other, under the folder that holds them all.
fn kubernetes(args: &Args, checked: &CheckedPlan) -> Result<Value, Halt> {
    let (loaded, needs) = (&checked.loaded, &checked.loaded.dependencies);
    let inputs = needs.inputs.iter().map(Path::new).filter(|name| {
        loaded.folder().join(name).exists() || !needs.optional_files.contains(*name)
    });
    let shipped: indexmap::IndexSet<&Path> = loaded
        .files()
        .iter()
        .map(PathBuf::as_path)
        .chain(inputs)
        .collect();
    let all = || {
        shipped
            .iter()
            .copied()
            .chain(needs.secret_files.iter().map(Path::new))
    };
    if let Some(path) = all().find(|path| path.is_absolute()) {
        return Err(refused(format!(
            "{} cannot be placed in a pod; name it relative to the plan",
            path.display()
        )));
    }
    let depth = all()
        .map(|path| {
            path.components()
                .filter(|part| *part == Component::ParentDir)
                .count()
        })
        .max()
        .unwrap_or_default();
    let folder = Path::new(".")
        .join(loaded.folder())
        .canonicalize()
        .map_err(refused)?;
    let inner: PathBuf = folder
        .iter()
        .skip(folder.iter().count().saturating_sub(depth).max(1))
        .collect();
    let place = |path: &Path| {
        path.components().fold(inner.clone(), |place, part| {
            if part == Component::ParentDir {
                place.parent().unwrap_or(&place).into()
            } else {
                place.join(part)
            }
        })
    };
    let (mut files, mut bytes) = (Vec::new(), 0);
    let baseline = args
        .baseline
        .iter()
        .map(|path| (path.clone(), PathBuf::from("inferplan-baseline.jsonl")));
    for (number, (path, placed)) in shipped
        .iter()
        .map(|name| (loaded.folder().join(name), place(name)))
        .chain(baseline)
        .enumerate()
    {
        let (name, unreadable) = (&path, |error| {
            refused(format!("cannot read {}: {error}", path.display()))
        });
        bytes += path.metadata().map_err(unreadable)?.len();
        if bytes > MAX_CONFIG_MAP_BYTES {
            return Err(refused(format!(
                "with {}, the plan's files are over the 1 MiB that a ConfigMap holds; put large inputs in the image or on a volume",
                name.display()
            )));
        }
        files.push(json!({ "key": format!("file-{number}"), "path": placed, "base64": BASE64_STANDARD.encode(std::fs::read(&path).map_err(unreadable)?) }));
    }
    let key_file = |name: &String| json!({ "key": Path::new(name).file_name().map(|name| name.to_string_lossy()), "path": place(Path::new(name)), "optional": needs.optional_files.contains(Path::new(name)) });
    let plan = Path::new("/plan").join(place(Path::new(args.plan.file_name().unwrap_or_default())));
    let key_files: Vec<Value> = needs.secret_files.iter().map(key_file).collect();
    Ok(
        json!({ "plan": plan, "files": files, "key_files": key_files, "variables": needs.variables, "image": args.image, "secret": args.secret, "claim": args.claim }),
    )
}
