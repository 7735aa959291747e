//! What all connections share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use kafka_protocol::ResponseError;
use tokio::sync::{Mutex, MutexGuard, Semaphore, watch};
use uringlog::{Engine, Partition, Topic};

use crate::budget::Pool;
use crate::groups::Coordinator;
use crate::idempotence::{Producers, STATE_TOPIC};
use crate::refusal::Refusal;
use crate::wire::APIS;
use crate::{BrokerConfig, Error};

/// Each may hold a batch and a read's worth of bytes. Without one, a fetch seeks again.
const MOST_PARKED_READERS: usize = 256;

pub struct Node {
    pub engine: Engine,
    pub config: BrokerConfig,
    pub groups: Coordinator,
    pub producers: Producers,
    pub buffers: Arc<Pool>,
    pub parking: Arc<Semaphore>,
    changing_topics: Mutex<()>,
    pub counters: Counters,
    stopping: watch::Receiver<bool>,
}

#[derive(Default)]
pub struct Counters {
    pub connections: AtomicU64,
    pub connections_dropped: AtomicU64,
    pub bytes_received: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub batches_refused: AtomicU64,
    /// In the order of `APIS`.
    pub requests: [AtomicU64; APIS.len()],
}

impl Node {
    pub async fn load(
        engine: Engine,
        config: BrokerConfig,
        stopping: watch::Receiver<bool>,
    ) -> Result<Self, Error> {
        Ok(Self {
            groups: Coordinator::default(),
            producers: Producers::load(&engine).await?,
            buffers: Pool::new(config.settings.buffered_bytes),
            parking: Semaphore::new(MOST_PARKED_READERS).into(),
            changing_topics: Mutex::default(),
            counters: Counters::default(),
            engine,
            config,
            stopping,
        })
    }

    pub async fn stopping(&self) {
        let mut stopping = self.stopping.clone();
        let _or_the_handle_is_gone = stopping.wait_for(|&is_stopping| is_stopping).await;
    }

    /// To be held from checking a change of topics, as against `max.partitions`, until making it.
    pub async fn change_topics(&self) -> MutexGuard<'_, ()> {
        // Checking a change takes a look at every topic, and one request may ask for thousands.
        tokio::task::yield_now().await;
        self.changing_topics.lock().await
    }

    pub fn topic(&self, name: &str) -> Result<Topic, Refusal> {
        check_not_state_topic(name)?;
        Ok(self.engine.topic(name)?)
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<Partition, Refusal> {
        Ok(self.topic(topic)?.partition(index.cast_unsigned())?)
    }
}

pub fn check_not_state_topic(topic: &str) -> Result<(), Refusal> {
    // Kafka takes the two characters for the same, and so does the engine.
    if topic.len() == STATE_TOPIC.len() && topic.replace('.', "_") == STATE_TOPIC {
        let reason = "the broker keeps its producers' state under that name";
        return Err(Refusal::new(ResponseError::InvalidTopicException, reason));
    }
    Ok(())
}
