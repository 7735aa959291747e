//! The API forces no runtime on its callers. Other scenarios use it blocking, by `wait`.

use futures_util::future::join;
use uringlog::{
    Ack, Batch, Engine, Error, FetchedRecord, Partition, Producer, Reader, Record, Seek, Topic,
    TopicConfig, Wait,
};

use crate::support::site::{Site, TOPIC, on_every_setup};

const fn is_shared_handle<T: Clone + Send + Sync + std::fmt::Debug + 'static>() {}
const fn is_sendable<T: Send + Sync + 'static>() {}
const fn is_ticket<T: Future + Unpin + Send + Sync + 'static>() {}
const fn is_error<T: std::error::Error + Clone + Send + Sync + 'static>() {}

const _: () = {
    is_shared_handle::<Engine>();
    is_shared_handle::<Topic>();
    is_shared_handle::<Partition>();
    is_shared_handle::<uringlog::Group>();
    is_shared_handle::<uringlog::Delivery>();
    is_shared_handle::<uringlog::Partitioner>();
    is_shared_handle::<Batch>();
    is_shared_handle::<FetchedRecord>();
    is_sendable::<Producer>();
    is_sendable::<Reader>();
    is_sendable::<uringlog::Consumer>();
    is_ticket::<Ack>();
    is_error::<Error>();
};

/// Awaits every kind of future, so that spawning it proves them all `Send`.
async fn tour(site: Site) -> Result<(), Error> {
    let engine = site.open();
    engine.create_topic(TOPIC, TopicConfig::default()).await?;
    let topic = engine.topic_or_create(TOPIC, TopicConfig::default()).await?;
    let partition = topic.partition(0)?;
    let mut reader = partition.reader(Seek::Earliest).await?;

    // The reader is polled first, so the append has to wake it through the executor.
    let (first, appended) = join(reader.next_or_wait(), topic.append(Record::new("0"))).await;
    assert_eq!(appended?.offset, 0);
    partition.append(Record::new("1")).await?;
    partition.append_batch(&[Record::new("2")]).await?;
    let mut producer = topic.producer();
    producer.send(Record::new("3")).await?;
    producer.send_batch(&[Record::new("4")]).await?;
    assert_eq!(first?.next_offset(), 1);
    reader.seek(Seek::Earliest).await?;
    reader.readable().await;
    producer.send_encoded(&reader.next_encoded().await?.unwrap()).await?.await?;
    producer.flush().await?;
    partition.flush().await?;
    topic.flush().await?;

    let mut values = Vec::new();
    reader.seek(Seek::Offset(1)).await?;
    while let Some(batch) = reader.next().await? {
        values.extend(batch.records().map(|record| record.value().unwrap()[0]));
    }
    assert_eq!(values, b"12340");
    assert_eq!(partition.fetch(3).await?.unwrap().value(), Some(&b"3"[..]));
    engine.close().await
}

#[test]
fn everything_runs_as_a_task_on_multi_threaded_tokio() {
    on_every_setup(|site| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).build().unwrap();
        let task = runtime.spawn(tour(site.clone()));
        runtime.block_on(task).unwrap().unwrap();
    });
}

#[test]
fn everything_runs_on_single_threaded_tokio() {
    on_every_setup(|site| {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(tour(site.clone())).unwrap();
    });
}

#[test]
fn everything_runs_on_an_executor_that_is_not_tokio() {
    on_every_setup(|site| futures_executor::block_on(tour(site.clone())).unwrap());
}

#[test]
fn everything_runs_blocking_with_no_executor() {
    on_every_setup(|site| tour(site.clone()).wait().unwrap());
}
