//! The ways that a producer can choose partitions. The golden tests check the key hash.

use uringlog::{Error, Partitioner, Record, Topic, TopicConfig, Wait};

use crate::assert_fails;
use crate::support::site::{on_every_setup, topic};

fn chosen(topic: &Topic, partitioner: Partitioner, records: &[Record<'_>]) -> Vec<u32> {
    let mut producer = topic.producer_with(partitioner);
    let acks = Vec::from_iter(records.iter().map(|&record| producer.send(record).wait().unwrap()));
    acks.into_iter().map(|ack| ack.wait().unwrap().partition).collect()
}

#[test]
fn each_partitioner_follows_its_rule() {
    on_every_setup(|site| {
        let topic = topic(&site.open(), TopicConfig::default().partitions(3));
        let keyed = ["", "g", "h", "ha", "p", "z"].map(|key| Record::new("value").key(key));
        assert_eq!(chosen(&topic, Partitioner::key_ranges(["p", "h"]), &keyed), [0, 0, 1, 1, 2, 2]);

        let in_turn = chosen(&topic, Partitioner::round_robin(), &keyed);
        assert!(in_turn.windows(2).all(|pair| pair[1] == (pair[0] + 1) % 3), "{in_turn:?}");

        let by_lengths = Partitioner::custom(
            |uringlog::Routing { key, value, partition_count: count, .. }| {
                (key.unwrap().len() + value.unwrap().len()) as u32 % count
            },
        );
        assert_eq!(chosen(&topic, by_lengths, &keyed), [2, 0, 0, 1, 0, 0]);

        let large = Record::new(&[0; 1000]);
        for (partitioner, record) in
            [(Partitioner::sticky(), large.key("k")), (Partitioner::key_ranges(["k"]), large)]
        {
            let partitions = chosen(&topic, partitioner, &[record; 40]);
            let runs = Vec::from_iter(partitions.chunk_by(|a, b| a == b).map(<[u32]>::len));
            assert!(matches!(runs[..], [15..=17, 15..=17, _]), "{runs:?}");
        }
    });
}

#[test]
fn a_choice_that_cannot_be_followed_stores_nothing() {
    on_every_setup(|site| {
        let topic = topic(&site.open(), TopicConfig::default().partitions(2));
        let [low, middle, high] = ["a", "m", "z"].map(|key| Record::null().key(key));
        let mut producer = topic.producer_with(Partitioner::key_ranges(["m", "x"]));
        assert_fails!(producer.try_send(high), Error::UnknownPartition { partition: 2, .. });
        assert_fails!(producer.try_send_batch(&[low, middle]), Error::InvalidRecord { .. });
        assert_eq!(producer.try_send_batch(&[low, low]).unwrap().wait().unwrap().offset, 0);
    });
}
