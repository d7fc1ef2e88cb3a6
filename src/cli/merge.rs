//! `merge`: makes one ordinary results file from a job's shards.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indexmap::IndexSet;

use super::loading::{Sets, read, read_baseline};
use super::perform::conclude;
use super::{recorded, refused};
use crate::analysis::RunAnalysis;
use crate::executor::{Halt, ResultsFile};
use crate::plan::Access;
use crate::plan::HumanDuration;
use crate::planner::Cell;
use crate::results::{
    Exit, Header, ReadError, Record, Request, Results, Run, Status, Telemetry, Writer, micros, ms,
};

/// Join the shards of one job into one results file, and judge its gates
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan merge shard-*.jsonl --out all.jsonl")]
pub struct Args {
    /// Every shard's results
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Where the merged results go. Never an existing file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The results that `max_regression` gates compare with
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Wait up to this long for every shard to end, or for one to fail
    #[arg(long, value_name = "TIME")]
    wait: Option<HumanDuration>,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    args.wait
        .into_iter()
        .for_each(|patience| wait_for(&args.files, patience.0));
    let (shards, baseline) = (
        read_shards(&args.files)?,
        read_baseline(args.baseline.as_ref())?,
    );
    let (leader, checked) = (
        &shards[0],
        recorded::load(&shards[0], &Sets::default(), Access::Offline)?,
    );
    let header = Header {
        id: uuid::Uuid::new_v4().to_string(),
        shard: None,
        merged_from: Some(shards.len() as u32),
        servers: leader.servers.clone(),
        ..leader.header.clone()
    };
    let mut writer = Writer::create(&args.out).map_err(refused)?;
    writer.write(Record::Header(&header))?;
    let mut results = Results::new(&args.out, header);
    let cells: std::collections::HashMap<String, &Cell> = checked
        .cells
        .iter()
        .map(|cell| (cell.key(), cell))
        .collect();
    for key in shards
        .iter()
        .flat_map(|shard| shard.runs.keys())
        .collect::<IndexSet<_>>()
    {
        let parts: Vec<_> = shards
            .iter()
            .map(|shard| (shard, shard.runs.get(key)))
            .collect();
        let cell = cells
            .get(&key.0)
            .ok_or_else(|| refused(format!("a shard has a cell that its plan lacks: {}", key.0)))?;
        results.add_run(merge_run(cell, &parts, &mut writer)?);
    }
    let stopped = |(index, shard): (usize, &Results)| match &shard.end {
        Some(end) => end
            .stopped
            .as_ref()
            .map(|why| format!("shard {index} stopped: {why}")),
        None => Some(format!("shard {index} did not end")),
    };
    let halt = shards
        .iter()
        .enumerate()
        .find_map(stopped)
        .map(Halt::NoMeasurement);
    Ok(conclude(
        &checked,
        ResultsFile { writer, results },
        baseline.as_ref(),
        halt.as_ref(),
    ))
}

fn wait_for(files: &[PathBuf], patience: Duration) {
    /// Time for the other shards to notice a failure and save.
    const AFTER_FAILURE: Duration = Duration::from_secs(30);
    let mut deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        let ends: Vec<_> = files.iter().map(|path| Results::end_of(path)).collect();
        if ends.iter().all(Option::is_some) {
            return;
        }
        if ends.iter().flatten().any(|end| end.stopped.is_some()) {
            deadline = deadline.min(Instant::now() + AFTER_FAILURE);
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// Every shard of one job, in order.
fn read_shards(files: &[PathBuf]) -> Result<Vec<Results>, Halt> {
    let mut shards = Vec::new();
    for path in files {
        let results = read(path)?;
        let shard = results
            .header
            .shard
            .clone()
            .ok_or_else(|| refused(format!("{} is not a shard", path.display())))?;
        shards.push((shard, results));
    }
    shards.sort_by_key(|(shard, _)| shard.index);
    let (first, name) = (&shards[0], |results: &Results| {
        results.path.display().to_string()
    });
    if let Some((_, foreign)) = shards
        .iter()
        .find(|(shard, _)| (&shard.job, shard.count) != (&first.0.job, first.0.count))
    {
        return Err(refused(format!(
            "{} and {} are from different jobs",
            name(&first.1),
            name(foreign)
        )));
    }
    if let Some(pair) = shards
        .windows(2)
        .find(|pair| pair[0].0.index == pair[1].0.index)
    {
        return Err(refused(format!(
            "shard {} is repeated: {} and {}",
            pair[0].0.index,
            name(&pair[0].1),
            name(&pair[1].1)
        )));
    }
    match (0..first.0.count).find(|index| {
        shards
            .get(*index as usize)
            .is_none_or(|(shard, _)| shard.index != *index)
    }) {
        Some(index) => Err(refused(format!(
            "shard {index} of {} is missing",
            first.0.count
        ))),
        None => Ok(shards.into_iter().map(|(_, results)| results).collect()),
    }
}

type CellWorkload<'a> = (&'a Results, Option<&'a Run>);

/// Gives `each` every shard's requests with the shard's number, on the clock of the shard whose run began first.
fn each_request(
    parts: &[CellWorkload],
    origin: u64,
    mut each: impl FnMut(usize, &Request),
) -> Result<(), ReadError> {
    for (number, (shard, run)) in parts
        .iter()
        .enumerate()
        .filter_map(|(number, (shard, run))| Some((number, (shard, (*run)?))))
    {
        let shift = |time: f64| ms(micros(time).saturating_add(run.origin_unix_us - origin));
        shard.each_request_while(run, |request| {
            each(
                number,
                &Request {
                    scheduled_ms: shift(request.scheduled_ms),
                    start_ms: request.start_ms.map(shift),
                    ..request
                },
            );
            true
        })?;
    }
    Ok(())
}

/// Recomputes a run from its requests. Only the server-wide parts come from the leading shard's record.
fn merge_run(cell: &Cell, parts: &[CellWorkload], writer: &mut Writer) -> Result<Run, Halt> {
    let runs = || parts.iter().filter_map(|(_, run)| *run);
    let (lead, origin) = (
        runs().next().cloned().unwrap_or_default(),
        runs()
            .map(|run| run.origin_unix_us)
            .min()
            .unwrap_or_default(),
    );
    let reasons = parts
        .iter()
        .enumerate()
        .flat_map(|(number, (_, run))| match run {
            Some(run) => run
                .reasons
                .iter()
                .map(|why| format!("shard {number}: {why}"))
                .collect(),
            None => vec![format!("shard {number} has no record of this run")],
        });
    let status = parts
        .iter()
        .map(|(_, run)| run.map_or(Status::Failed, |run| run.status))
        .find(|status| *status != Status::Ok);
    let mut run = Run {
        origin_unix_us: origin,
        status: status.unwrap_or(Status::Ok),
        reasons: reasons.collect(),
        ..lead.clone()
    };
    run.client.cpu = runs().filter_map(|run| run.client.cpu).reduce(f64::max);
    let (mut conclusion, mut firsts, mut written) = (
        RunAnalysis::new(cell, run.counters.cache_block),
        vec![None::<f64>; parts.len()],
        Ok(()),
    );
    each_request(parts, origin, |number, request| {
        conclusion.add(request);
        // An open loop's shards are meant to start at different times, so its measure is their lateness.
        let start = if cell.is_open() {
            request
                .send_lag_ms
                .filter(|_| request.index == number as u64 && request.is_opening())
        } else {
            request.start_ms
        };
        let counts = request.is_in_measured_load(cell);
        firsts[number] = firsts[number]
            .into_iter()
            .chain(start.filter(|_| counts))
            .reduce(f64::min);
        if written.is_ok() {
            written = writer.write(Record::Request(request));
        }
    })?;
    written?;
    let firsts = || firsts.iter().flatten().copied();
    run.shard_skew_ms = firsts()
        .reduce(f64::max)
        .zip(firsts().reduce(f64::min))
        .map(|(last, first)| ms(micros(last - first)));
    let shifted = |sample: &Telemetry| Telemetry {
        at_ms: sample.at_ms + ms(lead.origin_unix_us - origin),
        ..sample.clone()
    };
    let samples: Vec<Telemetry> = parts[0]
        .0
        .telemetry
        .iter()
        .filter(|sample| sample.run == run.id)
        .map(shifted)
        .collect();
    samples
        .iter()
        .for_each(|sample| writer.queue(Record::Telemetry(sample)));
    conclusion.finish(&mut run, &samples, true, |each| {
        each_request(parts, origin, |_, request| each(request))
    })?;
    writer.write(Record::Run(&run))?;
    Ok(run)
}
