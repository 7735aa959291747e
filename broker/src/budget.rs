//! Memory for requests and responses.
//!
//! Each connection has a little of its own, so small requests never wait for anyone. The rest is
//! shared, and a client that is slow with shared bytes while others want them is disconnected.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const OWN_BYTES: usize = 64 << 10;
/// The least that responses may take while they wait for room in the pool.
const SMALLEST_WAITING_ROOM: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Pool {
    free: Arc<Semaphore>,
    size: usize,
    waiting_room: Semaphore,
    /// Rises whenever someone is short of bytes, and again while they wait.
    shortages: AtomicUsize,
}

/// One connection's access to memory.
#[derive(Clone)]
pub struct Budget {
    own: Arc<Semaphore>,
    pool: Arc<Pool>,
}

/// Bytes that are in use until it is dropped.
pub struct Lease {
    budget: Budget,
    own: Option<OwnedSemaphorePermit>,
    shared: Option<OwnedSemaphorePermit>,
}

impl Pool {
    pub fn new(size: usize) -> Arc<Self> {
        let waiting_room = Semaphore::new(size.max(SMALLEST_WAITING_ROOM));
        Arc::new(Self {
            free: Semaphore::new(size).into(),
            size,
            waiting_room,
            shortages: 0.into(),
        })
    }

    pub fn used(&self) -> usize {
        self.size - self.free.available_permits()
    }
}

impl Budget {
    pub fn new(pool: &Arc<Pool>) -> Self {
        Self { own: Semaphore::new(OWN_BYTES).into(), pool: Arc::clone(pool) }
    }

    pub fn lease(&self) -> Lease {
        Lease { budget: self.clone(), own: None, shared: None }
    }
}

fn size_of(permit: &Option<OwnedSemaphorePermit>) -> usize {
    permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
}

fn merge(held: &mut Option<OwnedSemaphorePermit>, more: OwnedSemaphorePermit) {
    match held {
        Some(held) => held.merge(more),
        None => *held = Some(more),
    }
}

pub fn too_slow() -> io::Error {
    io::Error::other("it was slow with memory that others needed; see buffered.max.bytes")
}

impl Lease {
    pub fn len(&self) -> usize {
        size_of(&self.own) + size_of(&self.shared)
    }

    /// What is larger than the pool takes all of it.
    fn shortfall(&self, bytes: usize) -> u32 {
        bytes.min(self.budget.pool.size).saturating_sub(self.len()) as u32
    }

    /// Grows to `bytes` if it can do so at once.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        let (more, Budget { own, pool }) = (self.shortfall(bytes), &self.budget);
        if let Ok(permit) = Arc::clone(own).try_acquire_many_owned(more) {
            merge(&mut self.own, permit);
        } else if let Ok(permit) = Arc::clone(&pool.free).try_acquire_many_owned(more) {
            merge(&mut self.shared, permit);
        } else {
            pool.shortages.fetch_add(1, Relaxed);
            return false;
        }
        true
    }

    /// It fails rather than wait for long while holding shared bytes, since so might everyone.
    pub async fn grow_to(&mut self, bytes: usize) -> io::Result<()> {
        if self.try_grow_to(bytes) {
            return Ok(());
        }
        let pool = &self.budget.pool;
        let complain = async {
            loop {
                tokio::time::sleep(PATIENCE / 2).await;
                pool.shortages.fetch_add(1, Relaxed);
            }
        };
        let permit = tokio::select! {
            biased;
            permit = Arc::clone(&pool.free).acquire_many_owned(self.shortfall(bytes)) => permit,
            () = self.overstayed() => return Err(too_slow()),
            never = complain => never,
        };
        merge(&mut self.shared, permit.map_err(io::Error::other)?);
        Ok(())
    }

    /// For a response, which exists already. Only so many may wait, and they hold nothing meanwhile.
    pub async fn resize_for_response(&mut self, bytes: usize) -> io::Result<()> {
        self.shrink_to(bytes);
        if self.try_grow_to(bytes) {
            return Ok(());
        }
        self.shrink_to(0);
        let pool = Arc::clone(&self.budget.pool);
        let _seat = (pool.waiting_room.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX)))
            .map_err(|_| {
                io::Error::other("there is no memory for its response; see buffered.max.bytes")
            })?;
        self.grow_to(bytes).await
    }

    /// Shared bytes are given back first.
    pub fn shrink_to(&mut self, bytes: usize) {
        let mut excess = self.len().saturating_sub(bytes);
        for permit in [&mut self.shared, &mut self.own].into_iter().flatten() {
            let returned = excess.min(permit.num_permits());
            drop(permit.split(returned));
            excess -= returned;
        }
    }

    /// Resolves once it has held shared bytes through a while in which others were short.
    pub async fn overstayed(&self) {
        if size_of(&self.shared) == 0 {
            return std::future::pending().await;
        }
        let shortages = &self.budget.pool.shortages;
        loop {
            let before = shortages.load(Relaxed);
            tokio::time::sleep(PATIENCE).await;
            if shortages.load(Relaxed) != before {
                return;
            }
        }
    }

    /// Runs a transfer that goes at the client's pace.
    pub async fn unless_overstayed<T>(
        &self,
        transfer: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        tokio::select! {
            biased;
            outcome = transfer => outcome,
            () = self.overstayed() => Err(too_slow()),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_so_many_bytes_of_responses_may_wait_for_the_pool() {
        let pool = Pool::new(1 << 20);
        let [mut holder, mut first, mut second] = [(); 3].map(|()| Budget::new(&pool).lease());
        assert!(holder.try_grow_to(1 << 20));
        let mut waiting = std::pin::pin!(first.resize_for_response(SMALLEST_WAITING_ROOM));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(second.resize_for_response(OWN_BYTES + 1).await.is_err());
        second.resize_for_response(OWN_BYTES).await.unwrap();
        drop(holder);
        waiting.await.unwrap();
    }
}
