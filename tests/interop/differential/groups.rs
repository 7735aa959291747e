//! Groups and their commits.

use bytes::BufMut;
use kafka_protocol::ResponseError::MemberIdRequired;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::batches::plain;
use crate::client::Client;
use crate::records::produce;
use crate::side::{Side, text};
use crate::support::waiting::eventually;

/// A member as it knows itself.
#[derive(Clone)]
pub struct Member {
    pub group: GroupId,
    pub id: StrBytes,
    pub generation: i32,
}

impl Member {
    pub fn outside(group: &GroupId) -> Self {
        Self { group: group.clone(), id: StrBytes::new(), generation: -1 }
    }

    pub fn join(&self, topic: &TopicName) -> JoinGroupRequest {
        let mut subscription = vec![0, 0, 0, 0, 0, 1];
        subscription.put_u16(topic.len() as u16);
        subscription.extend(topic.bytes().chain([0xff; 4]));
        let range = JoinGroupRequestProtocol::default()
            .with_name("range".into())
            .with_metadata(subscription.into());
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(60_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![range])
    }

    /// Takes its id from the answer, as clients do.
    pub fn enter(&mut self, side: &mut Side, case: &str, mut request: JoinGroupRequest) {
        let mut response = side.arrange(&request);
        if response.error_code == MemberIdRequired.code() {
            request.member_id = response.member_id;
            response = side.arrange(&request);
        }
        self.accept(side, case, response);
    }

    fn accept(&mut self, side: &mut Side, case: &str, response: JoinGroupResponse) {
        if response.error_code == 0 {
            side.alias(&response.member_id, "a-member");
            (self.id, self.generation) = (response.member_id.clone(), response.generation_id);
        }
        side.note::<JoinGroupRequest>(case, &response);
    }

    pub fn sync(&self) -> SyncGroupRequest {
        let share = SyncGroupRequestAssignment::default()
            .with_member_id(self.id.clone())
            .with_assignment("share".into());
        SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some("consumer".into()))
            .with_protocol_name(Some("range".into()))
            .with_assignments(vec![share])
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        let request = HeartbeatRequest::default().with_group_id(self.group.clone());
        request.with_member_id(self.id.clone()).with_generation_id(self.generation)
    }

    pub fn commit(
        &self,
        topic: &TopicName,
        partition: i32,
        offset: i64,
        metadata: &str,
    ) -> OffsetCommitRequest {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let entries = vec![entry.with_committed_metadata(Some(text(metadata)))];
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![
                OffsetCommitRequestTopic::default()
                    .with_name(topic.clone())
                    .with_partitions(entries),
            ])
    }

    pub fn leave(&self, side: &Side) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(self.group.clone());
        match side.version::<LeaveGroupRequest>() {
            ..3 => request.with_member_id(self.id.clone()),
            _ => request
                .with_members(vec![MemberIdentity::default().with_member_id(self.id.clone())]),
        }
    }
}

/// With no `topic`, all of them, where the version allows that.
pub fn committed(side: &Side, group: &GroupId, topic: Option<&TopicName>) -> OffsetFetchRequest {
    let (request, partitions) = (OffsetFetchRequest::default(), vec![0, 1, 7]);
    if side.version::<OffsetFetchRequest>() < 8 {
        let topics = topic.map(|it| {
            OffsetFetchRequestTopic::default()
                .with_name(it.clone())
                .with_partition_indexes(partitions)
        });
        return request.with_group_id(group.clone()).with_topics(Some(Vec::from_iter(topics)));
    }
    let topics = topic.map(|it| {
        vec![
            OffsetFetchRequestTopics::default()
                .with_name(it.clone())
                .with_partition_indexes(partitions),
        ]
    });
    request.with_groups(vec![
        OffsetFetchRequestGroup::default().with_group_id(group.clone()).with_topics(topics),
    ])
}

pub fn describe(group: &GroupId) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![group.clone()])
}

pub fn delete(group: &GroupId) -> DeleteGroupsRequest {
    DeleteGroupsRequest::default().with_groups_names(vec![group.clone()])
}

pub fn delete_offset(group: &GroupId, topic: &TopicName, partition: i32) -> OffsetDeleteRequest {
    let partitions = vec![OffsetDeleteRequestPartition::default().with_partition_index(partition)];
    let topic =
        OffsetDeleteRequestTopic::default().with_name(topic.clone()).with_partitions(partitions);
    OffsetDeleteRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

fn list(side: &mut Side, case: &str, group: &GroupId) {
    let mut response = side.arrange(&ListGroupsRequest::default());
    response.groups.retain(|it| it.group_id == *group);
    side.note::<ListGroupsRequest>(case, &response);
}

pub fn all(side: &mut Side) {
    let (topic, request) = (side.create("consumed", 2, &[]), FindCoordinatorRequest::default());
    let request = match side.version::<FindCoordinatorRequest>() {
        ..4 => request.with_key("g".into()),
        _ => request.with_coordinator_keys(vec!["g".into(), "h".into()]),
    };
    eventually("Kafka has a coordinator", || {
        side.arrange(&request);
        side.arrange(&ListGroupsRequest::default()).error_code == 0
            && side
                .arrange(&Member::outside(&GroupId("first".into())).commit(&topic, 0, 0, ""))
                .topics[0]
                .partitions[0]
                .error_code
                == 0
    });
    side.ask("groups", &request);
    side.ask("to commit within", &produce(side, &topic, 0, plain(&["a", "b", "c"])));
    commits(side, &topic);
    refused_joins(side, &topic);
    one_member(side, &topic);
    two_members(side, &topic);
}

fn commits(side: &mut Side, topic: &TopicName) {
    let (group, absent) = (GroupId(side.name("committer")), side.topic("absent"));
    let outsider = Member::outside(&group);
    side.ask("no such group", &committed(side, &group, Some(topic)));
    side.ask("no such group", &describe(&group));
    side.ask("no such group", &delete(&group));
    side.ask("no such group", &delete_offset(&group, topic, 0));
    side.ask(
        "no such group",
        &Member { generation: 1, id: "who".into(), ..outsider.clone() }.commit(topic, 0, 1, ""),
    );
    for (offset, metadata) in [
        (2, "note"),
        (3, ""),
        (99, "ahead"),
        (-1, ""),
        (-2, "earliest"),
        (1, "\u{0}7\u{0}x"),
        (1, &"m".repeat(4097)),
    ] {
        let case = format!("offset {offset}, metadata of {}", metadata.len());
        side.ask(&case, &outsider.commit(topic, 0, offset, metadata));
        side.ask(&case, &committed(side, &group, Some(topic)));
    }
    side.ask("no such partition", &outsider.commit(topic, 7, 0, ""));
    side.ask("no such topic", &outsider.commit(&absent, 0, 0, ""));
    let mut with_epoch = outsider.commit(topic, 1, 0, "");
    with_epoch.topics[0].partitions[0].committed_leader_epoch = 0;
    side.ask("with an epoch", &with_epoch);
    side.ask("with an epoch", &committed(side, &group, None));
    side.ask("it has only commits", &describe(&group));
    list(side, "it has only commits", &group);
    for (name, partition) in [(topic, 1), (topic, 7), (&absent, 0)] {
        side.ask("one partition", &delete_offset(&group, name, partition));
    }
    side.ask("after deleting one", &committed(side, &group, Some(topic)));
    side.ask("it has only commits", &delete(&group));
    side.ask("after deleting all", &committed(side, &group, None));

    let long = Member::outside(&GroupId(side.name(&"g".repeat(30_000))));
    side.ask("a long name", &long.commit(topic, 0, 1, ""));
    side.ask("a long name", &delete_offset(&long.group, topic, 0));
}

fn refused_joins(side: &mut Side, topic: &TopicName) {
    let stranger = Member::outside(&GroupId(side.name("refused")));
    let good = stranger.join(topic);
    for (case, request) in [
        ("no group", good.clone().with_group_id(GroupId::default())),
        ("a short session", good.clone().with_session_timeout_ms(3_000)),
        ("a long session", good.clone().with_session_timeout_ms(2_000_000)),
        ("no protocols", good.clone().with_protocols(Vec::new())),
        ("no kind", good.clone().with_protocol_type(StrBytes::new())),
        ("an unknown id", good.clone().with_member_id("who".into())),
    ] {
        side.ask(case, &request);
    }
    let stranger = Member { id: "who".into(), generation: 1, group: GroupId(side.name("unknown")) };
    side.ask("no such group", &stranger.sync());
    side.ask("no such group", &stranger.heartbeat());
    side.ask("no such group", &stranger.leave(side));
    if side.version::<JoinGroupRequest>() >= 4 {
        let mut response = side.arrange(&good);
        response.members.clear();
        side.note::<JoinGroupRequest>("a first join", &response);
    }
}

fn one_member(side: &mut Side, topic: &TopicName) {
    let (group, other) = (GroupId(side.name("alone")), side.create("unread", 1, &[]));
    let mut member = Member::outside(&group);
    member.enter(side, "the first member", member.join(topic));
    side.ask("before the sync", &describe(&group));
    side.ask("before the sync", &member.heartbeat());
    side.ask("before the sync", &member.commit(topic, 0, 1, ""));
    member.enter(side, "again, before the sync", member.join(topic));
    if side.version::<SyncGroupRequest>() >= 5 {
        side.ask("another protocol", &member.sync().with_protocol_name(Some("sticky".into())));
    }
    let stale = Member { generation: 9, ..member.clone() };
    for (case, who) in [
        ("the member", &member),
        ("another generation", &stale),
        ("a stranger", &Member { id: "who".into(), ..member.clone() }),
        ("an outsider", &Member::outside(&group)),
    ] {
        side.ask(case, &who.sync());
        side.ask(case, &who.heartbeat());
        side.ask(case, &who.commit(topic, 0, 1, ""));
    }
    let asks_operations = side.version::<DescribeGroupsRequest>() >= 3;
    side.ask("stable", &describe(&group).with_include_authorized_operations(asks_operations));
    list(side, "stable", &group);
    side.ask(
        "another kind",
        &Member::outside(&group).join(topic).with_protocol_type("connect".into()),
    );
    side.ask("it has a member", &delete(&group));
    side.ask("a topic that is read", &delete_offset(&group, topic, 0));
    side.ask("a topic that is not read", &delete_offset(&group, &other, 0));
    for case in ["the member", "again"] {
        side.ask(case, &member.leave(side));
    }
    side.ask("after leaving", &member.commit(topic, 0, 1, ""));
    side.ask("after leaving", &delete_offset(&group, topic, 0));
    side.ask("left, with no commits", &describe(&group));
    list(side, "left, with no commits", &group);
    side.ask("left, with no commits", &delete(&group));
    side.ask("deleted", &describe(&group));
}

fn two_members(side: &mut Side, topic: &TopicName) {
    let group = GroupId(side.name("pair"));
    let (mut leader, mut follower) = (Member::outside(&group), Member::outside(&group));
    leader.enter(side, "the leader", leader.join(topic));
    side.ask("the leader", &leader.sync());

    // A static member is given its id at once, and version 0 has no other way.
    let version = side.version::<JoinGroupRequest>();
    let instance = (version >= 5).then(|| text("instance"));
    let mut second = Client::to(side.address.parse().unwrap());
    second.send(version, &follower.join(topic).with_group_instance_id(instance.clone()));
    eventually("the rebalance begins", || side.arrange(&leader.heartbeat()).error_code != 0);
    side.ask("while gathering", &leader.heartbeat());
    side.ask("while gathering", &leader.sync());
    side.ask("while gathering", &leader.commit(topic, 0, 1, ""));
    list(side, "while gathering", &group);
    let mut led = side.arrange(&leader.join(topic));
    led.members.sort_by_key(|member| member.member_id != leader.id);
    follower.accept(side, "the follower", second.receive(version));
    leader.accept(side, "the leader of two", led);
    side.ask("the leader of two", &leader.sync());
    side.ask("the follower", &follower.sync());

    follower.enter(
        side,
        "a follower, unchanged",
        follower.join(topic).with_group_instance_id(instance.clone()),
    );
    side.ask("after a follower joined unchanged", &leader.heartbeat());
    if instance.is_some() {
        let old = follower.heartbeat().with_group_instance_id(instance.clone());
        follower.enter(
            side,
            "a static member, restarted",
            Member::outside(&group).join(topic).with_group_instance_id(instance),
        );
        side.ask("its predecessor", &old);
        side.ask("after a static member restarted", &leader.heartbeat());
    }
    side.ask("the follower", &follower.leave(side));
    side.ask("after the follower left", &leader.heartbeat());
}
