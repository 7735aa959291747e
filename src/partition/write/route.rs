//! Whether a partition's appends go through the shard's journal, or through a pipeline of its own.
//!
//! The journal writes everything twice, so it is for small, synced commits. Changing over costs a few
//! syncs, so a partition that has needed a pipeline keeps it until its commits have been small for a while.

use crate::journal::Limits;

const SMALL_COMMITS_TO_RETURN: u32 = 8;

#[derive(Default)]
pub(super) struct Route {
    small_commits_to_go: u32,
    /// Whether the partition has had an atomic append since it was last idle. If so, it keeps to the
    /// journal that takes those, even if that is another shard's.
    pub expects_atomic: bool,
}

impl Route {
    pub fn prefers_journal(&self) -> bool {
        self.small_commits_to_go == 0
    }

    pub fn prefer_atomic_journal(&mut self) {
        *self = Self { small_commits_to_go: 0, expects_atomic: true };
    }

    pub fn prefer_pipeline(&mut self) {
        self.small_commits_to_go = SMALL_COMMITS_TO_RETURN;
    }

    /// A pipeline has synced `bytes`, for an append or else for a flush or a timer.
    pub fn note_sync(&mut self, bytes: u64, is_for_append: bool, limits: &Limits) {
        match is_for_append && bytes <= limits.largest_entry as u64 / 4 {
            true => self.small_commits_to_go = self.small_commits_to_go.saturating_sub(1),
            false => self.prefer_pipeline(),
        }
    }
}
