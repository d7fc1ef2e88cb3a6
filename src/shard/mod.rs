//! Load from several processes: how they meet, how their results are merged, and the manifests that
//! start them.

mod index;
mod manifest;
mod merge;
mod rendezvous;

pub use index::{MAX_SHARDS, ShardIndex, ShardIndexError};
pub use manifest::{ClusterKind, JobSettings, ManifestError, render_manifest};
pub use merge::{MergeError, Shards, wait_for_ends};
pub use rendezvous::{Peers, Rendezvous, RendezvousError};
