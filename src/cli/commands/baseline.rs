//! `baseline`: a small results file, fit to commit.

use std::path::PathBuf;

use crate::cli::error::CliError;
use crate::cli::output::{print_result, say};
use crate::reopen;
use crate::results::{Baseline, Exit, Status, Writer};
use crate::text::counted;

/// Write a small baseline to commit: valid runs and hashes, with no timelines, addresses or paths
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan baseline new.jsonl > baselines/plan.jsonl")]
pub struct BaselineArgs {
    /// The results to take it from
    file: PathBuf,
    /// Where it goes. Never an existing file [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn main(args: BaselineArgs) -> Result<Exit, CliError> {
    let results = reopen::open_whole(&args.file)?;
    let baseline = Baseline::of(&results);
    if !baseline.runs.iter().any(|run| run.status == Status::Ok) {
        return Err(CliError::NoValidRun(args.file));
    }
    let left_out = results.runs.len() - baseline.runs.len();
    if left_out > 0 {
        say(&format!(
            "note: left out {} that measured nothing valid",
            counted(left_out, "run")
        ));
    }
    let Some(path) = args.out else {
        let lines: String = baseline
            .records()
            .iter()
            .map(|record| format!("{}\n", serde_json::json!(record)))
            .collect();
        return print_result(&lines);
    };
    let mut writer = Writer::create(&path)?;
    for record in baseline.records() {
        writer.queue(record);
    }
    writer.flush()?;
    Ok(Exit::Passed)
}
