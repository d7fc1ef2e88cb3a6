//! What is done with a results file after it was written: it is opened and brought up to date, its
//! plan is loaded again, and it is resumed or rerun. The file may have come from anyone.

mod error;
mod exposure;
mod first_release;
mod folders;
mod reanalysis;
mod recorded_plan;
mod same_work;

pub use error::ReopenError;
pub use exposure::Exposure;
pub use folders::{PassedOver, open_baseline, visit_sittings};
pub use reanalysis::{open, open_sittings, open_whole};
pub use recorded_plan::{load_recorded_plan, load_recorded_plan_to_run};
pub use same_work::{check_rerun_inputs, check_resume_inputs, check_resume_plan};
