//! One self-contained page with inline SVG charts. It has no script, and loads nothing.

mod bench_charts;
mod blocks;
mod chart;
mod history;
mod scale;
mod stream_timeline;
mod telemetry_charts;

use indexmap::IndexSet;
use itertools::Itertools;

use self::bench_charts::{BenchInFile, bench_charts};
use self::blocks::{escape, render_document};
use self::chart::Chart;
pub use self::history::render_history;
use super::document::{Block, Document};
use super::sections;
use crate::analysis::{CellRuns, Comparison};
use crate::results::{ReadError, Results};

/// A baseline of several sittings is drawn as its latest, and compared as a whole.
pub fn render(sittings: &[Results]) -> Result<String, ReadError> {
    let by_file = sittings
        .chunk_by(|_, next| next.sitting_number > Some(1))
        .collect_vec();
    let files = &by_file
        .iter()
        .filter_map(|sittings| sittings.last())
        .collect_vec();
    let mut page = Page {
        files,
        html: String::new(),
    };
    for file in files {
        page.add_verdict(file);
        page.add(|document| sections::add_overview(file, document));
    }
    for file in files {
        page.add_for(file, |document| sections::add_gates(file, document));
    }
    page.add_benches()?;
    for file in files {
        page.add(|document| sections::add_endpoint_comparisons(file, document));
        let charts = telemetry_charts::telemetry_charts(file);
        if !charts.is_empty() {
            page.add_for(file, |document| document.heading("Telemetry"));
            page.add_charts(&charts);
        }
    }
    for new in files.iter().skip(1) {
        page.add_comparison(by_file[0], new);
    }
    for file in files {
        page.add_for(file, |document| sections::add_provenance(file, document));
    }
    Ok(whole_page(
        &files.iter().map(|file| file.name()).join(" and "),
        &page.html,
    ))
}

fn whole_page(title: &str, body: &str) -> String {
    format!(
        include_str!("page.html"),
        title = escape(title),
        style = include_str!("page.css"),
        body = body
    )
}

/// Empty if none of them has anything to show.
fn chart_grid(figures: impl Iterator<Item = String>) -> String {
    let figures: String = figures.collect();
    if figures.is_empty() {
        return figures;
    }
    format!("<div class=\"charts\">\n{figures}</div>\n")
}

struct Page<'a> {
    files: &'a [&'a Results],
    html: String,
}

impl Page<'_> {
    /// What goes before a heading to say which file it is from, when there are several.
    fn lead(&self, file: &Results) -> String {
        if self.files.len() > 1 {
            format!("{}: ", file.name())
        } else {
            String::new()
        }
    }

    fn add(&mut self, fill: impl FnOnce(&mut Document)) {
        let mut document = Document::default();
        fill(&mut document);
        self.html += &render_document(&document);
    }

    fn add_for(&mut self, file: &Results, fill: impl FnOnce(&mut Document)) {
        let lead = self.lead(file);
        self.add(|document| {
            fill(document);
            if let Some(Block::Heading(heading)) = document.blocks.first_mut() {
                heading.insert_str(0, &lead);
            }
        });
    }

    fn add_verdict(&mut self, file: &Results) {
        let (tone, text) = sections::verdict(file);
        let text = escape(&(self.lead(file) + &text));
        self.html += &format!("<p class=\"verdict {tone}\">{text}</p>\n");
    }

    fn add_charts(&mut self, charts: &[Chart]) {
        self.html += &chart_grid(charts.iter().filter_map(Chart::render));
    }

    fn add_benches(&mut self) -> Result<(), ReadError> {
        let files = self.files;
        let benches_by_file = files
            .iter()
            .copied()
            .map(sections::cells_by_bench)
            .collect_vec();
        let names: IndexSet<&str> = benches_by_file
            .iter()
            .flat_map(|benches| benches.keys().copied())
            .collect();
        for name in names {
            let mut sides = Vec::new();
            for (file, benches) in files.iter().zip(&benches_by_file) {
                if let Some(cells) = benches.get(name) {
                    self.add_for(file, |document| {
                        sections::add_bench(file, name, cells, document)
                    });
                    sides.push(BenchInFile { file, cells });
                }
            }
            self.add_charts(&bench_charts(&sides));
            for side in sides {
                self.html += &stream_timeline::render(side.file, side.cells)?.unwrap_or_default();
            }
        }
        Ok(())
    }

    fn add_comparison(&mut self, base: &[Results], new: &Results) {
        let figures = |cell: &CellRuns| sections::figures_to_compare(new, cell);
        let comparison = Comparison::with_baseline(base, new, figures);
        self.add(|document| sections::add_comparison(&comparison, document));
    }
}
