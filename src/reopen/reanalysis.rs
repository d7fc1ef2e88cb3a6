//! Opens a results file with every run as the present analysis sees it.
//!
//! A run's record is a cache of its analysis. Where an older analysis wrote it, and the file still
//! holds its requests, it is analysed again in memory, so that a mended formula reaches old files.
//! The file itself is never changed.

use std::path::Path;

use super::error::ReopenError;
use super::first_release::FirstReleaseRuns;
use super::recorded_plan::load_recorded_plan;
use crate::analysis::{ANALYSIS_VERSION, Basis, analyse_run, exit_of, judge};
use crate::metric::{RequestMetric, RunMetric};
use crate::planner::CheckedPlan;
use crate::results::{RequestHashes, Results, Run, RunObservations, Sittings};

/// A file of one sitting.
pub fn open(path: &Path) -> Result<Results, ReopenError> {
    Ok(up_to_date(Results::read(path)?))
}

/// A results file to judge or compare, which one shard's is not.
pub fn open_whole(path: &Path) -> Result<Results, ReopenError> {
    check_whole(open(path)?)
}

/// Each sitting of a file in turn, so that a long baseline need not be held at once.
pub fn open_sittings(
    path: &Path,
) -> Result<impl Iterator<Item = Result<Results, ReopenError>> + use<>, ReopenError> {
    Ok(Sittings::open(path)?.map(|sitting| Ok(up_to_date(sitting?))))
}

pub(super) fn check_whole(results: Results) -> Result<Results, ReopenError> {
    match &results.header.shard {
        Some(shard) => Err(ReopenError::OneShard {
            path: results.path.clone(),
            index: shard.index,
            count: shard.count,
        }),
        None => Ok(results),
    }
}

fn up_to_date(mut results: Results) -> Results {
    if results.runs.values().all(is_current) {
        return results;
    }
    // A baseline has no plan, and no requests either.
    let plan = load_recorded_plan(&results, &[]).ok();
    reanalyse(&mut results, plan.as_ref());
    if results.revised_runs > 0
        && let Some(plan) = &plan
        && plan.check_can_judge().is_ok()
    {
        rejudge(&mut results, plan);
    }
    results
}

fn is_current(run: &Run) -> bool {
    run.analysis >= ANALYSIS_VERSION
}

fn reanalyse(results: &mut Results, plan: Option<&CheckedPlan>) {
    let first_release = plan.map(|plan| FirstReleaseRuns::new(plan, &results.header));
    for index in 0..results.runs.len() {
        if is_current(&results.runs[index]) {
            continue;
        }
        if let Some(first_release) = &first_release {
            first_release.complete_identity(&mut results.runs[index]);
        }
        let cached = &results.runs[index];
        let observed = cached
            .observations()
            .or_else(|| first_release.as_ref()?.observations(cached));
        let Some(observed) = observed else { continue };
        let Some(run) = analyse_whole(results, cached, observed) else {
            results.unrevisable_runs += 1;
            continue;
        };
        let is_revised = run.status != cached.status
            || run.is_beyond_capacity() != cached.is_beyond_capacity()
            || !run.has_figures_of(cached);
        results.revised_runs += usize::from(is_revised);
        results.runs[index] = run;
    }
}

/// None if some of the run's records cannot be read again, since the saved figures then know more.
fn analyse_whole(results: &Results, cached: &Run, observed: RunObservations) -> Option<Run> {
    if !results.can_read_requests() {
        return None;
    }
    let spec = observed.spec;
    let requests = results.requests_of(&cached.id);
    let run = analyse_run(observed, &requests, results.samples_of(&cached.id)).ok()?;

    let has_measured_requests = run.requests == cached.requests
        && run.prompts_digest == cached.prompts_digest
        && run.hashes.len() >= cached.hashes.len()
        && run.hashes.iter().zip(&cached.hashes).all(is_same_request);
    let has_other_requests = match cached.other_requests {
        Some(count) => run.other_requests == Some(count),
        // The first release did not count them. These are the ones that the validity rules need.
        None => run.other_requests > Some(0) || !(spec.continuous_warmup || spec.background),
    };
    let has_timelines = |run: &Run| run.metrics.summary(RequestMetric::TtftMs).is_some();
    let lost_timelines = has_timelines(cached) && !has_timelines(&run);
    let lost_telemetry = has_telemetry(cached) && !has_telemetry(&run);
    (has_measured_requests && has_other_requests && !lost_timelines && !lost_telemetry)
        .then_some(run)
}

fn is_same_request((a, b): (&RequestHashes, &RequestHashes)) -> bool {
    a.index == b.index && a.prompt == b.prompt && a.output == b.output
}

fn has_telemetry(run: &Run) -> bool {
    [
        RunMetric::GpuPowerW,
        RunMetric::PeakGpuTempC,
        RunMetric::MinAvailableMb,
    ]
    .into_iter()
    .any(|metric| run.metrics.of_run(metric).is_some())
}

/// The saved verdicts rest on the old figures. Those that need a baseline stay, since the file does
/// not hold it.
fn rejudge(results: &mut Results, plan: &CheckedPlan) {
    let verdicts = judge(plan, Basis::AsRun, results, &[]);
    for (gate, verdict) in plan.gates.iter().zip(verdicts) {
        if !gate.needs_baseline()
            && let Some(saved) = results
                .gates
                .iter_mut()
                .find(|saved| saved.name == gate.name)
        {
            *saved = verdict;
        }
    }
    if results.is_finished() {
        results.set_exit(exit_of(results));
    }
}
