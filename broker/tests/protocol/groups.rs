//! Groups and their offsets, shared with the host.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use uringlog::{ConsumerConfig, TopicConfig, Wait};

use crate::messages::{name, plain};
use crate::rig::*;

fn group() -> GroupId {
    GroupId("g".into())
}

fn join(session_ms: i32) -> JoinGroupRequest {
    let range = JoinGroupRequestProtocol::default()
        .with_name("range".into())
        .with_metadata("topics".into());
    JoinGroupRequest::default()
        .with_group_id(group())
        .with_session_timeout_ms(session_ms)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![range])
}

/// Each entry is a partition and its offset.
fn commit(entries: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = entries.iter().map(|&(partition, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset)
            .with_committed_metadata(Some("note".into()))
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(TOPIC))
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default().with_group_id(group()).with_topics(vec![topic])
}

fn codes(response: OffsetCommitResponse) -> Vec<i16> {
    response.topics[0].partitions.iter().map(|it| it.error_code).collect()
}

fn committed(client: &mut Client, version: i16) -> (i64, String) {
    let topic =
        OffsetFetchRequestTopic::default().with_name(name(TOPIC)).with_partition_indexes(vec![0]);
    let response = client.ask(
        version,
        &OffsetFetchRequest::default().with_group_id(group()).with_topics(Some(vec![topic])),
    );
    let entry = &response.topics[0].partitions[0];
    assert_eq!((response.error_code, entry.error_code), (0, 0));
    (entry.committed_offset, entry.metadata.as_ref().unwrap().to_string())
}

fn described(client: &mut Client, version: i16) -> describe_groups_response::DescribedGroup {
    client
        .ask(version, &DescribeGroupsRequest::default().with_groups(vec![group()]))
        .groups
        .remove(0)
}

#[test]
fn a_member_lives_its_whole_life_in_every_version() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.produce(plain(&["a", "b"])).unwrap();
    for version in 0..=9 {
        let found =
            client.ask(version.min(3), &FindCoordinatorRequest::default().with_key("g".into()));
        assert_eq!((found.error_code, found.port), (0, rig.broker.address().port().into()));
        assert_eq!(described(&mut client, version.min(5)).group_state, *"Dead");
        assert_eq!(client.ask(version, &join(0)).error_code, InvalidSessionTimeout.code());
        let joined = client.ask(version, &join(600_000));
        let (id, generation) = (joined.member_id, joined.generation_id);
        assert_eq!(
            (joined.error_code, &joined.leader, &joined.members[0].metadata[..]),
            (0, &id, &b"topics"[..])
        );

        let share = SyncGroupRequestAssignment::default()
            .with_member_id(id.clone())
            .with_assignment("share".into());
        let sync = SyncGroupRequest::default()
            .with_group_id(group())
            .with_member_id(id.clone())
            .with_generation_id(generation);
        assert_eq!(
            client.ask(version.min(5), &sync.with_assignments(vec![share])).assignment,
            "share"
        );
        let beat = HeartbeatRequest::default()
            .with_group_id(group())
            .with_member_id(id.clone())
            .with_generation_id(generation);
        assert_eq!(client.ask(version.min(4), &beat).error_code, 0);
        assert_eq!(described(&mut client, version.min(5)).members[0].member_assignment, "share");
        assert_eq!(
            client.ask(version.min(5), &ListGroupsRequest::default()).groups[0].group_id,
            group()
        );

        assert_eq!(committed(&mut client, version.clamp(1, 7)), (-1, "".into()));
        assert_eq!(codes(client.ask(8, &commit(&[(0, 2)]))), [UnknownMemberId.code()]);
        let own = commit(&[(0, 1)])
            .with_member_id(id.clone())
            .with_generation_id_or_member_epoch(generation);
        assert_eq!(codes(client.ask(version.clamp(2, 8), &own)), [0]);
        assert_eq!(committed(&mut client, version.clamp(1, 7)), (1, "note".into()));

        let delete = DeleteGroupsRequest::default().with_groups_names(vec![group()]);
        assert_eq!(client.ask(2, &delete).results[0].error_code, NonEmptyGroup.code());
        let leave = LeaveGroupRequest::default().with_group_id(group());
        let leave = match version {
            0..3 => leave.with_member_id(id),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(id)]),
        };
        assert_eq!(client.ask(version.min(5), &leave).error_code, 0);
        assert_eq!(client.ask(4, &beat).error_code, UnknownMemberId.code());
        assert_eq!(described(&mut client, 5).group_state, *"Empty");
        assert_eq!(client.ask(version.min(2), &delete).results[0].error_code, 0);
        assert_eq!(client.ask(2, &delete).results[0].error_code, GroupIdNotFound.code());
    }
}

#[test]
fn a_member_that_falls_silent_makes_way() {
    let rig = Rig::with(config(&[("group.min.session.timeout.ms", "300")]), TopicConfig::default());
    assert_eq!(rig.client().ask(9, &join(300)).members.len(), 1);
    let second = rig.client().ask(9, &join(600_000));
    assert_eq!((second.members.len(), &second.leader), (1, &second.member_id));
}

#[test]
fn a_bad_commit_fails_alone_and_the_rest_outlive_a_restart() {
    let rig = Rig::with(config(&[]), TopicConfig::default().partitions(2));
    rig.client().produce(plain(&["a", "b"])).unwrap();
    let mut request = commit(&[(1, 0), (0, 2), (2, 0)]);
    request.topics[0].partitions[0].committed_metadata = Some("m".repeat(5000).into());
    let response = rig.client().ask(8, &request);
    assert_eq!(codes(response), [OffsetMetadataTooLarge.code(), 0, UnknownTopicOrPartition.code()]);
    let rig = rig.restart();
    assert_eq!(committed(&mut rig.client(), 7), (2, "note".into()));
    let all = rig
        .client()
        .ask(7, &OffsetFetchRequest::default().with_group_id(group()).with_topics(None));
    assert_eq!(all.topics[0].partitions.len(), 1);
}

#[test]
fn the_hosts_consumer_goes_on_from_a_clients_commit_and_has_the_group_to_itself() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.produce(plain(&["a", "b", "c"])).unwrap();
    assert_eq!(codes(client.ask(8, &commit(&[(0, 2)]))), [0]);
    let joined = client.ask(9, &join(600_000));

    let mut consumer =
        rig.engine.consumer(&[TOPIC], ConsumerConfig::default().group("g")).wait().unwrap();
    let beat = HeartbeatRequest::default().with_group_id(group()).with_member_id(joined.member_id);
    assert_eq!(
        client.ask(4, &beat.with_generation_id(joined.generation_id)).error_code,
        UnknownMemberId.code()
    );
    assert_eq!(client.ask(9, &join(600_000)).error_code, InconsistentGroupProtocol.code());
    assert_eq!(codes(client.ask(8, &commit(&[(0, 0)]))), [UnknownMemberId.code()]);
    assert_eq!(described(&mut client, 5).members[0].client_id, *"embedded");

    let delivery = consumer.poll().wait().unwrap().unwrap();
    assert_eq!(delivery.records().next().unwrap().value(), Some(&b"c"[..]));
    consumer.commit().wait().unwrap();
    assert_eq!(committed(&mut client, 7).0, 3);
}

#[test]
fn a_commit_outside_the_log_comes_back_as_given_and_is_within_the_log_for_the_host() {
    let mut rig = Rig::new();
    rig.client().produce(plain(&["a", "b"])).unwrap();
    for (given, stored) in [(9, 2), (-2, 0)] {
        assert_eq!(codes(rig.client().ask(8, &commit(&[(0, given)]))), [0]);
        rig = rig.restart();
        assert_eq!(committed(&mut rig.client(), 7), (given, "note".into()));
        assert_eq!(rig.engine.group("g").unwrap().committed().wait().unwrap()[0].offset, stored);
    }
}

#[test]
fn a_commit_that_comes_after_a_truncation_skips_none_of_the_new_records() {
    let rig = Rig::new();
    let mut client = rig.client();
    for value in ["a", "b", "c"] {
        client.produce(plain(&[value])).unwrap();
    }
    rig.partition().truncate_from(1).wait().unwrap();
    assert_eq!(codes(client.ask(8, &commit(&[(0, 3)]))), [0]);
    assert_eq!(committed(&mut client, 7).0, 1);

    client.produce(plain(&["x", "y", "z"])).unwrap();
    for (epoch, expected) in [(0, 1), (1, 3)] {
        let mut request = commit(&[(0, 3)]);
        request.topics[0].partitions[0].committed_leader_epoch = epoch;
        assert_eq!(codes(client.ask(8, &request)), [0]);
        assert_eq!(committed(&mut client, 7).0, expected);
    }
}
