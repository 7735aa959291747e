//! Gathers records into batches for their partitions, and sends them.
//!
//! Whatever the log might refuse is sent by itself, after all before it. So when a line is refused,
//! every earlier one has been sent and no later one.

use std::collections::BTreeMap;
use std::sync::mpsc::SyncSender;

use anyhow::{Context, Result};
use uringlog::{Ack, Compression, Header, Producer, Record, Topic, Wait};

use crate::input::Parsed;
use crate::store;

/// A seek reads a whole batch, but larger ones compress better.
const PLAIN_BATCH_LEN: usize = 16 * 1024;
const COMPRESSED_BATCH_LEN: usize = 128 * 1024;

/// Some batches, and which of them each record went in, in input order.
#[derive(Default)]
pub struct Sent {
    pub acks: Vec<Ack>,
    pub order: Vec<usize>,
}

/// Records that have yet to be sent.
#[derive(Default)]
pub struct Pending<'a> {
    batches: Vec<Gathering<'a>>,
    /// The batch that each partition is filling.
    open: BTreeMap<u32, usize>,
    order: Vec<usize>,
}

struct Gathering<'a> {
    partition: u32,
    records: Vec<Parsed<'a>>,
    size: usize,
}

pub struct Batcher {
    topic: Topic,
    producers: BTreeMap<u32, Producer>,
    fixed: Option<u32>,
    /// Where keyless records go, and how many bytes of them have.
    sticky: (u32, usize),
    batch_len: usize,
    needs_keys: bool,
    /// The most bytes that one record could have.
    pub largest_record: usize,
    sent: SyncSender<Sent>,
}

pub fn setting(topic: &Topic, name: &str) -> String {
    topic.config().get(name).unwrap_or_default()
}

impl Batcher {
    pub fn new(
        topic: &Topic,
        fixed: Option<u32>,
        codec: Compression,
        sent: SyncSender<Sent>,
    ) -> Result<Self> {
        let partitions = store::partitions(topic, fixed)?;
        let limit = |name| setting(topic, name).parse().unwrap_or(usize::MAX);
        let (stored, plain) = (
            limit("max.message.bytes").min(limit("segment.bytes")),
            limit("max.uncompressed.bytes"),
        );
        let compresses = match setting(topic, "compression.type").as_str() {
            "producer" => codec != Compression::None,
            other => other != "uncompressed",
        };
        let usual = if compresses { COMPRESSED_BATCH_LEN } else { PLAIN_BATCH_LEN };
        // So that many short runs do not all fill the first.
        let emptiest =
            partitions.iter().min_by_key(|it| it.offsets().map_or(u64::MAX, |it| it.end));
        Ok(Self {
            topic: topic.clone(),
            producers: partitions
                .iter()
                .map(|it| (it.index(), it.producer().compression(codec)))
                .collect(),
            fixed,
            sticky: (emptiest.map_or(0, |it| it.index()), 0),
            // This leaves room for a header, and for data that compression makes larger.
            batch_len: usual.min(stored.min(plain).saturating_sub(128) / 2),
            needs_keys: setting(topic, "cleanup.policy").contains("compact"),
            largest_record: if compresses { plain } else { stored },
            sent,
        })
    }

    fn route(&mut self, record: &Parsed<'_>) -> Result<u32> {
        let by_key = || record.key.as_ref().map(|key| self.topic.partition_for_key(key));
        if let Some(partition) = self.fixed.or(record.partition).or_else(by_key) {
            return match self.producers.contains_key(&partition) {
                true => Ok(partition),
                false => store::partition(&self.topic, partition).map(|_| partition),
            };
        }
        let (partition, bytes) = &mut self.sticky;
        *bytes += record.size();
        if *bytes > self.batch_len && *bytes > record.size() {
            let mut later = self.producers.range(*partition + 1..).chain(&self.producers);
            (*partition, *bytes) = (later.next().map_or(0, |(next, _)| *next), record.size());
        }
        Ok(*partition)
    }

    pub fn add<'a>(&mut self, pending: &mut Pending<'a>, record: Parsed<'a>) -> Result<()> {
        let (partition, size) = (self.route(&record)?, record.size());
        let goes_alone = size > self.batch_len || (self.needs_keys && record.key.is_none());
        if goes_alone {
            self.send(pending)?;
        }
        let open = pending.open.get(&partition).copied();
        let at = open
            .filter(|&at| pending.batches[at].size + size <= self.batch_len)
            .unwrap_or_else(|| {
                pending.open.insert(partition, pending.batches.len());
                pending.batches.push(Gathering { partition, records: Vec::new(), size: 0 });
                pending.batches.len() - 1
            });
        pending.batches[at].records.push(record);
        pending.batches[at].size += size;
        pending.order.push(at);
        if goes_alone { self.send(pending) } else { Ok(()) }
    }

    pub fn send(&mut self, pending: &mut Pending<'_>) -> Result<()> {
        let Pending { batches, order, .. } = std::mem::take(pending);
        let mut sent = Sent { acks: Vec::new(), order };
        let outcome = batches
            .iter()
            .try_for_each(|batch| self.send_batch(batch).map(|ack| sent.acks.push(ack)));
        self.sent.send(sent).ok().context("nothing is waiting for acknowledgements").and(outcome)
    }

    fn send_batch(&mut self, batch: &Gathering<'_>) -> Result<Ack> {
        fn header<'a>((name, value): &'a (String, Option<impl AsRef<[u8]>>)) -> Header<'a> {
            value.as_ref().map_or(Header::null(name), |value| Header::new(name, value))
        }
        let headers: Vec<Vec<_>> =
            batch.records.iter().map(|it| it.headers.iter().map(header).collect()).collect();
        let records = batch.records.iter().zip(&headers).map(|(parsed, headers)| {
            let record = parsed.value.as_ref().map_or(Record::null(), Record::new).headers(headers);
            let record = parsed.key.as_ref().map_or(record, |key| record.key(key));
            parsed.timestamp.map_or(record, |timestamp| record.timestamp(timestamp))
        });
        let producer = self.producers.get_mut(&batch.partition).context("the topic has changed")?;
        Ok(producer.send_batch(&records.collect::<Vec<_>>()).wait()?)
    }
}
