//! `rerun`: repeats a results file from the plan inside it.

use std::path::PathBuf;

use super::loading::{Sets, read};
use super::perform::{Options, Performance, header, new_file};
use super::recorded::{self, Exposure, changed_inputs, is_fingerprint};
use super::{refused, say};
use crate::executor::{Halt, Output};
use crate::results::{Exit, Header, Source};

/// Repeat a results file, from the plan inside it and the inputs that it names
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  inferplan rerun monday.jsonl --out friday.jsonl --baseline monday.jsonl"
)]
pub struct Args {
    /// The results to repeat
    file: PathBuf,
    /// Where the new results go [default: results/FILE-TIME.jsonl]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A name for the configuration under test [default: the file's own]
    #[arg(long)]
    label: Option<String>,
    /// Do not ask before using keys, variables, or files from outside this folder
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    sets: Sets,
    #[command(flatten)]
    options: Options,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    let earlier = read(&args.file)?;
    let (checked, old) = (
        recorded::load_to_run(&earlier, &args.sets)?,
        &earlier.header,
    );
    if !args.yes && !old.rehearsal {
        Exposure::of(&checked).confirm(&args.file)?;
    }
    let working_folder = std::env::current_dir()
        .unwrap_or_default()
        .display()
        .to_string();
    let source = Source {
        path: checked.loaded.path("recorded").display().to_string(),
        working_folder,
        sha256: None,
    };
    let header = Header {
        source: Some(source),
        selection: old.selection.clone(),
        rehearsal: old.rehearsal,
        ..header(&checked, args.label.or(old.label.clone()))?
    };
    for name in changed_inputs(old, &header.inputs) {
        if !is_fingerprint(&checked.loaded.plan, name) {
            return Err(refused(format!(
                "the input {name} has changed since {} was written, so this would not be the same work",
                args.file.display()
            )));
        }
        say(&format!(
            "note: the fingerprint {name} has changed, so the server's configuration may have too"
        ));
    }
    let path = new_file(args.out, &args.file, &header)?;
    Performance {
        checked: &checked,
        options: &args.options,
        rehearsal: old.rehearsal,
        meeting: None,
        earlier: Some(&earlier),
    }
    .perform(Output::New(path, Box::new(header)))
}
