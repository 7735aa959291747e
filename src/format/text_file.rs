//! Our text files: a topic's settings, the data directory's format version, and its journal's last loss.
//!
//! Each is `name=value` lines, the first the version and the last a CRC-32C of all before it.
//! Without the checksum, one flipped digit in a retention setting could delete data.

use super::version::{FormatVersion, Unreadable};

/// Room for a topic's settings and the number of every partition.
pub const MAX_LEN: usize = 640 * 1024;

fn checksum_line(body: &str) -> String {
    format!("crc32c={:08x}\n", crc32c::crc32c(body.as_bytes()))
}

pub fn encode<'a>(
    version: FormatVersion,
    entries: impl IntoIterator<Item = (&'a str, String)>,
) -> Vec<u8> {
    let mut text = format!("version={version}\n");
    text.extend(entries.into_iter().map(|(name, value)| format!("{name}={value}\n")));
    text += &checksum_line(&text);
    text.into_bytes()
}

/// The file's version, once its checksum has passed, and the lines between the two.
fn split(bytes: &[u8]) -> Result<(FormatVersion, std::str::Lines<'_>), Unreadable> {
    let text = str::from_utf8(bytes).map_err(|_| Unreadable::Damaged)?;
    let (body, checksum) = text.split_at(text.rfind("crc32c=").ok_or(Unreadable::Damaged)?);
    if checksum != checksum_line(body) {
        return Err(Unreadable::Damaged);
    }
    let mut lines = body.lines();
    let number = lines.next().and_then(|line| line.strip_prefix("version=")?.parse().ok());
    Ok((FormatVersion::from_stored(number.ok_or(Unreadable::Damaged)?)?, lines))
}

pub fn version(bytes: &[u8]) -> Result<FormatVersion, Unreadable> {
    split(bytes).map(|(version, _)| version)
}

/// Each name and value.
pub fn decode(bytes: &[u8]) -> Result<Vec<(&str, &str)>, Unreadable> {
    split(bytes)?.1.map(|line| line.split_once('=').ok_or(Unreadable::Damaged)).collect()
}
