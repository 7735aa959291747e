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
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Pool {
    free: Arc<Semaphore>,
    size: usize,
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
        Arc::new(Self { free: Semaphore::new(size).into(), size, shortages: 0.into() })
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
