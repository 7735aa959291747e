//! Every request that is served: its versions, and where its lengths and counts lie.
//!
//! Versions stop short of what this endpoint does not have. Fetch 17 also has a tagged field in mid-request
//! that `kafka-protocol` reads without regard to its stated length, so the guard could not follow.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::Decodable;

use super::guard::Field::{self, Blob, Fixed, List, Since, Structs, Text, Until};

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub(super) fields: &'static [Field],
    pub(super) decode: fn(&mut Bytes, i16) -> Result<Request, String>,
}

macro_rules! apis {
    ($($key:ident($message:ident), $versions:expr, $fields:expr;)*) => {
        pub enum Request {
            $($key(messages::$message),)*
        }

        pub static APIS: [Api; [$(ApiKey::$key),*].len()] = [$(Api {
            key: ApiKey::$key,
            versions: $versions,
            fields: &$fields,
            decode: |bytes, version| {
                let message = messages::$message::decode(bytes, version);
                message.map(Request::$key).map_err(|error| error.to_string())
            },
        },)*];
    };
}

const BYTE: Field = Fixed(1);
const SHORT: Field = Fixed(2);
const INT: Field = Fixed(4);
const LONG: Field = Fixed(8);
const ID: Field = Fixed(16);

const PARTITIONS_BY_TOPIC: Field = Structs(&[Text, List(&INT)]);
const FETCHED_PARTITIONS: Field =
    Structs(&[INT, Since(9, &INT), LONG, Since(12, &INT), Since(5, &LONG), INT]);

apis! {
    Produce(ProduceRequest), 3..=13,
        [Text, SHORT, INT, Structs(&[Until(12, &Text), Since(13, &ID), Structs(&[INT, Blob])])];
    Fetch(FetchRequest), 4..=16, [
        Until(14, &INT), INT, INT, INT, BYTE, Since(7, &INT), Since(7, &INT),
        Structs(&[Until(12, &Text), Since(13, &ID), FETCHED_PARTITIONS]),
        Since(7, &Structs(&[Until(12, &Text), Since(13, &ID), List(&INT)])), Since(11, &Text),
        Field::Tagged(0, &Text), Field::Tagged(1, &Field::Struct(&[INT, LONG])),
    ];
    ListOffsets(ListOffsetsRequest), 1..=10, [
        INT, Since(2, &BYTE), Structs(&[Text, Structs(&[INT, Since(4, &INT), LONG])]), Since(10, &INT),
    ];
    Metadata(MetadataRequest), 0..=13, [
        Structs(&[Since(10, &ID), Text]), Since(4, &BYTE), Since(8, &Until(10, &BYTE)), Since(8, &BYTE),
    ];
    OffsetCommit(OffsetCommitRequest), 2..=9, [
        Text, INT, Text, Since(7, &Text), Until(4, &LONG),
        Structs(&[Text, Structs(&[INT, LONG, Since(6, &INT), Text])]),
    ];
    OffsetFetch(OffsetFetchRequest), 1..=9, [
        Until(7, &Text), Until(7, &PARTITIONS_BY_TOPIC),
        Since(8, &Structs(&[Text, Since(9, &Text), Since(9, &INT), PARTITIONS_BY_TOPIC])), Since(7, &BYTE),
    ];
    FindCoordinator(FindCoordinatorRequest), 0..=6,
        [Until(3, &Text), Since(1, &BYTE), Since(4, &List(&Text))];
    JoinGroup(JoinGroupRequest), 0..=9, [
        Text, INT, Since(1, &INT), Text, Since(5, &Text), Text, Structs(&[Text, Blob]),
        Since(8, &Text),
    ];
    Heartbeat(HeartbeatRequest), 0..=4,
        [Text, INT, Text, Since(3, &Text)];
    LeaveGroup(LeaveGroupRequest), 0..=5,
        [Text, Until(2, &Text), Since(3, &Structs(&[Text, Text, Since(5, &Text)]))];
    SyncGroup(SyncGroupRequest), 0..=5, [
        Text, INT, Text, Since(3, &Text), Since(5, &Text), Since(5, &Text), Structs(&[Text, Blob]),
    ];
    DescribeGroups(DescribeGroupsRequest), 0..=6,
        [List(&Text), Since(3, &BYTE)];
    ListGroups(ListGroupsRequest), 0..=5,
        [Since(4, &List(&Text)), Since(5, &List(&Text))];
    SaslHandshake(SaslHandshakeRequest), 0..=1,
        [Text];
    ApiVersions(ApiVersionsRequest), 0..=4,
        [Since(3, &Text), Since(3, &Text)];
    CreateTopics(CreateTopicsRequest), 2..=7, [
        Structs(&[Text, INT, SHORT, Structs(&[INT, List(&INT)]), Structs(&[Text, Text])]),
        INT, BYTE,
    ];
    DeleteTopics(DeleteTopicsRequest), 1..=6,
        [Since(6, &Structs(&[Text, ID])), Until(5, &List(&Text)), INT];
    DeleteRecords(DeleteRecordsRequest), 0..=2,
        [Structs(&[Text, Structs(&[INT, LONG])]), INT];
    InitProducerId(InitProducerIdRequest), 0..=5,
        [Text, INT, Since(3, &LONG), Since(3, &SHORT)];
    DescribeConfigs(DescribeConfigsRequest), 1..=4,
        [Structs(&[BYTE, Text, List(&Text)]), BYTE, Since(3, &BYTE)];
    AlterConfigs(AlterConfigsRequest), 0..=2,
        [Structs(&[BYTE, Text, Structs(&[Text, Text])]), BYTE];
    SaslAuthenticate(SaslAuthenticateRequest), 0..=2,
        [Blob];
    CreatePartitions(CreatePartitionsRequest), 0..=3,
        [Structs(&[Text, INT, Structs(&[List(&INT)])]), INT, BYTE];
    DeleteGroups(DeleteGroupsRequest), 0..=2,
        [List(&Text)];
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest), 0..=1,
        [Structs(&[BYTE, Text, Structs(&[Text, BYTE, Text])]), BYTE];
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequest), 2..=4,
        [Since(3, &INT), Structs(&[Text, Structs(&[INT, INT, INT])])];
    OffsetDelete(OffsetDeleteRequest), 0..=0,
        [Text, Structs(&[Text, Structs(&[INT])])];
    DescribeLogDirs(DescribeLogDirsRequest), 1..=4,
        [PARTITIONS_BY_TOPIC];
}
