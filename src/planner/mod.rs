//! Validates a plan, and expands it into cells and runs with their cost. Pure: it reads no clock,
//! file or socket.

mod against;
mod arrivals;
mod cell;
mod checked_plan;
mod cost;
mod dealing;
mod decidable;
mod diff;
mod expand;
mod gate_rule;
mod identity;

mod mix;
mod order;
mod recorded_work;
mod selection;
mod shard_share;
pub mod validate;

pub use against::Against;
pub use arrivals::Arrivals;
pub use cell::{Cell, CellWorkload};
pub use checked_plan::{CheckError, CheckedPlan};
pub use cost::Cost;
pub use decidable::{Undecidable, reaches_its_rate};
pub use diff::{Diff, GateChange};
pub use gate_rule::GateRule;
pub use identity::{Purpose, WorkDifference, WorkIdentity};
pub use mix::Mix;
pub use order::run_order;
pub use recorded_work::{FINGERPRINT_KEY, RecordedWork, START_KEY, short_digest};
pub use shard_share::ShardShare;
