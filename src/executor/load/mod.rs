//! Sends requests: slots take jobs from one queue, and every job goes through one request path.

mod client;
mod conversation;
mod in_flight;
mod job;
mod redaction;
mod reply;
mod reply_checks;
mod reply_content;
mod sender;
mod slots;
mod workers;

pub use client::{ClientSettings, LoadClient};
pub use in_flight::Traffic;
pub use job::{Job, RequestSpec};
pub use slots::{JobSource, LoadError, LoadOutcome, LoadShape, PreparedLoad};
pub use workers::{Worker, Workers};
