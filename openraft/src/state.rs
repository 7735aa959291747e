//! What a Raft group stores beside its entries: one record's key for each, in a compacted topic.

use std::io;
use std::sync::Mutex;

use openraft::RaftTypeConfig;
use openraft::type_config::alias::{LogIdOf, VoteOf};
use uringlog::{Engine, Partition, Record, Seek};

use crate::topics::bad_record;
use crate::view::lock;
use crate::{Codec, loss};

const VOTE: &[u8] = b"vote";
const PURGED: &[u8] = b"purged";
const COMMITTED: &[u8] = b"committed";

pub(crate) struct State<C: RaftTypeConfig> {
    partition: Partition,
    vote: Mutex<Option<VoteOf<C>>>,
    purged: Mutex<Option<LogIdOf<C>>>,
    pub committed: Mutex<Committed<C>>,
}

/// Unlike the vote and the purged id, this is ahead of the topic.
pub(crate) struct Committed<C: RaftTypeConfig> {
    pub id: Option<LogIdOf<C>>,
    /// Whether a task is waiting to store `id`.
    pub is_scheduled: bool,
}

impl<C: RaftTypeConfig> State<C> {
    pub async fn load<E>(engine: &Engine, partition: Partition, codec: &E) -> io::Result<Self>
    where
        E: Codec<VoteOf<C>> + Codec<LogIdOf<C>>,
    {
        let (mut vote, mut purged, mut id, mut noted_loss) = (None, None, None, None);
        let mut reader = partition.reader(Seek::Earliest).await.map_err(io::Error::other)?;
        while let Some(batch) = reader.next().await.map_err(io::Error::other)? {
            for record in batch.records() {
                let decoded = match (record.key(), record.value()) {
                    (Some(VOTE), Some(it)) => codec.decode(it).map(|it| vote = Some(it)),
                    (Some(PURGED), Some(it)) => codec.decode(it).map(|it| purged = Some(it)),
                    (Some(COMMITTED), it) => {
                        it.map(|it| codec.decode(it)).transpose().map(|it| id = it)
                    }
                    (Some(loss::KEY), Some(time)) => {
                        noted_loss = Some(time.to_vec());
                        Ok(())
                    }
                    _ => Err(io::Error::other("another program or a newer release wrote it")),
                };
                decoded.map_err(|error| {
                    let flaw = format_args!("cannot decode Raft's state: {error}");
                    bad_record(&partition, record.offset(), flaw)
                })?;
            }
        }
        loss::check(engine, &partition, noted_loss.as_deref())?;
        let committed = Mutex::new(Committed { id, is_scheduled: false });
        Ok(Self { partition, vote: Mutex::new(vote), purged: Mutex::new(purged), committed })
    }

    pub fn vote(&self) -> Option<VoteOf<C>> {
        lock(&self.vote).clone()
    }

    pub fn purged(&self) -> Option<LogIdOf<C>> {
        lock(&self.purged).clone()
    }

    pub async fn store_vote(
        &self,
        codec: &impl Codec<VoteOf<C>>,
        vote: &VoteOf<C>,
    ) -> io::Result<()> {
        self.store(codec, VOTE, Some(vote)).await?;
        *lock(&self.vote) = Some(vote.clone());
        Ok(())
    }

    pub async fn store_purged(
        &self,
        codec: &impl Codec<LogIdOf<C>>,
        id: LogIdOf<C>,
    ) -> io::Result<()> {
        self.store(codec, PURGED, Some(&id)).await?;
        *lock(&self.purged) = Some(id);
        Ok(())
    }

    pub async fn store_committed(
        &self,
        codec: &impl Codec<LogIdOf<C>>,
        id: Option<LogIdOf<C>>,
    ) -> io::Result<()> {
        self.store(codec, COMMITTED, id.as_ref()).await
    }

    async fn store<T>(
        &self,
        codec: &impl Codec<T>,
        key: &[u8],
        value: Option<&T>,
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        let record = match value {
            Some(value) => codec.encode(value, &mut bytes).map(|()| Record::new(&bytes))?,
            None => Record::null(),
        };
        self.partition.append(record.key(key)).await.map(drop).map_err(io::Error::other)
    }
}
