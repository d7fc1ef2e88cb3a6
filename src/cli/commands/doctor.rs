//! `doctor`: checks that a plan could run.

use itertools::Itertools;

use crate::cli::arguments::PlanArgs;
use crate::cli::error::CliError;
use crate::cli::output::print_beside_verdict;
use crate::executor::{Checkup, Health, examine};
use crate::plan::Access;
use crate::results::Exit;
use crate::text::printable;

/// Check a plan's endpoints, model, limits, counters and telemetry. Generates and tokenizes nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan doctor plan.toml")]
pub struct DoctorArgs {
    #[command(flatten)]
    plan: PlanArgs,
}

pub fn main(args: DoctorArgs) -> Result<Exit, CliError> {
    let plan = args.plan.load(Access::Run)?;
    // This shows any input that cannot be read.
    plan.loaded.hash_inputs()?;
    let mut text = String::new();
    let mut exit = Exit::Passed;
    for Checkup { subject, lines } in examine(&plan)? {
        text += &format!("{}\n", printable(&subject));
        for (health, line) in lines {
            let mark = match health {
                Health::Good => "ok",
                Health::Note => "note",
                Health::Bad(code) => {
                    exit = exit.max(code);
                    "FAIL"
                }
            };
            let indented = line.lines().map(printable).join("\n        ");
            text += &format!("  {mark:<4}  {indented}\n");
        }
    }
    print_beside_verdict(&text);
    Ok(exit)
}
