//! No text makes the plan loader, the planner or their diagnostics panic.
#![no_main]

use std::path::Path;

use inferplan::plan::{Access, Files, LoadedPlan, Overrides, PlanSource};
use inferplan::planner::{self, Cost};

struct Only<'a>(&'a str);

impl Files for Only<'_> {
    fn read(&self, path: &Path) -> std::io::Result<String> {
        Ok(if path.ends_with("plan.toml") {
            self.0
        } else {
            "endpoint.main.sim = true"
        }
        .into())
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let origin = PlanSource::Elsewhere(Path::new("plan.toml"), &Only(text));
    let Ok(loaded) = LoadedPlan::read(origin, &Overrides::default(), Access::Offline) else {
        return;
    };
    let (cells, mut problems) = planner::expand(&loaded.plan);
    problems.extend(planner::problems(&loaded.plan, &cells));
    problems.extend(inferplan::prompt::problems(&loaded.plan, &cells));
    if loaded.verify(problems).is_ok() {
        cells.iter().take(100).map(Cost::of).sum::<Cost>();
        cells
            .iter()
            .take(3)
            .for_each(|cell| drop(planner::terms(&loaded.recorded, cell, true)));
    }
});
