//! The writing end of one partition.
//!
//! A value depends on its offset, which must therefore be known before the call. So a partition's
//! producers all run on one thread, and one that waits inside a call keeps the others out.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use anyhow::Result;
use tokio::sync::Mutex;
use uringlog::Partition;

use crate::data::{Payloads, Recipe};

/// Aligned so that lanes on different threads share no cache line.
#[repr(align(128))]
pub struct Lane {
    pub partition: Partition,
    pub(super) payloads: Payloads,
    /// Held from making a call's records until the engine has admitted them.
    pub(super) turn: Mutex<()>,
    end_offset: AtomicU64,
    last_timestamp: AtomicI64,
}

impl Lane {
    /// Carries on after whatever the partition holds.
    pub async fn open(partition: Partition, recipe: Recipe) -> Result<Self> {
        let end = partition.offsets()?.end;
        let last = match end.checked_sub(1) {
            Some(offset) => partition.fetch(offset).await?,
            None => None,
        };
        Ok(Self {
            payloads: Payloads::new(recipe, partition.index()),
            partition,
            turn: Mutex::new(()),
            end_offset: end.into(),
            last_timestamp: last.map_or(0, |record| record.timestamp()).into(),
        })
    }

    /// The offset after the last record sent.
    #[inline]
    pub fn end_offset(&self) -> u64 {
        self.end_offset.load(Relaxed)
    }

    #[inline]
    pub(super) fn last_timestamp(&self) -> i64 {
        self.last_timestamp.load(Relaxed)
    }

    #[inline]
    pub(super) fn advance(&self, end_offset: u64, last_timestamp: i64) {
        self.end_offset.store(end_offset, Relaxed);
        self.last_timestamp.store(last_timestamp, Relaxed);
    }
}
