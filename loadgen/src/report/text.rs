//! Lays a report out for a terminal.

use super::Comparison;
use super::document::Document;
use super::wording::{self, Fact, Table};

/// The summary has room for a few stalls; the page and the JSON have them all.
const HEADLINE_STALLS: usize = 3;
const LEAST_LABEL_WIDTH: usize = "Fallback".len();

/// Shows control characters as escapes, so that a path or a label cannot steer the terminal.
pub fn plain(text: &str) -> String {
    let escape =
        |it: char| if it.is_control() { it.escape_default().to_string() } else { it.into() };
    text.chars().map(escape).collect()
}

pub fn facts(facts: impl IntoIterator<Item = Fact>) -> String {
    let line = |(label, text): Fact| format!("{label:LEAST_LABEL_WIDTH$}  {}\n", plain(&text));
    facts.into_iter().map(line).collect()
}

fn table(table: &Table) -> String {
    let lines = [&table.head].into_iter().chain(&table.rows);
    let lines = Vec::from_iter(lines.map(|cells| Vec::from_iter(cells.iter().map(|it| plain(it)))));
    let width =
        |column: usize| lines.iter().map(|it| it[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..table.head.len()).map(width));
    let pad = |(column, (cell, &width)): (usize, (&String, &usize))| match table.is_text(column) {
        true => format!("{cell:0$}", width.min(u16::MAX.into())),
        false => format!("{cell:>0$}", width.min(u16::MAX.into())),
    };
    let line = |cells: &Vec<String>| {
        let cells = Vec::from_iter(cells.iter().zip(&widths).enumerate().map(pad));
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    if table.rows.is_empty() { String::new() } else { lines.iter().map(line).collect() }
}

fn paragraphs(mut parts: Vec<String>) -> String {
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

pub fn summary(document: &Document) -> String {
    let mut parts = vec![facts(wording::setup(document))];
    parts.extend(document.sweep.iter().map(|sweep| table(&wording::steps(sweep))));
    parts.push(table(&wording::results(document)));

    let descriptions = wording::descriptions(document);
    let width = descriptions.iter().map(|it| it.0.len()).fold(LEAST_LABEL_WIDTH, usize::max);
    let mut text = String::new();
    for (mut label, lines) in descriptions {
        for line in lines {
            text += &format!("{:width$}  {line}\n", std::mem::take(&mut label));
        }
    }
    parts.push(text);

    parts.extend(document.rows().filter_map(wording::stages).map(|stages| table(&stages)));
    let mut stalls = wording::stalls(document.rows().take(1), HEADLINE_STALLS);
    stalls.rows.extend(wording::stalls(document.rows().skip(1), 1).rows);
    parts.extend([table(&stalls), facts(wording::verdict(document))]);
    paragraphs(parts)
}

pub fn comparison(comparison: &Comparison) -> String {
    let mut parts = vec![table(&comparison.runs_table())];
    parts.extend(comparison.rows.iter().map(|row| table(&row.table())));
    parts.push(facts(comparison.verdict()));
    paragraphs(parts)
}
