//! Seeded randomness. It decides every prompt and arrival, so what it gives must never change.

use std::fmt::{Display, Write};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng as _, SeedableRng};
use sha2::{Digest, Sha256};

/// A random stream named by its purpose, so that no stream depends on how much another was used.
pub struct Rng(ChaCha8Rng);

impl Rng {
    pub fn named(parts: &[&dyn Display]) -> Self {
        let mut name = String::new();
        for part in parts {
            let _ = write!(name, "{part}\0");
        }
        Self(ChaCha8Rng::from_seed(Sha256::digest(name).into()))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Uniform in `0..bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u64) as usize]
    }

    /// Uniform between 0 and 1, and never either, so that its logarithm is finite.
    pub fn unit(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// Standard normal, by the Box-Muller transform.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * self.unit().ln()).sqrt() * (std::f64::consts::TAU * self.unit()).cos()
    }

    /// Gamma with scale 1, by Marsaglia and Tsang's rejection method (2000).
    pub fn gamma(&mut self, shape: f64) -> f64 {
        if shape < 1.0 {
            return self.gamma(shape + 1.0) * self.unit().powf(1.0 / shape);
        }
        let d = shape - 1.0 / 3.0;
        loop {
            let x = self.normal();
            let v = (1.0 + x / (9.0 * d).sqrt()).powi(3);
            if v > 0.0 && self.unit().ln() < x * x / 2.0 + d - d * v + d * v.ln() {
                return d * v;
            }
        }
    }
}

/// A seeded order of `0..len`, computed position by position.
#[derive(Clone, Copy)]
pub struct Shuffle {
    len: u64,
    start: u64,
    stride: u64,
}

impl Shuffle {
    pub fn new(len: u64, rng: &mut Rng) -> Self {
        // A stride that shares no factor with the length visits every item once.
        let mut stride = len / 4 + rng.below(len / 2 + 1);
        while gcd(stride, len) != 1 {
            stride += 1;
        }
        Self {
            len,
            start: rng.below(len),
            stride,
        }
    }

    pub fn at(self, position: u64) -> u64 {
        let unwrapped = u128::from(self.start) + u128::from(position) * u128::from(self.stride);
        (unwrapped % u128::from(self.len)) as u64
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
