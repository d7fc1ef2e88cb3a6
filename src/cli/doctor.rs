//! `doctor`: checks that a plan could run.

use super::emit_beside;
use super::loading::PlanArgs;
use crate::executor::{Halt, examine};
use crate::plan::Access;
use crate::results::Exit;
use crate::text::printable;

/// Check a plan's endpoints, model, limits, counters and telemetry. Generates and tokenizes nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan doctor plan.toml")]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    let checked = args.plan.load(Access::Run)?;
    checked.hash_inputs()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(super::refused)?;
    let findings = runtime.block_on(examine(&checked.loaded, &checked.cells))?;
    let mut text = String::new();
    for about_one in findings.chunk_by(|a, b| a.subject == b.subject) {
        text += &format!("{}\n", printable(&about_one[0].subject));
        for finding in about_one {
            let mark =
                finding.exit.map_or(
                    "note",
                    |exit| if exit == Exit::Passed { "ok" } else { "FAIL" },
                );
            text += &format!(
                "  {mark:<4}  {}\n",
                finding
                    .words
                    .lines()
                    .map(printable)
                    .collect::<Vec<_>>()
                    .join("\n        ")
            );
        }
    }
    Ok(emit_beside(
        findings
            .iter()
            .filter_map(|finding| finding.exit)
            .max()
            .unwrap_or(Exit::Passed),
        &text,
    ))
}
