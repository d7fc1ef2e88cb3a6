//! `compare`: the change in each metric between two results files.

use std::path::PathBuf;

use super::loading::read_whole;
use super::{emit, refused};
use crate::analysis::{CellRuns, Comparison, Pairing, by_cell};
use crate::executor::Halt;
use crate::metric;
use crate::report::{self, Document, Style, Tone, comparison, summary};
use crate::results::Exit;

/// Give each metric's change between two results files, with a 95% interval
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  inferplan compare main.jsonl new.jsonl --metric ttft_ms.p95,output_tps"
)]
pub struct Args {
    /// The results to compare against
    base: PathBuf,
    /// The new results
    new: PathBuf,
    /// The figures to compare [default: those in the bench's table, or with --format json, all]
    #[arg(long, value_name = "FIGURE", value_delimiter = ',')]
    metric: Vec<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Style,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    for figure in &args.metric {
        metric::find(figure)
            .map_err(|advice| refused(format!("unknown metric `{figure}`: {advice}")))?;
    }
    let (base, new) = (read_whole(&args.base)?, read_whole(&args.new)?);
    let figures = |cell: &CellRuns| match (&args.metric[..], args.format) {
        ([], Style::Json) => cell
            .valid()
            .take(1)
            .flat_map(|run| run.metrics.figures())
            .collect(),
        ([], _) => report::for_comparison(&new, cell),
        (chosen, _) => chosen.to_vec(),
    };
    let names = if base.name() == new.name() {
        [&args.base, &args.new].map(|path| path.display().to_string())
    } else {
        [base.name(), new.name()]
    };
    let compared = Comparison::new(
        names,
        &Pairing::with_file(&base, &new),
        &by_cell(&new).into_values().collect::<Vec<_>>(),
        figures,
    );
    let document = || {
        let mut document = Document::default();
        comparison::add(&compared, &mut document);
        document.lines(
            [&base, &new]
                .into_iter()
                .any(summary::is_simulated)
                .then(|| (Tone::Doubtful, summary::SIMULATED.into())),
        );
        document
    };
    emit(&args.format.render(|| &compared, document))?;
    match compared.cells.iter().all(|cell| cell.refused.is_some()) {
        true => Err(refused(format!(
            "no cell could be paired: {}",
            compared
                .cells
                .first()
                .and_then(|cell| cell.refused.as_deref())
                .unwrap_or("there are no runs")
        ))),
        false => Ok(Exit::Passed),
    }
}
