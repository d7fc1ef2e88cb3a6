//! The small grammars behind the built-in prompts and filler.
//!
//! A file has `[rule]` headings, each followed by its alternatives: one a line, or several split by
//! ` | `. In an alternative, `<rule>` expands a rule, `<^rule>` capitalises it, and `<10-99>` is a
//! number.

use std::sync::LazyLock;

use crate::plan::Pool;

pub static FILLER: LazyLock<Grammar> =
    LazyLock::new(|| Grammar::parse(include_str!("builtin/filler.txt")));
static POOLS: LazyLock<Grammar> =
    LazyLock::new(|| Grammar::parse(include_str!("builtin/pools.txt")));

enum Piece {
    Text(&'static str),
    Rule { rule: usize, capital: bool },
    Number { low: u64, count: u64 },
}

pub struct Grammar {
    names: Vec<&'static str>,
    rules: Vec<Vec<Vec<Piece>>>,
}

impl Grammar {
    fn parse(text: &'static str) -> Self {
        let heading = |line: &'static str| line.strip_prefix('[')?.strip_suffix(']');
        let mut grammar = Self {
            names: text.lines().filter_map(heading).collect(),
            rules: Vec::new(),
        };
        for line in text.lines().filter(|line| !line.is_empty()) {
            if heading(line).is_some() {
                grammar.rules.push(Vec::new());
                continue;
            }
            let alternatives: Vec<_> = line
                .split(" | ")
                .map(|alternative| grammar.pieces(alternative))
                .collect();
            grammar
                .rules
                .last_mut()
                .expect("a grammar begins with a heading")
                .extend(alternatives);
        }
        grammar
    }

    fn pieces(&self, alternative: &'static str) -> Vec<Piece> {
        let mut pieces = Vec::new();
        // The parts alternate between text and what is in angle brackets.
        for (position, part) in alternative.split(['<', '>']).enumerate() {
            if position % 2 == 1 {
                pieces.push(self.slot(part));
            } else if !part.is_empty() {
                pieces.push(Piece::Text(part));
            }
        }
        pieces
    }

    fn slot(&self, name: &str) -> Piece {
        if let Some((low, high)) = name.split_once('-')
            && let Ok(low) = low.parse::<u64>()
            && let Ok(high) = high.parse::<u64>()
        {
            return Piece::Number {
                low,
                count: high - low + 1,
            };
        }
        Piece::Rule {
            rule: self.rule(name.trim_start_matches('^')),
            capital: name.starts_with('^'),
        }
    }

    pub fn rule(&self, name: &str) -> usize {
        self.names
            .iter()
            .position(|known| *known == name)
            .unwrap_or_else(|| panic!("the built-in grammar has no rule `{name}`"))
    }

    /// Appends one expansion of `rule`. `choose(n)` picks one of `n` alternatives.
    pub fn expand(&self, rule: usize, choose: &mut impl FnMut(u64) -> u64, text: &mut String) {
        let alternatives = &self.rules[rule];
        for piece in &alternatives[choose(alternatives.len() as u64) as usize] {
            match *piece {
                Piece::Text(words) => text.push_str(words),
                Piece::Number { low, count } => text.push_str(&(low + choose(count)).to_string()),
                Piece::Rule { rule, capital } => {
                    let start = text.len();
                    self.expand(rule, choose, text);
                    if capital && let Some(first_letter) = text.get_mut(start..start + 1) {
                        first_letter.make_ascii_uppercase();
                    }
                }
            }
        }
    }
}

fn pool_rule(pool: Pool) -> usize {
    POOLS.rule(match pool {
        Pool::Code => "code",
        Pool::Prose => "prose",
        Pool::Structured => "structured",
    })
}

/// How many different prompts a pool has. Its rule is one line of slots, whose alternatives are
/// plain text.
pub fn pool_size(pool: Pool) -> u64 {
    let mut size = 1;
    let mut count = |choices| {
        size *= choices;
        0
    };
    POOLS.expand(pool_rule(pool), &mut count, &mut String::new());
    size
}

/// The pool's prompt with this number, whose digits choose its parts.
pub fn pool_prompt(pool: Pool, mut number: u64) -> String {
    let mut prompt = String::new();
    let mut digit = |choices| {
        let digit = number % choices;
        number /= choices;
        digit
    };
    POOLS.expand(pool_rule(pool), &mut digit, &mut prompt);
    prompt
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prompt_in_a_pool_is_different() {
        for pool in [Pool::Code, Pool::Prose, Pool::Structured] {
            let prompts: std::collections::HashSet<_> = (0..pool_size(pool))
                .map(|number| pool_prompt(pool, number))
                .collect();
            assert_eq!(prompts.len() as u64, pool_size(pool));
            assert!(prompts.len() > 50_000, "{pool:?} has {}", prompts.len());
        }
    }
}
