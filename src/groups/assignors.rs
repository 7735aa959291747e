//! Shares a group's partitions among its members.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::assignment::{Assignment, Cohort, CohortId, MemberId, Place, Share, TopicName};
use crate::config::Assignor;

/// Gives every partition an owner.
pub(super) fn assign(assignor: Assignor, assignment: &mut Assignment) {
    let changed = std::mem::take(&mut assignment.changed_topics);
    match assignor {
        Assignor::Range => {
            for topic in &changed {
                deal(assignment, topic, by_range);
            }
        }
        Assignor::RoundRobin => {
            let mut next = 0;
            for topic in &Vec::from_iter(assignment.topics.keys().cloned()) {
                deal(assignment, topic, |share| in_turn(share, &mut next));
            }
        }
        Assignor::Sticky => evenly(assignment),
    }
    assignment.changed_members.clear();
}

/// Gives the topic's partitions to the members that `owners` lists.
fn deal(
    assignment: &mut Assignment,
    topic: &TopicName,
    owners: impl FnOnce(&Share) -> Vec<MemberId>,
) {
    let owners = assignment.topics.get(topic).map(owners).unwrap_or_default();
    for (slot, owner) in owners.into_iter().enumerate() {
        assignment.give(Place { topic: Arc::clone(topic), slot }, Some(owner));
    }
}

fn by_range(Share { subscribers, owners, .. }: &Share) -> Vec<MemberId> {
    let (each, longer) = (owners.len() / subscribers.len(), owners.len() % subscribers.len());
    let run = |(rank, &member)| std::iter::repeat_n(member, each + usize::from(rank < longer));
    subscribers.iter().take(owners.len()).enumerate().flat_map(run).collect()
}

fn in_turn(Share { subscribers, owners, .. }: &Share, next: &mut MemberId) -> Vec<MemberId> {
    let turns = subscribers.range(*next..).chain(subscribers.iter().cycle());
    turns.take(owners.len()).copied().inspect(|member| *next = member + 1).collect()
}

/// Moves partitions until nobody has one that could go to a member with at least two fewer. That
/// held before the change, so only pairs with a changed member need a look.
fn evenly(assignment: &mut Assignment) {
    let mut unowned = assignment.unowned();
    unowned.sort_by_key(|place| (Arc::clone(&place.topic), Reverse(place.slot)));
    for place in unowned {
        let cohorts = assignment.topics[&place.topic].cohorts.iter();
        let least = cohorts.filter_map(|id| assignment.cohorts[id].by_load.first()).min();
        assignment.give(place, least.map(|&(_, member)| member));
    }
    let mut rivals = BTreeMap::new();
    while let Some(&member) = assignment.changed_members.first() {
        let cohort = assignment.members[&member].cohort;
        let rivals = rivals.entry(cohort).or_insert_with(|| rivals_of(assignment, cohort));
        while let Some((place, taker)) = next_move(assignment, member, rivals) {
            assignment.give(place, Some(taker));
        }
        assignment.changed_members.remove(&member);
    }
}

/// The cohorts that have a topic in common with this one.
fn rivals_of(assignment: &Assignment, cohort: CohortId) -> BTreeSet<CohortId> {
    let topics = assignment.cohorts[&cohort].topics.iter();
    topics.flat_map(|topic| &assignment.topics[topic].cohorts).copied().collect()
}

/// A partition that `member` should take, or else one that it should give, and who gets it.
fn next_move(
    assignment: &Assignment,
    member: MemberId,
    rivals: &BTreeSet<CohortId>,
) -> Option<(Place, MemberId)> {
    let (holder, rivals) =
        (&assignment.members[&member], rivals.iter().map(|id| &assignment.cohorts[id]));
    let offer = |giver: MemberId, takers: &Cohort| {
        let mut held = assignment.members[&giver].held.iter();
        let (topic, slots) = held.find(|(topic, _)| takers.topics.contains(*topic))?;
        Some(Place { topic: Arc::clone(topic), slot: *slots.last()? })
    };
    // The most loaded give first, so that nobody gives up a partition only to be given another.
    let takings = rivals.clone().filter_map(|rival| {
        let mut givers = rival.by_load.range((holder.load + 2, 0)..).rev();
        givers.find_map(|giver| Some((giver, offer(giver.1, &assignment.cohorts[&holder.cohort])?)))
    });
    if let Some((_, place)) = takings.max() {
        return Some((place, member));
    }
    let gifts = rivals.filter_map(|rival| {
        let least = rival.by_load.first().filter(|(load, _)| load + 2 <= holder.load)?;
        Some((least, offer(member, rival)?))
    });
    gifts.min().map(|(&(_, taker), place)| (place, taker))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A group whose topics go by their numbers.
    struct Group {
        assignor: Assignor,
        assignment: Assignment,
        sizes: Vec<usize>,
    }

    impl Group {
        fn new(assignor: Assignor, sizes: &[usize]) -> Self {
            Self { assignor, assignment: Assignment::default(), sizes: sizes.into() }
        }

        /// Gives the number of partitions that it touched.
        fn subscribe(&mut self, member: MemberId, topics: Option<&[usize]>) -> usize {
            let names = topics.map(|it| it.iter().map(|topic| topic.to_string().into()).collect());
            for name in self.assignment.subscribe(member, names) {
                self.resize(&name, usize::MAX);
            }
            self.assign()
        }

        fn resize(&mut self, name: &TopicName, most_kept: usize) {
            let had = self.assignment.topics.get(name).map_or(0, |share| share.owners.len());
            let size = self.sizes[name.parse::<usize>().unwrap()];
            let count = if self.assignment.has_subscribers(name) { size } else { 0 };
            self.assignment.resize(name, had.min(count).min(most_kept), count);
        }

        fn assign(&mut self) -> usize {
            assign(self.assignor, &mut self.assignment);
            self.assignment.take_moves().len()
        }

        fn owners(&self) -> Vec<Vec<MemberId>> {
            let owners = |share: &Share| share.owners.iter().map(|it| it.unwrap()).collect();
            self.assignment.topics.values().map(owners).collect()
        }

        fn load(&self, member: MemberId) -> usize {
            self.owners().concat().into_iter().filter(|&owner| owner == member).count()
        }
    }

    fn owners(assignor: Assignor, sizes: &[usize], members: &[&[usize]]) -> Vec<Vec<MemberId>> {
        let mut group = Group::new(assignor, sizes);
        (0..).zip(members).for_each(|(member, topics)| _ = group.subscribe(member, Some(topics)));
        group.owners()
    }

    #[test]
    fn each_assignor_gives_what_kafkas_documents_say() {
        let same = |assignor| owners(assignor, &[3, 3], &[&[0, 1], &[0, 1]]);
        assert_eq!(same(Assignor::Range), [[0, 0, 1], [0, 0, 1]]);
        assert_eq!(same(Assignor::RoundRobin), [[0, 1, 0], [1, 0, 1]]);
        let uneven = |assignor| owners(assignor, &[1, 2, 3], &[&[0], &[0, 1], &[0, 1, 2]]);
        assert_eq!(uneven(Assignor::RoundRobin), [&[0][..], &[1, 2], &[2, 2, 2]]);
        assert_eq!(uneven(Assignor::Sticky), [&[0][..], &[1, 1], &[2, 2, 2]]);
    }

    #[test]
    fn a_sticky_group_is_even_and_a_member_that_comes_or_goes_costs_only_its_own_share() {
        for count in 1..40 {
            let mut group = Group::new(Assignor::Sticky, &[count]);
            for members in 1..9 {
                let touched = group.subscribe(members as u64 - 1, Some(&[0]));
                let even = count / members..=count.div_ceil(members);
                assert!((0..members as u64).all(|member| even.contains(&group.load(member))));
                assert_eq!(touched, count / members, "{count} among {members}");
            }
            for member in 0..7 {
                let share = group.load(member);
                assert_eq!(group.subscribe(member, None), share);
            }
        }
    }

    #[test]
    fn after_any_changes_each_partition_is_a_subscribers_and_no_sticky_move_would_help() {
        let mut random = fastrand::Rng::with_seed(1);
        for assignor in [Assignor::Range, Assignor::RoundRobin, Assignor::Sticky] {
            let (mut group, mut wanted) = (Group::new(assignor, &[5; 4]), BTreeMap::new());
            for _ in 0..3000 {
                let (member, topic) = (random.u64(..6), random.usize(..4));
                if random.u8(..4) == 0 {
                    group.sizes[topic] = random.usize(..12);
                    group.resize(&topic.to_string().into(), random.usize(..12));
                    group.assign();
                } else {
                    let topics = Vec::from_iter((0..4).filter(|_| random.bool()));
                    let topics = (random.u8(..3) > 0).then_some(topics);
                    group.subscribe(member, topics.as_deref());
                    wanted.insert(member, topics.unwrap_or_default());
                }
                let read = BTreeSet::from_iter(wanted.values().flatten());
                assert_eq!(group.owners().len(), read.len());
                for (topic, owners) in read.into_iter().zip(group.owners()) {
                    assert_eq!(owners.len(), group.sizes[*topic]);
                    assert!(owners.iter().all(|owner| wanted[owner].contains(topic)));
                    let subscribers = wanted.iter().filter(|(_, topics)| topics.contains(topic));
                    let least = subscribers.map(|(&member, _)| group.load(member)).min().unwrap();
                    let is_even = owners.iter().all(|&owner| group.load(owner) <= least + 1);
                    assert!(is_even || assignor != Assignor::Sticky);
                }
            }
        }
    }
}
