//! The arguments that several commands share.

use std::path::{Path, PathBuf};

use super::error::CliError;
use super::output::say;
use crate::metric::Figure;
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

#[derive(clap::Args)]
pub struct BaselineArg {
    /// The baseline or results that `max_regression` gates compare with, or a folder of them
    #[arg(long = "baseline", value_name = "FILE|FOLDER")]
    pub path: Option<PathBuf>,
}

impl BaselineArg {
    /// Its sittings. There are none if no baseline was given.
    pub fn open(&self) -> Result<Vec<Results>, CliError> {
        open_baseline(self.path.as_slice())
    }
}

pub fn open_baseline(paths: &[PathBuf]) -> Result<Vec<Results>, CliError> {
    let sittings =
        reopen::open_baseline(paths, |passed_over| say(&format!("note: {passed_over}")))?;
    for sitting in sittings.iter().filter(|sitting| sitting.end.is_none()) {
        say(&format!(
            "note: {} was cut short, and only its valid runs are used",
            sitting.path.display()
        ));
    }
    Ok(sittings)
}

pub fn parse_figures(names: Vec<String>) -> Result<Vec<Figure>, CliError> {
    let parse = |name: String| {
        name.parse()
            .map_err(|advice| CliError::UnknownMetric(name, advice))
    };
    names.into_iter().map(parse).collect()
}
