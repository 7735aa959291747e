//! Which consumers each group has, and which partitions each of them has.
//!
//! A rebalance is one step under a lock, and waits for no member. A member finds out at its next
//! poll, and until then its leases say that it may no longer commit. A rebalance costs by the
//! partitions that it deals out, and only members whose partitions change hear of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex, Weak};

use super::assignment::{Assignment, MemberId, Place, TopicName};
use super::assignors::assign;
use crate::config::Assignor;
use crate::error::{Error, Result};
use crate::format::commit::CommitKey;
use crate::partition::log::Log;
use crate::partition::read::Bookmark;
use crate::sync::{Watermark, unpoisoned};
use crate::topics::{Catalog, Layout, OpenTopic, Topics};

/// One member's unbroken hold on one partition.
pub(crate) struct Lease {
    pub group: Option<Arc<str>>,
    pub topic: Arc<OpenTopic>,
    pub partition: u32,
    pub log: Arc<Log>,
    /// What was last committed under the lease, or found committed.
    pub committed: Mutex<Option<Bookmark>>,
    /// Alive while an atomic append that commits under the lease is in flight.
    pub(super) atomic_commit: Mutex<Weak<()>>,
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

    /// Whether anyone but its member and that member's consumer has the lease, and so could commit.
    pub fn is_lent(self: &Arc<Self>) -> bool {
        let holders = Arc::strong_count(self);
        // Whatever a former holder committed must be seen.
        fence(Ordering::Acquire);
        holders > 2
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
    assignment: Assignment,
    members: BTreeMap<MemberId, Member>,
    /// The topics that exist and have subscribers, as they were when last shared out.
    topics: BTreeMap<TopicName, (Arc<OpenTopic>, Arc<Layout>)>,
}

struct Member {
    leases: BTreeMap<Place, Arc<Lease>>,
    rebalances: Arc<Watermark>,
}

#[derive(Default)]
struct State {
    groups: BTreeMap<GroupId, Group>,
    /// The groups that subscribe to each topic, whether or not it exists.
    readers: BTreeMap<TopicName, BTreeSet<GroupId>>,
}

/// The members of every group.
pub(crate) struct Members {
    topics: Arc<Topics>,
    state: Mutex<State>,
    members_joined: AtomicU64,
    rebalances: AtomicU64,
}

/// A consumer's place in its group, until it is dropped.
pub(crate) struct Membership {
    members: Arc<Members>,
    group: GroupId,
    id: MemberId,
    /// Rises with each rebalance that changes its partitions.
    pub rebalances: Arc<Watermark>,
}

/// The members that have to hear of a rebalance.
type ToTell = Vec<Arc<Watermark>>;

impl Group {
    /// Takes in the partitions that the topic has gained or lost since it was last shared out.
    fn follow_topic(&mut self, name: &TopicName, catalog: &Catalog) {
        let topic = catalog.get(name).filter(|_| self.assignment.has_subscribers(name));
        let (old, new) = (self.topics.remove(name), topic.map(|it| (it.layout.load_full(), it)));
        let count = new.as_ref().map_or(0, |(layout, _)| layout.partitions.len());
        let kept = match (&old, &new) {
            (Some((_, old)), Some((new, _))) if Arc::ptr_eq(old, new) => count,
            (Some((_, old)), Some((new, _))) => {
                old.logs().zip(new.logs()).take_while(|(old, new)| Arc::ptr_eq(old, new)).count()
            }
            _ => 0,
        };
        self.assignment.resize(name, kept, count);
        self.topics.extend(new.map(|(layout, topic)| (Arc::clone(name), (topic, layout))));
    }

    fn rebalance(&mut self, id: &GroupId, to_tell: &mut ToTell) {
        assign(self.assignor, &mut self.assignment);
        let group = if let GroupId::Named(name) = id { Some(name) } else { None };
        for (place, old_owner) in self.assignment.take_moves() {
            let owner = self.assignment.owner(&place);
            let partition = self.topics.get(&place.topic).and_then(|(topic, layout)| {
                layout.partitions.get(place.slot).map(|partition| (topic, partition))
            });
            if let Some(member) = old_owner.and_then(|id| self.members.get_mut(&id)) {
                let log = partition.map(|(_, partition)| Arc::as_ptr(&partition.log));
                let leased = member.leases.get(&place).map(|lease| Arc::as_ptr(&lease.log));
                if owner == old_owner && log == leased {
                    continue;
                }
                member.leases.remove(&place).inspect(|lease| lease.revoke());
                to_tell.push(Arc::clone(&member.rebalances));
            }
            if let Some(member) = owner.and_then(|id| self.members.get_mut(&id))
                && let Some((topic, partition)) = partition
            {
                let lease = Lease {
                    group: group.cloned(),
                    topic: Arc::clone(topic),
                    partition: partition.number,
                    log: Arc::clone(&partition.log),
                    committed: Mutex::new(None),
                    atomic_commit: Mutex::default(),
                    is_revoked: AtomicBool::new(false),
                };
                member.leases.insert(place, Arc::new(lease));
                to_tell.push(Arc::clone(&member.rebalances));
            }
        }
    }
}

impl State {
    /// Gives a member its topics, or with `None` removes the member, and rebalances the group.
    fn subscribe(
        &mut self,
        (id, member): (&GroupId, MemberId),
        topics: Option<BTreeSet<TopicName>>,
        catalog: &Catalog,
        to_tell: &mut ToTell,
    ) {
        let Some(group) = self.groups.get_mut(id) else { return };
        if topics.is_none()
            && let Some(gone) = group.members.remove(&member)
        {
            gone.leases.values().for_each(|lease| lease.revoke());
        }
        for name in group.assignment.subscribe(member, topics) {
            group.follow_topic(&name, catalog);
            let readers = self.readers.entry(Arc::clone(&name)).or_default();
            if group.assignment.has_subscribers(&name) {
                readers.insert(id.clone());
            } else if readers.remove(id) && readers.is_empty() {
                self.readers.remove(&name);
            }
        }
        group.rebalance(id, to_tell);
        if group.members.is_empty() {
            self.groups.remove(id);
        }
    }
}

impl Members {
    pub(super) fn new(topics: &Arc<Topics>) -> Arc<Self> {
        Arc::new(Self {
            topics: Arc::clone(topics),
            state: Mutex::default(),
            members_joined: AtomicU64::new(0),
            rebalances: AtomicU64::new(0),
        })
    }

    /// Makes a change under the lock, and then tells the members whose partitions it has changed.
    fn change<T>(&self, change: impl FnOnce(&mut State, &Catalog, &mut ToTell) -> T) -> T {
        let (mut state, mut to_tell) = (unpoisoned(self.state.lock()), Vec::new());
        let outcome = change(&mut state, &self.topics.catalog, &mut to_tell);
        let number = self.rebalances.fetch_add(1, Ordering::Relaxed) + 1;
        // Wakers run foreign code, so they are called outside the lock.
        drop(state);
        to_tell.iter().for_each(|rebalances| rebalances.advance(number));
        outcome
    }

    /// For when a topic has come, gone or grown.
    pub(super) fn rebalance_readers_of(&self, topic: &str) {
        self.change(|State { groups, readers }, catalog, to_tell| {
            let Some((name, readers)) = readers.get_key_value(topic) else { return };
            for id in readers {
                if let Some(group) = groups.get_mut(id) {
                    group.follow_topic(name, catalog);
                    group.rebalance(id, to_tell);
                }
            }
        })
    }

    pub fn member_count(&self, name: &str) -> usize {
        let groups = &unpoisoned(self.state.lock()).groups;
        groups.get(&GroupId::Named(name.into())).map_or(0, |group| group.members.len())
    }

    /// The leases of all the group's members.
    pub fn leases_of(&self, name: &str) -> Vec<Arc<Lease>> {
        let groups = &unpoisoned(self.state.lock()).groups;
        let members =
            groups.get(&GroupId::Named(name.into())).into_iter().flat_map(|it| it.members.values());
        members.flat_map(|member| member.leases.values().cloned()).collect()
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
        unpoisoned(self.state.lock()).groups.keys().filter_map(name).collect()
    }
}

fn known_topics(catalog: &Catalog, topics: &[impl AsRef<str>]) -> Result<BTreeSet<TopicName>> {
    topics.iter().map(AsRef::as_ref).map(|name| catalog.find(name).map(|_| name.into())).collect()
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
        let member = Member { leases: BTreeMap::new(), rebalances: Arc::clone(&rebalances) };
        members.change(|state, catalog, to_tell| {
            let joined = state.groups.entry(group.clone()).or_insert_with(|| Group {
                assignor,
                assignment: Assignment::default(),
                members: BTreeMap::new(),
                topics: BTreeMap::new(),
            });
            if joined.assignor != assignor {
                let expected = format!("{:?}, like the group's other members", joined.assignor);
                return Err(Error::invalid_setting(
                    "partition.assignment.strategy",
                    format!("{assignor:?}"),
                    expected,
                ));
            }
            joined.members.insert(id, member);
            state.subscribe((&group, id), Some(topics), catalog, to_tell);
            Ok(())
        })?;
        Ok(Self { members: Arc::clone(members), group, id, rebalances })
    }

    /// With `None` the member leaves.
    fn set_topics(&self, topics: Option<BTreeSet<TopicName>>) {
        self.members.change(|state, catalog, to_tell| {
            state.subscribe((&self.group, self.id), topics, catalog, to_tell)
        })
    }

    pub fn subscribe(&self, topics: &[impl AsRef<str>]) -> Result<()> {
        self.set_topics(Some(known_topics(&self.members.topics.catalog, topics)?));
        Ok(())
    }

    /// By topic and partition.
    pub fn leases(&self) -> Vec<Arc<Lease>> {
        let groups = &unpoisoned(self.members.state.lock()).groups;
        let member = groups.get(&self.group).and_then(|group| group.members.get(&self.id));
        member.map_or(Vec::new(), |member| member.leases.values().cloned().collect())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.set_topics(None);
    }
}
