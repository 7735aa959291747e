//! The groups that clients are in. They are in memory only: after a restart, clients join again.

mod group;
mod member;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use group::Group;
pub use group::Summary;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
pub use member::{Answer, Applicant, Caller, Profile};
use member::{Joined, Synced};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::wire::detach;

/// For all members' subscriptions and assignments. It holds some 5,000 ordinary members.
const MEMORY: usize = 64 << 20;
/// Newcomers leave this much for those who are in to rebalance with.
const KEPT_FOR_MEMBERS: usize = MEMORY / 4;
const LARGEST_MEMBER: usize = 1 << 20;
/// Sessions last seconds, so they need be timed no finer.
const TICK: Duration = Duration::from_millis(200);

pub struct Coordinator {
    /// None is empty.
    groups: Mutex<BTreeMap<StrBytes, Group>>,
    memory: Arc<Semaphore>,
    joined: Notify,
}

impl Default for Coordinator {
    fn default() -> Self {
        Self {
            groups: Mutex::default(),
            memory: Semaphore::new(MEMORY).into(),
            joined: Notify::new(),
        }
    }
}

impl Coordinator {
    fn groups(&self) -> MutexGuard<'_, BTreeMap<StrBytes, Group>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, ResponseError> {
        let bytes = bytes.try_into().unwrap_or(u32::MAX);
        Arc::clone(&self.memory)
            .try_acquire_many_owned(bytes)
            .map_err(|_| ResponseError::CoordinatorNotAvailable)
    }

    fn with<T>(&self, name: &str, act: impl FnOnce(&mut Group, Instant) -> T) -> T {
        let (mut groups, name) = (self.groups(), detach(name));
        let group = groups.entry(name.clone()).or_default();
        let outcome = act(group, Instant::now());
        if group.len() == 0 {
            groups.remove(&name);
        }
        outcome
    }

    pub fn join(&self, group: &str, applicant: Applicant) -> Result<Answer<Joined>, ResponseError> {
        let size = applicant.profile.size();
        if size > LARGEST_MEMBER {
            return Err(ResponseError::InvalidRequest);
        }
        if applicant.member_id.is_empty()
            && self.memory.available_permits() < KEPT_FOR_MEMBERS + size
        {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let memory = self.reserve(size)?;
        let answer = self.with(group, |group, now| group.join(applicant, memory, now));
        self.joined.notify_one();
        answer
    }

    pub fn sync(
        &self,
        group: &str,
        caller: Caller<'_>,
        generation: i32,
        assignments: BTreeMap<&StrBytes, &[u8]>,
    ) -> Result<Answer<Synced>, ResponseError> {
        let size = assignments.values().map(|it| it.len()).sum();
        let memory = self.reserve(size)?;
        self.with(group, |group, now| match size > group.len().max(1) * LARGEST_MEMBER {
            true => Err(ResponseError::InvalidRequest),
            false => group.sync(caller, generation, (assignments, memory), now),
        })
    }

    pub fn heartbeat(
        &self,
        group: &str,
        caller: Caller<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.with(group, |group, now| group.heartbeat(caller, generation, now))
    }

    pub fn leave(&self, group: &str, caller: Caller<'_>) -> Result<(), ResponseError> {
        self.with(group, |group, now| group.leave(caller, now))
    }

    /// Anyone may commit for a group that has no members, by naming no generation.
    pub fn check_commit(
        &self,
        group: &str,
        caller: Caller<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.with(group, |group, now| match group.len() {
            0 if generation < 0 => Ok(()),
            _ => group.check_commit(caller, generation, now),
        })
    }

    pub fn summary(&self, group: &StrBytes) -> Option<Summary> {
        self.groups().get(group).map(Group::summary)
    }

    /// Each group's name, with its state and the kind of its members.
    pub fn states(&self) -> Vec<(StrBytes, (&'static str, StrBytes))> {
        self.groups().iter().map(|(name, group)| (name.clone(), group.state())).collect()
    }

    pub fn member_count(&self) -> usize {
        self.groups().values().map(Group::len).sum()
    }

    /// It never ends, and sleeps while there are no groups.
    pub async fn keep_time(&self) {
        loop {
            if self.groups().is_empty() {
                self.joined.notified().await;
            }
            tokio::time::sleep(TICK).await;
            let now = Instant::now();
            self.groups().retain(|_, group| {
                group.tick(now);
                group.len() > 0
            });
        }
    }
}
