//! Shares a group's partitions among its members.

use crate::config::Assignor;

/// One topic's partitions. Members go by their numbers.
pub(super) struct Share {
    /// Rising, and never empty.
    pub subscribers: Vec<usize>,
    /// Who has each partition.
    pub owners: Vec<Option<usize>>,
}

/// Gives every partition an owner.
pub(super) fn assign(assignor: Assignor, topics: &mut [Share], members: usize) {
    match assignor {
        Assignor::Range => topics.iter_mut().for_each(by_range),
        Assignor::RoundRobin => in_turn(topics),
        Assignor::Sticky => evenly(topics, members),
    }
}

fn by_range(Share { subscribers, owners }: &mut Share) {
    let (each, longer) = (owners.len() / subscribers.len(), owners.len() % subscribers.len());
    let run =
        |(rank, &member)| std::iter::repeat_n(Some(member), each + usize::from(rank < longer));
    *owners = subscribers.iter().enumerate().flat_map(run).collect();
}

fn in_turn(topics: &mut [Share]) {
    let mut next = 0;
    for Share { subscribers, owners } in topics {
        for owner in owners {
            let member =
                *subscribers.iter().find(|&&member| member >= next).unwrap_or(&subscribers[0]);
            *owner = Some(member);
            next = member + 1;
        }
    }
}

fn evenly(topics: &mut [Share], members: usize) {
    let mut loads = vec![0; members];
    for Share { subscribers, owners } in &mut *topics {
        owners.iter_mut().for_each(|owner| *owner = owner.filter(|it| subscribers.contains(it)));
        owners.iter().flatten().for_each(|&member| loads[member] += 1);
    }
    let total: usize = topics.iter().map(|topic| topic.owners.len()).sum();
    // The most loaded give first, so that nobody gives up a partition only to be given another.
    for kept in [usize::MAX, total.div_ceil(members), total / members, 0] {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for Share { subscribers, owners } in &mut *topics {
                for owner in owners.iter_mut().rev() {
                    let least =
                        subscribers.iter().copied().min_by_key(|&it| loads[it]).unwrap_or(0);
                    if owner.is_none_or(|it| loads[it] > kept.max(loads[least] + 1)) {
                        if let Some(giver) = owner.replace(least) {
                            loads[giver] -= 1;
                        }
                        loads[least] += 1;
                        has_moved = true;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assign(assignor: Assignor, topics: &[(&[usize], usize)]) -> Vec<Vec<usize>> {
        let share = |&(subscribers, count): &(&[usize], usize)| Share {
            subscribers: subscribers.into(),
            owners: vec![None; count],
        };
        let mut topics: Vec<_> = topics.iter().map(share).collect();
        super::assign(assignor, &mut topics, 3);
        topics.into_iter().map(|topic| topic.owners.into_iter().flatten().collect()).collect()
    }

    #[test]
    fn each_assignor_gives_what_kafkas_documents_say() {
        let same: &[(&[usize], usize)] = &[(&[0, 1], 3), (&[0, 1], 3)];
        assert_eq!(assign(Assignor::Range, same), [[0, 0, 1], [0, 0, 1]]);
        assert_eq!(assign(Assignor::RoundRobin, same), [[0, 1, 0], [1, 0, 1]]);
        let uneven: &[(&[usize], usize)] = &[(&[0, 1, 2], 1), (&[1, 2], 2), (&[2], 3)];
        assert_eq!(assign(Assignor::RoundRobin, uneven), [&[0][..], &[1, 2], &[2, 2, 2]]);
        assert_eq!(assign(Assignor::Sticky, uneven), [&[0][..], &[1, 1], &[2, 2, 2]]);
    }

    #[test]
    fn a_sticky_group_is_even_and_a_newcomer_costs_only_its_own_share() {
        for count in 1..40 {
            let mut topics = [Share { subscribers: Vec::new(), owners: vec![None; count] }];
            for members in 1..9 {
                let before = topics[0].owners.clone();
                topics[0].subscribers.push(members - 1);
                super::assign(Assignor::Sticky, &mut topics, members);
                let owners = &topics[0].owners;
                let load = |member| owners.iter().filter(|&&owner| owner == Some(member)).count();
                let even = count / members..=count.div_ceil(members);
                assert!((0..members).all(|member| even.contains(&load(member))));
                let moved = before.iter().zip(owners).filter(|(old, new)| old != new).count();
                assert_eq!(moved, count / members, "{count} among {members}");
            }
        }
    }
}
