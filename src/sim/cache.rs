//! A prefix cache of whole blocks, each named by a hash of everything up to its end.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};

use super::language::mix;

pub const BLOCK: usize = 16;
/// Four million tokens in each generation.
const GENERATION: usize = 1 << 18;

/// The keys are hashes already.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }
}

/// When the newer generation is full the older is forgotten, which evicts roughly the least recently used.
#[derive(Default)]
pub struct Cache([HashSet<u64, BuildHasherDefault<Unchanged>>; 2]);

pub fn blocks(salt: u64, tokens: &[u32]) -> Vec<u64> {
    // The last token is always computed, since its output is the first token of the reply.
    let whole = tokens[..tokens.len().saturating_sub(1)].chunks_exact(BLOCK);
    let chain = |hash: &mut u64, block: &[u32]| {
        *hash = block
            .iter()
            .fold(*hash, |hash, token| mix(hash, u64::from(*token)));
        Some(*hash)
    };
    whole.scan(salt, chain).collect()
}

impl Cache {
    /// How many tokens at the start of a prompt are cached.
    pub fn hit(&self, blocks: &[u64]) -> usize {
        BLOCK
            * blocks
                .iter()
                .take_while(|block| self.0.iter().any(|generation| generation.contains(block)))
                .count()
    }

    pub fn keep(&mut self, blocks: &[u64]) {
        if self.0[0].len() >= GENERATION {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        self.0[0].extend(blocks);
    }
}
