//! The newest offset of each key, in a bounded amount of memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::units::Offset;

/// A digest, an offset and a control byte.
const BUCKET_LEN: usize = 25;

/// Keys are known by a 128-bit digest under secret seeds, so nobody can make two keys collide.
pub(super) struct KeyMap {
    seeds: [RandomState; 2],
    newest: HashMap<[u64; 2], Offset>,
    most_keys: usize,
}

impl KeyMap {
    pub fn new(budget: usize) -> Self {
        // The table doubles, fills to seven eighths, and holds both sizes while it grows.
        let buckets = 1 << (budget / BUCKET_LEN / 3 * 2).max(8).ilog2();
        Self { seeds: Default::default(), newest: HashMap::new(), most_keys: buckets / 8 * 7 }
    }

    fn digest(&self, key: &[u8]) -> [u64; 2] {
        self.seeds.each_ref().map(|seed| seed.hash_one(key))
    }

    /// Says whether there was room.
    pub fn put(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.digest(key);
        if let Some(newest) = self.newest.get_mut(&digest) {
            *newest = offset;
        } else if self.newest.len() < self.most_keys {
            self.newest.insert(digest, offset);
        } else {
            return false;
        }
        true
    }

    pub fn supersedes(&self, key: &[u8], offset: Offset) -> bool {
        self.newest.get(&self.digest(key)).is_some_and(|&newest| newest > offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_is_within_its_budget_and_still_takes_the_keys_that_it_has() {
        let mut map = KeyMap::new(100_000);
        let taken = (0u64..).take_while(|n| map.put(&n.to_be_bytes(), Offset(*n))).count();
        assert_eq!((taken, map.newest.capacity()), (1792, 1792));
        assert!(
            map.put(&7u64.to_be_bytes(), Offset(5000))
                && map.supersedes(&7u64.to_be_bytes(), Offset(7))
        );
        assert!(!map.supersedes(&8u64.to_be_bytes(), Offset(8)));
    }
}
