//! Reads. Batches go out as they are stored, and a fetch that finds too few sleeps on its readers.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use tokio::time::{Instant, sleep_until};
use uringlog::{Error, Isolation, Partition};

use super::Session;
use super::source::{Parked, Source};
use crate::budget::Lease;
use crate::refusal::Refusal;

/// More would only keep other clients waiting for the thread.
const LARGEST_RESPONSE: usize = 8 << 20;
/// A part that is larger than this is followed by a pause for other connections.
const BYTES_PER_TURN: usize = 64 << 10;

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
    topic: TopicName,
    index: i32,
    offset: u64,
    limit: usize,
    isolation: Isolation,
    partition: Result<Partition, Refusal>,
    /// Present only while it waits at the end of the log.
    source: Option<Source>,
    batches: Vec<Bytes>,
    len: usize,
}

impl Part {
    async fn pour(&mut self, source: &mut Source, room: &mut Room<'_>) -> uringlog::Result<bool> {
        let take = |batch: &Bytes| {
            let is_taken = room.take(batch.len(), self.len + batch.len() <= self.limit);
            if is_taken {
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
        let mut outcome = None;
        if let Some(mut source) = known {
            match self.pour(&mut source, room).await {
                Ok(is_full) => outcome = Some((source, is_full)),
                // The client has records that are gone, and would miss those that took their place.
                Err(Error::Truncated { offset, .. }) if offset < self.offset => {
                    let reason = format_args!("the log was truncated at offset {offset}");
                    self.partition = Err(Refusal::new(ResponseError::OffsetOutOfRange, reason));
                    return Ok(());
                }
                Err(_) => {}
            }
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
        match is_full {
            true => parked.put(&partition, source),
            false => self.source = Some(source),
        }
        Ok(())
    }

    fn into_entry(self, parked: &mut Parked) -> PartitionData {
        let records = match &self.batches[..] {
            [only] => only.clone(),
            several => several.concat().into(),
        };
        let entry = PartitionData::default().with_partition_index(self.index);
        let offsets = self.partition.and_then(|partition| {
            self.source.into_iter().for_each(|source| parked.put(&partition, source));
            Ok(partition.offsets()?)
        });
        match offsets {
            Ok(offsets) => entry
                .with_high_watermark(offsets.end as i64)
                .with_last_stable_offset(offsets.end as i64)
                .with_log_start_offset(offsets.start as i64)
                .with_records(Some(records)),
            Err(refusal) => entry.with_error_code(refusal.code()).with_high_watermark(-1),
        }
    }
}

fn parts(session: &Session, request: &FetchRequest) -> Vec<Part> {
    // The reader leaves out aborted batches, so the client needs no list of them.
    let isolation =
        if request.isolation_level == 1 { Isolation::Committed } else { Isolation::Uncommitted };
    let (mut parts, mut seen) = (Vec::new(), HashSet::new());
    for topic in &request.topics {
        for wanted in topic.partitions.iter().filter(|it| seen.insert((&topic.topic, it.partition)))
        {
            parts.push(Part {
                topic: topic.topic.clone(),
                index: wanted.partition,
                offset: wanted.fetch_offset.cast_unsigned(),
                limit: at_least_zero(wanted.partition_max_bytes),
                isolation,
                partition: session.node.partition(&topic.topic, wanted.partition),
                source: None,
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
    lease: &mut Lease,
) -> FetchResponse {
    // None is ever granted, so clients name all their partitions each time.
    if request.session_id != 0 {
        return FetchResponse::default()
            .with_error_code(ResponseError::FetchSessionIdNotFound.code());
    }
    let longest_wait = Duration::from_millis(at_least_zero(request.max_wait_ms) as u64);
    let deadline = Instant::now() + longest_wait.min(session.node.config.settings.idle_time);
    let limit = at_least_zero(request.max_bytes).min(LARGEST_RESPONSE);
    let mut room = Room { lease, used: 0, limit, is_spent: false };
    let mut parts = parts(session, &request);
    loop {
        for part in &mut parts {
            let used_before = room.used;
            // What lies before damage is served, and the next fetch reports it.
            if let Err(error) = part.fill(&mut room, &mut session.parked).await
                && part.batches.is_empty()
            {
                part.partition = Err(error.into());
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
    let mut topics = Vec::<FetchableTopicResponse>::new();
    for part in parts {
        if topics.last().is_none_or(|last| last.topic != part.topic) {
            topics.push(FetchableTopicResponse::default().with_topic(part.topic.clone()));
        }
        if let Some(topic) = topics.last_mut() {
            topic.partitions.push(part.into_entry(&mut session.parked));
        }
    }
    FetchResponse::default().with_responses(topics)
}
