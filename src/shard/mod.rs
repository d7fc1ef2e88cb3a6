//! Load from several processes: how they meet, how their results are merged, and the manifests that
//! start them.

mod cluster_job;
mod index;
mod merge;
mod rendezvous;

pub use cluster_job::{ClusterKind, JobSettings, ManifestError, render_manifest};
pub use index::{MAX_SHARDS, ShardIndex, ShardIndexError};
pub use merge::{MergeError, Shards, wait_for_ends};
pub use rendezvous::{Peers, Rendezvous, RendezvousError};
