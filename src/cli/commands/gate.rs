//! `gate`: judges a results file again, offline.

use std::path::PathBuf;

use crate::analysis::{distrust_stale, exit_of, judge};
use crate::cli::arguments::{SetArgs, load_plan, open_baseline};
use crate::cli::error::CliError;
use crate::cli::output::print_beside_verdict;
use crate::plan::Access;
use crate::reopen;
use crate::report::{self, Format};
use crate::results::{Exit, Selection};

/// Judge a results file's gates, and exit with the verdict. Needs no server
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  inferplan gate new.jsonl --plan plan.toml --baseline main.jsonl \
                  --format markdown"
)]
pub struct GateArgs {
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
    sets: SetArgs,
}

pub fn main(args: GateArgs) -> Result<Exit, CliError> {
    let mut results = reopen::open_whole(&args.file)?;
    let baseline = open_baseline(args.baseline.as_deref())?;
    let plan = match &args.plan {
        Some(path) => load_plan(path, &args.sets.all, &Selection::default(), Access::Offline)?,
        None => reopen::load_recorded_plan(&results, &args.sets.all)?,
    };
    let mut gates = judge(&plan.gates, &plan.cells, &results, baseline.as_ref());
    if args.plan.is_some() {
        distrust_stale(&mut gates, &plan, &results);
    }
    results.gates = gates;
    let exit = exit_of(&results);
    results.set_exit(exit);
    print_beside_verdict(&report::render(args.format, &[results])?);
    Ok(exit)
}
