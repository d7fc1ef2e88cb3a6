//! Expands a plan into cells and runs, with their cost. Pure: it reads no clock, file or socket.

mod arrivals;
mod cell;
mod check;
mod cost;
mod diff;
mod expand;
mod mix;
mod order;
mod selection;
mod terms;

pub use arrivals::Arrivals;
pub use cell::{Cell, CellWorkload, cell_key, describe, varying_axes};
pub use check::{problems, underfilled, unshardable};
pub use cost::Cost;
pub use diff::{Diff, GateChange};
pub use expand::expand;
pub use mix::{Mix, ShardShare};
pub use order::order;
pub use selection::Selection;
pub use terms::{terms, wording};
