//! Finds how much filler brings a prompt to a token count. Pure: the caller does the counting.
//!
//! The search starts from nothing but its target, so one prompt's filler never depends on another's.

use std::ops::RangeInclusive;

const MAX_COUNTS: usize = 40;
/// After this many counts the text is too uneven for a slope to help, and the search halves its bracket.
const MAX_SLOPE_STEPS: usize = 7;

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Count the prompt with this many bytes of filler.
    Count(usize),
    /// This many bytes fit.
    Done(usize),
    /// The count stopped rising with the text, so the server is cutting the prompt. This length should have fitted.
    Truncated(usize),
    /// The prompt has this many tokens with no filler at all.
    TooLong(u64),
    /// The prompt has this many tokens with all the filler there is.
    TooShort(u64),
    /// No length gives a count in the window.
    Stuck,
}

pub struct Fit {
    window: RangeInclusive<u64>,
    /// The bytes in the prompt besides the filler.
    fixed: usize,
    /// Each length tried, with its count.
    counts: Vec<(usize, u64)>,
}

impl Fit {
    pub fn new(window: RangeInclusive<u64>, fixed: usize) -> Self {
        Self {
            window,
            fixed,
            counts: Vec::new(),
        }
    }

    fn aim(&self) -> f64 {
        (self.window.start() + self.window.end()) as f64 / 2.0
    }

    pub fn first(&self, bytes_per_token: f64) -> Next {
        Next::Count((self.aim() * bytes_per_token - self.fixed as f64) as usize)
    }

    /// Takes the count for `len` bytes of a filler that may end at `limit`.
    pub fn counted(&mut self, len: usize, tokens: u64, limit: Option<usize>) -> Next {
        let len = limit.map_or(len, |limit| len.min(limit));
        let previous = self.counts.last().copied();
        self.counts.push((len, tokens));
        let is_short = tokens < *self.window.start();
        match previous {
            _ if self.window.contains(&tokens) => Next::Done(len),
            _ if !is_short && len == 0 => Next::TooLong(tokens),
            _ if is_short && Some(len) == limit => Next::TooShort(tokens),
            Some((before, count)) if is_short && tokens <= count && len > before + 64 => {
                Next::Truncated(len)
            }
            _ => self
                .guess(len, tokens, previous)
                .filter(|_| self.counts.len() < MAX_COUNTS)
                .map_or(Next::Stuck, Next::Count),
        }
    }

    fn guess(&self, len: usize, tokens: u64, previous: Option<(usize, u64)>) -> Option<usize> {
        let lengths = |short: bool| {
            self.counts
                .iter()
                .filter(move |(_, count)| (count < self.window.start()) == short)
                .map(|(len, _)| *len)
        };
        let (least, most) = (
            lengths(true).max().map_or(0, |len| len + 1),
            lengths(false)
                .min()
                .map_or(usize::MAX, |len| len.saturating_sub(1)),
        );
        // Two counts far apart give the filler's own slope, free of the chat template's tokens.
        let secant = previous
            .filter(|(_, count)| count.abs_diff(tokens) > 50)
            .map(|(before, count)| (len as f64 - before as f64) / (tokens as f64 - count as f64));
        let slope = secant
            .filter(|slope| *slope > 0.0)
            .unwrap_or((len + self.fixed) as f64 / tokens.max(1) as f64)
            .clamp(1.0, 8.0);
        let guess = (len as f64 + (self.aim() - tokens as f64) * slope) as usize;
        let trusts_slope = most == usize::MAX
            || (self.counts.len() < MAX_SLOPE_STEPS && (least..=most).contains(&guess));
        (least <= most).then(|| {
            if trusts_slope {
                guess.max(least)
            } else {
                least.midpoint(most)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Rng;

    fn fit(target: u64, count: impl Fn(usize) -> u64) -> (Next, usize) {
        let mut fit = Fit::new(target - 16..=target - 10, 40);
        let mut next = fit.first(4.3);
        while let Next::Count(len) = next {
            next = fit.counted(len, count(len), None);
        }
        (next, fit.counts.len())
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
            let ends: Vec<usize> = (0..target * 5)
                .scan(0, |end, _| {
                    *end += 1 + rng.below(longest_token) as usize;
                    Some(*end)
                })
                .collect();
            let count = |len| 35 + ends.partition_point(|end| *end <= len) as u64;
            let (Next::Done(len), used) = fit(target, count) else {
                panic!("no fit for {target}")
            };
            assert!((target - 16..=target - 10).contains(&count(len)));
            calls.push(used);
        }
        assert!(calls.iter().sum::<usize>() <= 4 * calls.len(), "{calls:?}");
    }

    #[test]
    fn a_long_instruction_and_a_truncating_server_are_told_apart() {
        assert_eq!(fit(100, |len| 500 + len as u64 / 4).0, Next::TooLong(500));
        assert!(matches!(
            fit(8000, |len| (len as u64 / 4).min(2048)).0,
            Next::Truncated(_)
        ));
    }
}
