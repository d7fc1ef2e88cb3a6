//! `compare`: the change in each metric between two results files.

use std::path::PathBuf;

use crate::analysis::{CellRuns, Comparison};
use crate::cli::arguments::{open_baseline, parse_figures};
use crate::cli::error::CliError;
use crate::cli::output::print_result;
use crate::reopen;
use crate::report::{DocumentFormat, comparison_document, figures_to_compare};
use crate::results::{Exit, Results};

/// Give each metric's change between two results files, with a 95% interval
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  inferplan compare main.jsonl new.jsonl --metric \
                  ttft_ms.p95,output_tps"
)]
pub struct CompareArgs {
    /// The results or baseline to compare against, or a folder of them
    base: PathBuf,
    /// The new results
    new: PathBuf,
    /// The figures to compare [default: those in the bench's table, or with --format json, all]
    #[arg(long, value_name = "FIGURE", value_delimiter = ',')]
    metric: Vec<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: DocumentFormat,
}

pub fn main(args: CompareArgs) -> Result<Exit, CliError> {
    let chosen = parse_figures(args.metric)?;
    let mut base = open_baseline(&[args.base])?;
    let mut new = reopen::open_whole(&args.new)?;
    if let [base] = &mut base[..]
        && base.name() == new.name()
    {
        base.is_named_by_path = true;
        new.is_named_by_path = true;
    }
    let figures = |cell: &CellRuns| match args.format {
        _ if !chosen.is_empty() => chosen.clone(),
        DocumentFormat::Json => cell
            .valid()
            .next()
            .map(|run| run.metrics.figures())
            .unwrap_or_default(),
        DocumentFormat::Text | DocumentFormat::Markdown => figures_to_compare(&new, cell),
    };
    let comparison = Comparison::with_baseline(&base, &new, figures);
    let is_simulated = base.iter().any(Results::is_simulated) || new.is_simulated();
    print_result(&args.format.render(&comparison, || {
        comparison_document(&comparison, is_simulated)
    }))?;
    if comparison.cells.iter().any(|cell| cell.refused.is_none()) {
        return Ok(Exit::Passed);
    }
    let why = comparison.cells.into_iter().find_map(|cell| cell.refused);
    Err(CliError::NothingPaired(
        why.unwrap_or("there are no runs".into()),
    ))
}
