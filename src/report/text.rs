//! Plain text, at most 100 columns wide.

use comfy_table::{CellAlignment, presets};
use textwrap::{Options, WordSeparator, WordSplitter};

use super::document::{Block, Document, Table, Tone};
use crate::text::{printable, truncated};

const WIDTH: usize = 100;
const COLUMN_GAP: u16 = 2;
const MAX_CELL_CHARS: usize = 40;

pub fn render(document: &Document) -> String {
    let mut text = String::new();
    let mut previous = None;
    for block in &document.blocks {
        let needs_space = match (previous, block) {
            (None, _) | (Some(&Block::Heading(_)), Block::Table(_)) => false,
            (Some(_), Block::Heading(_) | Block::Table(_)) => true,
            // A quiet line under a table is its footnote.
            (Some(previous), Block::Line(tone, _)) => {
                matches!(previous, Block::Table(_)) && *tone != Tone::Quiet
            }
        };
        if needs_space {
            text.push('\n');
        }
        match block {
            Block::Heading(line) | Block::Line(_, line) => text += &wrapped(line),
            Block::Table(table) => text += &aligned(table),
        }
        text.push('\n');
        previous = Some(block);
    }
    text
}

/// Lines break only at spaces, so that a URL or a flag can be copied whole.
fn wrapped(text: &str) -> String {
    let options = Options::new(WIDTH)
        .subsequent_indent("    ")
        .break_words(false)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options)
}

/// A table that is too wide continues below, with its keys repeated.
fn aligned(table: &Table) -> String {
    let rows = rows_with_header(table);
    let all_columns: Vec<usize> = (0..table.header.len()).collect();
    let widths = layout(&rows, &all_columns, table.key_columns).column_max_content_widths();
    let width_of = |columns: &[usize]| -> usize {
        columns
            .iter()
            .map(|column| usize::from(widths[*column] + COLUMN_GAP))
            .sum()
    };

    let (keys, figures) = all_columns.split_at(table.key_columns);
    let mut pages = Vec::new();
    let mut page = keys.to_vec();
    for &column in figures {
        if page.len() > keys.len() && width_of(&page) + width_of(&[column]) > WIDTH {
            pages.push(std::mem::replace(&mut page, keys.to_vec()));
        }
        page.push(column);
    }
    pages.push(page);
    let pages: Vec<String> = pages
        .iter()
        .map(|columns| layout(&rows, columns, table.key_columns).trim_fmt())
        .collect();
    pages.join("\n\n")
}

/// A heading such as `ttft_ms.p50` takes two rows, to keep its column narrow.
fn rows_with_header(table: &Table) -> Vec<Vec<String>> {
    let mut upper = Vec::new();
    let mut lower = Vec::new();
    for (column, name) in table.header.iter().enumerate() {
        let split = if column < table.key_columns {
            None
        } else {
            name.rsplit_once('.')
        };
        let (metric, statistic) = split.unwrap_or((name, ""));
        upper.push(metric.to_owned());
        lower.push(statistic.to_owned());
    }
    let header = [&upper, &lower]
        .into_iter()
        .filter(|row| row.iter().any(|name| !name.is_empty()));
    let clean = |text: &String| truncated(&printable(text), MAX_CELL_CHARS);
    header
        .chain(&table.rows)
        .map(|row| row.iter().map(clean).collect())
        .collect()
}

fn layout(rows: &[Vec<String>], columns: &[usize], key_columns: usize) -> comfy_table::Table {
    let mut layout = comfy_table::Table::new();
    layout.load_style(presets::NOTHING);
    for row in rows {
        layout.add_row(columns.iter().map(|column| &row[*column]));
    }
    for column in layout.column_iter_mut() {
        column.set_padding((COLUMN_GAP, 0));
        if column.index >= key_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    layout
}
