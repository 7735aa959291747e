//! Finds out how Kafka's transactions ended, by reading on to their markers.
//!
//! Kafka's `.txnindex` files would be quicker, but they can be missing or stale.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::scan::BatchScan;
use crate::error::Result;
use crate::format::batch::{self, BatchHeader};
use crate::partition::log::Log;
use crate::partition::store::StoredBatch;
use crate::units::Offset;

/// Which records of Kafka's transactions are read: its `isolation.level`. This engine makes no
/// transactions, so it matters only in a log that a broker wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isolation {
    /// All of them.
    #[default]
    Uncommitted,
    /// Those that were committed. A transaction that was open when this engine took the log
    /// over counts as aborted, since nothing can commit it. In a broker's directory that is only being read,
    /// the log ends, for this reader, at the first batch it meets of an open transaction.
    Committed,
}

const MOST_MARKERS: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Transactions {
    /// A batch that has been read, and waits to be given out or passed over.
    pub(super) undecided: Option<StoredBatch>,
    /// The search for markers, which runs ahead of the reader.
    ahead: Option<BatchScan>,
    /// By producer and offset: whether each marker commits.
    markers: BTreeMap<(i64, Offset), bool>,
    /// The end of the batch whose search met more markers than are kept.
    overflowed_after: Option<Offset>,
}

impl Transactions {
    /// No marker below this offset decides the undecided batch.
    pub fn searched_to(&self) -> Offset {
        self.ahead
            .as_ref()
            .filter(|_| self.undecided.is_some())
            .map_or(Offset::ZERO, |ahead| ahead.next_offset)
    }

    /// Whether the undecided batch was committed, or `None` if its transaction is still open.
    pub async fn decide(&mut self, log: &Arc<Log>) -> Result<Option<bool>> {
        let Some(batch) = &self.undecided else { return Ok(None) };
        let (producer, after) = (batch::producer_id(&batch.bytes), batch.header.next_offset());
        self.outcome(log, producer, after).await
    }

    /// The same for a batch of `producer` that ends at `after`. Batches must be asked about in order.
    pub async fn outcome(
        &mut self,
        log: &Arc<Log>,
        producer: Option<i64>,
        after: Offset,
    ) -> Result<Option<bool>> {
        let Some(producer) = producer else { return Ok(Some(true)) };
        if let Some((_, &commits)) =
            self.markers.range((producer, after)..=(producer, Offset::MAX)).next()
        {
            return Ok(Some(commits));
        }
        if self.overflowed_after.take_if(|earlier| *earlier != after).is_some() {
            self.markers.clear();
            self.ahead = None;
        }
        self.ahead.take_if(|ahead| ahead.next_offset < after);
        let ahead = self.ahead.get_or_insert_with(|| BatchScan::new(log, after));
        while let Some(marker) = ahead.next_of(log.end.get(), BatchHeader::is_control).await? {
            let commits = batch::commits_transaction(&marker.header, &marker.bytes);
            let Some((id, commits)) = batch::producer_id(&marker.bytes).zip(commits) else {
                continue;
            };
            if self.overflowed_after.is_none() && self.markers.len() >= MOST_MARKERS {
                self.markers.retain(|&(_, offset), _| offset >= after);
                self.overflowed_after = (self.markers.len() > MOST_MARKERS / 2).then_some(after);
            }
            if self.overflowed_after.is_none() || id == producer {
                self.markers.insert((id, marker.header.base_offset), commits);
            }
            if id == producer {
                return Ok(Some(commits));
            }
        }
        let is_ours =
            !log.store.resources.options.is_read_only || log.store.mark.get().sequence > 0;
        Ok(is_ours.then_some(false))
    }
}
