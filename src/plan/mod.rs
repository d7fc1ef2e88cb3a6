//! The plan: its types, how its layers combine, and what is said when it is wrong.

mod check;
mod load;
mod model;
mod schema;

pub use check::{Check, problems};
pub use load::{
    Access, Dependencies, Files, InputHashes, LoadedPlan, Overrides, PlanError, PlanSource,
    Problem, explain, git,
};
pub use model::*;
pub use schema::schema;
