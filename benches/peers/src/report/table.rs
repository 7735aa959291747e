//! The results as Markdown.

use std::fmt::{self, Write};

use super::numbers::number;
use super::results::{MeasuredRow, Results};
use super::targets::TARGETS;
use super::verdict::{Against, Verdict};
use crate::job::{Subject, Work};

pub fn render(results: &Results, verdicts: &[Verdict]) -> Result<String, fmt::Error> {
    let Results { host, scale, rounds, rows } = results;
    let mut out = format!("Medians; rounds: {rounds}; scale: {scale}; {host}.\n");
    for row in rows {
        write_row(&mut out, row)?;
    }
    write_verdicts(&mut out, verdicts)?;
    Ok(out)
}

fn write_row(out: &mut String, row: &MeasuredRow) -> fmt::Result {
    writeln!(out, "\n### {}\n\n{}.\n", row.name, row.title)?;
    let mut header = vec!["Contender".to_owned()];
    header.extend(row.columns.iter().map(|figure| figure.label().into()));
    header.insert(2, "min–max".into());
    header.push("Settings".into());

    let mut lines = vec![header];
    for contender in &row.contenders {
        let mut cells = vec![contender.name.clone()];
        let medians = row.columns.iter().map(|&figure| contender.median(figure));
        cells.extend(medians.map(|median| median.map(number).unwrap_or_default()));
        let range = contender.spread(row.columns[0]);
        let range = range.map(|range| format!("{}–{}", number(range.min), number(range.max)));
        cells.insert(2, range.unwrap_or_default());
        cells.push(match (contender.subject, contender.work) {
            (Subject::Fio, Work::ColdSeek { read_bytes, .. }) => {
                format!("{read_bytes} bytes a read")
            }
            _ => contender.settings.clone(),
        });
        lines.push(cells);
    }
    write_table(out, &lines, |column| (1..=row.columns.len() + 1).contains(&column))?;

    if !row.absent.is_empty() {
        writeln!(out)?;
    }
    for group in row.absent.chunk_by(|(_, a), (_, b)| a == b) {
        let peers: Vec<_> = group.iter().map(|(peer, _)| peer.name()).collect();
        writeln!(out, "- Without {}: {}.", peers.join(", "), group[0].1)?;
    }
    Ok(())
}

fn write_verdicts(out: &mut String, verdicts: &[Verdict]) -> fmt::Result {
    writeln!(out, "\n### Targets\n")?;
    let header = ["Row", "Contender", "Figure", "Against", "Measured", "Target", "Verdict"];
    let mut lines = vec![header.map(String::from).to_vec()];
    for Verdict { target, rival, value, met } in verdicts {
        let times = if rival.is_some() { "×" } else { "" };
        let rank = match target.against {
            Against::BestPeer | Against::EveryPeer => " (best peer)",
            Against::BestPeerOnThreads => " (best on threads)",
            Against::Named(_) | Against::Nothing => "",
        };
        let goal = target.goal.bound().map(|(sign, bound)| format!("{sign} {bound}{times}"));
        lines.push(vec![
            target.row.into(),
            target.ours.into(),
            target.figure.label().into(),
            rival.map(|rival| format!("{}{rank}", rival.name)).unwrap_or_default(),
            format!("{}{times}", number(*value)),
            goal.unwrap_or_default(),
            met.map_or("", |met| if met { "met" } else { "**missed**" }).into(),
        ]);
    }
    write_table(out, &lines, |column| column == 4)?;

    let count = |met| verdicts.iter().filter(|verdict| verdict.met == Some(met)).count();
    let (met, missed) = (count(true), count(false));
    let all = TARGETS.iter().filter(|target| target.goal.bound().is_some()).count();
    writeln!(out, "\n{met} met, {missed} missed, {} not measured.", all - met - missed)
}

/// Padded, so that it reads as well in a terminal. The first line is the header.
fn write_table(
    out: &mut String,
    lines: &[Vec<String>],
    is_numeric: impl Fn(usize) -> bool,
) -> fmt::Result {
    let width = |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max();
    let widths: Vec<_> = (0..lines[0].len()).filter_map(width).collect();
    for (index, cells) in lines.iter().enumerate() {
        for (column, (cell, &width)) in cells.iter().zip(&widths).enumerate() {
            match is_numeric(column) {
                true => write!(out, "| {cell:>width$} ")?,
                false => write!(out, "| {cell:<width$} ")?,
            }
        }
        writeln!(out, "|")?;
        if index == 0 {
            for (column, &width) in widths.iter().enumerate() {
                let end = if is_numeric(column) { ':' } else { '-' };
                write!(out, "|{}{end}", "-".repeat(width + 1))?;
            }
            writeln!(out, "|")?;
        }
    }
    Ok(())
}
