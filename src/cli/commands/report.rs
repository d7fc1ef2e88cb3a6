//! `report`: prints results files.

use itertools::Itertools;
use std::path::PathBuf;

use crate::cli::error::CliError;
use crate::cli::output::print_result;
use crate::reopen;
use crate::report::{self, Format};
use crate::results::{Exit, Results};

/// Print one or more results files
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferplan report new.jsonl\n  inferplan report old.jsonl new.jsonl \
                  --format html > report.html"
)]
pub struct ReportArgs {
    /// The results. In HTML, several are overlaid and compared with the first
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// How to print them
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(args: ReportArgs) -> Result<Exit, CliError> {
    let mut files = Vec::new();
    for path in &args.files {
        for sitting in reopen::open_sittings(path)? {
            files.push(sitting?);
        }
    }
    // Charts tell files apart by name.
    if !files.iter().map(Results::name).all_unique() {
        for file in &mut files {
            file.is_named_by_path = true;
        }
    }
    print_result(&report::render(args.format, &files)?)
}
