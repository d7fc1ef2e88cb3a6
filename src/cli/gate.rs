//! `gate`: judges a results file again, offline.

use std::path::PathBuf;

use super::loading::{CheckedPlan, Sets, read_baseline, read_whole};
use super::{emit_beside, recorded, refused};
use crate::analysis::{distrust_stale, exit_of, judge};
use crate::executor::Halt;
use crate::plan::{Access, PlanSource};
use crate::planner::Selection;
use crate::report::{self, Format};
use crate::results::Exit;

/// Judge a results file's gates, and exit with the verdict. Needs no server
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  inferplan gate new.jsonl --plan plan.toml --baseline main.jsonl --format markdown"
)]
pub struct Args {
    /// The results to judge
    file: PathBuf,
    /// Take the gates from this plan, and expect all its cells [default: the plan inside the file]
    #[arg(long)]
    plan: Option<PathBuf>,
    /// The results that `max_regression` gates compare with
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    sets: Sets,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    let (mut results, baseline) = (
        read_whole(&args.file)?,
        read_baseline(args.baseline.as_ref())?,
    );
    let checked = match &args.plan {
        Some(plan) => CheckedPlan::new(
            PlanSource::File(plan),
            &args.sets,
            &Selection::default(),
            Access::Offline,
        )?,
        None => recorded::load(&results, &args.sets, Access::Offline)?,
    };
    let mut gates = judge(
        &checked.loaded.plan,
        &checked.cells,
        &results,
        baseline.as_ref(),
    );
    if args.plan.is_some() {
        distrust_stale(
            &mut gates,
            &checked.loaded.recorded,
            &checked.cells,
            &results,
        );
    }
    results.gates = gates;
    let exit = exit_of(&results, &results.gates);
    results
        .end
        .iter_mut()
        .for_each(|end| end.exit = exit.code());
    Ok(emit_beside(
        exit,
        &report::render(args.format, &[results]).map_err(refused)?,
    ))
}
