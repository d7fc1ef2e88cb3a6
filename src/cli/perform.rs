//! What `run`, `resume` and `rerun` share: performing a plan, and concluding its results file.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use super::loading::{CheckedPlan, read_baseline};
use super::progress::Progress;
use super::{complain, emit_beside, quoted, refused, say};
use crate::analysis::{exit_of, judge};
use crate::executor::{self, Halt, Invocation, LiveStatus, Output, Rendezvous, ResultsFile};
use crate::hash::sha256_json;
use crate::report::{self, Format};
use crate::results::{End, Exit, FORMAT, Header, Record, Results, WriteError, time_now};

#[derive(clap::Args)]
pub struct Options {
    /// The results that `max_regression` gates compare with
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Let the plan run its `start`, `stop` and `finally` commands
    #[arg(long)]
    pub allow_commands: bool,
}

pub struct Performance<'a> {
    pub checked: &'a CheckedPlan,
    pub options: &'a Options,
    pub rehearsal: bool,
    pub meeting: Option<Rendezvous>,
    pub earlier: Option<&'a Results>,
}

/// A header with all that comes from the plan itself.
pub fn header(checked: &CheckedPlan, label: Option<String>) -> Result<Header, Halt> {
    let loaded = &checked.loaded;
    let mut git = Command::new("git");
    git.arg("-C")
        .arg(Path::new(".").join(loaded.folder()))
        .args(["rev-parse", "--verify", "HEAD"])
        .stdin(Stdio::null());
    Ok(Header {
        format: FORMAT,
        tool_version: env!("CARGO_PKG_VERSION").into(),
        id: uuid::Uuid::new_v4().to_string(),
        time: time_now(),
        label: label.or(loaded.plan.label.clone()),
        plan_sha256: sha256_json(&loaded.recorded),
        plan: loaded.recorded.clone(),
        inputs: checked.hash_inputs()?,
        git_commit: git
            .output()
            .ok()
            .filter(|output| output.status.success())
            .map(|output| String::from_utf8_lossy(&output.stdout).trim().into()),
        ..Header::default()
    })
}

/// A new file's path, refused at once if it is taken.
pub fn new_file(given: Option<PathBuf>, plan: &Path, header: &Header) -> Result<PathBuf, Halt> {
    let (stem, time) = (
        plan.file_stem().unwrap_or_default().display(),
        header.time.replace([':', '-'], ""),
    );
    let path = given.unwrap_or_else(|| {
        Path::new("results").join(format!("{stem}-{time}-{}.jsonl", &header.id[..4]))
    });
    if path.symlink_metadata().is_ok() {
        Err(refused(WriteError::Exists(path)))
    } else {
        Ok(path)
    }
}

impl Performance<'_> {
    pub fn perform(self, output: Output) -> Result<Exit, Halt> {
        let Self {
            checked,
            options,
            rehearsal,
            meeting,
            earlier,
        } = self;
        if checked.loaded.plan.has_commands() && !rehearsal && !options.allow_commands {
            return Err(refused(
                "this plan runs commands (`start`, `stop` or `finally`); read them, then add --allow-commands",
            ));
        }
        let baseline = read_baseline(options.baseline.as_ref())?;
        let live = Arc::<LiveStatus>::default();
        let progress = Progress::start(live.clone());
        let order = Invocation {
            loaded: &checked.loaded,
            cells: &checked.cells,
            rehearsal,
            meeting,
            earlier,
            live,
            on_run: &|run| progress.ended(run),
        };
        let (ledger, outcome) = executor::execute(order, output);
        drop(progress);
        let Some(ledger) = ledger else {
            return outcome.map(|()| Exit::Passed);
        };
        let (path, can_resume) = (
            ledger.results.path.clone(),
            ledger.results.header.shard.is_none(),
        );
        let exit = conclude(checked, ledger, baseline.as_ref(), outcome.as_ref().err());
        if can_resume && matches!(outcome, Err(Halt::Interrupted | Halt::NoMeasurement(_))) {
            let needs = &checked.loaded.dependencies;
            let flags = [
                (options.allow_commands, " --allow-commands"),
                (
                    !needs.variables.is_empty() || !needs.secret_files.is_empty(),
                    " --yes",
                ),
            ];
            let baseline = options
                .baseline
                .as_ref()
                .map(|path| format!(" --baseline {}", quoted(path)))
                .unwrap_or_default();
            let flags: String = flags
                .into_iter()
                .filter(|(is_given, _)| *is_given)
                .map(|(_, flag)| flag)
                .collect();
            say(&format!(
                "To go on: inferplan resume {}{baseline}{flags}",
                quoted(path)
            ));
        }
        Ok(exit)
    }
}

/// Judges the gates, ends the file and prints its report.
pub fn conclude(
    checked: &CheckedPlan,
    ledger: ResultsFile,
    baseline: Option<&Results>,
    halt: Option<&Halt>,
) -> Exit {
    let ResultsFile {
        mut writer,
        mut results,
    } = ledger;
    let is_whole = results.header.shard.is_none();
    results.gates = if is_whole {
        judge(&checked.loaded.plan, &checked.cells, &results, baseline)
    } else {
        Vec::new()
    };
    let cut_short = halt.filter(|halt| !matches!(halt, Halt::Untidy(_)));
    let mut end = End {
        time: time_now(),
        exit: 0,
        stopped: cut_short.map(|halt| crate::text::truncated(&halt.to_string(), 2000)),
    };
    results.end = Some(end.clone());
    let mut exit = exit_of(&results, &results.gates).max(halt.map_or(Exit::Passed, Halt::exit));
    end.exit = exit.code();
    results
        .gates
        .iter()
        .for_each(|gate| writer.queue(Record::Gate(gate)));
    let saved = writer
        .write(Record::End(&end))
        .and_then(|()| writer.sync())
        .map_err(Halt::from);
    exit = exit.max(saved.as_ref().map_or_else(Halt::exit, |()| Exit::Passed));
    results.end = Some(end);
    let path = results.path.clone();
    emit_beside(
        exit,
        &report::render(Format::Text, &[results]).unwrap_or_default(),
    );
    halt.or(saved.as_ref().err()).into_iter().for_each(complain);
    say(&format!("Results: {}", path.display()));
    exit
}
