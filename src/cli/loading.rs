//! Reading a plan or a results file, as every command does.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::refused;
use crate::executor::Halt;
use crate::plan::{Access, LoadedPlan, Overrides, PlanSource};
use crate::planner::{self, Cell, Selection};
use crate::results::Results;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The plan
    pub plan: PathBuf,
    #[command(flatten)]
    pub sets: Sets,
    #[command(flatten, next_help_heading = "Choosing cells")]
    pub selection: Selection,
}

#[derive(Clone, Default, clap::Args)]
pub struct Sets {
    /// Override a plan key, as in bench.ladder.reps=1. A * stands for every name: 'bench.*.reps=1'
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub all: Vec<String>,
}

/// A plan with no problems, and the cells chosen from it.
pub struct CheckedPlan {
    pub loaded: LoadedPlan,
    pub cells: Vec<Cell>,
}

impl CheckedPlan {
    pub fn new(
        origin: PlanSource,
        sets: &Sets,
        selection: &Selection,
        access: Access,
    ) -> Result<Self, Halt> {
        // A recorded plan already has the variables that applied when it ran.
        let overrides = Overrides {
            variables: !matches!(origin, PlanSource::Recorded(..)),
            sets: sets.all.clone(),
        };
        let loaded = LoadedPlan::read(origin, &overrides, access)?;
        let (cells, mut problems) = planner::expand(&loaded.plan);
        problems.splice(0..0, crate::plan::problems(&loaded.plan));
        problems.extend(planner::problems(&loaded.plan, &cells));
        problems.extend(crate::prompt::problems(&loaded.plan, &cells));
        loaded.verify(problems)?;
        let cells = selection.apply(cells).map_err(refused)?;
        match &planner::underfilled(&cells)[..] {
            [] => Ok(Self { cells, loaded }),
            problems => Err(loaded.refuse(problems).into()),
        }
    }

    /// The SHA-256 of each input file.
    pub fn hash_inputs(&self) -> Result<IndexMap<String, String>, Halt> {
        let hash = |name: &String| {
            let path = self.loaded.path(name);
            Ok((
                name.clone(),
                sha256_of(&path)
                    .map_err(|error| refused(format!("cannot read {}: {error}", path.display())))?,
            ))
        };
        self.loaded.dependencies.inputs.iter().map(hash).collect()
    }
}

impl PlanArgs {
    pub fn load(&self, access: Access) -> Result<CheckedPlan, Halt> {
        CheckedPlan::new(
            PlanSource::File(&self.plan),
            &self.sets,
            &self.selection,
            access,
        )
    }
}

pub fn sha256_of(path: &Path) -> io::Result<String> {
    // A pipe or a device could not be read again, and might never end.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let (mut file, mut hash, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(crate::hash::hex(&hash.finalize())),
            len => hash.update(&buffer[..len]),
        }
    }
}

pub fn read(path: &Path) -> Result<Results, Halt> {
    Results::read(path).map_err(refused)
}

/// A results file to judge or compare, which one shard's is not.
pub fn read_whole(path: &Path) -> Result<Results, Halt> {
    let results = read(path)?;
    match &results.header.shard {
        Some(shard) => Err(refused(format!(
            "{} is shard {} of {}; `merge` the shards first",
            path.display(),
            shard.index,
            shard.count
        ))),
        None => Ok(results),
    }
}

pub fn read_baseline(path: Option<&PathBuf>) -> Result<Option<Results>, Halt> {
    path.map(|path| read_whole(path)).transpose()
}
