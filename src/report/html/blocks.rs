//! A document's headings, lines and tables as HTML.

use crate::report::document::{Block, Document, Table};
use crate::text::printable;

pub fn escape(text: &str) -> String {
    minijinja::HtmlEscape(&printable(text)).to_string()
}

/// Escaped text, with what is between backticks set as code.
fn escape_with_code(text: &str) -> String {
    let has_paired_backticks = text.matches('`').count().is_multiple_of(2);
    if !has_paired_backticks {
        return escape(text);
    }
    let mut html = String::new();
    for (index, piece) in text.split('`').enumerate() {
        if index.is_multiple_of(2) {
            html += &escape(piece);
        } else {
            html += &format!("<code>{}</code>", escape(piece));
        }
    }
    html
}

pub fn render_document(document: &Document) -> String {
    let render_block = |block: &Block| match block {
        Block::Heading(text) => render_heading(text),
        Block::Line(tone, text) => format!("<p class=\"{tone}\">{}</p>\n", escape_with_code(text)),
        Block::Table(table) => render_table(table),
    };
    document.blocks.iter().map(render_block).collect()
}

/// A closing part in brackets is set smaller.
fn render_heading(text: &str) -> String {
    match text.rsplit_once(" (") {
        Some((name, detail)) if text.ends_with(')') => format!(
            "<h2>{} <small>({}</small></h2>\n",
            escape(name),
            escape(detail)
        ),
        _ => format!("<h2>{}</h2>\n", escape(text)),
    }
}

fn render_table(table: &Table) -> String {
    let render_row = |tag: &str, cells: &[String]| {
        let mut html = String::new();
        for (column, text) in cells.iter().enumerate() {
            let class = if column < table.key_columns {
                " class=\"key\""
            } else {
                ""
            };
            html += &format!("<{tag}{class}>{}</{tag}>", escape(text));
        }
        format!("<tr>{html}</tr>\n")
    };
    let head = render_row("th", &table.header);
    let body: String = table
        .rows
        .iter()
        .map(|cells| render_row("td", cells))
        .collect();
    format!(
        "<div class=\"scroll\"><table><thead>{head}</thead><tbody>\n{body}</tbody></table></div>\n"
    )
}
