//! Kafka's classic rebalance for one group. It takes the time as an argument, and does no I/O.
//!
//! Every member joins; one of them, the leader, then shares out the partitions and syncs; and the
//! others collect their shares. Any coming or going starts it again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::emptied::EmptyGroup;
use super::member::{
    Answer, Applicant, Caller, Generation, Joined, Member, MemberView, Profile, Synced, is_waiting,
    tell,
};

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// Each of these two has the time at which laggards are dropped.
    Joining(Instant),
    Syncing(Instant),
    #[default]
    Stable,
}

#[derive(Default)]
pub(super) struct Group {
    phase: Phase,
    generation: Generation,
    members: BTreeMap<StrBytes, Member>,
    assignments_memory: Option<OwnedSemaphorePermit>,
}

pub struct Summary {
    pub state: &'static str,
    pub generation: Generation,
    pub members: Vec<MemberView>,
}

impl Group {
    pub fn after(generation: i32) -> Self {
        Self {
            generation: Generation { number: generation, ..Generation::default() },
            ..Self::default()
        }
    }

    /// As in Kafka, having no members counts as a generation.
    pub fn when_empty(&self) -> EmptyGroup {
        EmptyGroup {
            kind: self.generation.protocol_type.clone(),
            generation: self.generation.number.saturating_add(1),
        }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Kafka's name for its phase, and the kind of its members.
    pub fn state(&self) -> (&'static str, StrBytes) {
        let state = match self.phase {
            Phase::Joining(_) => "PreparingRebalance",
            Phase::Syncing(_) => "CompletingRebalance",
            Phase::Stable => "Stable",
        };
        (state, self.generation.protocol_type.clone())
    }

    pub fn summary(&self) -> Summary {
        let (mut generation, mut members) = (self.generation.clone(), self.views());
        // As in Kafka, what a rebalance is about to replace is not shown.
        if self.phase != Phase::Stable {
            generation.protocol = StrBytes::new();
            members.iter_mut().for_each(|it| (it.metadata, it.assignment) = Default::default());
        }
        Summary { state: self.state().0, generation, members }
    }

    /// `None` unless every member says, as consumers do, which topics it reads.
    pub fn subscriptions(&self) -> Option<BTreeSet<Bytes>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            topics.extend(member.profile.subscription()?);
        }
        Some(topics)
    }

    fn views(&self) -> Vec<MemberView> {
        self.members.iter().map(|(id, member)| member.view(id, &self.generation.protocol)).collect()
    }

    fn id_of_instance(&self, instance_id: Option<&StrBytes>) -> Option<StrBytes> {
        let is_it = |member: &Member| member.profile.instance_id.as_ref() == instance_id;
        instance_id?;
        self.members.iter().find(|(_, member)| is_it(member)).map(|(id, _)| id.clone())
    }

    fn member(&mut self, caller: Caller<'_>) -> Result<&mut Member, ResponseError> {
        if self.id_of_instance(caller.instance_id).is_some_and(|id| id != *caller.member_id) {
            return Err(ResponseError::FencedInstanceId);
        }
        self.members.get_mut(caller.member_id).ok_or(ResponseError::UnknownMemberId)
    }

    /// Notes that a member of the present generation is alive.
    fn hear(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ResponseError> {
        let is_current = generation == self.generation.number;
        let member = self.member(caller)?;
        if !is_current {
            return Err(ResponseError::IllegalGeneration);
        }
        member.last_heard = now;
        Ok(())
    }

    /// The first of its protocols that all members have, leaving `ignored` aside.
    fn common_protocol(&self, profile: &Profile, ignored: Option<&StrBytes>) -> Option<StrBytes> {
        let others = || {
            self.members.iter().filter(|(id, _)| Some(*id) != ignored).map(|(_, it)| &it.profile)
        };
        let suits = |name: &StrBytes| {
            others()
                .all(|it| it.protocol_type == profile.protocol_type && it.metadata(name).is_some())
        };
        profile.protocols.iter().map(|(name, _)| name).find(|name| suits(name)).cloned()
    }

    pub fn join(
        &mut self,
        Applicant { member_id, new_id, profile }: Applicant,
        memory: OwnedSemaphorePermit,
        now: Instant,
    ) -> Result<Answer<Joined>, ResponseError> {
        let instance_id = profile.instance_id.as_ref();
        let (old_id, id) = if member_id.is_empty() {
            (self.id_of_instance(instance_id), new_id)
        } else {
            self.member(Caller { member_id: &member_id, instance_id })?;
            (Some(member_id.clone()), member_id)
        };
        self.common_protocol(&profile, old_id.as_ref())
            .ok_or(ResponseError::InconsistentGroupProtocol)?;

        let is_restarted = old_id.as_ref().is_some_and(|old_id| *old_id != id);
        // A static member takes its predecessor's share without disturbing the others. The leader
        // cannot: only a rebalance tells it whose topics to watch.
        let is_settled_follower =
            self.phase == Phase::Stable && old_id.as_ref() != Some(&self.generation.leader);
        // A member that asks for nothing new has only missed its answer. A settled leader that joins again
        // is how a client says that partitions have been added.
        let is_unchanged =
            self.members.get(&id).is_some_and(|it| it.profile.protocols == profile.protocols);
        let resumes = match is_restarted {
            true => is_settled_follower && profile.metadata(&self.generation.protocol).is_some(),
            false => {
                is_unchanged && (is_settled_follower || matches!(self.phase, Phase::Syncing(_)))
            }
        };
        let is_leader = resumes && id == self.generation.leader;
        let members = if is_leader { self.views() } else { Vec::new() };
        let mut old = old_id.and_then(|old_id| self.members.remove(&old_id));
        if let Some(old) = &mut old {
            old.turn_away(if is_restarted {
                ResponseError::FencedInstanceId
            } else {
                ResponseError::RebalanceInProgress
            });
        }
        self.generation.protocol_type = profile.protocol_type.clone();
        let (waiter, answer) = oneshot::channel();
        let mut member = Member {
            profile,
            last_heard: now,
            knows_its_id: old.is_some(),
            assignment: old.map(|old| old.assignment).unwrap_or_default(),
            joining: Some(waiter),
            syncing: None,
            _memory: memory,
        };
        if resumes {
            let joined =
                Joined { generation: self.generation.clone(), member_id: id.clone(), members };
            tell(&mut member.joining, Ok(joined));
        }
        self.members.insert(id, member);
        if !resumes {
            self.rebalance(now);
        }
        Ok(answer)
    }

    fn deadline(&self, now: Instant) -> Instant {
        now + self.members.values().map(|it| it.profile.rebalance_timeout).max().unwrap_or_default()
    }

    /// Starts a rebalance if none is gathering members, and ends the gathering if all are there.
    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining(_)) {
            self.phase = Phase::Joining(self.deadline(now));
            for member in self.members.values_mut().filter(|it| it.syncing.is_some()) {
                member.last_heard = now;
                tell(&mut member.syncing, Err(ResponseError::RebalanceInProgress));
            }
        }
        if self.members.values().all(|member| is_waiting(&member.joining)) {
            self.start_generation(now);
        }
    }

    fn start_generation(&mut self, now: Instant) {
        let mut joined = self.members.iter().filter(|(_, member)| is_waiting(&member.joining));
        let leader =
            joined.clone().find(|(id, _)| **id == self.generation.leader).or(joined.next());
        let Some((leader, Member { profile, .. })) = leader else { return };
        self.generation = Generation {
            number: self.generation.number.checked_add(1).unwrap_or(1),
            protocol_type: profile.protocol_type.clone(),
            // Nobody was let in who would have left none.
            protocol: self.common_protocol(profile, None).unwrap_or_default(),
            leader: leader.clone(),
        };
        (self.phase, self.assignments_memory) = (Phase::Syncing(self.deadline(now)), None);
        let mut views = self.views();
        for (id, member) in &mut self.members {
            (member.last_heard, member.knows_its_id, member.assignment) = (now, true, Bytes::new());
            let members =
                if *id == self.generation.leader { std::mem::take(&mut views) } else { Vec::new() };
            tell(
                &mut member.joining,
                Ok(Joined { generation: self.generation.clone(), member_id: id.clone(), members }),
            );
        }
    }

    /// Newer clients say which kind of member, and which protocol, they take the group to have.
    pub fn check_protocol(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        assumed: [Option<&StrBytes>; 2],
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.hear(caller, generation, now)?;
        let actual = [&self.generation.protocol_type, &self.generation.protocol];
        let agrees = assumed
            .into_iter()
            .zip(actual)
            .all(|(assumed, it)| assumed.is_none_or(|name| name == it));
        if agrees { Ok(()) } else { Err(ResponseError::InconsistentGroupProtocol) }
    }

    pub fn sync(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        (assignments, memory): (BTreeMap<&StrBytes, &[u8]>, OwnedSemaphorePermit),
        now: Instant,
    ) -> Result<Answer<Synced>, ResponseError> {
        self.heartbeat(caller, generation, now)?;
        let (waiter, answer) = oneshot::channel();
        let syncing = &mut self.member(caller)?.syncing;
        tell(syncing, Err(ResponseError::RebalanceInProgress));
        *syncing = Some(waiter);
        if self.phase != Phase::Stable && *caller.member_id == self.generation.leader {
            (self.phase, self.assignments_memory) = (Phase::Stable, Some(memory));
            for (id, member) in &mut self.members {
                member.assignment =
                    Bytes::copy_from_slice(assignments.get(id).copied().unwrap_or_default());
            }
        }
        if self.phase == Phase::Stable {
            for member in self.members.values_mut().filter(|it| it.syncing.is_some()) {
                member.last_heard = now;
                tell(&mut member.syncing, Ok((self.generation.clone(), member.assignment.clone())));
            }
        }
        Ok(answer)
    }

    pub fn heartbeat(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.hear(caller, generation, now)?;
        if matches!(self.phase, Phase::Joining(_)) {
            Err(ResponseError::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    /// A member may still commit while the others gather, since its partitions are not yet theirs.
    pub fn check_commit(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.hear(caller, generation, now)?;
        if matches!(self.phase, Phase::Syncing(_)) {
            Err(ResponseError::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    pub fn leave(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), ResponseError> {
        // An operator removes a static member by its lasting name alone.
        let by_instance =
            self.id_of_instance(caller.instance_id).filter(|_| caller.member_id.is_empty());
        let member_id = by_instance.as_ref().unwrap_or(caller.member_id);
        self.member(Caller { member_id, ..caller })?;
        self.members.remove(member_id);
        self.rebalance(now);
        Ok(())
    }

    /// Drops the members that are silent, or are holding up a rebalance. A static member that misses the
    /// gathering keeps its place, and gets its share, until its session ends.
    pub fn tick(&mut self, now: Instant) {
        let (before, phase, leader) = (self.len(), self.phase, &self.generation.leader);
        self.members.retain(|id, member| {
            let is_late = match phase {
                Phase::Joining(deadline) => {
                    now >= deadline
                        && !is_waiting(&member.joining)
                        && member.profile.instance_id.is_none()
                }
                Phase::Syncing(deadline) => now >= deadline && id == leader,
                Phase::Stable => false,
            };
            !is_late && !member.is_gone(now)
        });
        if self.len() < before {
            self.rebalance(now);
        }
        if matches!(self.phase, Phase::Joining(deadline) if now >= deadline) {
            self.start_generation(now);
        }
    }
}
