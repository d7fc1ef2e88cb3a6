//! The arguments that several commands share.

use std::path::{Path, PathBuf};

use super::error::CliError;
use crate::plan::{Access, LoadedPlan, Overrides, PlanSource};
use crate::planner::CheckedPlan;
use crate::reopen;
use crate::results::{Results, Selection};

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The plan
    pub plan: PathBuf,
    #[command(flatten)]
    pub sets: SetArgs,
    #[command(flatten, next_help_heading = "Choosing cells")]
    pub selection: Selection,
}

impl PlanArgs {
    pub fn load(&self, access: Access) -> Result<CheckedPlan, CliError> {
        load_plan(&self.plan, &self.sets.all, &self.selection, access)
    }
}

#[derive(clap::Args)]
pub struct SetArgs {
    /// Override a plan key, as in bench.ladder.reps=1. A * stands for every name: 'bench.*.reps=1'
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub all: Vec<String>,
}

pub fn load_plan(
    path: &Path,
    sets: &[String],
    selection: &Selection,
    access: Access,
) -> Result<CheckedPlan, CliError> {
    let overrides = Overrides {
        variables: true,
        sets: sets.to_vec(),
    };
    let loaded = LoadedPlan::read(PlanSource::File(path), &overrides, access)?;
    Ok(CheckedPlan::new(loaded, selection)?)
}

pub fn open_baseline(path: Option<&Path>) -> Result<Option<Results>, CliError> {
    Ok(path.map(reopen::open_whole).transpose()?)
}
