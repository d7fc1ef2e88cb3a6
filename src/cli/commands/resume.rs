//! `resume`: finishes a results file.

use std::path::PathBuf;

use crate::cli::arguments::load_plan;
use crate::cli::error::CliError;
use crate::cli::output::say;
use crate::cli::perform::{PerformArgs, confirm_exposure, perform};
use crate::executor::{Destination, Invocation};
use crate::plan::Access;
use crate::recorder::Recorder;
use crate::reopen::{self, Exposure};
use crate::results::{Exit, Selection, Writer};

/// Finish a results file that was cut short, and redo its failed or invalid runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan resume results/sweep.jsonl")]
pub struct ResumeArgs {
    /// The results to finish
    file: PathBuf,
    /// Do not ask before using keys, variables, or files from outside this folder
    #[arg(long)]
    yes: bool,
    /// Give again a URL whose credentials were not recorded, as in endpoint.main.url=URL
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
    #[command(flatten)]
    perform: PerformArgs,
}

pub fn main(args: ResumeArgs) -> Result<Exit, CliError> {
    // The lock comes first, so that what is read cannot change.
    let writer = Writer::reopen(&args.file)?;
    let results = reopen::open_whole(&args.file)?;
    let plan = reopen::load_recorded_plan_to_run(&results, &args.sets)?;
    let plan_file = reopen::check_resume_plan(&results.header, &plan)?;

    // Someone who has the plan at hand, with the same keys and hosts, has already chosen to trust
    // them.
    let exposure = Exposure::of(&plan.loaded);
    let at_hand =
        plan_file.and_then(|path| load_plan(&path, &[], &Selection::default(), Access::Run).ok());
    let is_trusted = at_hand.is_some_and(|at_hand| Exposure::of(&at_hand.loaded) == exposure);
    let is_rehearsal = results.header.rehearsal;
    if !args.yes && !is_rehearsal && !is_trusted {
        confirm_exposure(&exposure, &args.file)?;
    }
    reopen::check_resume_inputs(&results.header, &plan)?;

    if results.has_torn_line {
        say("note: the file's last line was torn, and has been dropped");
    }
    let recorder = Recorder::resume(writer, results)?;
    let invocation = Invocation {
        plan: &plan,
        is_rehearsal,
        rendezvous: None,
        earlier: None,
    };
    perform(
        invocation,
        Destination::Resumed(Box::new(recorder)),
        &args.perform,
    )
}
