//! `gate`: judges a results file again, offline.

use std::path::PathBuf;

use crate::analysis::{Basis, exit_of, judge};
use crate::cli::arguments::{BaselineArg, SetArgs, load_plan};
use crate::cli::error::CliError;
use crate::cli::output::{print_beside_verdict, say};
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
    /// Judge by this plan: its gates, and all of its cells and work [default: the plan inside the file]
    #[arg(long)]
    plan: Option<PathBuf>,
    #[command(flatten)]
    baseline: BaselineArg,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    sets: SetArgs,
}

pub fn main(args: GateArgs) -> Result<Exit, CliError> {
    let mut results = reopen::open_whole(&args.file)?;
    let baseline = args.baseline.open()?;
    let plan = match &args.plan {
        Some(path) => load_plan(path, &args.sets.all, &Selection::default(), Access::Offline)?,
        None => reopen::load_recorded_plan(&results, &args.sets.all)?,
    };
    plan.check_can_judge()?;
    let mut inputs = results.header.inputs.clone();
    if args.plan.is_some() {
        inputs = plan.loaded.hash_present_inputs();
        for name in &plan.loaded.dependencies.inputs {
            if !inputs.contains_key(name) {
                say(&format!(
                    "note: {name} is not here, so only its name can be checked"
                ));
            }
        }
    }
    let basis = match (&args.plan, args.sets.all.is_empty()) {
        (Some(_), _) => Basis::PlanFile(&inputs),
        (None, false) => Basis::Overridden(&inputs),
        (None, true) => Basis::AsRun,
    };
    results.gates = judge(&plan, basis, &results, &baseline);
    let exit = exit_of(&results);
    results.set_exit(exit);
    print_beside_verdict(&report::render(args.format, &[results])?);
    Ok(exit)
}
