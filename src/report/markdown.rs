//! Markdown, fit for a pull-request comment or a job summary.

use itertools::Itertools;

use super::document::{Block, Document, Table, Tone};
use crate::text::printable;

pub fn render(document: &Document) -> String {
    document.blocks.iter().map(render_block).join("\n")
}

fn render_block(block: &Block) -> String {
    match block {
        Block::Heading(text) => format!("### {}\n", escape(text)),
        Block::Line(tone, text) => {
            let mark = match tone {
                Tone::Plain | Tone::Quiet => "",
                Tone::Good => "✅ ",
                Tone::Doubtful => "⚠️ ",
                Tone::Bad => "❌ ",
            };
            format!("{mark}{}\n", escape(text))
        }
        Block::Table(table) => render_table(table),
    }
}

fn render_table(table: &Table) -> String {
    let row = |cells: &[String]| {
        format!(
            "| {} |\n",
            cells.iter().map(|cell| escape(cell)).join(" | ")
        )
    };
    let mut text = row(&table.header);
    for column in 0..table.header.len() {
        text += if column < table.key_columns {
            "|---"
        } else {
            "|--:"
        };
    }
    text += "|\n";
    for cells in &table.rows {
        text += &row(cells);
    }
    text
}

/// Text that makes no markup, link, image or mention.
fn escape(text: &str) -> String {
    let characters: Vec<char> = printable(text).trim().chars().collect();
    let mut escaped = String::new();
    for (index, &c) in characters.iter().enumerate() {
        let previous = characters[..index].last();
        let next = characters.get(index + 1);
        let is_inside_word = previous.is_some_and(|c| c.is_alphanumeric())
            && next.is_some_and(|c| c.is_alphanumeric());
        let could_open_list_or_rule = previous.is_none() && matches!(next, Some(' ' | '-' | '='));
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // GitHub finds mentions and bare links after it has read escapes, so these are broken
            // with a word joiner.
            '@' => escaped += "@&#8288;",
            ':' if next == Some(&'/') => escaped += ":&#8288;",
            '_' if !is_inside_word => escaped.extend(['\\', c]),
            '-' | '+' | '=' if could_open_list_or_rule => escaped.extend(['\\', c]),
            '\\' | '`' | '*' | '[' | ']' | '|' | '#' | '~' | '$' | '!' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
