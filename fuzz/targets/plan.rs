//! No text makes the plan loader, the planner or their diagnostics panic.
#![no_main]

use std::path::Path;

use inferplan::plan::{Access, Files, InputHashes, LoadedPlan, Overrides, PlanSource};
use inferplan::planner::{CheckedPlan, Cost, WorkIdentity};
use inferplan::results::Selection;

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
    let source = PlanSource::Elsewhere(Path::new("plan.toml"), &Only(text));
    let Ok(loaded) = LoadedPlan::read(source, &Overrides::default(), Access::Offline) else {
        return;
    };
    let plan = match CheckedPlan::new(loaded, &Selection::default()) {
        Ok(plan) => plan,
        Err(error) => return drop(error.to_string()),
    };
    plan.cells.iter().take(100).map(Cost::of).sum::<Cost>();
    for cell in plan.cells.iter().take(3) {
        WorkIdentity::planned(&plan.loaded.recorded, cell, &InputHashes::new());
    }
});
