//! Which consumers each group has, and which partitions each of them has.
//!
//! A rebalance is one step under a lock, and waits for no member. A member finds out at its next
//! poll, and until then its leases say that it may no longer commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::assignors::{Share, assign};
use crate::config::Assignor;
use crate::error::{Error, Result};
use crate::format::commit::CommitKey;
use crate::partition::log::Log;
use crate::partition::open::OpenPartition;
use crate::partition::read::Bookmark;
use crate::sync::{Watermark, unpoisoned};
use crate::topics::{Catalog, OpenTopic, Topics};

/// One member's unbroken hold on one partition.
pub(crate) struct Lease {
    pub group: Option<Arc<str>>,
    pub topic: Arc<OpenTopic>,
    pub partition: u32,
    pub log: Arc<Log>,
    /// What was last committed under the lease, or found committed.
    pub committed: Mutex<Option<Bookmark>>,
    is_revoked: AtomicBool,
}

pub(crate) fn no_group() -> Error {
    Error::invalid_setting("group.id", "", "a group to commit for")
}

impl Lease {
    /// What the lease's commits are stored under.
    pub fn key(&self) -> Result<CommitKey> {
        let group = self.group.as_deref().ok_or_else(no_group)?.to_owned();
        Ok(CommitKey { group, topic: self.topic.name.clone(), partition: self.partition })
    }

    pub fn check(&self) -> Result<()> {
        // A topic is deleted some time before the rebalance that follows.
        match self.is_revoked.load(Ordering::Acquire) || self.log.health().is_deleted() {
            true => Err(Error::NotAssigned {
                topic: self.topic.name.clone(),
                partition: self.partition,
            }),
            false => Ok(()),
        }
    }

    fn revoke(&self) {
        self.is_revoked.store(true, Ordering::Release);
    }
}

/// A consumer with no group is alone in a group of its own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum GroupId {
    Named(Arc<str>),
    Solitary(u64),
}

struct Group {
    assignor: Assignor,
    members: BTreeMap<u64, Member>,
}

struct Member {
    topics: BTreeSet<String>,
    /// By topic and partition.
    leases: Vec<Arc<Lease>>,
    rebalances: Arc<Watermark>,
}

/// The members of every group.
pub(crate) struct Members {
    topics: Arc<Topics>,
    groups: Mutex<BTreeMap<GroupId, Group>>,
    members_joined: AtomicU64,
    rebalances: AtomicU64,
}

/// A consumer's place in its group, until it is dropped.
pub(crate) struct Membership {
    members: Arc<Members>,
    group: GroupId,
    id: u64,
    /// Rises with each rebalance.
    pub rebalances: Arc<Watermark>,
}

impl Group {
    fn rebalance(&mut self, id: &GroupId, catalog: &Catalog) {
        let mut members: Vec<_> = self.members.values_mut().collect();
        let mut held = BTreeMap::new();
        for (number, member) in members.iter_mut().enumerate() {
            let leases = member.leases.drain(..);
            held.extend(leases.map(|lease| (Arc::as_ptr(&lease.log), (number, lease))));
        }
        let names: BTreeSet<_> = members.iter().flat_map(|member| &member.topics).collect();
        let topics = names.into_iter().filter_map(|name| catalog.get(name));
        let topics: Vec<_> = topics.map(|topic| (topic.layout.load_full(), topic)).collect();
        let mut shares = Vec::new();
        for (layout, _) in &topics {
            let subscribers =
                (0..members.len()).filter(|&it| members[it].topics.contains(&layout.name));
            let owners =
                layout.logs().map(|log| held.get(&Arc::as_ptr(log)).map(|(owner, _)| *owner));
            shares.push(Share { subscribers: subscribers.collect(), owners: owners.collect() });
        }
        assign(self.assignor, &mut shares, members.len());

        let group = if let GroupId::Named(name) = id { Some(name) } else { None };
        for ((layout, topic), share) in topics.iter().zip(shares) {
            for (OpenPartition { number: partition, log, .. }, owner) in
                layout.partitions.iter().zip(share.owners.into_iter().flatten())
            {
                let lease = match held.remove(&Arc::as_ptr(log)) {
                    Some((old_owner, lease)) if old_owner == owner => lease,
                    lost => {
                        if let Some((_, lease)) = lost {
                            lease.revoke();
                        }
                        Arc::new(Lease {
                            group: group.cloned(),
                            topic: Arc::clone(topic),
                            partition: *partition,
                            log: Arc::clone(log),
                            committed: Mutex::new(None),
                            is_revoked: AtomicBool::new(false),
                        })
                    }
                };
                members[owner].leases.push(lease);
            }
        }
        held.values().for_each(|(_, lease)| lease.revoke());
    }
}

impl Members {
    pub(super) fn new(topics: &Arc<Topics>) -> Arc<Self> {
        Arc::new(Self {
            topics: Arc::clone(topics),
            groups: Mutex::default(),
            members_joined: AtomicU64::new(0),
            rebalances: AtomicU64::new(0),
        })
    }

    /// Makes a change, and rebalances the group `only`, or every group.
    fn change<T>(
        &self,
        only: Option<&GroupId>,
        change: impl FnOnce(&mut BTreeMap<GroupId, Group>) -> Result<T>,
    ) -> Result<T> {
        let mut groups = unpoisoned(self.groups.lock());
        let outcome = change(&mut groups)?;
        groups.retain(|_, group| !group.members.is_empty());
        let (number, mut to_tell) =
            (self.rebalances.fetch_add(1, Ordering::Relaxed) + 1, Vec::new());
        for (id, group) in groups.iter_mut().filter(|(id, _)| only.is_none_or(|only| only == *id)) {
            group.rebalance(id, &self.topics.catalog);
            to_tell.extend(group.members.values().map(|member| Arc::clone(&member.rebalances)));
        }
        // Wakers run foreign code, so they are called outside the lock.
        drop(groups);
        to_tell.iter().for_each(|rebalances| rebalances.advance(number));
        Ok(outcome)
    }

    /// For when a topic has come, gone or grown.
    pub(super) fn rebalance_all(&self) {
        let _cannot_fail = self.change(None, |_| Ok(()));
    }

    pub fn member_count(&self, name: &str) -> usize {
        let groups = unpoisoned(self.groups.lock());
        groups.get(&GroupId::Named(name.into())).map_or(0, |group| group.members.len())
    }

    /// The leases of all the group's members.
    pub fn leases_of(&self, name: &str) -> Vec<Arc<Lease>> {
        let groups = unpoisoned(self.groups.lock());
        let members =
            groups.get(&GroupId::Named(name.into())).into_iter().flat_map(|it| it.members.values());
        members.flat_map(|member| member.leases.clone()).collect()
    }

    pub fn check_unused(&self, name: &str) -> Result<()> {
        if self.member_count(name) > 0 {
            Err(Error::GroupInUse { name: name.into() })
        } else {
            Ok(())
        }
    }

    pub fn names(&self) -> BTreeSet<String> {
        let name = |id: &GroupId| {
            if let GroupId::Named(name) = id { Some(name.to_string()) } else { None }
        };
        unpoisoned(self.groups.lock()).keys().filter_map(name).collect()
    }
}

fn known_topics(catalog: &Catalog, topics: &[impl AsRef<str>]) -> Result<BTreeSet<String>> {
    topics
        .iter()
        .map(AsRef::as_ref)
        .map(|name| catalog.find(name).map(|_| name.to_owned()))
        .collect()
}

impl Membership {
    pub fn join(
        members: &Arc<Members>,
        name: Option<&str>,
        assignor: Assignor,
        topics: &[impl AsRef<str>],
    ) -> Result<Self> {
        let (topics, rebalances) =
            (known_topics(&members.topics.catalog, topics)?, Arc::new(Watermark::new(0)));
        let id = members.members_joined.fetch_add(1, Ordering::Relaxed);
        let group = name.map_or(GroupId::Solitary(id), |name| GroupId::Named(name.into()));
        let member = Member { topics, leases: Vec::new(), rebalances: Arc::clone(&rebalances) };
        members.change(Some(&group), |groups| {
            let group =
                groups.entry(group.clone()).or_insert(Group { assignor, members: BTreeMap::new() });
            if group.assignor != assignor {
                let expected = format!("{:?}, like the group's other members", group.assignor);
                return Err(Error::invalid_setting(
                    "partition.assignment.strategy",
                    format!("{assignor:?}"),
                    expected,
                ));
            }
            group.members.insert(id, member);
            Ok(())
        })?;
        Ok(Self { members: Arc::clone(members), group, id, rebalances })
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<u64, Member>)) -> Result<()> {
        self.members.change(Some(&self.group), |groups| {
            if let Some(group) = groups.get_mut(&self.group) {
                change(&mut group.members);
            }
            Ok(())
        })
    }

    pub fn subscribe(&self, topics: &[impl AsRef<str>]) -> Result<()> {
        let topics = known_topics(&self.members.topics.catalog, topics)?;
        self.change(|members| {
            members.entry(self.id).and_modify(|member| member.topics = topics);
        })
    }

    pub fn leases(&self) -> Vec<Arc<Lease>> {
        let groups = unpoisoned(self.members.groups.lock());
        let member = groups.get(&self.group).and_then(|group| group.members.get(&self.id));
        member.map_or(Vec::new(), |member| member.leases.clone())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let _cannot_fail = self.change(|members| {
            members
                .remove(&self.id)
                .iter()
                .flat_map(|member| &member.leases)
                .for_each(|lease| lease.revoke())
        });
    }
}
