//! Which consumers each group has, and which partitions each of them has.
//!
//! A rebalance is one step under a lock, and waits for no member. A member finds out at its next
//! poll, and until then its leases say that it may no longer commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::assignor::{Assignor, Share};
use super::catalog::{Catalog, OpenTopic};
use crate::error::{Error, Result};
use crate::partition::{Bookmark, Log};
use crate::sync::{Watermark, unpoisoned};

/// One member's unbroken hold on one partition.
pub(super) struct Lease {
    pub group: Option<Arc<str>>,
    pub topic: Arc<OpenTopic>,
    pub partition: u32,
    pub log: Arc<Log>,
    /// What was last committed under it, or found committed.
    pub committed: Mutex<Option<Bookmark>>,
    is_revoked: AtomicBool,
}

impl Lease {
    pub fn check(&self) -> Result<()> {
        // A topic is deleted some time before the rebalance that follows.
        match self.is_revoked.load(Ordering::Acquire) || self.log.is_deleted() {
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

/// A consumer with no group is alone in one of its own.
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

#[derive(Default)]
pub(super) struct Groups {
    groups: Mutex<BTreeMap<GroupId, Group>>,
    members_joined: AtomicU64,
    rebalances: AtomicU64,
}

/// A consumer's place in its group, until it is dropped.
pub(super) struct Membership {
    pub catalog: Arc<Catalog>,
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
        self.assignor.assign(&mut shares, members.len());

        let group = if let GroupId::Named(name) = id { Some(name) } else { None };
        for ((layout, topic), share) in topics.iter().zip(shares) {
            for ((partition, log), owner) in
                layout.partitions.iter().zip(share.owners.into_iter().flatten())
            {
                let lease = match held.remove(&Arc::as_ptr(log)) {
                    Some((old_owner, lease)) if old_owner == owner => lease,
                    lost => {
                        lost.iter().for_each(|(_, lease)| lease.revoke());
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

impl Groups {
    /// Makes a change, and rebalances the group `only`, or every one.
    fn change<T>(
        &self,
        catalog: &Catalog,
        only: Option<&GroupId>,
        change: impl FnOnce(&mut BTreeMap<GroupId, Group>) -> Result<T>,
    ) -> Result<T> {
        let mut groups = unpoisoned(self.groups.lock());
        let outcome = change(&mut groups)?;
        groups.retain(|_, group| !group.members.is_empty());
        let (number, mut to_tell) =
            (self.rebalances.fetch_add(1, Ordering::Relaxed) + 1, Vec::new());
        for (id, group) in groups.iter_mut().filter(|(id, _)| only.is_none_or(|only| only == *id)) {
            group.rebalance(id, catalog);
            to_tell.extend(group.members.values().map(|member| Arc::clone(&member.rebalances)));
        }
        // Wakers run foreign code.
        drop(groups);
        to_tell.iter().for_each(|rebalances| rebalances.advance(number));
        Ok(outcome)
    }

    /// For when a topic has come, gone or grown.
    pub fn rebalance_all(&self, catalog: &Catalog) {
        let _cannot_fail = self.change(catalog, None, |_| Ok(()));
    }

    pub fn member_count(&self, name: &str) -> usize {
        let groups = unpoisoned(self.groups.lock());
        groups.get(&GroupId::Named(name.into())).map_or(0, |group| group.members.len())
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
        catalog: &Arc<Catalog>,
        name: Option<&str>,
        assignor: Assignor,
        topics: &[impl AsRef<str>],
    ) -> Result<Self> {
        let (topics, rebalances) = (known_topics(catalog, topics)?, Arc::new(Watermark::new(0)));
        let id = catalog.groups.members_joined.fetch_add(1, Ordering::Relaxed);
        let group = name.map_or(GroupId::Solitary(id), |name| GroupId::Named(name.into()));
        let member = Member { topics, leases: Vec::new(), rebalances: Arc::clone(&rebalances) };
        catalog.groups.change(catalog, Some(&group), |groups| {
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
        Ok(Self { catalog: Arc::clone(catalog), group, id, rebalances })
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<u64, Member>)) -> Result<()> {
        self.catalog.groups.change(&self.catalog, Some(&self.group), |groups| {
            if let Some(group) = groups.get_mut(&self.group) {
                change(&mut group.members);
            }
            Ok(())
        })
    }

    pub fn subscribe(&self, topics: &[impl AsRef<str>]) -> Result<()> {
        let topics = known_topics(&self.catalog, topics)?;
        self.change(|members| {
            members.entry(self.id).and_modify(|member| member.topics = topics);
        })
    }

    pub fn leases(&self) -> Vec<Arc<Lease>> {
        let groups = unpoisoned(self.catalog.groups.groups.lock());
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
