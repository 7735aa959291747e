//! Reads. Batches go out as they are stored, and a fetch that finds too few sleeps on its readers.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use tokio::time::{Instant, sleep_until};
use uringlog::{BatchInfo, Error, Isolation, Partition};
use uuid::Uuid;

use super::source::{Parked, Source};
use super::{Session, epochs};
use crate::budget::Lease;
use crate::node::Node;
use crate::refusal::Refusal;

/// More would only keep other clients waiting for the thread.
const LARGEST_RESPONSE: usize = 8 << 20;
/// A part that is larger than this is followed by a pause for other connections.
const BYTES_PER_TURN: usize = 64 << 10;

const LEADER_EPOCH_FIELD: std::ops::Range<usize> = 12..16;
const FIRST_VERSION_WITH_IDS: i16 = 13;

fn at_least_zero(number: i32) -> usize {
    number.max(0) as usize
}

/// What a response may still take.
struct Room<'a> {
    lease: &'a mut Lease,
    used: usize,
    limit: usize,
    is_spent: bool,
}

impl Room<'_> {
    /// The first batch always fits, or a client could be stuck before it for ever.
    fn take(&mut self, len: usize, part_has_room: bool) -> bool {
        if self.used > 0 && !part_has_room {
            return false;
        }
        let fits = self.used + len <= self.limit && self.lease.try_grow_to(self.lease.len() + len);
        self.is_spent |= !fits;
        let is_taken = fits || self.used == 0;
        self.used += if is_taken { len } else { 0 };
        is_taken
    }
}

/// One partition's share of a fetch.
struct Part {
    /// A request has one of the two.
    topic: (TopicName, Uuid),
    index: i32,
    /// What the client takes the epoch to be, and what that was before anything was read.
    assumed_epoch: i32,
    epoch: i32,
    offset: u64,
    limit: usize,
    isolation: Isolation,
    partition: Result<Partition, Refusal>,
    /// Present only while it waits at the end of the log.
    source: Option<Source>,
    /// The epoch in which `batches` were read, and the offset after them.
    reached: Option<(u64, u64)>,
    batches: Vec<Bytes>,
    len: usize,
}

impl Part {
    async fn pour(&mut self, source: &mut Source, room: &mut Room<'_>) -> uringlog::Result<bool> {
        let take = |batch: &Bytes| {
            let is_taken = room.take(batch.len(), self.len + batch.len() <= self.limit);
            if is_taken {
                // Compaction can leave a run of empty batches, on which kafka-go fails. Only the last
                // batch is needed to move a client past them.
                self.batches
                    .pop_if(|last| BatchInfo::of(last).is_ok_and(|it| it.record_count == 0));
                self.len += batch.len();
                self.batches.push(batch.clone());
            }
            is_taken
        };
        source.pour(take).await
    }

    /// Reads what there is. With no `source` afterwards, there is no point in waiting.
    async fn fill(&mut self, room: &mut Room<'_>, parked: &mut Parked) -> uringlog::Result<()> {
        let Ok(partition) = self.partition.clone() else { return Ok(()) };
        let known =
            self.source.take().or_else(|| parked.take(&partition, self.offset, self.isolation));
        let (mut outcome, mut truncated_at) =
            (None, parked.truncated_below(&partition, self.offset));
        if let Some(mut source) = known.filter(|it| truncated_at.is_none() && it.is_current()) {
            match self.pour(&mut source, room).await {
                Ok(is_full) => outcome = Some((source, is_full)),
                Err(Error::Truncated { offset, .. }) => truncated_at = Some(offset),
                Err(_) => {}
            }
        }
        // The client has records that are gone, and would miss those that took their place. One that has
        // an old epoch may find out where from that, and is told here if it comes back to the same offset.
        if let Some(offset) = truncated_at.filter(|&it| it < self.offset) {
            self.partition = epochs::check(&partition, self.assumed_epoch).and_then(|_| {
                parked.forget(&partition);
                let reason = format_args!("the log was truncated at offset {offset}");
                Err(Refusal::new(ResponseError::OffsetOutOfRange, reason))
            });
            return Ok(());
        }
        let (source, is_full) = match outcome {
            Some(outcome) => outcome,
            None => {
                // The log may have been truncated or replaced under what the old source gave.
                room.used -= std::mem::take(&mut self.len);
                self.batches.clear();
                let mut source = Source::open(&partition, self.offset, self.isolation).await?;
                let is_full = self.pour(&mut source, room).await?;
                (source, is_full)
            }
        };
        self.reached = Some((source.epoch(), source.offset()));
        match is_full {
            true => parked.put(&partition, source),
            false => self.source = Some(source),
        }
        Ok(())
    }

    /// Makes sure that the client gets only records which will keep their offsets.
    async fn confirm(&mut self, node: &Node) {
        let Ok(partition) = &self.partition else { return };
        let last = self.batches.last().and_then(|batch| BatchInfo::of(batch).ok());
        let synced = node.sync_for_client(partition, last.map_or(0, |it| it.offsets.end)).await;
        if let Err(refusal) = synced.and(epochs::check(partition, self.assumed_epoch)) {
            self.partition = Err(refusal);
        }
    }

    fn records(&self) -> Bytes {
        let epoch = self.epoch.to_be_bytes();
        if let [only] = &self.batches[..]
            && only[LEADER_EPOCH_FIELD] == epoch
        {
            return only.clone();
        }
        let mut records = Vec::with_capacity(self.len);
        for batch in &self.batches {
            let start = records.len();
            records.extend_from_slice(batch);
            records[start..][LEADER_EPOCH_FIELD].copy_from_slice(&epoch);
        }
        records.into()
    }

    fn into_entry(self, parked: &mut Parked) -> PartitionData {
        let records = self.records();
        let stable_end = self
            .source
            .as_ref()
            .filter(|_| self.isolation == Isolation::Committed)
            .map(Source::offset);
        let entry = PartitionData::default().with_partition_index(self.index);
        let offsets = self.partition.and_then(|partition| {
            if let Some((epoch, offset)) = self.reached {
                parked.note_position(&partition, epoch, offset);
            }
            self.source.into_iter().for_each(|source| parked.put(&partition, source));
            Ok(partition.offsets()?)
        });
        match offsets {
            Ok(offsets) => entry
                .with_high_watermark(offsets.end as i64)
                .with_last_stable_offset(stable_end.unwrap_or(offsets.end) as i64)
                .with_log_start_offset(offsets.start as i64)
                .with_aborted_transactions((self.isolation == Isolation::Committed).then(Vec::new))
                .with_records(Some(records)),
            Err(refusal) => {
                use ResponseError::{UnknownTopicId, UnknownTopicOrPartition};
                let is_unknown = matches!(refusal.error, UnknownTopicId | UnknownTopicOrPartition);
                let entry = entry.with_aborted_transactions(is_unknown.then(Vec::new));
                entry.with_error_code(refusal.code()).with_high_watermark(-1)
            }
        }
    }
}

fn parts(node: &Node, request: &FetchRequest, version: i16) -> Vec<Part> {
    // The reader leaves out aborted batches, so the client needs no list of them.
    let isolation =
        if request.isolation_level == 1 { Isolation::Committed } else { Isolation::Uncommitted };
    let (mut parts, mut seen, mut by_id) = (Vec::new(), HashMap::new(), node.topics_by_id());
    for entry in &request.topics {
        let key = (entry.topic.clone(), entry.topic_id);
        let topic =
            if version < FIRST_VERSION_WITH_IDS { node.topic(&key.0) } else { by_id(key.1) };
        let seen: &mut HashSet<_> = seen.entry(key.clone()).or_default();
        for wanted in entry.partitions.iter().filter(|it| seen.insert(it.partition)) {
            let mut epoch = epochs::NO_EPOCH;
            let partition = topic.as_ref().map_err(Refusal::clone).and_then(|topic| {
                let partition = topic.partition(wanted.partition.cast_unsigned())?;
                epoch = epochs::check(&partition, wanted.current_leader_epoch)?;
                Ok(partition)
            });
            parts.push(Part {
                topic: key.clone(),
                index: wanted.partition,
                assumed_epoch: wanted.current_leader_epoch,
                epoch,
                offset: wanted.fetch_offset.cast_unsigned(),
                limit: at_least_zero(wanted.partition_max_bytes),
                isolation,
                partition,
                source: None,
                reached: None,
                batches: Vec::new(),
                len: 0,
            });
        }
    }
    parts
}

pub async fn answer(
    session: &mut Session,
    request: FetchRequest,
    version: i16,
    lease: &mut Lease,
) -> FetchResponse {
    // None is ever granted, so clients name all their partitions each time. These two epochs say that
    // a request does so, whatever session it names.
    if !matches!(request.session_epoch, -1 | 0) {
        return FetchResponse::default()
            .with_error_code(ResponseError::FetchSessionIdNotFound.code());
    }
    let longest_wait = Duration::from_millis(at_least_zero(request.max_wait_ms) as u64);
    let deadline = Instant::now() + longest_wait.min(session.node.config.settings.idle_time);
    let limit = at_least_zero(request.max_bytes).min(LARGEST_RESPONSE);
    let mut room = Room { lease, used: 0, limit, is_spent: false };
    let mut parts = parts(&session.node, &request, version);
    loop {
        for part in &mut parts {
            let used_before = room.used;
            // What lies before damage is served, and the next fetch reports it.
            if let Err(error) = part.fill(&mut room, &mut session.parked).await
                && part.batches.is_empty()
            {
                let partition = part.partition.clone();
                let fenced = partition.and_then(|it| epochs::check(&it, part.assumed_epoch)).err();
                part.partition = Err(fenced.unwrap_or_else(|| error.into()));
            }
            if room.is_spent {
                break;
            } else if room.used > used_before + BYTES_PER_TURN {
                tokio::task::yield_now().await;
            }
        }
        let sources: Option<Vec<_>> = parts.iter().map(|part| part.source.as_ref()).collect();
        let wants_more = !room.is_spent && room.used < at_least_zero(request.min_bytes);
        let Some(sources) = sources.filter(|_| wants_more && Instant::now() < deadline) else {
            break;
        };
        let mut readable = FuturesUnordered::from_iter(sources.into_iter().map(Source::readable));
        tokio::select! {
            Some(()) = readable.next() => {}
            () = sleep_until(deadline) => break,
            () = room.lease.overstayed() => break,
        }
    }
    let served =
        parts.iter_mut().filter(|part| !part.batches.is_empty() || part.assumed_epoch >= 0);
    join_all(served.map(|part| part.confirm(&session.node))).await;
    let mut topics = Vec::<FetchableTopicResponse>::new();
    for part in parts {
        if topics
            .last()
            .is_none_or(|last| (&last.topic, last.topic_id) != (&part.topic.0, part.topic.1))
        {
            let (name, id) = part.topic.clone();
            topics.push(FetchableTopicResponse::default().with_topic(name).with_topic_id(id));
        }
        if let Some(topic) = topics.last_mut() {
            topic.partitions.push(part.into_entry(&mut session.parked));
        }
    }
    FetchResponse::default().with_responses(topics)
}
