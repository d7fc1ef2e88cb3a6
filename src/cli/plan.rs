//! `plan`: checks a plan and says what it would do, offline.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::loading::{CheckedPlan, PlanArgs, read_baseline, sha256_of};
use super::{emit, refused};
use crate::executor::Halt;
use crate::plan::{Access, Files, LoadedPlan, Overrides, PlanSource};
use crate::planner::{self, Diff};
use crate::report::Style;
use crate::report::review::Review;
use crate::results::Exit;

/// Check a plan, and list its cells, requests and tokens. Needs no server, secret or private file
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferplan plan plan.toml\n  inferplan plan plan.toml --diff origin/main --format markdown"
)]
pub struct Args {
    /// Say what has changed since another plan file, or since a git revision of this one
    #[arg(long, value_name = "OLD")]
    diff: Option<String>,
    /// Estimate the wall time from these results
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Style,
    #[command(flatten)]
    plan: PlanArgs,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    let CheckedPlan { loaded, cells } = args.plan.load(Access::Offline)?;
    let diff = args
        .diff
        .as_ref()
        .map(|name| Ok::<_, Halt>((name, old_plan(name, &args.plan)?)))
        .transpose()?
        .map(|(name, old)| {
            let edited: Vec<&String> = loaded
                .dependencies
                .inputs
                .iter()
                .filter(|input| is_edited(input, name, &old, &loaded))
                .collect();
            let old_cells = args
                .plan
                .selection
                .apply(planner::expand(&old.plan).0)
                .unwrap_or_default();
            Diff::between((&old, &old_cells), (&loaded, &cells), &edited)
        });
    let review = Review::new(
        &loaded.plan,
        &cells,
        diff,
        read_baseline(args.baseline.as_ref())?.as_ref(),
    );
    emit(&args.format.render(|| &review, || review.document()))
}

/// The old plan is read as far as it can be: the change under review may be the one that mends it.
fn old_plan(old: &str, new: &PlanArgs) -> Result<LoadedPlan, Halt> {
    let overrides = Overrides {
        variables: true,
        sets: Vec::new(),
    };
    let read = |origin| Ok(LoadedPlan::read(origin, &overrides, Access::Offline)?);
    if Path::new(old).is_file() {
        return read(PlanSource::File(Path::new(old)));
    }
    let folder = Path::new(".").join(new.plan.parent().unwrap_or(Path::new("")));
    let commit = git(
        &folder,
        &[
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{old}^{{commit}}"),
        ],
    );
    let commit = commit.map_err(|_| {
        refused(format!(
            "--diff: `{old}` is neither a file nor a git revision"
        ))
    })?;
    let revision = Revision {
        commit: commit.trim().into(),
        folder,
    };
    match revision.read(Path::new(new.plan.file_name().unwrap_or_default())) {
        Ok(_) => read(PlanSource::Elsewhere(&new.plan, &revision)),
        // The plan is new, so all of it is the change.
        Err(_) => read(PlanSource::Recorded(&serde_json::json!({}), Path::new(""))),
    }
}

/// Whether an input is there on both sides, and differs. Only hashes are compared, so nothing private is shown.
fn is_edited(input: &str, revision: &str, old: &LoadedPlan, new: &LoadedPlan) -> bool {
    let hashes = match Path::new(revision).is_file() {
        true => [old, new].map(|side| sha256_of(&side.path(input))),
        false if new.path(input).is_file() => {
            let folder = Path::new(".").join(new.folder());
            [
                git(
                    &folder,
                    &[
                        "rev-parse",
                        "--verify",
                        "--end-of-options",
                        &format!("{revision}:./{input}"),
                    ],
                ),
                git(&folder, &["hash-object", "--", input]),
            ]
        }
        false => return false,
    };
    matches!(hashes, [Ok(old), Ok(new)] if old != new)
}

struct Revision {
    commit: String,
    folder: PathBuf,
}

impl Files for Revision {
    fn read(&self, path: &Path) -> io::Result<String> {
        let inside = path
            .strip_prefix(self.folder.strip_prefix(".").unwrap_or(&self.folder))
            .unwrap_or(path);
        git(
            &self.folder,
            &[
                "cat-file",
                "blob",
                &format!("{}:./{}", self.commit, inside.display()),
            ],
        )
    }
}

fn git(folder: &Path, arguments: &[&str]) -> io::Result<String> {
    let output = Command::new("git")
        .arg("-C")
        .arg(folder)
        .args(arguments)
        .stdin(Stdio::null())
        .output()?;
    if output.status.success() {
        crate::text_file::decode(&output.stdout[..], 16)
    } else {
        Err(io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim(),
        ))
    }
}
