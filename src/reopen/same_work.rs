//! Checks that `resume` and `rerun` would do the same work as before.

use std::path::PathBuf;

use indexmap::IndexSet;

use super::error::ReopenError;
use super::recorded_plan::plan_paths;
use crate::json::differences;
use crate::plan::{Access, InputHashes, LoadedPlan, Overrides, PlanSource};
use crate::planner::{CheckedPlan, Purpose, WorkDifference, WorkIdentity};
use crate::results::{Header, Results};

/// A resumed file has one plan, so even its gates must stay as they were. Returns the plan's own
/// file, if that is still there.
pub fn check_resume_plan(
    header: &Header,
    plan: &CheckedPlan,
) -> Result<Option<PathBuf>, ReopenError> {
    if let Some(change) = differences("", &header.plan, &plan.loaded.recorded)
        .into_iter()
        .next()
    {
        return Err(ReopenError::PlanOverridden(change));
    }
    let is_plan_file =
        |path: &PathBuf| path.is_file() && path.extension().is_some_and(|ending| ending == "toml");
    let Some(recorded_hash) = header
        .source
        .as_ref()
        .and_then(|source| source.sha256.as_ref())
    else {
        return Ok(None);
    };
    let Some(path) = plan_paths(header).into_iter().rfind(is_plan_file) else {
        return Ok(None);
    };
    let on_disk = LoadedPlan::read(
        PlanSource::File(&path),
        &Overrides::default(),
        Access::Offline,
    )?;
    if on_disk.source_sha256() != *recorded_hash {
        return Err(ReopenError::PlanEdited {
            path,
            changes: differences("", &header.plan, &on_disk.recorded),
        });
    }
    Ok(Some(path))
}

pub fn check_resume_inputs(header: &Header, plan: &CheckedPlan) -> Result<(), ReopenError> {
    let inputs = plan.loaded.hash_inputs()?;
    match work_differences(header, plan, &inputs, Purpose::Continuable).next() {
        None => Ok(()),
        Some(WorkDifference::Input(name) | WorkDifference::Fingerprint(name)) => {
            Err(ReopenError::ChangedBeforeResume(name))
        }
        Some(other) => Err(ReopenError::ChangedBeforeResume(format!(
            "the work ({other})"
        ))),
    }
}

/// Returns the fingerprints that have changed. A rerun may well be meant to measure a changed
/// server.
pub fn check_rerun_inputs(
    earlier: &Results,
    plan: &CheckedPlan,
    inputs: &InputHashes,
) -> Result<IndexSet<String>, ReopenError> {
    let all_fingerprints = plan.loaded.plan.fingerprints();
    let mut fingerprints = IndexSet::new();
    for difference in work_differences(&earlier.header, plan, inputs, Purpose::SameInputs) {
        match difference {
            // To one endpoint's cells, another's fingerprint is only some other input.
            WorkDifference::Input(input) if !all_fingerprints.contains(&&input) => {
                return Err(ReopenError::ChangedBeforeRerun {
                    input,
                    file: earlier.path.clone(),
                });
            }
            WorkDifference::Input(name) | WorkDifference::Fingerprint(name) => {
                fingerprints.insert(name);
            }
            _ => {}
        }
    }
    Ok(fingerprints)
}

fn work_differences<'a>(
    header: &'a Header,
    plan: &'a CheckedPlan,
    inputs: &'a InputHashes,
    purpose: Purpose,
) -> impl Iterator<Item = WorkDifference> + 'a {
    plan.cells.iter().flat_map(move |cell| {
        let before = WorkIdentity::planned(&header.plan, cell, &header.inputs);
        let now = WorkIdentity::planned(&plan.loaded.recorded, cell, inputs);
        before.differences(&now, purpose)
    })
}
