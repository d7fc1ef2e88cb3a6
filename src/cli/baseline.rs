//! `baseline`: a small results file, fit to commit.

use std::path::PathBuf;

use super::loading::read_whole;
use super::{emit, refused, say};
use crate::executor::Halt;
use crate::results::{End, Exit, Header, Record, Run, Status, Writer};
use crate::text::counted;

/// Write a small baseline to commit: valid runs and hashes, with no timelines, addresses or paths
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan baseline new.jsonl > baselines/plan.jsonl")]
pub struct Args {
    /// The results to take it from
    file: PathBuf,
    /// Where it goes. Never an existing file [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    let results = read_whole(&args.file)?;
    let mut servers = results.servers.clone();
    for facts in servers.values_mut() {
        // A model is often named by its path on the server.
        let is_path = facts.model.starts_with(['/', '.', '~']);
        facts.model = facts
            .model
            .rsplit('/')
            .find(|part| !part.is_empty())
            .filter(|_| is_path)
            .unwrap_or(&facts.model)
            .into();
        (facts.url, facts.snapshots) = Default::default();
    }
    let header = Header {
        plan: serde_json::Value::Null,
        source: None,
        inputs: Default::default(),
        servers,
        ..results.header.clone()
    };
    let slim = |run: &Run| {
        let (counters, snapshots, errors, warnings) = Default::default();
        let mut run = Run {
            counters,
            snapshots,
            errors,
            warnings,
            ..run.clone()
        };
        run.parts
            .values_mut()
            .chain([&mut run.metrics])
            .for_each(|metrics| metrics.0.retain(|_, figure| figure.is_some()));
        run
    };
    let runs: Vec<Run> = results
        .runs
        .values()
        .filter(|run| run.status == Status::Ok)
        .map(slim)
        .collect();
    match results.runs.len() - runs.len() {
        _ if runs.is_empty() => {
            return Err(Halt::NoMeasurement(format!(
                "{} has no valid run",
                args.file.display()
            )));
        }
        0 => {}
        left_out => say(&format!(
            "note: left out {} that measured nothing valid",
            counted(left_out, "run")
        )),
    }
    let is_complete =
        results.is_finished() && results.runs.values().all(|run| run.status.is_settled());
    let end = End {
        time: header.time.clone(),
        exit: 0,
        stopped: (!is_complete).then(|| "taken from results that were not all valid".into()),
    };
    let records = [Record::Header(&header)]
        .into_iter()
        .chain(runs.iter().map(Record::Run))
        .chain([Record::End(&end)]);
    let Some(out) = args.out else {
        return emit(
            &records
                .map(|record| serde_json::json!(record).to_string() + "\n")
                .collect::<String>(),
        );
    };
    let mut writer = Writer::create(&out).map_err(refused)?;
    records.for_each(|record| writer.queue(record));
    writer.flush()?;
    Ok(Exit::Passed)
}
