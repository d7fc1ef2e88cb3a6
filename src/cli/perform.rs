//! What `run`, `resume`, `rerun` and `merge` share: performing a plan, and printing how it ended.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::arguments::BaselineArg;
use super::error::CliError;
use super::output::{confirm, print_beside_verdict, print_error, say};
use super::progress::ProgressDisplay;
use crate::analysis::tighter_than_drift;
use crate::executor::{Destination, ExecutorError, Invocation, LiveStatus, execute};
use crate::planner::CheckedPlan;
use crate::recorder::{Failure, Recorder};
use crate::reopen::Exposure;
use crate::report::{self, Format};
use crate::results::{Exit, Header, Results, WriteError};
use crate::text::shell_quoted;

#[derive(clap::Args)]
pub struct PerformArgs {
    #[command(flatten)]
    pub baseline: BaselineArg,
    /// Let the plan run its `start`, `stop` and `finally` commands
    #[arg(long)]
    pub allow_commands: bool,
}

/// The file that was asked for, or else one named after `source`. It is refused at once if it is
/// taken.
pub fn new_file(
    given: Option<PathBuf>,
    source: &Path,
    header: Header,
) -> Result<Destination, CliError> {
    let path = given.unwrap_or_else(|| {
        let stem = source.file_stem().unwrap_or_default().display();
        let time = header.time.replace([':', '-'], "");
        Path::new("results").join(format!("{stem}-{time}-{}.jsonl", &header.id[..4]))
    });
    if path.symlink_metadata().is_ok() {
        return Err(WriteError::Exists(path).into());
    }
    Ok(Destination::New(path, Box::new(header)))
}

/// Names what the plan in `file` would use and where it would go, and asks.
pub fn confirm_exposure(exposure: &Exposure, file: &Path) -> Result<(), CliError> {
    if exposure.is_harmless() {
        return Ok(());
    }
    say(&format!("The plan in {} {exposure}.", file.display()));
    if confirm("Go on?") {
        Ok(())
    } else {
        Err(CliError::NotConfirmed)
    }
}

pub fn perform(
    invocation: Invocation,
    destination: Destination,
    args: &PerformArgs,
) -> Result<Exit, CliError> {
    let plan = invocation.plan;
    if plan.loaded.plan.has_commands() && !invocation.is_rehearsal && !args.allow_commands {
        return Err(CliError::CommandsNotAllowed);
    }
    let baseline = args.baseline.open()?;
    for gate in plan.undecidable() {
        say(&format!("warning: {gate}"));
    }
    for gate in tighter_than_drift(plan, baseline.len()) {
        say(&format!("warning: {gate}"));
    }
    // A shard is given its baseline when it is merged.
    if baseline.is_empty()
        && invocation.rendezvous.is_none()
        && let Some(gate) = plan.gates.iter().find(|gate| gate.needs_baseline())
    {
        say(&format!(
            "warning: gate `{}` cannot pass until it is given a --baseline, here or with `gate`",
            gate.name
        ));
    }
    let live = Arc::<LiveStatus>::default();
    let display = ProgressDisplay::start(live.clone());
    let execution = execute(invocation, destination, &live, &|run| {
        display.show_ended(run)
    });
    drop(display);

    let Some(recorder) = execution.recorder else {
        execution.outcome?;
        return Ok(Exit::Passed);
    };
    let path = recorder.results.path.clone();
    let can_resume =
        recorder.results.header.shard.is_none() && recorder.results.mixed_servers.is_empty();
    let error = execution.outcome.err();
    let failure = error.as_ref().map(ExecutorError::to_failure);
    let exit = conclude(plan, recorder, &baseline, failure.as_ref());
    if let Some(error) = error {
        print_error(&error.into());
    }
    say(&format!("Results: {}", path.display()));
    if can_resume
        && failure
            .is_some_and(|failure| failure.stopped.is_some() && failure.exit != Exit::WrongInput)
    {
        say(&format!("To go on: {}", resume_command(&path, plan, args)));
    }
    Ok(exit)
}

/// Ends the file, and prints its report.
pub fn conclude(
    plan: &CheckedPlan,
    mut recorder: Recorder,
    baseline: &[Results],
    failure: Option<&Failure>,
) -> Exit {
    let concluded = recorder.conclude(plan, baseline, failure);
    let mut results = recorder.results;
    let exit = concluded.unwrap_or_else(|error| {
        // Whatever stopped the plan, such as a full disk, is likely to be the cause of this too.
        if failure.is_none() {
            print_error(&error.into());
        }
        failure.map_or(Exit::NoMeasurement, |failure| {
            failure.exit.max(Exit::NoMeasurement)
        })
    });
    results.set_exit(exit);
    print_beside_verdict(&report::render(Format::Text, &[results]).unwrap_or_default());
    exit
}

fn resume_command(path: &Path, plan: &CheckedPlan, args: &PerformArgs) -> String {
    let mut command = format!("inferplan resume {}", shell_quoted(path));
    if let Some(baseline) = &args.baseline.path {
        command += &format!(" --baseline {}", shell_quoted(baseline));
    }
    if args.allow_commands {
        command += " --allow-commands";
    }
    let dependencies = &plan.loaded.dependencies;
    if !dependencies.variables.is_empty() || !dependencies.secret_files.is_empty() {
        command += " --yes";
    }
    command
}
