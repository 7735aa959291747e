//! A client's place in one partition. It is kept between fetches, which keeps the read-ahead too.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uringlog::{Isolation, Partition, Reader, Result, Seek};

pub struct Source {
    reader: Reader,
    /// Read, and not yet served.
    held: Option<Bytes>,
    /// What the client will ask for next.
    offset: u64,
    isolation: Isolation,
}

impl Source {
    pub async fn open(partition: &Partition, offset: u64, isolation: Isolation) -> Result<Self> {
        let reader = partition.reader(Seek::Offset(offset)).await?.isolation(isolation);
        Ok(Self { reader, held: None, offset, isolation })
    }

    /// Gives batches to `take` until it turns one down, and says whether it did.
    pub async fn pour(&mut self, mut take: impl FnMut(&Bytes) -> bool) -> Result<bool> {
        loop {
            if self.held.is_none() {
                self.held = self.reader.next_encoded().await?;
            }
            if self.held.take_if(|batch| take(batch)).is_none() {
                return Ok(self.held.is_some());
            }
            self.offset = self.reader.position();
        }
    }

    pub async fn readable(&self) {
        self.reader.readable().await
    }
}

/// One connection's sources, by topic and partition, as far as the endpoint has places for them.
pub struct Parked {
    places: Arc<Semaphore>,
    sources: HashMap<(String, u32), (Source, OwnedSemaphorePermit)>,
}

fn key(partition: &Partition) -> (String, u32) {
    (partition.topic().name().into(), partition.index())
}

impl Parked {
    pub fn new(places: &Arc<Semaphore>) -> Self {
        Self { places: Arc::clone(places), sources: HashMap::new() }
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
