//! The version of our own files. Kafka's files carry theirs in each batch.
//!
//! A release reads every version from the first to its own. It writes each file in the lowest
//! version that can hold the contents, so that older releases keep opening what they understand.

use std::fmt;

/// Why one of our own files cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    NewerVersion(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FormatVersion(u32);

impl FormatVersion {
    pub const V1: Self = Self(1);
    /// Adds the journal, a backup's files, and the topic settings that docs/format.md lists as needing it.
    pub const V2: Self = Self(2);
    /// The newest version that this release reads.
    pub const NEWEST: Self = Self::V2;

    /// Checks the version number that a file gives.
    pub fn from_stored(number: u32) -> Result<Self, Unreadable> {
        Self::up_to(Self::NEWEST, number)
    }

    /// As `from_stored` in the release whose newest version is `newest`.
    fn up_to(newest: Self, number: u32) -> Result<Self, Unreadable> {
        match Self(number) {
            version if version < Self::V1 => Err(Unreadable::Damaged),
            version if version > newest => Err(Unreadable::NewerVersion(number)),
            version => Ok(version),
        }
    }

    pub fn get(self) -> u32 {
        self.0
    }

    /// The version that a later release will write.
    #[cfg(test)]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for FormatVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_reads_every_version_up_to_its_own() {
        let read = |number| FormatVersion::up_to(FormatVersion(3), number).map(FormatVersion::get);
        let expected =
            [Err(Unreadable::Damaged), Ok(1), Ok(2), Ok(3), Err(Unreadable::NewerVersion(4))];
        assert_eq!([0, 1, 2, 3, 4].map(read), expected);
    }
}
