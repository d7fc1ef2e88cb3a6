//! `report`: prints results files.

use std::path::PathBuf;

use super::loading::read;
use super::{emit, refused};
use crate::executor::Halt;
use crate::report::{self, Format};
use crate::results::Exit;

/// Print one or more results files
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferplan report new.jsonl\n  inferplan report old.jsonl new.jsonl --format html > report.html"
)]
pub struct Args {
    /// The results. In HTML, several are overlaid and compared with the first
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// How to print them
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    let mut files = args
        .files
        .iter()
        .map(|path| read(path))
        .collect::<Result<Vec<_>, _>>()?;
    // Charts tell files apart by name.
    if files
        .iter()
        .map(|file| file.name())
        .collect::<std::collections::HashSet<_>>()
        .len()
        < files.len()
    {
        files
            .iter_mut()
            .for_each(|file| file.is_named_by_path = true);
    }
    emit(&report::render(args.format, &files).map_err(refused)?)
}
