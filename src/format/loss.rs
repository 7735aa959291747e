//! `uringlog.loss`, which says when the journal was last found to have lost records.

use super::text_file;
use super::version::{FormatVersion, Unreadable};

const FOUND: &str = "found";
const EPOCHS_RAISED: &str = "epochs.raised";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    /// When the loss was found, in milliseconds since 1970. Each loss has a time of its own.
    pub found: i64,
    /// Whether every partition has begun an epoch since the loss was found.
    pub epochs_raised: bool,
}

impl Loss {
    pub fn encode(self) -> Vec<u8> {
        let lines =
            [(FOUND, self.found.to_string()), (EPOCHS_RAISED, self.epochs_raised.to_string())];
        // Release 1 passes over this file, so the file needs no newer version.
        text_file::encode(FormatVersion::V1, lines)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let [(FOUND, found), (EPOCHS_RAISED, raised), ..] = text_file::decode(bytes)?[..] else {
            return Err(Unreadable::Damaged);
        };
        let parsed = found.parse().ok().zip(raised.parse().ok());
        parsed
            .map(|(found, epochs_raised)| Self { found, epochs_raised })
            .ok_or(Unreadable::Damaged)
    }
}
