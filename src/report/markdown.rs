//! Markdown, fit for a pull-request comment or a job summary.

use super::document::{Block, Document, Tone};
use crate::text::printable;

pub fn render(document: &Document) -> String {
    let block = |block: &Block| match block {
        Block::Heading(text) => format!("### {}\n", escape(text)),
        Block::Line(Tone::Plain | Tone::Quiet, text) => format!("{}\n", escape(text)),
        Block::Line(tone, text) => format!(
            "{} {}\n",
            if *tone == Tone::Good {
                "✅"
            } else if *tone == Tone::Bad {
                "❌"
            } else {
                "⚠️"
            },
            escape(text)
        ),
        Block::Table(table) => {
            let row = |cells: &[String]| {
                format!(
                    "| {} |\n",
                    cells
                        .iter()
                        .map(|cell| escape(cell))
                        .collect::<Vec<_>>()
                        .join(" | ")
                )
            };
            let rule: String = (0..table.header.len())
                .map(|column| if column < table.keys { "---|" } else { "--:|" })
                .collect();
            format!(
                "{}|{rule}\n{}",
                row(&table.header),
                table
                    .rows
                    .iter()
                    .map(|cells| row(cells))
                    .collect::<String>()
            )
        }
    };
    document.0.iter().map(block).collect::<Vec<_>>().join("\n")
}

/// Text that makes no markup, link, image or mention.
fn escape(text: &str) -> String {
    let characters: Vec<char> = printable(text).trim().chars().collect();
    let mut escaped = String::new();
    for (at, &c) in characters.iter().enumerate() {
        let is_word = |at: Option<usize>| {
            at.and_then(|at| characters.get(at))
                .is_some_and(|c| c.is_alphanumeric())
        };
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // GitHub finds mentions and bare links after it has read escapes, so these are broken with a word joiner.
            '@' => escaped += "@&#8288;",
            ':' if characters.get(at + 1) == Some(&'/') => escaped += ":&#8288;",
            '_' if is_word(at.checked_sub(1)) && is_word(Some(at + 1)) => escaped.push(c),
            '-' | '+' | '=' if at > 0 || !matches!(characters.get(1), Some(' ' | '-' | '=')) => {
                escaped.push(c)
            }
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' | '!' | '-' | '+' | '=' => {
                escaped.extend(['\\', c])
            }
            _ => escaped.push(c),
        }
    }
    escaped
}
