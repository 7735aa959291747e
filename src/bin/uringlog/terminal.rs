//! Keeps stored bytes from acting on a terminal.

use std::fmt;
use std::io::{self, Write};

/// Writes control characters but tabs, and bytes that are not UTF-8, as escapes.
pub fn push_visible(out: &mut Vec<u8>, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\t' => out.push(b'\t'),
                _ if character.is_control() => {
                    out.extend(character.escape_default().map(|it| it as u8))
                }
                _ => out.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// JSON escapes only some control characters by itself.
pub fn push_json_string(out: &mut Vec<u8>, text: &str) {
    let start = out.len();
    serde_json::to_writer(&mut *out, text).expect("writing to memory cannot fail");
    if memchr::memchr2(0x7f, 0xc2, &out[start..]).is_some() {
        let json = out.split_off(start);
        out.extend(escape_json_controls(&String::from_utf8_lossy(&json)).as_bytes());
    }
}

fn escape_json_controls(json: &str) -> String {
    let escape = |character: char| match character {
        '\x7f'..='\u{9f}' => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    json.chars().map(escape).collect()
}

fn write_line(mut out: impl Write, line: impl fmt::Display) -> io::Result<()> {
    let mut bytes = Vec::new();
    push_visible(&mut bytes, line.to_string().as_bytes());
    bytes.push(b'\n');
    out.write_all(&bytes)
}

/// A line of results.
pub fn say(line: impl fmt::Display) -> anyhow::Result<()> {
    Ok(write_line(io::stdout(), line)?)
}

pub fn say_json(value: &serde_json::Value) -> anyhow::Result<()> {
    say(escape_json_controls(&value.to_string()))
}

/// A line of diagnostics.
pub fn note(line: impl fmt::Display) {
    let _nowhere_to_report_it = write_line(io::stderr(), line);
}

/// The first row has the headings.
pub fn say_table<const COLUMNS: usize>(
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> anyhow::Result<()> {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        say(cells.collect::<String>().trim_end())
    })
}

/// `1 record`, `4 records`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
