//! Pools of reusable buffers, each within a budget of bytes.
//!
//! Sizes are powers of two. The buffers in use and those kept for reuse never total more than the
//! budget.

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use memmap2::{Advice, MmapMut};

use crate::sync::{Acquire, Permit, Semaphore, unpoisoned};

/// Direct writes start, end and lie in memory on multiples of this.
pub(crate) const BLOCK_LEN: usize = 4096;

/// One huge page, on most machines.
pub(crate) const HUGE_LEN: usize = 2 << 20;
/// An aligned buffer larger than this takes a whole huge page. The kernel pins that at once and hands
/// the device one piece instead of hundreds, which can double the rate of a virtual disk.
const LARGEST_PLAIN_LEN: usize = 256 << 10;
/// A pool uses huge pages only if its budget holds this many, or they would crowd out small writes.
const FEWEST_HUGE_BUFFERS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Memory {
    Heap,
    /// Fit for direct I/O.
    Aligned,
}

enum Storage {
    Heap(Vec<u8>),
    Aligned(MmapMut, Range<usize>),
}

impl Storage {
    fn new(memory: Memory, len: usize) -> io::Result<Self> {
        if memory == Memory::Heap {
            return Ok(Self::Heap(vec![0; len]));
        }
        // The slack around the aligned part is never touched, so it costs only address space.
        let alignment = if len >= HUGE_LEN { HUGE_LEN } else { BLOCK_LEN };
        let pages = MmapMut::map_anon(len + alignment - BLOCK_LEN)?;
        let start = pages.as_ptr().addr().wrapping_neg() % alignment;
        // A fork during direct I/O on private pages can corrupt the data.
        pages.advise(Advice::DontFork)?;
        if len >= HUGE_LEN {
            // Plain pages will do if the kernel has no huge ones.
            let _ = pages.advise_range(Advice::HugePage, start, len);
        }
        Ok(Self::Aligned(pages, start..start + len))
    }
}

/// Bytes that return to their pool, if they have one, when dropped. Old contents are not cleared.
pub(crate) struct Buffer {
    storage: Storage,
    home: Option<(Arc<BufferPool>, Permit)>,
}

impl Buffer {
    /// At least `len` zeros that are fit for direct I/O, and belong to no pool.
    pub fn aligned(len: usize) -> io::Result<Self> {
        let len = if len > LARGEST_PLAIN_LEN { len.next_multiple_of(HUGE_LEN) } else { len };
        Ok(Self { storage: Storage::new(Memory::Aligned, len)?, home: None })
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { storage: Storage::Heap(bytes), home: None }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Aligned(pages, range) => &pages[range.clone()],
        }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Aligned(pages, range) => &mut pages[range.clone()],
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // The permit goes last, so that whoever it wakes finds this storage free.
        if let Some((pool, permit)) = self.home.take() {
            let storage = std::mem::replace(&mut self.storage, Storage::Heap(Vec::new()));
            unpoisoned(pool.shelves.lock()).free[permit.units().ilog2() as usize].push(storage);
        }
    }
}

pub(crate) struct BufferPool {
    memory: Memory,
    budget: Arc<Semaphore>,
    shelves: Mutex<Shelves>,
}

struct Shelves {
    /// By the logarithm of their size. The last one freed is the likeliest to be in cache.
    free: Vec<Vec<Storage>>,
    /// The size of every buffer that exists, free or not.
    allocated: usize,
}

impl Shelves {
    fn shrink_to(&mut self, limit: usize) {
        for (class, shelf) in self.free.iter_mut().enumerate().rev() {
            while self.allocated > limit && shelf.pop().is_some() {
                self.allocated -= 1 << class;
            }
        }
    }
}

impl BufferPool {
    pub fn new(memory: Memory, budget: usize) -> Arc<Self> {
        let free = (0..=budget.ilog2()).map(|_| Vec::new()).collect();
        let shelves = Mutex::new(Shelves { free, allocated: 0 });
        Arc::new(Self { memory, budget: Semaphore::new(budget), shelves })
    }

    fn class_len(&self, len: usize) -> usize {
        let is_huge = self.memory == Memory::Aligned
            && len > LARGEST_PLAIN_LEN
            && self.budget.capacity() >= FEWEST_HUGE_BUFFERS * HUGE_LEN;
        len.max(if is_huge { HUGE_LEN } else { BLOCK_LEN }).next_power_of_two()
    }

    /// A buffer of at least `len` bytes, unless that would mean waiting.
    pub fn try_take(self: &Arc<Self>, len: usize) -> Option<io::Result<Buffer>> {
        self.budget.try_acquire(self.class_len(len)).map(|permit| self.buffer_for(permit))
    }

    /// Waits its turn for a buffer of at least `len` bytes, which is at most half the budget.
    pub fn take(self: &Arc<Self>, len: usize) -> Take {
        Take { pool: Arc::clone(self), permit: self.budget.acquire(self.class_len(len)) }
    }

    fn buffer_for(self: &Arc<Self>, permit: Permit) -> io::Result<Buffer> {
        let len = permit.units();
        let mut shelves = unpoisoned(self.shelves.lock());
        let storage = match shelves.free[len.ilog2() as usize].pop() {
            Some(storage) => storage,
            None => {
                shelves.shrink_to(self.budget.capacity() - len);
                let storage = Storage::new(self.memory, len)?;
                shelves.allocated += len;
                storage
            }
        };
        Ok(Buffer { storage, home: Some((Arc::clone(self), permit)) })
    }

    /// Frees every buffer that is not in use.
    pub fn trim(&self) {
        unpoisoned(self.shelves.lock()).shrink_to(0);
    }

    pub fn allocated(&self) -> usize {
        unpoisoned(self.shelves.lock()).allocated
    }
}

pub(crate) struct Take {
    pool: Arc<BufferPool>,
    permit: Acquire,
}

impl Future for Take {
    type Output = io::Result<Buffer>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.permit).poll(cx).map(|permit| self.pool.buffer_for(permit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_aligned_buffer_is_one_huge_page_if_the_budget_has_room_for_several() {
        let take =
            |budget, len| BufferPool::new(Memory::Aligned, budget).try_take(len).unwrap().unwrap();
        let huge = take(4 * HUGE_LEN, LARGEST_PLAIN_LEN + 1);
        assert_eq!((huge.len(), huge.as_ptr().addr() % HUGE_LEN), (HUGE_LEN, 0));
        assert_eq!(take(4 * HUGE_LEN, LARGEST_PLAIN_LEN).len(), LARGEST_PLAIN_LEN);
        assert_eq!(take(3 * HUGE_LEN, LARGEST_PLAIN_LEN + 1).len(), 2 * LARGEST_PLAIN_LEN);
    }
}
