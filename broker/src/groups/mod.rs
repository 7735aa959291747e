//! The groups that clients are in. They are in memory only: after a restart, clients join again.

mod emptied;
mod group;
mod member;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use emptied::{Emptied, EmptyGroup};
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
    /// Locked after `groups`.
    emptied: Mutex<Emptied>,
    memory: Arc<Semaphore>,
    joined: Notify,
}

impl Default for Coordinator {
    fn default() -> Self {
        Self {
            groups: Mutex::default(),
            emptied: Mutex::default(),
            memory: Semaphore::new(MEMORY).into(),
            joined: Notify::new(),
        }
    }
}

impl Coordinator {
    fn groups(&self) -> MutexGuard<'_, BTreeMap<StrBytes, Group>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lately_emptied(&self) -> MutexGuard<'_, Emptied> {
        let mut emptied = self.emptied.lock().unwrap_or_else(PoisonError::into_inner);
        emptied.expire(Instant::now());
        emptied
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, ResponseError> {
        let bytes = bytes.try_into().unwrap_or(u32::MAX);
        Arc::clone(&self.memory)
            .try_acquire_many_owned(bytes)
            .map_err(|_| ResponseError::CoordinatorNotAvailable)
    }

    fn with<T>(&self, name: &str, act: impl FnOnce(&mut Group, Instant) -> T) -> T {
        let (mut groups, name) = (self.groups(), detach(name));
        let group = groups.entry(name.clone()).or_insert_with(|| {
            Group::after(self.lately_emptied().get(&name).map_or(0, |group| group.generation))
        });
        let (had_members, now) = (group.len() > 0, Instant::now());
        let outcome = act(group, now);
        if group.len() == 0 {
            if had_members {
                self.lately_emptied().add(name.clone(), group.when_empty(), now);
            }
            groups.remove(&name);
        }
        outcome
    }

    pub fn join(&self, group: &str, applicant: Applicant) -> Result<Answer<Joined>, ResponseError> {
        let size = applicant.profile.size() + group.len();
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
        (generation, protocol): (i32, [Option<&StrBytes>; 2]),
        assignments: BTreeMap<&StrBytes, &[u8]>,
    ) -> Result<Answer<Synced>, ResponseError> {
        let size = assignments.values().map(|it| it.len()).sum();
        let memory = self.reserve(size)?;
        self.with(group, |group, now| match size > group.len().max(1) * LARGEST_MEMBER {
            true => Err(ResponseError::InvalidRequest),
            false => {
                group.check_protocol(caller, generation, protocol, now)?;
                group.sync(caller, generation, (assignments, memory), now)
            }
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

    pub fn has_members(&self, group: &StrBytes) -> bool {
        self.groups().contains_key(group)
    }

    /// The topics that the group's members read, or `None` if they are not consumers.
    pub fn subscriptions(&self, group: &StrBytes) -> Option<BTreeSet<Bytes>> {
        self.groups().get(group).map_or(Some(BTreeSet::new()), Group::subscriptions)
    }

    /// The groups whose members have lately left, each with the kind of those members.
    pub fn emptied(&self) -> Vec<(StrBytes, StrBytes)> {
        self.lately_emptied().list()
    }

    pub fn kind_when_emptied(&self, group: &str) -> Option<StrBytes> {
        self.lately_emptied().get(group).map(|group| group.kind)
    }

    /// Keeps a group known for a while, though its last commit may have just been deleted.
    pub fn note_empty(&self, group: &str) {
        let mut emptied = self.lately_emptied();
        let known =
            emptied.get(group).unwrap_or(EmptyGroup { kind: "consumer".into(), generation: 0 });
        emptied.add(detach(group), known, Instant::now());
    }

    pub fn forget_empty(&self, group: &str) {
        self.lately_emptied().remove(group);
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
            self.groups().retain(|name, group| {
                group.tick(now);
                if group.len() == 0 {
                    self.lately_emptied().add(name.clone(), group.when_empty(), now);
                }
                group.len() > 0
            });
        }
    }
}
