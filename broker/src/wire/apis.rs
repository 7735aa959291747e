//! Every request that is served: its versions, and where its lengths and counts lie.
//!
//! Versions stop short of topic ids, and of whatever else this endpoint does not have.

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

const FETCHED_PARTITIONS: Field =
    Structs(&[INT, Since(9, &INT), LONG, Since(12, &INT), Since(5, &LONG), INT]);

apis! {
    Produce(ProduceRequest), 3..=12,
        [Text, SHORT, INT, Structs(&[Text, Structs(&[INT, Blob])])];
    Fetch(FetchRequest), 4..=12, [
        INT, INT, INT, INT, BYTE, Since(7, &INT), Since(7, &INT),
        Structs(&[Text, FETCHED_PARTITIONS]),
        Since(7, &Structs(&[Text, List(&INT)])), Since(11, &Text),
    ];
    ListOffsets(ListOffsetsRequest), 1..=6,
        [INT, Since(2, &BYTE), Structs(&[Text, Structs(&[INT, Since(4, &INT), LONG])])];
    Metadata(MetadataRequest), 0..=9,
        [Structs(&[Text]), Since(4, &BYTE), Since(8, &BYTE), Since(8, &BYTE)];
    OffsetCommit(OffsetCommitRequest), 2..=8, [
        Text, INT, Text, Since(7, &Text), Until(4, &LONG),
        Structs(&[Text, Structs(&[INT, LONG, Since(6, &INT), Text])]),
    ];
    OffsetFetch(OffsetFetchRequest), 1..=7,
        [Text, Structs(&[Text, List(&INT)]), Since(7, &BYTE)];
    FindCoordinator(FindCoordinatorRequest), 0..=3,
        [Text, Since(1, &BYTE)];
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
    DescribeGroups(DescribeGroupsRequest), 0..=5,
        [List(&Text), Since(3, &BYTE)];
    ListGroups(ListGroupsRequest), 0..=5,
        [Since(4, &List(&Text)), Since(5, &List(&Text))];
    SaslHandshake(SaslHandshakeRequest), 0..=1,
        [Text];
    ApiVersions(ApiVersionsRequest), 0..=4,
        [Since(3, &Text), Since(3, &Text)];
    CreateTopics(CreateTopicsRequest), 2..=6, [
        Structs(&[Text, INT, SHORT, Structs(&[INT, List(&INT)]), Structs(&[Text, Text])]),
        INT, BYTE,
    ];
    DeleteTopics(DeleteTopicsRequest), 1..=5,
        [List(&Text), INT];
    DeleteRecords(DeleteRecordsRequest), 0..=2,
        [Structs(&[Text, Structs(&[INT, LONG])]), INT];
    InitProducerId(InitProducerIdRequest), 0..=4,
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
}
