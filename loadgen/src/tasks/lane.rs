//! The writing end of one partition.
//!
//! A value depends on its record's number, which is best the offset. For that to be known before the
//! call, a partition's producers all run on one thread, and one that waits inside a call keeps the
//! others out. Producers that race instead claim numbers, and note the offsets that those were given.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use anyhow::{Result, ensure};
use tokio::sync::Mutex;
use uringlog::{Error, Partition};

use crate::data::{End, Payloads, Recipe, digest};

/// Aligned so that lanes on different threads share no cache line.
#[repr(align(128))]
pub struct Lane {
    pub partition: Partition,
    pub(super) payloads: Payloads,
    /// Held from making a call's records until the engine has admitted them.
    pub(super) turn: Mutex<()>,
    end_offset: AtomicU64,
    /// The next number for a racing producer, and the digest of those that have been sent.
    next_number: AtomicU64,
    digest: AtomicU64,
    last_timestamp: AtomicI64,
}

impl Lane {
    /// Carries on after whatever the partition holds.
    pub async fn open(partition: Partition, recipe: Recipe) -> Result<Self> {
        let offsets = partition.offsets()?;
        let end = offsets.end;
        let last = match offsets.last() {
            Some(offset) => match partition.fetch(offset).await {
                Err(Error::OffsetOutOfRange { .. }) => None,
                fetched => fetched?,
            },
            None => None,
        };
        Ok(Self {
            payloads: Payloads::new(recipe, partition.index()),
            partition,
            turn: Mutex::new(()),
            end_offset: end.into(),
            next_number: end.into(),
            digest: AtomicU64::new(0),
            last_timestamp: last.map_or(0, |record| record.timestamp()).into(),
        })
    }

    /// The offset after the last record sent, and the digest of what this run has sent.
    pub fn end(&self) -> End {
        End { offset: self.end_offset.load(Relaxed), digest: self.digest.load(Relaxed) }
    }

    /// The number of the first of the `count` records to be made next.
    #[inline]
    pub(super) fn claim(&self, count: u64, races: bool) -> u64 {
        if races {
            self.next_number.fetch_add(count, Relaxed)
        } else {
            self.end_offset.load(Relaxed)
        }
    }

    #[inline]
    pub(super) fn last_timestamp(&self) -> i64 {
        self.last_timestamp.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_last_timestamp(&self, timestamp: i64) {
        self.last_timestamp.store(timestamp, Relaxed);
    }

    /// Notes that the engine has given `offset` to the first of the `count` records from `number` on.
    #[inline]
    pub(super) fn advance(&self, number: u64, offset: u64, count: u64, races: bool) -> Result<()> {
        if races {
            let digests = (0..count).map(|position| digest(number + position, offset + position));
            self.digest.fetch_add(digests.fold(0, u64::wrapping_add), Relaxed);
            self.end_offset.fetch_add(count, Relaxed);
            return Ok(());
        }
        ensure!(
            offset == number,
            "mismatch in partition {}: the record for offset {number} was given offset {offset}",
            self.partition.index()
        );
        self.end_offset.store(offset + count, Relaxed);
        Ok(())
    }
}
