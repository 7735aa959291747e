//! The one way in to a partition for idempotent producers.
//!
//! Whenever a producer's batch is in the log, the stored checkpoint either has it or has a
//! `scan_from` at or below it. So the sequences can be rebuilt after a crash at any point. Any of
//! these futures may be dropped.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{BoxFuture, Shared, ready};
use futures_util::{FutureExt, TryFutureExt};
use uringlog::{Ack, CleanupPolicy, Engine, Error, Partition, Producer, Seek};

use super::checkpoint::{self, Checkpoint, Key};
use super::sequences::{Sequences, Stamp, Verdict};
use crate::refusal::Refusal;

/// Kafka's `producer.id.expiration.ms`.
const PRODUCERS_LIFE_MS: i64 = 24 * 60 * 60 * 1000;
/// After this long without a batch, a restart no longer has to scan what the host appends.
const QUIET_AFTER: Duration = Duration::from_secs(60);

pub struct Gate {
    key: Key,
    /// Absent until the sequences have been brought up to its end.
    log: Option<(Partition, Producer)>,
    sequences: Sequences,
    /// The stored checkpoint's, unless `is_outdated`.
    scan_from: Option<u64>,
    /// Nothing is known of what is stored.
    is_outdated: bool,
    /// In offset order. Once one fails, so do all behind it.
    unsettled: VecDeque<(Stamp, Shared<Ack>)>,
    /// A batch that failed may yet be found in the log after a restart.
    has_doubts: bool,
    last_append: Option<Instant>,
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}

impl Gate {
    pub fn new(key: Key, Checkpoint { scan_from, sequences }: Checkpoint) -> Self {
        Self {
            key,
            log: None,
            sequences,
            scan_from,
            unsettled: VecDeque::new(),
            is_outdated: false,
            // An earlier broker on this same engine may have had them.
            has_doubts: scan_from.is_some(),
            last_append: None,
        }
    }

    fn forget_deleted_topic(&mut self) {
        *self = Self { is_outdated: true, ..Self::new(self.key.clone(), Checkpoint::default()) };
    }

    /// The partition that has this name now, with the sequences brought up to its end.
    async fn attach(&mut self, engine: &Engine) -> Result<Partition, Error> {
        if let Some((partition, _)) = &self.log {
            match partition.offsets() {
                Err(Error::UnknownTopic { .. }) => self.forget_deleted_topic(),
                _ => return Ok(partition.clone()),
            }
        }
        let partition = engine.topic(&self.key.0)?.partition(self.key.1)?;
        if let Some(from) = self.scan_from {
            self.sequences = scan(&partition, from, self.sequences.clone()).await?;
        }
        self.log = Some((partition.clone(), partition.producer()));
        Ok(partition)
    }

    /// Learns the fate of the batches in flight: of all, or of those whose senders know it.
    async fn settle(&mut self, waits: bool) {
        let mut has_failed = false;
        while let Some((stamp, ack)) = self.unsettled.front().cloned()
            && (waits || has_failed || ack.peek().is_some())
        {
            let offset = ack.await.ok().map(|appended| appended.offset);
            self.unsettled.pop_front();
            self.sequences.settle(stamp, offset);
            (has_failed, self.has_doubts) = (has_failed || offset.is_none(), offset.is_none());
        }
    }

    async fn save(&mut self, engine: &Engine, scan_from: Option<u64>) -> Result<(), Error> {
        self.is_outdated = true;
        checkpoint::save(engine, &self.key, scan_from, &self.sequences).await?;
        (self.scan_from, self.is_outdated) = (scan_from, false);
        Ok(())
    }

    /// Sees to it that a restart would find the next batch.
    async fn open(&mut self, engine: &Engine) -> Result<Partition, Error> {
        let partition = self.attach(engine).await?;
        let end = partition.offsets()?.end;
        // It is above the end if the log has been truncated.
        if self.is_outdated || self.scan_from.is_none_or(|from| from > end) {
            self.settle(true).await;
            self.save(engine, Some(partition.offsets()?.end)).await?;
        }
        Ok(partition)
    }

    /// What it returns resolves to the batch's offset once it is synced.
    pub async fn append(
        &mut self,
        engine: &Engine,
        stamp: Stamp,
        batch: &[u8],
        repeats: &AtomicU64,
    ) -> Result<BoxFuture<'static, Result<u64, Error>>, Refusal> {
        let partition =
            self.open(engine).await.inspect_err(|_| self.sequences.note_start(stamp, now_ms()))?;
        self.last_append = Some(Instant::now());
        self.settle(false).await;
        loop {
            match self.sequences.judge(stamp, now_ms()) {
                Ok(Verdict::Next) => {}
                Ok(Verdict::Repeat(Some(offset))) => {
                    repeats.fetch_add(1, Relaxed);
                    return Ok(ready(Ok(offset)).boxed());
                }
                Err(refusal) if self.unsettled.is_empty() => return Err(refusal),
                // The verdict depends on a batch that may yet fail.
                Ok(Verdict::Repeat(None)) | Err(_) => {
                    self.settle(true).await;
                    continue;
                }
            }
            let (_, producer) =
                self.log.get_or_insert_with(|| (partition.clone(), partition.producer()));
            match producer.send_encoded(batch).await {
                Ok(ack) => {
                    let ack = ack.shared();
                    self.sequences.record(stamp, None, now_ms());
                    self.unsettled.push_back((stamp, ack.clone()));
                    return Ok(ack.map_ok(|appended| appended.offset).boxed());
                }
                Err(Error::EarlierAppendFailed { .. }) => {
                    self.settle(true).await;
                    self.log = Some((partition.clone(), partition.producer()));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Brings the checkpoint up to date, and says whether there is still anything to remember.
    pub async fn checkpoint(&mut self, engine: &Engine, is_closing: bool) -> Result<bool, Error> {
        let partition = match self.attach(engine).await {
            Ok(partition) => partition,
            Err(Error::UnknownTopic { .. } | Error::UnknownPartition { .. }) => {
                self.forget_deleted_topic();
                return self.save(engine, None).await.map(|()| false);
            }
            Err(error) => return Err(error),
        };
        self.settle(true).await;
        // Only now, or a scan would meet again the batches that were in flight.
        let end = partition.offsets()?.end;
        let known = self.sequences.0.len();
        self.sequences
            .0
            .retain(|_, it| now_ms().saturating_sub(it.last_seen_ms) < PRODUCERS_LIFE_MS);
        let is_quiet = is_closing || self.last_append.is_none_or(|at| at.elapsed() >= QUIET_AFTER);
        let scan_from =
            (!is_quiet || (self.has_doubts && !self.sequences.0.is_empty())).then_some(end);
        if self.is_outdated || scan_from != self.scan_from || self.sequences.0.len() < known {
            self.save(engine, scan_from).await?;
        }
        Ok(scan_from.is_some() || !self.sequences.0.is_empty())
    }
}

/// Adds the batches from `from` on to what a checkpoint had.
async fn scan(
    partition: &Partition,
    from: u64,
    mut sequences: Sequences,
) -> Result<Sequences, Error> {
    let offsets = partition.offsets()?;
    let start = from.clamp(offsets.start, offsets.end);
    let mut reader = partition.reader(Seek::Offset(start)).await?;
    let mut may_have_gaps =
        start > from || partition.topic().config().get_cleanup_policy() != CleanupPolicy::Delete;
    // No client can append meanwhile.
    while reader.position() < offsets.end {
        let resume_at = match reader.next_encoded().await {
            Ok(Some(batch)) => {
                if let Some(stamp) = Stamp::of(&batch) {
                    sequences.record(stamp, Stamp::base_offset(&batch), now_ms());
                }
                tokio::task::coop::consume_budget().await;
                continue;
            }
            Ok(None) => break,
            // Old damage must not keep a partition from taking new records.
            Err(Error::Corrupt { offsets, .. } | Error::MissingOffsets { offsets, .. }) => {
                offsets.end
            }
            Err(Error::OffsetOutOfRange { valid, .. }) => valid.start,
            Err(error) => return Err(error),
        };
        may_have_gaps = true;
        reader.seek(Seek::Offset(resume_at.max(reader.position() + 1))).await?;
    }
    sequences.0.values_mut().for_each(|history| history.may_have_gap |= may_have_gaps);
    Ok(sequences)
}

#[cfg(test)]
mod tests {
    use uringlog::{EngineConfig, Record, TopicConfig};

    use super::*;

    fn numbered(template: &[u8], sequence: i32) -> (Stamp, Vec<u8>) {
        let mut batch = template.to_vec();
        batch[43..53].fill(0);
        batch[53..57].copy_from_slice(&sequence.to_be_bytes());
        let crc = crc32c::crc32c(&batch[21..]);
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
        (Stamp::of(&batch).unwrap(), batch)
    }

    #[tokio::test]
    async fn a_checkpoint_taken_with_batches_in_flight_recovers_to_the_same_last_five() {
        let (dir, key, repeats) = (tempfile::tempdir().unwrap(), ("t".to_owned(), 0), 0.into());
        let engine = Engine::open(dir.path(), EngineConfig::default().pin(false)).unwrap();
        let topic = engine.create_topic("t", TopicConfig::default()).await.unwrap();
        topic.append(Record::new("x")).await.unwrap();
        let mut reader = topic.partition(0).unwrap().reader(Seek::Earliest).await.unwrap();
        let template = reader.next_encoded().await.unwrap().unwrap();

        let mut gate = Gate::new(key.clone(), Checkpoint::default());
        for round in 0..50 {
            for sequence in 5 * round..5 * round + 5 {
                if sequence % 5 == 3 {
                    gate.settle(true).await;
                }
                let (stamp, batch) = numbered(&template, sequence);
                drop(gate.append(&engine, stamp, &batch, &repeats).await.unwrap());
            }
            gate.checkpoint(&engine, false).await.unwrap();
            let stored = checkpoint::load_all(&engine).await.unwrap().remove(&key).unwrap();
            let mut recovered = Gate::new(key.clone(), stored);
            recovered.attach(&engine).await.unwrap();
            assert_eq!(recovered.sequences.0[&0].recent, gate.sequences.0[&0].recent);
        }
    }
}
