//! Decides when each member syncs its segment, and so releases the journal's files.
//!
//! Members take turns, oldest entry first. A checkpoint's syncs delay commits, so checkpoints are
//! spread out, and hurried only as the journal fills.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::shared::{Journal, Limits, Member};

/// With the time that a checkpoint takes, a lone partition's mark trails its commits by under a second.
const DELAY: Duration = Duration::from_millis(500);
/// The least time between two checkpoints while the journal has room.
const SPACING: Duration = Duration::from_millis(125);
/// How many checkpoints run at once: with room, with the journal filling, and with no file free.
const AT_ONCE: [usize; 3] = [1, 4, 8];

#[derive(Default)]
pub(super) struct Checkpoints {
    waiting: VecDeque<Waiting>,
    running: usize,
    not_before: Duration,
    /// The bytes of all frames so far.
    pub written: u64,
    /// How many of the waiting members have entries in a file that is lost.
    hurried: usize,
    /// Whether the next file waits for a checkpoint.
    pub is_short_of_files: bool,
}

struct Waiting {
    member: Weak<dyn Member>,
    since: Duration,
    written_before: u64,
}

/// Held by a member while its checkpoint is due or running.
pub(crate) struct CheckpointTurn(Arc<Journal>);

impl Drop for CheckpointTurn {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.checkpoints.running -= 1;
        state.wake_file_keeper();
    }
}

impl Checkpoints {
    /// Says whether no other member was waiting.
    pub fn schedule(&mut self, member: &Arc<dyn Member>, now: Duration) -> bool {
        let member = Arc::downgrade(member);
        self.waiting.push_back(Waiting { member, since: now, written_before: self.written });
        self.waiting.len() == 1
    }

    /// Says whether that has made a checkpoint urgent.
    pub fn note_written(&mut self, len: u64, limits: &Limits) -> bool {
        let was_filling = self.is_filling(limits);
        self.written += len;
        !was_filling && self.is_filling(limits)
    }

    /// The oldest file is needed again half way through the newest, which leaves the last of its
    /// entries a quarter of a file's time.
    fn is_filling(&self, limits: &Limits) -> bool {
        let allowed = (4 * Limits::FILES as u64 - 7) * limits.largest_file / 4;
        self.waiting.front().is_some_and(|oldest| self.written - oldest.written_before >= allowed)
    }

    /// When the next checkpoint starts, unless one has to end first.
    pub fn deadline(&self, limits: &Limits) -> Option<Duration> {
        let is_pressing = self.is_short_of_files || self.hurried > 0;
        let urgency = if is_pressing { 2 } else { usize::from(self.is_filling(limits)) };
        let oldest = self.waiting.front().filter(|_| self.running < AT_ONCE[urgency])?;
        Some(if urgency > 0 { Duration::ZERO } else { self.not_before.max(oldest.since + DELAY) })
    }

    pub fn hurry_all(&mut self) {
        self.hurried = self.waiting.len();
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    /// Starts the checkpoints that are due, and says when to call again.
    pub fn start_due(journal: &Arc<Journal>, now: Duration) -> Option<Duration> {
        loop {
            let member = {
                let this = &mut journal.state().checkpoints;
                let deadline = this.deadline(&journal.limits)?;
                if deadline > now {
                    return Some(deadline);
                }
                this.running += 1;
                this.hurried = this.hurried.saturating_sub(1);
                this.waiting.pop_front()?.member
            };
            let turn = CheckpointTurn(Arc::clone(journal));
            if member.upgrade().is_some_and(|member| member.request_checkpoint(turn)) {
                journal.state().checkpoints.not_before = now + SPACING;
            }
        }
    }
}
