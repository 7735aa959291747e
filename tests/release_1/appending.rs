//! Appends, producers, partitioners and codecs.

use std::sync::Arc;

use uringlog::{
    Ack, AckLevel, Appended, Bytes, Compression, Partitioner, Producer, Record, Result, Routing,
    Seek, TopicConfig,
};

use crate::{Site, assert_fails, contents, run};

fn place(appended: Appended) -> (u32, u64, u32) {
    let Appended { partition, offset, count, .. } = appended;
    (partition, offset, count)
}

#[test]
fn an_append_says_where_it_was_stored() {
    run(async {
        let site = Site::new(TopicConfig::default()).await?;
        let pair: &[Record<'_>] = &[Record::new("c"), Record::new("d")];
        assert_eq!(place(site.topic.append(Record::new("a")).await?), (0, 0, 1));
        assert_eq!(place(site.first.append(Record::new("b")).await?), (0, 1, 1));
        assert_eq!(place(site.first.append_batch(pair).await?), (0, 2, 2));
        assert_eq!(place(site.first.append_at(4_u64, pair).await?), (0, 4, 2));
        let stale = site.first.append_at(4, pair).await;
        assert_fails!(stale, UnexpectedOffset { expected, next } if (expected, next) == (4, 6));
        assert_eq!(contents(&site.first).await?, "abcdcd");
        Ok(())
    });
}

#[test]
fn a_refused_append_stores_nothing() {
    run(async {
        let site = Site::new(TopicConfig::default().max_message_bytes(200)).await?;
        let large = site.first.append(Record::new(&[0; 201])).await;
        assert_fails!(large, TooLarge { bytes, limit } if bytes > 200 && limit == 200);
        let early = site.first.append(Record::new("a").timestamp(-2)).await;
        assert_fails!(early, InvalidTimestamp { timestamp } if timestamp == -2);
        assert_fails!(site.first.append_batch(&[]).await, InvalidRecord {});
        assert_fails!(site.first.producer().send_encoded(b"no batch").await, InvalidRecord {});
        assert_eq!(site.first.append(Record::new("a")).await?.offset, 0);
        Ok(())
    });
}

#[test]
fn a_producer_keeps_many_appends_in_flight_in_order() {
    for level in [AckLevel::Synced, AckLevel::Written] {
        run(async {
            let site = Site::new(TopicConfig::default()).await?;
            let mut producer: Producer = site.first.producer().ack_level(level);
            // An `Ack` borrows neither the producer nor the record's bytes.
            let owned = String::from("a");
            let acks: [Ack; 5] = [
                producer.send(Record::new(&owned)).await?,
                producer.try_send(Record::new("b"))?,
                producer.send_batch(&[Record::new("c"), Record::new("d")]).await?,
                producer.try_send_batch(&[Record::new("e")])?,
                producer.send_at(5_u64, &[Record::new("f")]).await?,
            ];
            drop(owned);
            let () = producer.flush().await?;
            drop(producer);

            let [earlier @ .., last] = acks;
            let last: Result<Appended> = last.await;
            assert_eq!(place(last?), (0, 5, 1));
            for (ack, expected) in earlier.into_iter().zip([(0, 1), (1, 1), (2, 2), (4, 1)]) {
                assert!(Ack::is_finished(&ack));
                assert_eq!(place(ack.await?), (0, expected.0, expected.1));
            }
            assert_eq!(contents(&site.first).await?, "abcdef");
            Ok(())
        });
    }
}

#[test]
fn a_flush_covers_appends_whose_acks_were_dropped() {
    run(async {
        let site = Site::new(TopicConfig::default()).await?;
        let mut producer: Producer = site.topic.producer();
        drop(producer.send(Record::new("a")).await?);
        let () = site.first.flush().await?;
        assert_eq!(contents(&site.first).await?, "a");
        drop(producer.send(Record::new("b")).await?);
        let () = site.topic.flush().await?;
        assert_eq!(contents(&site.first).await?, "ab");
        Ok(())
    });
}

#[test]
fn partitioners_route_as_they_say() {
    run(async {
        let site = Site::new(TopicConfig::default().partitions(4)).await?;
        // Kafka's murmur2 gives -973932308, -790332482, -985981536 and 479470107 for these.
        let keys = ["21", "foobar", "a-little-bit-long-string", "abc"];
        let route = async |partitioner: Partitioner| -> Result<Vec<u32>> {
            let mut producer: Producer = site.topic.producer_with(partitioner);
            let mut chosen = Vec::new();
            for key in keys {
                chosen.push(producer.send(Record::new("v").key(key)).await?.await?.partition);
            }
            Ok(chosen)
        };

        let hashed: [u32; 4] = [0, 2, 0, 3];
        assert_eq!(keys.map(|key| site.topic.partition_for_key(key)), hashed);
        assert_eq!(site.topic.partition_for_key(String::from("abc")), 3);
        assert_eq!(site.topic.append(Record::null().key("abc")).await?.partition, 3);
        assert_eq!(route(Partitioner::key_hash()).await?, hashed);
        assert_eq!(route(Partitioner::default()).await?, hashed);
        assert_eq!(route(Partitioner::key_ranges(["f", "a", "ab"])).await?, [0, 3, 1, 2]);

        let turns = route(Partitioner::round_robin()).await?;
        assert!(turns.windows(2).all(|pair| pair[1] == (pair[0] + 1) % 4), "{turns:?}");
        let stuck = route(Partitioner::sticky()).await?;
        assert!(stuck.iter().all(|&partition| partition == stuck[0]), "{stuck:?}");

        // A closure that is neither `Copy` nor a plain function.
        let expected: Arc<[u8]> = Arc::from(&b"v"[..]);
        let by_length = Partitioner::custom(move |routing: Routing<'_>| -> u32 {
            let (key, value): (Option<&[u8]>, Option<&[u8]>) = (routing.key, routing.value);
            assert_eq!((value, routing.partition_count), (Some(&*expected), 4_u32));
            key.unwrap().len() as u32 % routing.partition_count
        });
        assert_eq!(route(by_length).await?, [2, 2, 0, 3]);
        assert_fails!(route(Partitioner::custom(|_| 4)).await, UnknownPartition {});
        Ok(())
    });
}

#[test]
fn an_encoded_batch_keeps_its_codec_from_one_topic_to_another() {
    use Compression::{Gzip, Lz4, None, Snappy, Zstd};
    // Where Kafka's format 2 has the low byte of a batch's attributes.
    const ATTRIBUTES: usize = 22;
    run(async {
        let site = Site::new(TopicConfig::default().partitions(2)).await?;
        let copy = site.topic.partition(1)?;
        let strict = TopicConfig::default().max_uncompressed_bytes(500);
        let strict = site.engine.create_topic("strict", strict).await?;
        let (mut reader, value) = (site.first.reader(Seek::Earliest).await?, "x".repeat(1000));

        for (number, codec) in (0..).zip([None, Gzip, Snappy, Lz4, Zstd]) {
            let mut producer: Producer = site.first.producer().compression(codec);
            producer.send_batch(&[Record::new(&value)]).await?.await?;
            let encoded: Option<Bytes> = reader.next_encoded().await?;
            let encoded: bytes::Bytes = encoded.unwrap();
            assert_eq!(encoded[ATTRIBUTES] & 7, number);

            let ack: Ack = copy.producer().send_encoded(&encoded[..]).await?;
            let mut copied = copy.reader(Seek::Offset(ack.await?.offset)).await?;
            assert_eq!(copied.next_encoded().await?.unwrap()[ATTRIBUTES] & 7, number);
            if codec != None {
                let refused = strict.producer().send_encoded(&encoded).await;
                assert_fails!(refused, ExpandsTooFar { limit } if limit == 500);
            }
        }
        assert_eq!(contents(&copy).await?, value.repeat(5));
        Ok(())
    });
}
