//! One self-contained page with inline SVG charts. It has no script, and loads nothing.

mod chart;
mod figures;
mod streams;

use std::fmt::Write;

use indexmap::IndexSet;

use super::document::{Block, Document, Table, Tone};
use super::{comparison, for_comparison, summary};
use crate::analysis::{Comparison, Pairing, by_cell};
use crate::json::to_text;
use crate::results::{ReadError, Results};
use crate::text::printable;

fn escape(text: &str) -> String {
    minijinja::HtmlEscape(&printable(text)).to_string()
}

/// Escaped text, with what is between backticks set as code.
fn with_code(text: &str) -> String {
    let piece = |(at, piece): (usize, &str)| {
        if at % 2 == 1 {
            format!("<code>{}</code>", escape(piece))
        } else {
            escape(piece)
        }
    };
    if text.matches('`').count().is_multiple_of(2) {
        text.split('`').enumerate().map(piece).collect()
    } else {
        escape(text)
    }
}

fn class(tone: Tone) -> &'static str {
    ["plain", "quiet", "good", "doubtful", "bad"][tone as usize]
}

pub fn render(files: &[Results]) -> Result<String, ReadError> {
    let title = escape(
        &files
            .iter()
            .map(Results::name)
            .collect::<Vec<_>>()
            .join(" and "),
    );
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n\
         <link rel=\"icon\" href=\"data:,\"><title>{title}</title>\n<style>\n{}</style></head>\n<body><main>\n<p class=\"brand\">inferplan report</p><h1>{title}</h1>\n",
        include_str!("page.css")
    );
    for file in files {
        let (tone, words) = summary::verdict(file);
        let name = if files.len() > 1 {
            format!("{}: ", file.name())
        } else {
            String::new()
        };
        let _ = writeln!(
            page,
            "<p class=\"verdict {}\">{}</p>",
            class(tone),
            escape(&(name + &words))
        );
        page += &section(|document| summary::about(file, document));
    }
    files
        .iter()
        .for_each(|file| page += &named(file, files, |document| summary::gates(file, document)));
    let benches: Vec<_> = files.iter().map(summary::benches).collect();
    for name in benches
        .iter()
        .flat_map(|benches| benches.keys())
        .collect::<IndexSet<_>>()
    {
        let sides: Vec<_> = files
            .iter()
            .zip(&benches)
            .filter_map(|(file, benches)| Some((file, &benches.get(name)?[..])))
            .collect();
        sides.iter().for_each(|(file, cells)| {
            page += &named(file, files, |document| {
                summary::bench(file, name, cells, document)
            })
        });
        page += &grid(figures::of_bench(&sides));
        for (file, cells) in sides {
            page += &streams::of_bench(file, cells)?.unwrap_or_default();
        }
    }
    for file in files {
        page += &section(|document| comparison::between_endpoints(file, document));
        let telemetry = figures::of_telemetry(file);
        page += &named(file, files, |document| {
            document
                .0
                .extend((!telemetry.is_empty()).then(|| Block::Heading("Telemetry".into())))
        });
        page += &grid(telemetry);
    }
    for new in files.iter().skip(1) {
        let cells: Vec<_> = by_cell(new).into_values().collect();
        let compared = Comparison::new(
            [files[0].name(), new.name()],
            &Pairing::with_file(&files[0], new),
            &cells,
            |cell| for_comparison(new, cell),
        );
        page += &section(|document| comparison::add(&compared, document));
    }
    files
        .iter()
        .for_each(|file| page += &named(file, files, |document| provenance(file, document)));
    Ok(page + "</main></body></html>\n")
}

fn grid(charts: Vec<chart::Chart>) -> String {
    let figures: String = charts.iter().filter_map(chart::Chart::render).collect();
    if figures.is_empty() {
        figures
    } else {
        format!("<div class=\"charts\">\n{figures}</div>\n")
    }
}

/// A section whose heading says which file it is from, when there are several.
fn named(file: &Results, files: &[Results], fill: impl FnOnce(&mut Document)) -> String {
    section(|document| {
        fill(document);
        if let (Some(Block::Heading(heading)), 2..) = (document.0.first_mut(), files.len()) {
            *heading = format!("{}: {heading}", file.name());
        }
    })
}

fn section(fill: impl FnOnce(&mut Document)) -> String {
    let mut document = Document::default();
    fill(&mut document);
    let block = |block: &Block| match block {
        Block::Heading(text) => match text.rsplit_once(" (").filter(|_| text.ends_with(')')) {
            Some((name, detail)) => format!(
                "<h2>{} <small>({}</small></h2>\n",
                escape(name),
                escape(detail)
            ),
            None => format!("<h2>{}</h2>\n", escape(text)),
        },
        Block::Line(tone, text) => {
            format!("<p class=\"{}\">{}</p>\n", class(*tone), with_code(text))
        }
        Block::Table(table) => {
            let row = |tag: &str, cells: &[String]| {
                let cell = |(column, text): (usize, &String)| {
                    format!(
                        "<{tag}{}>{}</{tag}>",
                        if column < table.keys {
                            " class=\"key\""
                        } else {
                            ""
                        },
                        escape(text)
                    )
                };
                format!(
                    "<tr>{}</tr>\n",
                    cells.iter().enumerate().map(cell).collect::<String>()
                )
            };
            let rows: String = table.rows.iter().map(|cells| row("td", cells)).collect();
            format!(
                "<div class=\"scroll\"><table><thead>{}</thead><tbody>\n{rows}</tbody></table></div>\n",
                row("th", &table.header)
            )
        }
    };
    document.0.iter().map(block).collect()
}

fn provenance(file: &Results, document: &mut Document) {
    let header = &file.header;
    let fixed = [
        ("started", Some(&header.time)),
        ("inferplan", Some(&header.tool_version)),
        ("results id", Some(&header.id)),
        ("plan SHA-256", Some(&header.plan_sha256)),
        ("git commit", header.git_commit.as_ref()),
    ];
    let fixed = fixed
        .into_iter()
        .filter_map(|(name, value)| Some(vec![name.to_owned(), value?.clone()]));
    let inputs = header
        .inputs
        .iter()
        .map(|(path, hash)| vec![format!("SHA-256 of {path}"), hash.clone()]);
    let servers = file.servers.iter().map(|(name, facts)| {
        let settings = facts
            .settings
            .iter()
            .map(|(key, value)| format!("{key} {}", to_text(value)));
        vec![
            format!("endpoint {name}"),
            [facts.summary()]
                .into_iter()
                .chain(settings)
                .collect::<Vec<_>>()
                .join("; "),
        ]
    });
    document.heading("Provenance");
    document.table(Table {
        header: vec!["what".into(), "value".into()],
        rows: fixed.chain(inputs).chain(servers).collect(),
        keys: 2,
    });
}
