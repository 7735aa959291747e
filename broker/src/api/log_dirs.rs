//! How much disk each partition takes.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use crate::node::Node;
use crate::wire::detach;

/// The real path is the operator's business.
const DIRECTORY: &str = "/uringlog";

pub async fn describe(node: &Node, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
    for topic in request.topics.iter().flatten() {
        wanted.entry(&topic.topic).or_default().extend(&topic.partitions);
    }
    let mut directory = DescribeLogDirsResult::default().with_log_dir(DIRECTORY.into());
    for topic in Vec::from_iter(node.topics()) {
        let mut entries = Vec::new();
        for partition in topic.partitions() {
            if directory.total_bytes < 0
                && let Ok(space) = rustix::fs::statvfs(partition.path())
            {
                directory.total_bytes = (space.f_blocks * space.f_frsize) as i64;
                directory.usable_bytes = (space.f_bavail * space.f_frsize) as i64;
            }
            let index = partition.index() as i32;
            let is_wanted = request.topics.is_none()
                || wanted.get(topic.name()).is_some_and(|it| it.contains(&index));
            // As in Kafka, a partition that is offline is left out.
            if is_wanted && let Ok(size) = partition.size().await {
                let entry = DescribeLogDirsPartition::default().with_partition_index(index);
                entries.push(entry.with_partition_size(size as i64));
            }
        }
        if !entries.is_empty() {
            let name = TopicName(detach(topic.name()));
            directory
                .topics
                .push(DescribeLogDirsTopic::default().with_name(name).with_partitions(entries));
        }
    }
    DescribeLogDirsResponse::default().with_results(vec![directory])
}
