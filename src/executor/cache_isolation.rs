//! What keeps a request from the prefix cache, or lets it in.
//!
//! Salts and nonces derive from the run's id, which is new each time. So every run is fresh, and shards agree.

use super::target::Target;
use crate::hash::sha256;
use crate::plan::ColdBy;
use crate::random::{Rng, Shuffle};
use crate::server::Isolation;

/// Eight digits and a line end, and perhaps a tokenizer's leading space, cannot be more tokens than this.
pub const NONCE_TOKENS: u64 = 10;

#[derive(Clone, Default)]
pub struct CacheIsolation {
    pub salt: Option<String>,
    pub nonce: Option<String>,
    pub bypass: bool,
}

/// What a request may find in the cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Nothing.
    Cold,
    /// Nothing, whatever the endpoint's `cold_by` says, and it must leave nothing that a measured request could find.
    Aside,
    /// Its whole prompt, which was primed.
    Warm,
    /// The prefix of its group, which was primed. Its nonce goes after that.
    Prefix,
    /// Whatever the run's other requests left, as in a trace.
    Run,
}

pub struct IsolationPolicy {
    run: String,
    isolation: Isolation,
    always_nonce: bool,
    flushes: bool,
    nonces: Shuffle,
}

impl IsolationPolicy {
    pub fn new(target: &Target, run: &str) -> Self {
        let offered = target.server.family().isolation(target.endpoint.api);
        let (isolation, always_nonce) = match target.endpoint.cold_by {
            // A field alone keeps the text equal between runs, but is trusted only where a hit would show.
            None => (
                offered,
                offered == Isolation::None || !target.server.facts.shows_cache_hits,
            ),
            Some(ColdBy::Salt) => (
                if offered == Isolation::None {
                    Isolation::Salt
                } else {
                    offered
                },
                false,
            ),
            Some(ColdBy::Nonce) => (Isolation::None, true),
            Some(ColdBy::Flush) => (Isolation::None, false),
        };
        let (flushes, nonces) = (
            target.endpoint.cold_by == Some(ColdBy::Flush),
            Shuffle::new(100_000_000, &mut Rng::named(&[&run])),
        );
        Self {
            run: run.into(),
            isolation,
            always_nonce,
            flushes,
            nonces,
        }
    }

    /// Requests with the same `number` get the same cover.
    pub fn cache_isolation(
        &self,
        sharing: Sharing,
        number: u64,
        needs_nonce: bool,
    ) -> CacheIsolation {
        let number = if sharing == Sharing::Run { 0 } else { number };
        let has_salt = self.isolation == Isolation::Salt && sharing != Sharing::Prefix;
        let has_nonce = match sharing {
            Sharing::Cold => self.always_nonce,
            Sharing::Aside | Sharing::Prefix => true,
            Sharing::Warm => false,
            Sharing::Run => self.always_nonce || !(has_salt || self.flushes),
        };
        CacheIsolation {
            salt: has_salt.then(|| sha256(format!("{} {number}", self.run))[..32].to_owned()),
            nonce: (has_nonce || needs_nonce).then(|| format!("{:08}", self.nonces.at(number))),
            bypass: self.isolation == Isolation::Bypass
                && matches!(sharing, Sharing::Cold | Sharing::Aside),
        }
    }
}
