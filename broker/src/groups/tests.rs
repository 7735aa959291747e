use kafka_protocol::ResponseError::*;

use super::*;

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);

struct Rig {
    group: Group,
    now: Instant,
}

fn memory() -> OwnedSemaphorePermit {
    Coordinator::default().reserve(0).unwrap()
}

fn applicant(member_id: &'static str, new_id: &'static str) -> Applicant {
    let profile = Profile {
        instance_id: None,
        client_id: "client".into(),
        host: "host".into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".into(),
        protocols: vec![("range".into(), "topics".into())],
    };
    Applicant { member_id: member_id.into(), new_id: new_id.into(), profile }
}

/// A member that joins again with other topics.
fn changed(member_id: &'static str) -> Applicant {
    let mut applicant = applicant(member_id, "");
    applicant.profile.protocols[0].1 = "more topics".into();
    applicant
}

fn static_applicant(new_id: &'static str) -> Applicant {
    let mut applicant = applicant("", new_id);
    applicant.profile.instance_id = Some("instance".into());
    applicant
}

fn given<T>(answer: &mut Answer<T>) -> T {
    answer.try_recv().unwrap().unwrap()
}

impl Rig {
    /// `a` leads `second`, which has the id `b`, in generation 2. Neither has synced.
    fn of_two(second: Applicant) -> Self {
        let mut rig = Self { group: Group::default(), now: Instant::now() };
        assert_eq!(given(&mut rig.join(applicant("", "a"))).generation.number, 1);
        let mut follower = rig.join(second);
        assert!(follower.is_empty());
        assert_eq!(rig.heartbeat("a", 1), Err(RebalanceInProgress));
        assert_eq!(given(&mut rig.join(applicant("a", ""))).members.len(), 2);
        assert!(given(&mut follower).members.is_empty());
        rig
    }

    fn stable(second: Applicant) -> Self {
        let mut rig = Self::of_two(second);
        let mut follower = rig.sync("b", 2);
        assert!(follower.is_empty());
        assert_eq!(given(&mut rig.sync("a", 2)).1, "for a");
        assert_eq!(given(&mut follower).1, "for b");
        rig
    }

    fn join(&mut self, applicant: Applicant) -> Answer<Joined> {
        self.group.join(applicant, memory(), self.now).unwrap()
    }

    fn sync(&mut self, id: &'static str, generation: i32) -> Answer<Synced> {
        let ids = ["a".into(), "b".into()];
        let shares = ids.iter().zip([&b"for a"[..], b"for b"]).collect();
        let caller = Caller { member_id: &id.into(), instance_id: None };
        self.group.sync(caller, generation, (shares, memory()), self.now).unwrap()
    }

    fn heartbeat(&mut self, id: &'static str, generation: i32) -> Result<(), ResponseError> {
        self.group.heartbeat(
            Caller { member_id: &id.into(), instance_id: None },
            generation,
            self.now,
        )
    }

    fn commit(&mut self, id: &'static str, generation: i32) -> Result<(), ResponseError> {
        self.group.check_commit(
            Caller { member_id: &id.into(), instance_id: None },
            generation,
            self.now,
        )
    }

    /// Lets time go by, with heartbeats from `id` alone.
    fn pass(&mut self, time: Duration, id: &'static str) {
        for _ in 0..time.as_secs() {
            let _whatever_the_phase = self.heartbeat(id, 2);
            self.now += Duration::from_secs(1);
            self.group.tick(self.now);
        }
    }
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends_and_can_no_longer_commit() {
    let mut rig = Rig::stable(applicant("", "b"));
    rig.pass(SESSION - Duration::from_secs(1), "b");
    assert_eq!(rig.heartbeat("b", 2), Ok(()));
    rig.pass(Duration::from_secs(1), "b");
    assert_eq!(rig.commit("a", 2), Err(UnknownMemberId));
    assert_eq!((rig.heartbeat("b", 2), rig.commit("b", 2)), (Err(RebalanceInProgress), Ok(())));
    assert_eq!(given(&mut rig.join(applicant("b", ""))).generation.leader, *"b");
    assert_eq!(
        (rig.commit("b", 2), rig.commit("b", 3)),
        (Err(IllegalGeneration), Err(RebalanceInProgress))
    );
}

#[test]
fn a_member_that_beats_but_never_rejoins_holds_the_others_only_until_the_deadline() {
    let mut rig = Rig::stable(applicant("", "b"));
    let mut waiting = rig.join(changed("b"));
    rig.pass(REBALANCE - Duration::from_secs(1), "a");
    assert!(waiting.is_empty());
    rig.pass(Duration::from_secs(1), "a");
    assert_eq!(given(&mut waiting).members.len(), 1);
}

#[test]
fn a_follower_that_joins_again_unchanged_disturbs_nobody() {
    let mut rig = Rig::stable(applicant("", "b"));
    assert_eq!(given(&mut rig.join(applicant("b", ""))).generation.number, 2);
    assert_eq!((given(&mut rig.sync("b", 2)).1, rig.heartbeat("a", 2)), ("for b".into(), Ok(())));
    let _waiting = rig.join(applicant("a", ""));
    assert_eq!(rig.heartbeat("b", 2), Err(RebalanceInProgress));
}

#[test]
fn a_static_member_that_misses_the_deadline_keeps_its_share_until_its_session_ends() {
    let mut rig = Rig::stable(static_applicant("b"));
    let mut waiting = rig.join(applicant("a", ""));
    rig.pass(REBALANCE, "b");
    let joined = given(&mut waiting);
    assert_eq!((joined.members.len(), joined.generation.leader), (2, "a".into()));
    given(&mut rig.sync("a", 3));
    for seconds in 1..=SESSION.as_secs() {
        assert_eq!((rig.group.len(), rig.heartbeat("a", 3)), (2, Ok(())), "{seconds}");
        rig.pass(Duration::from_secs(1), "nobody");
    }
    assert_eq!(rig.group.len(), 1);
}

#[test]
fn a_leader_that_never_syncs_is_replaced() {
    let mut rig = Rig::of_two(applicant("", "b"));
    let mut waiting = rig.sync("b", 2);
    rig.pass(REBALANCE, "a");
    assert_eq!(waiting.try_recv().unwrap().unwrap_err(), RebalanceInProgress);
    rig.pass(Duration::from_secs(1), "a");
    assert_eq!(given(&mut rig.join(applicant("b", ""))).generation.leader, *"b");
}

#[test]
fn a_newcomer_that_disconnects_before_it_has_an_id_gets_no_partitions() {
    let mut rig = Rig::stable(applicant("", "b"));
    drop(rig.join(applicant("", "c")));
    let (mut leader, _follower) = (rig.join(applicant("a", "")), rig.join(applicant("b", "")));
    rig.group.tick(rig.now);
    assert_eq!(given(&mut leader).members.len(), 2);
}

#[test]
fn a_static_member_resumes_without_a_rebalance_and_fences_its_predecessor() {
    let mut rig = Rig::stable(static_applicant("b"));
    assert_eq!(given(&mut rig.join(static_applicant("b2"))).generation.number, 2);
    assert_eq!(given(&mut rig.sync("b2", 2)).1, "for b");
    assert_eq!(rig.heartbeat("a", 2), Ok(()));
    let old = Caller { member_id: &"b".into(), instance_id: Some(&"instance".into()) };
    assert_eq!(rig.group.heartbeat(old, 2, rig.now), Err(FencedInstanceId));
}

#[test]
fn a_member_with_no_protocol_in_common_is_refused_and_disturbs_nobody() {
    let (mut rig, mut odd) = (Rig::stable(applicant("", "b")), applicant("", "c"));
    odd.profile.protocols[0].0 = "sticky".into();
    assert_eq!(rig.group.join(odd, memory(), rig.now).err(), Some(InconsistentGroupProtocol));
    assert_eq!(rig.heartbeat("a", 2), Ok(()));
}

#[test]
fn newcomers_are_refused_before_they_take_the_memory_that_members_rejoin_with() {
    let coordinator = Coordinator::default();
    let join = |group: &str, member_id, len| {
        let mut large = applicant(member_id, "a");
        large.profile.protocols[0].1 = vec![0; len].into();
        coordinator.join(group, large).map(drop)
    };
    assert_eq!(join("g", "", LARGEST_MEMBER), Err(InvalidRequest));
    let refused = (0..100).find_map(|group| join(&group.to_string(), "", 1_000_000).err());
    assert_eq!((refused, join("0", "a", 1_000_000)), (Some(GroupMaxSizeReached), Ok(())));
    coordinator.leave("0", Caller { member_id: &"a".into(), instance_id: None }).unwrap();
    assert_eq!(join("g", "", 1_000_000), Ok(()));
}
