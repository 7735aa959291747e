//! A client's place in one partition. It is kept between fetches, which keeps the read-ahead too.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uringlog::{Isolation, Partition, Reader, Result, Seek};

pub struct Source {
    partition: Partition,
    /// When the reader was opened.
    epoch: u64,
    reader: Reader,
    /// Read, and not yet served.
    held: Option<Bytes>,
    /// What the client will ask for next.
    offset: u64,
    isolation: Isolation,
}

impl Source {
    pub async fn open(partition: &Partition, offset: u64, isolation: Isolation) -> Result<Self> {
        let epoch = partition.epoch();
        let reader = partition.reader(Seek::Offset(offset)).await?.isolation(isolation);
        Ok(Self { partition: partition.clone(), epoch, reader, held: None, offset, isolation })
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether the batch that it holds is still the log's.
    pub fn is_current(&self) -> bool {
        self.partition.epoch() == self.epoch
            && self.partition.offsets().is_ok_and(|it| it.start <= self.offset)
    }

    /// Gives batches to `take` until it turns one down, and says whether it did.
    pub async fn pour(&mut self, mut take: impl FnMut(&Bytes) -> bool) -> Result<bool> {
        loop {
            if self.held.is_none() {
                let next = self.reader.next_encoded().await?;
                // The reader has passed over aborted records at the log's end, and so must the client.
                let passed = self.reader.position();
                self.held =
                    next.or_else(|| (passed > self.offset).then(|| empty_batch(passed - 1)));
            }
            if self.held.take_if(|batch| take(batch)).is_none() {
                return Ok(self.held.is_some());
            }
            self.offset = self.reader.position();
        }
    }

    /// Once it has given all that it can, this is where a reader of committed records has to stop.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub async fn readable(&self) {
        self.reader.readable().await
    }
}

/// A batch that takes up this offset, and has no records.
fn empty_batch(offset: u64) -> Bytes {
    // Attributes and the last offset's delta; two timestamps and three fields of a producer; a count.
    let covered = [&[0; 6][..], &[0xff; 30], &[0; 4]].concat();
    let mut batch = Vec::new();
    batch.put_u64(offset);
    batch.put_u32(covered.len() as u32 + 9);
    batch.put_slice(&[0, 0, 0, 0, 2]);
    batch.put_u32(crc32c::crc32c(&covered));
    [batch, covered].concat().into()
}

/// The offset that a client has read up to, and which log that was an offset of.
struct Position {
    topic_id: Option<u128>,
    epoch: u64,
    offset: u64,
}

/// One connection's positions, and its sources as far as the endpoint has places for them.
pub struct Parked {
    positions: HashMap<(String, u32), Position>,
    places: Arc<Semaphore>,
    sources: HashMap<(String, u32), (Source, OwnedSemaphorePermit)>,
}

fn key(partition: &Partition) -> (String, u32) {
    (partition.topic().name().into(), partition.index())
}

impl Parked {
    pub fn new(places: &Arc<Semaphore>) -> Self {
        Self { positions: HashMap::new(), places: Arc::clone(places), sources: HashMap::new() }
    }

    pub fn note_position(&mut self, partition: &Partition, epoch: u64, offset: u64) {
        let position = Position { topic_id: partition.topic().id(), epoch, offset };
        self.positions.insert(key(partition), position);
    }

    /// Where the log was truncated, if that has taken records through which the client reached `offset`.
    /// A topic that was made again counts as truncated at 0.
    pub fn truncated_below(&mut self, partition: &Partition, offset: u64) -> Option<u64> {
        let Some(known) = self.positions.get(&key(partition)).filter(|it| it.offset == offset)
        else {
            self.note_position(partition, partition.epoch(), offset);
            return None;
        };
        let is_replaced = known.topic_id.is_some() && known.topic_id != partition.topic().id();
        let reused = if is_replaced { Some(0) } else { partition.reused_since(known.epoch) };
        reused.filter(|&it| it < offset)
    }

    pub fn forget(&mut self, partition: &Partition) {
        self.positions.remove(&key(partition));
        self.sources.remove(&key(partition));
    }

    pub fn take(
        &mut self,
        partition: &Partition,
        offset: u64,
        isolation: Isolation,
    ) -> Option<Source> {
        let (source, _) = self.sources.remove(&key(partition))?;
        (source.offset == offset && source.isolation == isolation).then_some(source)
    }

    pub fn put(&mut self, partition: &Partition, source: Source) {
        if let Ok(place) = Arc::clone(&self.places).try_acquire_owned() {
            self.sources.insert(key(partition), (source, place));
        }
    }
}
