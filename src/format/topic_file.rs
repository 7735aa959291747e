//! Our text files: a topic's settings, and the data directory's format version.
//!
//! Each is `name=value` lines, the first the version and the last a CRC-32C of all before it.
//! Without the checksum, one flipped digit in a retention setting could delete data.

use super::FORMAT_VERSION;
use super::checkpoint::Unreadable;

/// Room for a topic's settings and the number of every partition.
pub const MAX_LEN: usize = 640 * 1024;

fn checksum_line(body: &str) -> String {
    format!("crc32c={:08x}\n", crc32c::crc32c(body.as_bytes()))
}

pub fn encode<'a>(entries: impl IntoIterator<Item = (&'a str, String)>) -> Vec<u8> {
    let mut text = format!("version={FORMAT_VERSION}\n");
    text.extend(entries.into_iter().map(|(name, value)| format!("{name}={value}\n")));
    text += &checksum_line(&text);
    text.into_bytes()
}

pub fn decode(bytes: &[u8]) -> Result<Vec<(&str, &str)>, Unreadable> {
    let text = str::from_utf8(bytes).map_err(|_| Unreadable::Damaged)?;
    let (body, checksum) = text.split_at(text.rfind("crc32c=").ok_or(Unreadable::Damaged)?);
    if checksum != checksum_line(body) {
        return Err(Unreadable::Damaged);
    }
    let mut entries = body.lines().map(|line| line.split_once('=').ok_or(Unreadable::Damaged));
    let Some(Ok(("version", version))) = entries.next() else { return Err(Unreadable::Damaged) };
    match version.parse() {
        Ok(FORMAT_VERSION) => entries.collect(),
        Ok(0) | Err(_) => Err(Unreadable::Damaged),
        Ok(newer) => Err(Unreadable::NewerVersion(newer)),
    }
}
