//! Why a prompt cannot be made.

use std::io;
use std::path::PathBuf;

use super::expect::ExpectError;
use super::template::TemplateError;

#[derive(Debug, thiserror::Error)]
pub enum PromptError {
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error(transparent)]
    Expect(#[from] ExpectError),
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}, {place}: {cause}", path.display())]
    BadRecord {
        path: PathBuf,
        place: RecordPlace,
        cause: RecordError,
    },
    #[error("{} has no records", .0.display())]
    EmptyDataset(PathBuf),
    #[error("{}: it has no requests", .0.display())]
    EmptyTrace(PathBuf),
    #[error("the corpus has no documents")]
    EmptyCorpus,
    #[error("the word list `{0}` is empty")]
    EmptyWordList(String),
    #[error("the filler's `paragraph` is empty")]
    EmptyParagraph,
    #[error("cannot use the image {}: {cause}", path.display())]
    BadImage { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Png(#[from] png::EncodingError),
}

/// Where in its file a record is, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum RecordPlace {
    #[strum(to_string = "line {0}")]
    Line(u64),
    #[strum(to_string = "record {0}")]
    InArray(u64),
}

/// What is wrong with one record of a dataset, a corpus or a trace.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    /// Each record is parsed alone, so the parser's own line number is always 1.
    #[error("{}", .0.to_string().replace("line 1 ", ""))]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Encoding(#[from] io::Error),
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error(transparent)]
    Expect(#[from] ExpectError),
    #[error("it has no `{field}`, which a template uses; {advice}")]
    LacksField { field: String, advice: String },
    #[error("its `{0}` is null")]
    NullField(String),
    #[error("it has no `{names}`; set `field`: {advice}")]
    MissingField { names: String, advice: String },
    #[error("its prompt is empty")]
    EmptyPrompt,
    #[error("its prompt is neither text nor a list of messages")]
    NotAPrompt,
    #[error("it has no user message")]
    NoUserMessage,
    #[error("a message needs `role` and `content`, or `from` and `value`")]
    BadMessage,
    #[error("its document is not text")]
    NotADocument,
    #[error("its `timestamp` is neither milliseconds nor a UTC time such as 2027-01-31T09:30:00Z")]
    BadTimestamp,
    #[error("it needs a `prompt`, `messages`, or an `input_length` from 1 to 16,000,000")]
    NoPromptOrLength,
    #[error("it is earlier than the line before; sort the trace by time")]
    OutOfOrder,
}
