//! Hashes by which two runs can be shown to have sent the same prompts, and got the same outputs.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::results::{Request, RequestHashes};

const HASHED_REQUESTS: u64 = 64;
const SHORT_HASH_DIGITS: usize = 16;

/// The first requests, and then 16 in each doubling of the index, so that the sample of a short run
/// is the start of a longer one's.
fn is_hashed(index: u64) -> bool {
    index < HASHED_REQUESTS || index.trailing_zeros() + 4 >= index.ilog2()
}

pub fn short_hash(hash: &str) -> String {
    hash.chars().take(SHORT_HASH_DIGITS).collect()
}

#[derive(Default)]
pub struct PromptDigest {
    /// A sum, so that the order in which requests ended does not matter.
    sum: u128,
    sampled: BTreeMap<u64, RequestHashes>,
}

impl PromptDigest {
    pub fn add(&mut self, request: &Request) {
        let hash = Sha256::new()
            .chain_update(request.index.to_le_bytes())
            .chain_update(&request.prompt_sha256)
            .finalize();
        let first_half = hash.first_chunk().expect("a hash has 32 bytes");
        self.sum = self.sum.wrapping_add(u128::from_be_bytes(*first_half));
        if request.is_first_turn() && is_hashed(request.index) {
            let output = if request.ok {
                request.output_sha256.as_deref().map(short_hash)
            } else {
                None
            };
            let hashes = RequestHashes {
                index: request.index,
                prompt: short_hash(&request.prompt_sha256),
                output,
                prompt_tokens: request.prompt_tokens,
                logprobs: request.logprobs.clone(),
            };
            self.sampled.insert(request.index, hashes);
        }
    }

    pub fn to_hex(&self) -> String {
        format!("{:032x}", self.sum)
    }

    pub fn into_hashes(self) -> Vec<RequestHashes> {
        self.sampled.into_values().collect()
    }
}
