//! Who has each of a group's partitions, indexed so that a change costs by what it moves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Rises in order of joining.
pub(super) type MemberId = u64;
pub(super) type TopicName = Arc<str>;
pub(super) type CohortId = u64;

/// A partition, by its slot in its topic's layout.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub topic: TopicName,
    pub slot: usize,
}

#[derive(Default)]
pub(super) struct Assignment {
    pub topics: BTreeMap<TopicName, Share>,
    pub members: BTreeMap<MemberId, Holder>,
    pub cohorts: BTreeMap<CohortId, Cohort>,
    cohorts_made: CohortId,
    /// The topics whose partitions or subscribers have changed since the assignor last ran.
    pub changed_topics: BTreeSet<TopicName>,
    /// The members whose partitions or topics have changed since then.
    pub changed_members: BTreeSet<MemberId>,
    /// The partitions that have been given or taken since `take_moves`, and who had each before.
    moves: BTreeMap<Place, Option<MemberId>>,
}

/// One topic.
#[derive(Default)]
pub(super) struct Share {
    pub subscribers: BTreeSet<MemberId>,
    pub cohorts: BTreeSet<CohortId>,
    /// Who has each partition.
    pub owners: Vec<Option<MemberId>>,
}

pub(super) struct Holder {
    pub cohort: CohortId,
    /// The slots that it has in each topic. No set is empty.
    pub held: BTreeMap<TopicName, BTreeSet<usize>>,
    /// How many partitions it has.
    pub load: usize,
}

/// The members that subscribe to exactly the same topics.
pub(super) struct Cohort {
    pub topics: BTreeSet<TopicName>,
    pub by_load: BTreeSet<(usize, MemberId)>,
}

impl Assignment {
    pub fn has_subscribers(&self, topic: &str) -> bool {
        self.topics.get(topic).is_some_and(|share| !share.subscribers.is_empty())
    }

    pub fn owner(&self, place: &Place) -> Option<MemberId> {
        *self.topics.get(&place.topic)?.owners.get(place.slot)?
    }

    /// Gives a member its topics, or with `None` removes the member. Gives the topics that it has
    /// taken up or left, each of which the caller then passes to `resize`.
    pub fn subscribe(
        &mut self,
        member: MemberId,
        topics: Option<BTreeSet<TopicName>>,
    ) -> Vec<TopicName> {
        let is_left = |topic: &TopicName| topics.as_ref().is_none_or(|it| !it.contains(topic));
        let held = self.members.get(&member).into_iter().flat_map(|holder| &holder.held);
        let left = held.filter(|(topic, _)| is_left(topic)).flat_map(|(topic, slots)| {
            slots.iter().map(|&slot| Place { topic: Arc::clone(topic), slot })
        });
        Vec::from_iter(left).into_iter().for_each(|place| self.give(place, None));

        let holder = self.members.remove(&member);
        let old = holder.as_ref().map(|it| self.leave_cohort(member, it)).unwrap_or_default();
        let new = topics.clone().unwrap_or_default();
        let changed = Vec::from_iter(old.symmetric_difference(&new).cloned());
        for topic in &changed {
            let subscribers = &mut self.topics.entry(Arc::clone(topic)).or_default().subscribers;
            if !subscribers.remove(&member) {
                subscribers.insert(member);
            }
        }
        self.changed_topics.extend(changed.iter().cloned());
        self.changed_members.remove(&member);
        if let Some(topics) = topics {
            let (held, load) = holder.map(|it| (it.held, it.load)).unwrap_or_default();
            let cohort = self.join_cohort(member, load, topics);
            self.members.insert(member, Holder { cohort, held, load });
            self.changed_members.insert(member);
        }
        changed
    }

    /// Gives the cohort's topics.
    fn leave_cohort(&mut self, member: MemberId, holder: &Holder) -> BTreeSet<TopicName> {
        let Some(cohort) = self.cohorts.get_mut(&holder.cohort) else { return BTreeSet::new() };
        cohort.by_load.remove(&(holder.load, member));
        let topics = cohort.topics.clone();
        if cohort.by_load.is_empty() {
            self.cohorts.remove(&holder.cohort);
            for topic in &topics {
                self.topics.get_mut(topic).map(|share| share.cohorts.remove(&holder.cohort));
            }
        }
        topics
    }

    fn join_cohort(&mut self, member: MemberId, load: usize, topics: BTreeSet<TopicName>) -> u64 {
        let candidates = topics.iter().map(|topic| &self.topics[topic].cohorts);
        let mut candidates = candidates.min_by_key(|it| it.len()).into_iter().flatten().copied();
        let id = candidates.find(|id| self.cohorts[id].topics == topics).unwrap_or_else(|| {
            self.cohorts_made += 1;
            self.cohorts_made
        });
        let cohort = self.cohorts.entry(id).or_insert_with(|| {
            for topic in &topics {
                self.topics.get_mut(topic).map(|share| share.cohorts.insert(id));
            }
            Cohort { topics, by_load: BTreeSet::new() }
        });
        cohort.by_load.insert((load, member));
        id
    }

    /// The topic now has `count` partitions, of which the first `kept` are those that it had.
    pub fn resize(&mut self, topic: &TopicName, kept: usize, count: usize) {
        let had = self.topics.get(topic).map_or(0, |share| share.owners.len());
        (kept..had).for_each(|slot| self.give(Place { topic: Arc::clone(topic), slot }, None));
        let new = (kept..count).map(|slot| Place { topic: Arc::clone(topic), slot });
        new.for_each(|place| _ = self.moves.entry(place).or_default());
        match self.topics.get_mut(topic) {
            Some(share) if !share.subscribers.is_empty() => share.owners.resize(count, None),
            _ => drop(self.topics.remove(topic)),
        }
        self.changed_topics.insert(Arc::clone(topic));
    }

    /// The partitions that have no owner, in order.
    pub fn unowned(&self) -> Vec<Place> {
        let is_unowned = |place: &&Place| {
            let share = self.topics.get(&place.topic);
            share.and_then(|share| share.owners.get(place.slot)) == Some(&None)
        };
        self.moves.keys().filter(is_unowned).cloned().collect()
    }

    pub fn give(&mut self, place: Place, owner: Option<MemberId>) {
        let share = self.topics.get_mut(&place.topic);
        let Some(slot) = share.and_then(|share| share.owners.get_mut(place.slot)) else { return };
        let old_owner = std::mem::replace(slot, owner);
        if old_owner != owner {
            old_owner.into_iter().chain(owner).for_each(|member| self.toggle(member, &place));
            self.moves.entry(place).or_insert(old_owner);
        }
    }

    /// Takes the partition from the member if the member has it, and otherwise adds it.
    fn toggle(&mut self, member: MemberId, place: &Place) {
        let Some(holder) = self.members.get_mut(&member) else { return };
        let Some(cohort) = self.cohorts.get_mut(&holder.cohort) else { return };
        cohort.by_load.remove(&(holder.load, member));
        let slots = holder.held.entry(Arc::clone(&place.topic)).or_default();
        if slots.insert(place.slot) {
            holder.load += 1;
        } else {
            slots.remove(&place.slot);
            holder.load -= 1;
            if slots.is_empty() {
                holder.held.remove(&place.topic);
            }
        }
        cohort.by_load.insert((holder.load, member));
        self.changed_members.insert(member);
    }

    /// The partitions that may have changed hands, each with the owner that it had.
    pub fn take_moves(&mut self) -> BTreeMap<Place, Option<MemberId>> {
        std::mem::take(&mut self.moves)
    }
}
