//! Finds how much filler brings a prompt to a token count. Pure: the caller does the counting.
//!
//! The search starts from nothing but its target, so one prompt's filler never depends on
//! another's.

use std::ops::RangeInclusive;

const MAX_TRIALS: usize = 40;
/// After this many trials the text is too uneven for a slope to help, and the search halves its
/// bracket.
const MAX_SLOPE_TRIALS: usize = 7;
/// This much more text must add a token, unless the server is cutting the prompt.
const BYTES_THAT_MUST_COUNT: usize = 64;
/// Two trials this many tokens apart give the filler's own slope, free of the chat template's
/// tokens.
const MIN_SECANT_TOKENS: u64 = 50;

#[derive(Debug, PartialEq)]
pub enum FitStep {
    /// Count the prompt with this many bytes of filler.
    Count(usize),
    /// This many bytes fit.
    Done(usize),
    /// The count stopped rising with the text, so the server is cutting the prompt. This length
    /// should have fitted.
    Truncated(usize),
    /// The prompt has this many tokens with no filler at all.
    TooLong(u64),
    /// The prompt has this many tokens with all the filler there is.
    TooShort(u64),
    /// No length gives a count in the window.
    Stuck,
}

#[derive(Clone, Copy)]
struct Trial {
    len: usize,
    tokens: u64,
}

pub struct Fit {
    window: RangeInclusive<u64>,
    /// The bytes in the prompt besides the filler.
    fixed_bytes: usize,
    trials: Vec<Trial>,
}

impl Fit {
    pub fn new(window: RangeInclusive<u64>, fixed_bytes: usize) -> Self {
        Self {
            window,
            fixed_bytes,
            trials: Vec::new(),
        }
    }

    fn aim(&self) -> f64 {
        (self.window.start() + self.window.end()) as f64 / 2.0
    }

    fn is_short(&self, trial: Trial) -> bool {
        trial.tokens < *self.window.start()
    }

    pub fn first(&self, bytes_per_token: f64) -> FitStep {
        FitStep::Count((self.aim() * bytes_per_token - self.fixed_bytes as f64) as usize)
    }

    /// Takes the count for `len` bytes of a filler that may end at `limit`.
    pub fn next(&mut self, len: usize, tokens: u64, limit: Option<usize>) -> FitStep {
        let len = len.min(limit.unwrap_or(usize::MAX));
        let trial = Trial { len, tokens };
        let previous = self.trials.last().copied();
        self.trials.push(trial);
        if self.window.contains(&tokens) {
            return FitStep::Done(len);
        }
        if self.is_short(trial) {
            if Some(len) == limit {
                return FitStep::TooShort(tokens);
            }
            if previous.is_some_and(|before| {
                tokens <= before.tokens && len > before.len + BYTES_THAT_MUST_COUNT
            }) {
                return FitStep::Truncated(len);
            }
        } else if len == 0 {
            return FitStep::TooLong(tokens);
        }
        self.guess(trial, previous)
    }

    fn guess(&self, last: Trial, previous: Option<Trial>) -> FitStep {
        // The answer lies above every length that was short, and below every one that was long.
        let mut low = 0;
        let mut high = usize::MAX;
        for &trial in &self.trials {
            if self.is_short(trial) {
                low = low.max(trial.len + 1);
            } else {
                high = high.min(trial.len.saturating_sub(1));
            }
        }
        if low > high || self.trials.len() >= MAX_TRIALS {
            return FitStep::Stuck;
        }
        let missing_tokens = self.aim() - last.tokens as f64;
        let by_slope =
            (last.len as f64 + missing_tokens * self.bytes_per_token(last, previous)) as usize;
        let is_slope_useful =
            self.trials.len() < MAX_SLOPE_TRIALS && (low..=high).contains(&by_slope);
        if high == usize::MAX || is_slope_useful {
            FitStep::Count(by_slope.max(low))
        } else {
            FitStep::Count(low.midpoint(high))
        }
    }

    fn bytes_per_token(&self, last: Trial, previous: Option<Trial>) -> f64 {
        let mut slope = (last.len + self.fixed_bytes) as f64 / last.tokens.max(1) as f64;
        if let Some(before) = previous
            && before.tokens.abs_diff(last.tokens) > MIN_SECANT_TOKENS
        {
            let secant =
                (last.len as f64 - before.len as f64) / (last.tokens as f64 - before.tokens as f64);
            if secant > 0.0 {
                slope = secant;
            }
        }
        slope.clamp(1.0, 8.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Rng;

    /// The last step, and how many counts it took.
    fn fit(target: u64, count: impl Fn(usize) -> u64) -> (FitStep, usize) {
        let mut fit = Fit::new(target - 16..=target - 10, 40);
        let mut step = fit.first(4.3);
        while let FitStep::Count(len) = step {
            step = fit.next(len, count(len), None);
        }
        (step, fit.trials.len())
    }

    #[test]
    fn uneven_text_is_fitted_in_about_four_counts() {
        let mut rng = Rng::named(&[&"test"]);
        let mut calls = Vec::new();
        for (target, longest_token) in [
            (100, 8),
            (2000, 3),
            (32_000, 12),
            (300_000, 7),
            (300_000, 1),
        ]
        .repeat(8)
        {
            let mut token_ends = Vec::new();
            let mut end = 0;
            for _ in 0..target * 5 {
                end += 1 + rng.below(longest_token) as usize;
                token_ends.push(end);
            }
            let count = |len| 35 + token_ends.partition_point(|end| *end <= len) as u64;
            let (FitStep::Done(len), used) = fit(target, count) else {
                panic!("no fit for {target}")
            };
            assert!((target - 16..=target - 10).contains(&count(len)));
            calls.push(used);
        }
        assert!(calls.iter().sum::<usize>() <= 4 * calls.len(), "{calls:?}");
    }

    #[test]
    fn a_long_instruction_and_a_truncating_server_are_told_apart() {
        assert_eq!(
            fit(100, |len| 500 + len as u64 / 4).0,
            FitStep::TooLong(500)
        );
        assert!(matches!(
            fit(8000, |len| (len as u64 / 4).min(2048)).0,
            FitStep::Truncated(_)
        ));
    }
}
