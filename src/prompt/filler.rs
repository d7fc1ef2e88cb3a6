//! The text that brings a prompt up to its size: built in, synthetic, or from a corpus.

use std::path::Path;

use minijinja::value::Serde;

use super::dataset::field_of;
use super::grammar::FILLER;
use super::records::{Sample, TextUnit};
use super::template::{CHANCE, Templates};
use crate::plan::{BuiltinFiller, Filler};
use crate::random::{Rng, Shuffle};

pub enum Source {
    Prose(usize),
    Records(usize),
    Synthetic {
        templates: Box<Templates>,
        paragraph: String,
        words: Vec<(String, Vec<minijinja::Value>)>,
    },
    Corpus(Vec<String>),
}

impl Source {
    pub fn load(filler: &Filler, folder: &Path, seed: u64) -> Result<Self, String> {
        if let Some(paragraph) = &filler.paragraph {
            let mut templates = Box::<Templates>::default();
            templates.add(paragraph)?;
            let lines = |texts: &[String]| {
                texts
                    .iter()
                    .flat_map(|text| text.lines())
                    .map(str::trim)
                    .filter(|word| !word.is_empty())
                    .map(Into::into)
                    .collect()
            };
            let words: Vec<(String, Vec<_>)> = filler
                .words
                .iter()
                .map(|(name, texts)| (name.clone(), lines(texts)))
                .collect();
            return match words.iter().find(|(_, list)| list.is_empty()) {
                Some((name, _)) => Err(format!("the word list `{name}` is empty")),
                None => Ok(Self::Synthetic {
                    templates,
                    paragraph: paragraph.clone(),
                    words,
                }),
            };
        }
        Ok(match filler.builtin {
            _ if !filler.file.is_empty() => Self::Corpus(corpus(filler, folder, seed)?),
            Some(BuiltinFiller::Records) => Self::Records(FILLER.rule("record")),
            Some(BuiltinFiller::Prose) | None => Self::Prose(FILLER.rule("paragraph")),
        })
    }

    pub fn text(&self, mut rng: Rng) -> FillerText<'_> {
        let documents = if let Self::Corpus(documents) = self {
            documents.len() as u64
        } else {
            1
        };
        FillerText {
            source: self,
            order: Shuffle::new(documents, &mut rng),
            rng,
            text: String::new(),
            pieces: 0,
        }
    }
}

fn corpus(filler: &Filler, folder: &Path, seed: u64) -> Result<Vec<String>, String> {
    const USUAL_FIELDS: [&str; 2] = ["text", "content"];
    let (mut templates, mut documents) = (Templates::default(), Vec::new());
    filler
        .heading
        .as_deref()
        .map(|heading| templates.add(heading))
        .transpose()?;
    for path in filler.file.iter().map(|file| folder.join(file)) {
        let (mut sample, field) = (
            Sample::new(Rng::named(&[&seed, &"corpus"])),
            filler.field.as_deref(),
        );
        let columns = field
            .as_ref()
            .map_or(&USUAL_FIELDS[..], std::slice::from_ref);
        sample
            .read(&path, columns, TextUnit::Paragraph)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        for record in sample.shuffled() {
            let document = record.value().and_then(|fields| {
                let heading = filler
                    .heading
                    .as_ref()
                    .map(|heading| templates.render(heading, &Serde(&fields).into()))
                    .transpose()?;
                let text = field_of(fields, field, &USUAL_FIELDS)?;
                let text = text.as_str().ok_or("its document is not text")?.trim();
                Ok(heading.map_or(text.into(), |heading| format!("{heading}\n{text}")))
            });
            documents.push(
                document.map_err(|why| format!("{}, {}: {why}", path.display(), record.place()))?,
            );
        }
    }
    if documents.is_empty() {
        Err("the corpus has no documents".into())
    } else {
        Ok(documents)
    }
}

/// One request's filler. It is made as far as it is needed, and a shorter one is the start of a longer one.
pub struct FillerText<'a> {
    source: &'a Source,
    rng: Rng,
    order: Shuffle,
    text: String,
    pieces: u64,
}

impl FillerText<'_> {
    /// At most `len` bytes, ending with a whole word where there are words. Less only when a corpus runs out.
    pub fn take(&mut self, len: usize) -> Result<&str, String> {
        const LONGEST_WORD: usize = 12;
        self.text
            .reserve((len + 4096).saturating_sub(self.text.len()));
        while len > 0 && self.text.len() <= len && self.grow()? {}
        let end = self.text.floor_char_boundary(len);
        let near = end.saturating_sub(LONGEST_WORD)..(end + 1).min(self.text.len());
        let space = self.text.as_bytes()[near.clone()]
            .iter()
            .rposition(u8::is_ascii_whitespace);
        Ok(self.text[..space.map_or(end, |at| near.start + at)].trim_end())
    }

    /// The length of the whole text, once it is known to have an end.
    pub fn limit(&self) -> Option<usize> {
        matches!(self.source, Source::Corpus(documents) if self.pieces >= documents.len() as u64)
            .then_some(self.text.len())
    }

    fn grow(&mut self) -> Result<bool, String> {
        if self.limit().is_some() {
            return Ok(false);
        }
        let Self {
            rng, text, pieces, ..
        } = self;
        *pieces += 1;
        let mut choose = |choices| rng.below(choices);
        match self.source {
            Source::Prose(rule) => FILLER.expand(*rule, &mut choose, text),
            Source::Records(rule) => {
                text.push_str(&format!("Entry {pieces}. "));
                FILLER.expand(*rule, &mut choose, text);
            }
            Source::Corpus(documents) => {
                text.push_str(&documents[self.order.at(*pieces - 1) as usize])
            }
            Source::Synthetic {
                templates,
                paragraph,
                words,
            } => {
                let fixed = [("n", (*pieces).into()), (CHANCE, rng.bits().into())];
                let variables = minijinja::Value::from_pairs(
                    words
                        .iter()
                        .map(|(name, list)| (name.as_str(), rng.pick(list).clone()))
                        .chain(fixed),
                );
                let rendered = templates.render(paragraph, &variables)?;
                text.push_str(
                    Some(rendered.trim())
                        .filter(|text| !text.is_empty())
                        .ok_or("the filler's `paragraph` is empty")?,
                );
            }
        }
        text.push_str(if matches!(self.source, Source::Records(_)) {
            "\n"
        } else {
            "\n\n"
        });
        Ok(true)
    }
}

/// `filler` with `insert` at the start of the first sentence after `depth`.
pub fn with_insert(filler: &str, insert: &str, depth: f64) -> String {
    const LONGEST_SENTENCE: usize = 300;
    let from = filler.floor_char_boundary((filler.len() as f64 * depth) as usize);
    let near = &filler[from..filler.floor_char_boundary(from + LONGEST_SENTENCE)];
    let sentence = [". ", "\n"]
        .iter()
        .filter_map(|end| Some(near.find(end)? + end.len()))
        .min();
    let (before, after) = filler.split_at(if from == 0 {
        0
    } else {
        from + sentence.or(near.find(' ').map(|at| at + 1)).unwrap_or(0)
    });
    let gap = |needed: bool| if needed { " " } else { "" };
    [
        before,
        gap(before.ends_with(|c: char| !c.is_whitespace())),
        insert,
        gap(after.starts_with(|c: char| !c.is_whitespace())),
        after,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_million_tokens_of_built_in_filler_have_no_cycle() {
        for builtin in [BuiltinFiller::Prose, BuiltinFiller::Records] {
            let source = Source::load(
                &Filler {
                    builtin: Some(builtin),
                    ..Filler::default()
                },
                Path::new(""),
                0,
            )
            .unwrap();
            let mut text = source.text(Rng::named(&[&"test"]));
            let words: Vec<&str> = text.take(4_500_000).unwrap().split_whitespace().collect();
            let stretches: HashSet<_> = words.windows(20).collect();
            assert!(
                stretches.len() + 25 >= words.len(),
                "{builtin:?}: {} of {}",
                stretches.len(),
                words.len()
            );
        }
    }
}
