//! The plan: its types, how its layers combine, and what is said when it is wrong.

mod load;
mod model;
mod schema;

pub use load::{
    Access, Dependencies, Files, InputHashes, LoadedPlan, Overrides, PlanError, PlanSource,
    Problem, explain, git,
};
pub use model::*;
pub use schema::schema;
