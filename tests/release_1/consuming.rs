//! Consumers, groups and their committed offsets.

use futures_util::{Stream, StreamExt};
use uringlog::{
    Assignor, Batch, Commit, Consumer, ConsumerConfig, Delivery, Group, Isolation, Lag, Partition,
    RecordRef, Result, Seek, TopicConfig, Wait,
};

use crate::{Site, assert_fails, collect, run};

fn billing() -> ConsumerConfig {
    ConsumerConfig::default().group("billing")
}

fn offsets_of(delivery: &Delivery) -> Vec<u64> {
    collect::<RecordRef<'_>>(delivery.records()).iter().map(RecordRef::offset).collect()
}

/// The partition and offset of all that is ready, sorted, since partitions come in any order.
async fn drain(consumer: &mut Consumer) -> Result<Vec<(u32, u64)>> {
    let mut places = Vec::new();
    loop {
        let polled: Option<Delivery> = consumer.poll().await?;
        let Some(delivery) = polled else { break };
        places.extend(offsets_of(&delivery).iter().map(|&offset| (delivery.partition(), offset)));
    }
    places.sort();
    Ok(places)
}

fn lag_parts(lag: &Lag) -> (String, u32, u64, u64, u64) {
    (lag.topic.clone(), lag.partition, lag.offset, lag.end_offset, lag.behind())
}

#[test]
fn a_group_goes_on_from_its_last_commit() {
    run(async {
        let site = Site::filled(1).await?;
        let mut consumer: Consumer = site.engine.consumer(&["events"], billing()).await?;
        let delivery: Delivery = consumer.poll_or_wait().await?;
        let (topic, batch): (&str, &Batch) = (delivery.topic(), delivery.batch());
        assert_eq!((topic, delivery.partition(), batch.next_offset()), ("events", 0_u32, 1));
        let () = delivery.commit().await?;
        let lags: Vec<Lag> = consumer.lag().await?;
        assert_eq!(Vec::from_iter(lags.iter().map(lag_parts)), [("events".into(), 0, 1, 3, 2)]);
        assert_eq!(drain(&mut consumer).await?, [(0, 1), (0, 2)]);
        drop(consumer);
        assert_fails!(delivery.commit().await, NotAssigned {});

        let names: Vec<String> = vec!["events".into()];
        let mut consumer = site.engine.consumer(&names[..], billing()).await?;
        assert_eq!(drain(&mut consumer).await?, [(0, 1), (0, 2)]);
        let () = consumer.commit().await?;
        assert_eq!(site.engine.group("billing")?.committed().await?, [Commit::new("events", 0, 3)]);
        Ok(())
    });
}

#[test]
fn a_consumer_with_no_group_starts_seeks_and_subscribes_as_told() {
    run(async {
        let site = Site::filled(2).await?;
        let config: ConsumerConfig = ConsumerConfig::default()
            .start(Seek::Offset(2))
            .skip_deleted(true)
            .isolation(Isolation::Committed);
        let mut consumer = site.engine.consumer(&["events"], config).await?;
        assert_eq!(drain(&mut consumer).await?, [(0, 2), (1, 2)]);
        assert_fails!(consumer.commit().await, InvalidSetting {});

        let position: u64 = consumer.seek("events", 0_u32, Seek::Earliest).await?;
        assert_eq!(position, 0);
        site.first.truncate_before(1).await?;
        assert_eq!(drain(&mut consumer).await?, [(0, 1), (0, 2)]);

        assert_fails!(consumer.subscribe(&["absent"]).await, UnknownTopic {});
        site.engine.create_topic("audit", TopicConfig::default()).await?;
        let () = consumer.subscribe(&[String::from("audit")]).await?;
        let assignment: Vec<Partition> = Consumer::assignment(&consumer);
        assert_eq!(Vec::from_iter(assignment.iter().map(|it| it.topic().name())), ["audit"]);
        let lost = consumer.seek("events", 1, Seek::Earliest).await;
        assert_fails!(lost, NotAssigned { topic, partition } if topic == "events" && partition == 1);
        Ok(())
    });
}

#[test]
fn members_share_partitions_by_their_assignor() {
    run(async {
        let site = Site::new(TopicConfig::default().partitions(4)).await?;
        let shares = async |assignor: Assignor| -> Result<[Vec<u32>; 2]> {
            let join = || site.engine.consumer(&["events"], billing().assignor(assignor));
            let members = [join().await?, join().await?];
            assert_eq!(site.engine.group("billing")?.member_count(), 2_usize);
            Ok(members.each_ref().map(|it| it.assignment().iter().map(Partition::index).collect()))
        };
        assert_eq!(shares(Assignor::Range).await?, [[0, 1], [2, 3]]);
        assert_eq!(shares(Assignor::RoundRobin).await?, [[0, 2], [1, 3]]);
        let [first, second] = shares(Assignor::Sticky).await?;
        assert!(first.len() == 2 && second.len() == 2);
        assert!(first.iter().all(|partition| !second.contains(partition)));
        Ok(())
    });
}

fn stream(consumer: Consumer) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + 'static {
    consumer.into_stream()
}

fn iterator(consumer: Consumer) -> impl Iterator<Item = Result<Delivery>> + Send + 'static {
    consumer.into_blocking_iter()
}

#[test]
fn a_consumer_is_a_stream_or_an_iterator_until_the_engine_closes() -> Result<()> {
    let site = Site::filled(1).wait()?;
    let join = || site.engine.consumer(&["events"], ConsumerConfig::default()).wait();
    let (mut stream, mut iterator) = (stream(join()?), iterator(join()?));
    for offset in 0..3 {
        assert_eq!(offsets_of(&stream.next().wait().unwrap()?), [offset]);
        assert_eq!(offsets_of(&iterator.next().unwrap()?), [offset]);
    }
    site.engine.close().wait()?;
    assert!(stream.next().wait().is_none() && iterator.next().is_none());
    Ok(())
}

#[test]
fn a_group_with_no_members_is_reset_and_deleted_from_outside() {
    run(async {
        let site = Site::filled(2).await?;
        assert_fails!(site.engine.group(""), InvalidSetting {});
        let group: Group = site.engine.group("billing")?;
        let mut noted: Commit = Commit::new(String::from("events"), 1_u32, 2_u64);
        noted.metadata = String::from("note");
        let commits = [Commit::new("events", 0, 1), noted];
        let () = group.commit(&commits[..]).await?;
        assert_fails!(group.commit(&[Commit::new("events", 0, 4)]).await, OffsetOutOfRange {});

        let committed: Vec<Commit> = group.committed().await?;
        assert_eq!(committed, commits);
        let Commit { topic, partition, offset, metadata, .. } = committed[1].clone();
        let parts: (String, u32, u64, String) = (topic, partition, offset, metadata);
        assert_eq!(parts, ("events".into(), 1, 2, "note".into()));
        let lags: Vec<Lag> = group.lag().await?;
        assert_eq!(lags.iter().map(Lag::behind).collect::<Vec<u64>>(), [2, 1]);
        let groups: Vec<Group> = site.engine.groups().await?;
        assert_eq!(groups.iter().map(Group::name).collect::<Vec<&str>>(), ["billing"]);

        let mut member = site.engine.consumer(&["events"], billing()).await?;
        assert_eq!(drain(&mut member).await?, [(0, 1), (0, 2), (1, 2)]);
        assert_fails!(group.delete().await, GroupInUse { name } if name == "billing");
        drop(member);
        let () = group.delete().await?;
        assert!(site.engine.groups().await?.is_empty());
        Ok(())
    });
}
