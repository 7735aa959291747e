//! What all connections share.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, PoisonError, RwLock};

use kafka_protocol::ResponseError;
use tokio::sync::{Mutex, MutexGuard, Semaphore, watch};
use uringlog::{Engine, Partition, Topic, TopicConfig};
use uuid::Uuid;

use crate::budget::Pool;
use crate::groups::Coordinator;
use crate::idempotence::{Producers, STATE_TOPIC};
use crate::refusal::Refusal;
use crate::wire::APIS;
use crate::{BrokerConfig, Error};

/// Each may hold a batch and a read's worth of bytes. Without one, a fetch seeks again.
const MOST_PARKED_READERS: usize = 256;

/// A directory that was a Kafka broker's can have these.
pub const KAFKA_METADATA_LOG: &str = "__cluster_metadata";
const KAFKA_INTERNAL_TOPICS: [&str; 3] =
    ["__consumer_offsets", "__transaction_state", "__share_group_state"];

pub struct Node {
    pub engine: Engine,
    pub config: BrokerConfig,
    pub groups: Coordinator,
    pub producers: Producers,
    pub buffers: Arc<Pool>,
    pub parking: Arc<Semaphore>,
    changing_topics: Mutex<()>,
    /// The host changes topics too, so an entry is checked when it is used.
    names_by_id: RwLock<HashMap<Uuid, String>>,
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
            names_by_id: RwLock::default(),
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
        if name == KAFKA_METADATA_LOG {
            return Err(Refusal::new(
                ResponseError::UnknownTopicOrPartition,
                "that is a controller's log",
            ));
        }
        Ok(self.engine.topic(name)?)
    }

    /// Like `topic`, but tells a name that no topic could have from one that none has.
    pub fn validly_named_topic(&self, name: &str) -> Result<Topic, Refusal> {
        self.topic(name).map_err(|unknown| {
            self.engine
                .check_topic(name, &TopicConfig::default())
                .map_or_else(Refusal::from, |()| unknown)
        })
    }

    /// Those that clients are shown.
    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        self.engine.topics().into_iter().filter(|topic| topic.name() != KAFKA_METADATA_LOG)
    }

    /// Finds the topics that one request names by id. However many are unknown, it lists the topics once.
    pub fn topics_by_id(&self) -> impl FnMut(Uuid) -> Result<Topic, Refusal> + Send {
        let mut is_fresh = false;
        move |id| {
            loop {
                let names = self.names_by_id.read().unwrap_or_else(PoisonError::into_inner);
                let known = names.get(&id).and_then(|name| self.topic(name).ok());
                drop(names);
                if let Some(topic) = known.filter(|topic| id_of(topic) == id && !id.is_nil()) {
                    return Ok(topic);
                } else if std::mem::replace(&mut is_fresh, true) {
                    return Err(Refusal::new(
                        ResponseError::UnknownTopicId,
                        "no topic has this id",
                    ));
                }
                let topics = self.topics().chain(self.engine.reserved_topics());
                let names = topics.map(|topic| (id_of(&topic), topic.name().into())).collect();
                *self.names_by_id.write().unwrap_or_else(PoisonError::into_inner) = names;
            }
        }
    }

    /// A client may come to hold `offset` as its position, so a power cut must not take what is below.
    pub async fn sync_for_client(&self, partition: &Partition, offset: u64) -> Result<(), Refusal> {
        if !self.config.settings.serves_unsynced {
            partition.sync_before(offset).await?;
        }
        Ok(())
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<Partition, Refusal> {
        Ok(self.topic(topic)?.partition(index.cast_unsigned())?)
    }
}

/// Nil, which clients take for none, if it has none.
pub fn id_of(topic: &Topic) -> Uuid {
    Uuid::from_u128(topic.id().unwrap_or(0))
}

pub fn is_internal(topic: &str) -> bool {
    KAFKA_INTERNAL_TOPICS.contains(&topic)
}

/// Clients may read Kafka's internal topics, but not change them.
pub fn check_not_internal(topic: Topic) -> Result<Topic, Refusal> {
    match is_internal(topic.name()) {
        true => Err(Refusal::new(
            ResponseError::InvalidTopicException,
            "the topic is internal to Kafka",
        )),
        false => Ok(topic),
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
