//! The journal's commands, and the state that every node derives from them in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use openraft::entry::RaftEntry;
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf};
use openraft::{EntryPayload, LogIdOptionExt, StoredMembership};
use serde::{Deserialize, Serialize};

/// A snapshot has every client's latest append, and must fit in one record on any node.
pub const MOST_CLIENTS: usize = 5000;
pub const LONGEST_CLIENT: usize = 64;

openraft::declare_raft_types!(pub Types: D = Command, R = Outcome);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Append(Append),
    DeleteBefore(u64),
}

/// A client numbers its appends upwards, and sends one at a time. A retry has the same number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Append {
    pub client: String,
    pub sequence: u64,
    pub value: String,
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Append(append) => write!(f, "append {} of {:?}", append.sequence, append.client),
            Self::DeleteBefore(offset) => write!(f, "delete before {offset}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Stored {
        offset: u64,
    },
    /// The client has used this sequence number for another value, or has gone on to a higher one.
    Conflict {
        latest_sequence: u64,
    },
    TooManyClients,
    Done,
}

#[derive(Clone, Serialize, Deserialize)]
struct LatestAppend {
    sequence: u64,
    value_crc: u32,
    offset: u64,
}

/// It has no records, which stay in the Raft log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Journal {
    pub applied: SnapshotMetaOf<Types>,
    /// The records below this offset are deleted.
    pub start: u64,
    clients: BTreeMap<String, LatestAppend>,
    /// Appends that reached the Raft log and are not records: retries that raced with their originals,
    /// and refusals.
    ignored: BTreeSet<u64>,
}

impl Journal {
    /// The offset after the last committed entry.
    pub fn end(&self) -> u64 {
        self.applied.last_log_id.next_index()
    }

    /// `None` if the append is to be stored.
    pub fn known_outcome(&self, append: &Append) -> Option<Outcome> {
        let Some(latest) = self.clients.get(&append.client) else {
            return (self.clients.len() >= MOST_CLIENTS).then_some(Outcome::TooManyClients);
        };
        if latest.sequence < append.sequence {
            return None;
        }
        Some(match (latest.sequence, latest.value_crc) == (append.sequence, crc(append)) {
            true => Outcome::Stored { offset: latest.offset },
            false => Outcome::Conflict { latest_sequence: latest.sequence },
        })
    }

    pub fn is_record(&self, offset: u64) -> bool {
        !self.ignored.contains(&offset)
    }

    pub fn apply(&mut self, entry: EntryOf<Types>) -> Outcome {
        let offset = entry.index();
        self.applied.last_log_id = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Normal(Command::Append(append)) => return self.append(append, offset),
            EntryPayload::Normal(Command::DeleteBefore(start)) => {
                self.delete_before(start.min(offset))
            }
            EntryPayload::Membership(members) => {
                self.applied.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            EntryPayload::Blank => {}
        }
        Outcome::Done
    }

    fn append(&mut self, append: Append, offset: u64) -> Outcome {
        if let Some(outcome) = self.known_outcome(&append) {
            self.ignored.insert(offset);
            return outcome;
        }
        let latest = LatestAppend { sequence: append.sequence, value_crc: crc(&append), offset };
        self.clients.insert(append.client, latest);
        Outcome::Stored { offset }
    }

    pub fn delete_before(&mut self, start: u64) {
        self.start = self.start.max(start);
        self.ignored = self.ignored.split_off(&self.start);
    }
}

fn crc(append: &Append) -> u32 {
    crc32c::crc32c(append.value.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::LARGEST_SNAPSHOT;

    #[test]
    fn a_retry_that_reaches_the_log_is_no_record_and_gets_the_first_offset() {
        let mut journal = Journal::default();
        let sent = [
            ("a", 1, "x"),
            ("b", 1, "x"),
            ("a", 1, "x"),
            ("a", 1, "y"),
            ("a", 3, "z"),
            ("a", 1, "x"),
        ];
        let outcomes = (0..).zip(sent).map(|(index, (client, sequence, value))| {
            let append = Append { client: client.into(), sequence, value: value.into() };
            let id = openraft::testing::log_id::<Types>(1, 1, index);
            journal.apply(RaftEntry::new_normal(id, Command::Append(append)))
        });
        let stored = |offset| Outcome::Stored { offset };
        let conflict = |latest_sequence| Outcome::Conflict { latest_sequence };
        assert!(outcomes.eq([
            stored(0),
            stored(1),
            stored(0),
            conflict(1),
            stored(4),
            conflict(3)
        ]));
        assert!((0..6).filter(|&offset| journal.is_record(offset)).eq([0, 1, 4]));
    }

    #[test]
    fn the_largest_snapshot_fits_in_a_record() {
        let mut journal = Journal::default();
        let mut append = |number: usize| {
            // JSON takes six bytes for a control character.
            let client = format!("{number:\x01>LONGEST_CLIENT$}");
            journal.append(Append { client, sequence: u64::MAX, value: String::new() }, u64::MAX)
        };
        let stored = Outcome::Stored { offset: u64::MAX };
        assert!((0..MOST_CLIENTS).all(|number| append(number) == stored));
        assert_eq!((append(MOST_CLIENTS), append(0)), (Outcome::TooManyClients, stored));
        assert!(serde_json::to_vec(&journal).unwrap().len() < LARGEST_SNAPSHOT as usize * 3 / 4);
    }
}
