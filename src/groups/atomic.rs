//! Commits that are a part of an atomic append.
//!
//! They take no lock, so that many share a frame. They are checked instead as they get their offsets,
//! and whoever must not miss one waits for all that has an offset by then.

use std::sync::{Arc, Weak};

use futures_util::future::try_join_all;

use super::coordinator::Groups;
use super::membership::Lease;
use crate::error::{Error, Result};
use crate::format::commit::{CommitKey, CommitValue};
use crate::partition::log::Log;
use crate::partition::read::Bookmark;
use crate::partition::write::Condition;
use crate::sync::unpoisoned;
use crate::units::Offset;

/// Where a group is to go on in one partition.
#[derive(Clone)]
pub(crate) struct Position {
    pub key: CommitKey,
    pub log: Arc<Log>,
    pub offset: Offset,
    pub metadata: String,
    /// Shows whether the records before `offset` are still those that were read.
    pub bookmark: Bookmark,
    /// Absent if the commit is made from outside, which the group must have no members for.
    pub lease: Option<Arc<Lease>>,
}

impl Position {
    /// Atomic appends in flight have no order, so a second could undo this commit, or skip its records.
    fn begin(&self, in_flight: &Arc<()>) -> Result<()> {
        let Some(lease) = &self.lease else { return Ok(()) };
        let mut current = unpoisoned(lease.atomic_commit.lock());
        if current.strong_count() > 0 {
            return Err(Error::invalid_record(
                "another atomic append that commits this partition is in flight; await it first",
            ));
        }
        *current = Arc::downgrade(in_flight);
        Ok(())
    }

    /// For a commit whose atomic append has ended.
    pub fn finish(&self, is_durable: bool) {
        let Some(lease) = &self.lease else { return };
        if is_durable {
            *unpoisoned(lease.committed.lock()) = Some(self.bookmark);
        }
        *unpoisoned(lease.atomic_commit.lock()) = Weak::new();
    }
}

impl Groups {
    /// The key and value of each commit's record, and what has to hold when those get their offsets.
    pub async fn prepare_atomic(
        &self,
        positions: &[Position],
    ) -> Result<(Vec<[Vec<u8>; 2]>, Condition)> {
        let in_flight = Arc::new(());
        positions.iter().try_for_each(|it| it.begin(&in_flight))?;
        // A commit that outlived its records would skip the records that take their offsets.
        try_join_all(positions.iter().map(|it| it.log.queue.sync_before(it.bookmark.offset)))
            .await?;
        self.expect_atomic_commits();
        // The stamps are read before the bookmarks are checked. So a truncation either fails that check,
        // or has a later epoch, which lowers the commit.
        let encode = |Position { key, log, offset, metadata, .. }: &Position| {
            let value =
                CommitValue { offset: *offset, metadata: metadata.clone(), stamp: log.stamp() };
            [key.encode(), value.encode(log.store.resources.host.wall_clock())]
        };
        let records = positions.iter().map(encode).collect();
        let (members, positions) = (Arc::clone(&self.members), positions.to_vec());
        let check = move |position: &Position| {
            match &position.lease {
                Some(lease) => lease.check()?,
                None => members.check_unused(&position.key.group)?,
            }
            position.bookmark.check(&position.log)
        };
        let holds = move || {
            // The append keeps its condition for as long as it may be stored, even if its caller has gone.
            let _in_flight = &in_flight;
            positions.iter().try_for_each(&check)
        };
        Ok((records, Box::new(holds)))
    }
}
