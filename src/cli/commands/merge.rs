//! `merge`: makes one ordinary results file from a job's shards.

use std::path::PathBuf;

use crate::cli::arguments::BaselineArg;
use crate::cli::error::CliError;
use crate::cli::output::say;
use crate::cli::perform::conclude;
use crate::plan::HumanDuration;
use crate::reopen;
use crate::results::Exit;
use crate::shard::{Shards, wait_for_ends};

/// Join the shards of one job into one results file, and judge its gates
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan merge shard-*.jsonl --out all.jsonl")]
pub struct MergeArgs {
    /// Every shard's results
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Where the merged results go. Never an existing file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    baseline: BaselineArg,
    /// Wait up to this long for every shard to end, or for one to fail
    #[arg(long, value_name = "TIME")]
    wait: Option<HumanDuration>,
}

pub fn main(args: MergeArgs) -> Result<Exit, CliError> {
    if let Some(timeout) = args.wait {
        wait_for_ends(&args.files, timeout.0);
    }
    let shards = Shards::open(&args.files)?;
    let baseline = args.baseline.open()?;
    let plan = reopen::load_recorded_plan(shards.leader(), &[])?;
    plan.check_can_judge()?;
    let recorder = shards.merge_into(&args.out)?;
    let failure = shards.failure();
    let exit = conclude(&plan, recorder, &baseline, failure.as_ref());
    if let Some(why) = failure.and_then(|failure| failure.stopped) {
        say(&format!("error: {why}"));
    }
    say(&format!("Results: {}", args.out.display()));
    Ok(exit)
}
