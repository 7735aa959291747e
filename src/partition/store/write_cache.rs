//! The last bytes of a segment that is being written directly, or through the journal.
//!
//! Through the journal, the cache holds exactly what the segment has not been given yet.
//!
//! With direct writes it always holds the part-filled last block. The next write starts with those bytes, and
//! readers take them from here, so that the page cache only ever sees blocks that will not change.
//! The cache holds more as the budget allows, since direct writes leave nothing in the page cache.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::io::BLOCK_LEN;
use crate::partition::resources::Resources;
use crate::sync::{Permit, Semaphore};
use crate::units::FilePosition;

/// Enough to read back what was just appended.
const USUAL_LEN: usize = 64 * 1024;
/// Enough for a reader at the end to keep up with bulk writes.
const FOLLOWED_LEN: usize = 4 * 1024 * 1024;

const GROWTH_UNIT: usize = 512;

pub(crate) struct WriteCache {
    /// With direct writes, on a block boundary.
    start: FilePosition,
    bytes: VecDeque<u8>,
    /// With direct writes, it need not cover the last block.
    memory: Option<Permit>,
    /// Counts the cache among the followed ones.
    followed: Option<Permit>,
}

impl WriteCache {
    /// `last_block` is the file's bytes from `start` to its end.
    pub fn new(start: FilePosition, last_block: Vec<u8>) -> Self {
        Self { start, bytes: last_block.into(), memory: None, followed: None }
    }

    pub fn start(&self) -> FilePosition {
        self.start
    }

    fn end(&self) -> FilePosition {
        self.start + self.bytes.len() as u64
    }

    fn capacity(&self) -> usize {
        self.memory.as_ref().map_or(BLOCK_LEN, Permit::units)
    }

    /// Grows or shrinks as the budget allows. The caches that have a reader at the end, as `is_followed`
    /// says, share half of the budget.
    pub fn fit(&mut self, is_followed: bool, resources: &Resources) {
        let (budget, followed) = (&resources.write_cache_budget, &resources.followed_caches);
        if is_followed != self.followed.is_some() {
            self.followed = followed.try_acquire(1).filter(|_| is_followed);
        }
        let share = || budget.capacity() / 2 / followed.in_use().next_power_of_two();
        let wanted =
            if is_followed { share().clamp(2 * BLOCK_LEN, FOLLOWED_LEN) } else { USUAL_LEN };
        match &mut self.memory {
            Some(memory) if memory.units() == wanted => return,
            Some(memory) if memory.units() > wanted => memory.shrink_to(wanted),
            _ => match budget.try_acquire(wanted) {
                Some(memory) => self.memory = Some(memory),
                None => return,
            },
        }
        self.push(self.end(), &[]);
        self.bytes.shrink_to(wanted);
        self.bytes.reserve_exact(wanted - self.bytes.len());
    }

    /// Adds what was written at `position`, which may repeat the last block.
    pub fn push(&mut self, position: FilePosition, written: &[u8]) {
        let end = position + written.len() as u64;
        let oldest = end.saturating_sub(self.capacity() as u64).round_up(BLOCK_LEN);
        let start = self.start.max(oldest);
        let new_from = self.end().max(start);
        self.bytes.drain(..self.bytes.len().min((start - self.start) as usize));
        self.bytes.extend(&written[(new_from - position) as usize..]);
        self.start = start;
        debug_assert!(start <= end.round_down(BLOCK_LEN), "the last block is held");
    }

    /// Takes room for `len` more bytes from the budget, if it has that.
    pub fn try_reserve(&mut self, len: usize, budget: &Arc<Semaphore>) -> bool {
        let (needed, held) =
            (self.bytes.len() + len, self.memory.as_ref().map_or(0, Permit::units));
        if needed > held {
            let wanted = (needed + needed / 4).next_multiple_of(GROWTH_UNIT);
            let Some(mut memory) = budget.try_acquire(wanted - held) else { return false };
            self.memory.take().into_iter().for_each(|held| memory.merge(held));
            self.memory = Some(memory);
            self.bytes.reserve_exact(wanted - self.bytes.len());
        }
        true
    }

    /// Adds bytes that the segment does not have.
    pub fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// Frees what the segment has been given.
    pub fn discard_before(&mut self, position: FilePosition) {
        self.bytes.drain(..(position - self.start) as usize);
        self.bytes.shrink_to_fit();
        self.start = position;
        if let Some(memory) = &mut self.memory {
            memory.shrink_to(self.bytes.len());
        }
    }

    /// Copies the end of `range`, as far back as the cache reaches.
    pub fn copy(&self, range: Range<FilePosition>, out: &mut impl FnMut(&[u8])) {
        let index =
            |position: FilePosition| (position.clamp(self.start, self.end()) - self.start) as usize;
        let (from, to) = (index(range.start), index(range.end));
        let (front, back) = self.bytes.as_slices();
        out(&front[from.min(front.len())..to.min(front.len())]);
        out(&back[from.saturating_sub(front.len())..to.saturating_sub(front.len())]);
    }
}
