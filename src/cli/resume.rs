//! `resume`: finishes a results file.

use std::path::PathBuf;

use super::loading::{CheckedPlan, Sets, read_whole};
use super::perform::{Options, Performance};
use super::recorded::{self, Exposure, changed_inputs};
use super::{refused, say};
use crate::executor::{Halt, Output, ResultsFile};
use crate::json::{Object, changes as differences, flatten};
use crate::plan::{Access, LoadedPlan, Overrides, PlanSource};
use crate::planner::Selection;
use crate::results::{Exit, Header, Writer};

/// Finish a results file that was cut short, and redo its failed or invalid runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan resume results/sweep.jsonl")]
pub struct Args {
    /// The results to finish
    file: PathBuf,
    /// Do not ask before using keys, variables, or files from outside this folder
    #[arg(long)]
    yes: bool,
    /// Give again a URL whose credentials were not recorded, as in endpoint.main.url=URL
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
    #[command(flatten)]
    options: Options,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    // The lock comes first, so that what is read cannot change.
    let mut writer = Writer::reopen(&args.file).map_err(refused)?;
    let mut results = read_whole(&args.file)?;
    let (checked, header) = (
        recorded::load_to_run(&results, &Sets { all: args.sets })?,
        &results.header,
    );
    if let Some(change) = changes(&header.plan, &checked.loaded.recorded).first() {
        return Err(refused(format!(
            "a resumed plan cannot change ({change}); use `rerun` for that"
        )));
    }
    let source = source_of(header)?;
    // Someone who has the plan at hand, with the same keys and hosts, has already chosen to trust them.
    let at_hand = source.and_then(|path| {
        CheckedPlan::new(
            PlanSource::File(&path),
            &Sets::default(),
            &Selection::default(),
            Access::Run,
        )
        .ok()
    });
    if !args.yes
        && !header.rehearsal
        && at_hand.is_none_or(|at_hand| Exposure::of(&at_hand) != Exposure::of(&checked))
    {
        Exposure::of(&checked).confirm(&args.file)?;
    }
    if let Some(name) = changed_inputs(header, &checked.hash_inputs()?).first() {
        return Err(refused(format!(
            "{name} has changed since the run began; restore it, or start a new run"
        )));
    }
    if results.torn {
        say("note: the file's last line was torn, and has been dropped");
    }
    writer
        .keep(results.whole_len, results.unended)
        .map_err(refused)?;
    results.torn = false;
    let performance = Performance {
        checked: &checked,
        options: &args.options,
        rehearsal: results.header.rehearsal,
        meeting: None,
        earlier: None,
    };
    performance.perform(Output::Resumed(Box::new(ResultsFile { writer, results })))
}

fn changes(old: &serde_json::Value, new: &serde_json::Value) -> Vec<String> {
    let [mut before, mut after] = [Object::new(), Object::new()];
    flatten("", old, &mut before);
    flatten("", new, &mut after);
    differences(&before, &after)
}

/// The plan's own file, if it is still there. It must not have changed.
fn source_of(header: &Header) -> Result<Option<PathBuf>, Halt> {
    let recorded = header
        .source
        .as_ref()
        .and_then(|source| source.sha256.as_ref());
    let path = recorded::plan_paths(header)
        .into_iter()
        .rfind(|path| path.is_file() && path.extension().is_some_and(|ending| ending == "toml"));
    let Some((recorded, path)) = recorded.zip(path) else {
        return Ok(None);
    };
    let now = LoadedPlan::read(
        PlanSource::File(&path),
        &Overrides::default(),
        Access::Offline,
    )?;
    if now.source_sha256() == *recorded {
        return Ok(Some(path));
    }
    let changed = changes(&header.plan, &now.recorded)
        .into_iter()
        .take(5)
        .collect::<Vec<_>>()
        .join(", ");
    Err(refused(format!(
        "the plan {} has changed since the run began ({changed}); restore it, or start a new run",
        path.display()
    )))
}
