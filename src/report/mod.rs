//! One file for each output format. Text, Markdown and HTML render the same `Document`.

mod columns;
pub mod comparison;
mod csv;
mod document;
mod html;
mod json;
mod junit;
mod markdown;
pub mod review;
pub mod summary;
mod text;

pub use columns::for_comparison;
pub use document::{Document, Tone};

use crate::results::{ReadError, Results};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Markdown,
    Html,
    Csv,
    Json,
    Junit,
}

/// The formats of everything that is not a results file.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Style {
    #[default]
    Text,
    Markdown,
    Json,
}

impl Style {
    pub fn render<T: serde::Serialize>(
        self,
        data: impl FnOnce() -> T,
        document: impl FnOnce() -> Document,
    ) -> String {
        match self {
            Self::Text => text::render(&document()),
            Self::Markdown => markdown::render(&document()),
            Self::Json => json::pretty(&data()),
        }
    }
}

pub fn render(format: Format, files: &[Results]) -> Result<String, ReadError> {
    let each = |render: fn(&Document) -> String| {
        files
            .iter()
            .map(|file| render(&summary::of(file)))
            .collect::<Vec<_>>()
            .join("\n")
    };
    Ok(match format {
        Format::Text => each(text::render),
        Format::Markdown => each(markdown::render),
        Format::Html => html::render(files)?,
        Format::Csv => csv::render(files),
        Format::Json => json::render(files),
        Format::Junit => junit::render(files),
    })
}
