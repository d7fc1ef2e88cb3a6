//! Plain text, at most 100 columns wide.

use unicode_width::UnicodeWidthStr;

use super::document::{Block, Document, Table, Tone};
use crate::text::{printable, truncated};

const WIDTH: usize = 100;
const GAP: &str = "  ";

pub fn render(document: &Document) -> String {
    let mut lines = Vec::new();
    for (position, block) in document.0.iter().enumerate() {
        let after = position.checked_sub(1).map(|before| &document.0[before]);
        match block {
            Block::Heading(text) => {
                lines.extend(after.map(|_| String::new()).into_iter().chain(wrap(text)))
            }
            Block::Line(tone, text) => {
                lines.extend(
                    (matches!(after, Some(Block::Table(_))) && *tone != Tone::Quiet)
                        .then(String::new),
                );
                lines.extend(wrap(text));
            }
            Block::Table(table) => {
                lines.extend(
                    after
                        .filter(|block| !matches!(block, Block::Heading(_)))
                        .map(|_| String::new()),
                );
                lines.extend(align(table));
            }
        }
    }
    lines
        .iter()
        .flat_map(|line| [line.trim_end(), "\n"])
        .collect()
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in printable(text).split_inclusive(' ') {
        match lines.last_mut().filter(|line| {
            line.trim().is_empty() || line.width() + word.trim_end().width() <= WIDTH
        }) {
            Some(line) => line.push_str(word),
            None => lines.push(format!("    {word}")),
        }
    }
    lines
}

/// A table that is too wide continues below, with its keys repeated.
fn align(table: &Table) -> Vec<String> {
    // `ttft_ms.p50` takes two lines, to keep its column narrow.
    let split = |(column, name): (usize, &String)| match name
        .rsplit_once('.')
        .filter(|_| column >= table.keys)
    {
        Some((metric, statistic)) => (metric.to_owned(), statistic.to_owned()),
        None => (name.clone(), String::new()),
    };
    let (upper, lower): (Vec<_>, Vec<_>) = table.header.iter().enumerate().map(split).unzip();
    let header = [&upper, &lower]
        .into_iter()
        .filter(|line| line.iter().any(|name| !name.is_empty()));
    let rows: Vec<Vec<String>> = header
        .chain(&table.rows)
        .map(|row| {
            row.iter()
                .map(|text| truncated(&printable(text), 40))
                .collect()
        })
        .collect();
    let widths: Vec<usize> = (0..upper.len())
        .map(|column| {
            rows.iter()
                .map(|row| row[column].width())
                .max()
                .unwrap_or_default()
        })
        .collect();
    let room = |columns: &[usize]| {
        columns
            .iter()
            .map(|column| widths[*column] + GAP.len())
            .sum::<usize>()
    };
    let mut pages = vec![(0..table.keys).collect::<Vec<_>>()];
    for column in table.keys..upper.len() {
        match pages
            .last_mut()
            .filter(|page| page.len() == table.keys || room(page) + room(&[column]) <= WIDTH)
        {
            Some(page) => page.push(column),
            None => pages.push((0..table.keys).chain([column]).collect()),
        }
    }
    let line = |page: &[usize], row: &[String]| {
        page.iter().fold(String::new(), |line, &column| {
            let (text, padding) = (
                &row[column],
                " ".repeat(widths[column] - row[column].width()),
            );
            line + GAP
                + &if column < table.keys {
                    format!("{text}{padding}")
                } else {
                    padding + text
                }
        })
    };
    pages
        .iter()
        .map(|page| rows.iter().map(|row| line(page, row)).collect::<Vec<_>>())
        .collect::<Vec<_>>()
        .join(&String::new())
}
