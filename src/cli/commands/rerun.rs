//! `rerun`: repeats a results file from the plan inside it.

use std::path::PathBuf;

use crate::cli::arguments::SetArgs;
use crate::cli::error::CliError;
use crate::cli::output::say;
use crate::cli::perform::{PerformArgs, confirm_exposure, new_file, perform};
use crate::executor::Invocation;
use crate::recorder::new_header;
use crate::reopen::{self, Exposure};
use crate::results::{Exit, Source};

/// Repeat a results file, from the plan inside it and the inputs that it names
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  inferplan rerun monday.jsonl --out friday.jsonl --baseline \
                  monday.jsonl"
)]
pub struct RerunArgs {
    /// The results to repeat
    file: PathBuf,
    /// Where the new results go [default: results/FILE-TIME.jsonl]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A name for the configuration under test [default: the file's own]
    #[arg(long)]
    label: Option<String>,
    /// Do not ask before using keys, variables, or files from outside this folder
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    sets: SetArgs,
    #[command(flatten)]
    perform: PerformArgs,
}

pub fn main(args: RerunArgs) -> Result<Exit, CliError> {
    let earlier = reopen::open(&args.file)?;
    let plan = reopen::load_recorded_plan_to_run(&earlier, &args.sets.all)?;
    let is_rehearsal = earlier.header.rehearsal;
    if !args.yes && !is_rehearsal {
        confirm_exposure(&Exposure::of(&plan.loaded), &args.file)?;
    }
    let mut header = new_header(&plan.loaded)?;
    header.label = args.label.or(earlier.header.label.clone()).or(header.label);
    // There is no plan file. Its folder is recorded, so that a later rerun finds the inputs.
    header.source = Some(Source::new(&plan.loaded.path("recorded"), None));
    header.selection = earlier.header.selection.clone();
    header.rehearsal = is_rehearsal;
    for name in reopen::check_rerun_inputs(&earlier, &plan, &header.inputs)? {
        say(&format!(
            "note: the fingerprint {name} has changed, so the server's configuration may have too"
        ));
    }
    let invocation = Invocation {
        plan: &plan,
        is_rehearsal,
        rendezvous: None,
        earlier: Some(&earlier),
    };
    perform(
        invocation,
        new_file(args.out, &args.file, header)?,
        &args.perform,
    )
}
