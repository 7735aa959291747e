//! A broker's text checkpoints: a version, a count, and a `topic partition offset` on each line.

use crate::units::Offset;

pub fn offset_of(file: &[u8], topic: &str, partition: u32) -> Option<Offset> {
    let mut lines = str::from_utf8(file).ok()?.lines();
    let count = lines.next().filter(|&version| version == "0").and(lines.next())?.parse().ok()?;
    let (entries, prefix) = (lines.collect::<Vec<_>>(), format!("{topic} {partition} "));
    let offset = entries.iter().find_map(|entry| entry.strip_prefix(&prefix));
    offset.filter(|_| entries.len() == count)?.parse().ok().map(Offset)
}
