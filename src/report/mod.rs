//! One file for each output format. Text, Markdown and HTML render the same `Document`, which
//! `sections` fills.

mod csv;
mod document;
mod html;
mod json;
mod junit;
mod markdown;
mod sections;
mod text;

pub use sections::{PlanReview, comparison_document, figures_to_compare};

use self::document::Document;
use crate::analysis::History;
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
pub enum DocumentFormat {
    #[default]
    Text,
    Markdown,
    Json,
}

impl DocumentFormat {
    pub fn render(
        self,
        data: &impl serde::Serialize,
        document: impl FnOnce() -> Document,
    ) -> String {
        match self {
            Self::Text => text::render(&document()),
            Self::Markdown => markdown::render(&document()),
            Self::Json => json::pretty(data),
        }
    }
}

pub fn render(format: Format, files: &[Results]) -> Result<String, ReadError> {
    let each_file = |render: fn(&Document) -> String| {
        let reports: Vec<String> = files
            .iter()
            .map(|file| render(&sections::summary(file)))
            .collect();
        reports.join("\n")
    };
    Ok(match format {
        Format::Text => each_file(text::render),
        Format::Markdown => each_file(markdown::render),
        Format::Html => html::render(files)?,
        Format::Csv => csv::render(files),
        Format::Json => json::render(files),
        Format::Junit => junit::render(files),
    })
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum HistoryFormat {
    #[default]
    Text,
    Markdown,
    Html,
    Csv,
    Json,
}

pub fn render_history(format: HistoryFormat, history: &History) -> String {
    match format {
        HistoryFormat::Text => text::render(&sections::history_document(history)),
        HistoryFormat::Markdown => markdown::render(&sections::history_document(history)),
        HistoryFormat::Html => html::render_history(history),
        HistoryFormat::Csv => csv::render_history(history),
        HistoryFormat::Json => json::pretty(history),
    }
}
