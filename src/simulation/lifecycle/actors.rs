//! Callers that trim, truncate, follow and consume a topic at random.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::or;

use super::TOPIC;
use super::history::{self, History};
use crate::simulation::seeds::pick;
use crate::simulation::world::World;
use crate::{
    AckLevel, Compression, ConsumerConfig, Engine, Error, Header, Partition, Record, Result, Seek,
};

pub const GROUP: &str = "readers";

pub struct Actor<'a> {
    pub world: &'a World,
    pub histories: &'a [RefCell<History>],
    pub rng: Rng,
    pub expects_errors: bool,
    pub compacts: bool,
}

impl<'a> Actor<'a> {
    #[track_caller]
    pub fn excuse(&self, error: &Error) {
        let is_fault = matches!(
            error,
            Error::Io { .. }
                | Error::Fenced { .. }
                | Error::OutcomeUnknown { .. }
                | Error::EarlierAppendFailed { .. }
        );
        assert!(matches!(error, Error::Closed) || (is_fault && self.expects_errors), "{error}");
    }

    async fn pause(&mut self) {
        let longest = pick(&mut self.rng, &[100, 2_000, 50_000, 700_000]);
        self.world.sleep(Duration::from_micros(self.rng.u64(1..longest))).await;
    }

    fn history(&self, index: u32) -> &'a RefCell<History> {
        &self.histories[index as usize]
    }

    /// The only one to change its partition. It stops when it cannot know what that holds.
    pub async fn own(mut self, partition: Partition, steps: usize) {
        let history = self.history(partition.index());
        // Only a run of synced appends goes through the journal.
        let levels: &[_] = if self.rng.bool() {
            &[AckLevel::Synced]
        } else {
            &[AckLevel::Synced, AckLevel::Written]
        };
        for _ in 0..steps {
            let Ok(offsets) = partition.offsets() else { return };
            history.borrow_mut().note_start(offsets.start);
            let back = self.rng.u64(..=(offsets.end - offsets.start).min(40));
            let outcome = match self.rng.u8(..25) {
                0 | 1 => self.truncate(&partition, offsets.end - back).await,
                2 => self.drop_head(&partition, offsets.start + back).await,
                3 => partition.maintain().await,
                4 => {
                    let config =
                        partition.topic().config().index_interval_bytes(self.rng.u64(..600));
                    partition.topic().reconfigure(config).await
                }
                5..10 => {
                    self.pause().await;
                    Ok(())
                }
                10..13 => self.fetch_some(&partition).await,
                13 => self.start_at(&partition, offsets.end + 1 + back).await,
                _ => self.append(&partition, levels).await,
            };
            if let Err(error) = outcome {
                self.excuse(&error);
                if !matches!(error, Error::Io { .. }) {
                    return;
                }
            }
        }
    }

    /// Only the owner knows which record an offset has now.
    async fn fetch_some(&mut self, partition: &Partition) -> Result<()> {
        let (history, offsets) = (self.history(partition.index()), partition.offsets()?);
        for _ in offsets.clone().take(6) {
            let offset = self.rng.u64(offsets.clone());
            match partition.fetch(offset).await {
                Ok(Some(record)) => {
                    let history = history.borrow();
                    assert_eq!(history.identify(&record.borrowed()), history.log[offset as usize]);
                }
                Ok(None) => assert!(self.compacts, "{offset} is a gap"),
                Err(Error::OffsetOutOfRange { valid, .. }) => assert!(offset < valid.start),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn append(&mut self, partition: &Partition, levels: &[AckLevel]) -> Result<()> {
        let (history, now) = (self.history(partition.index()), self.world.machine().wall_clock());
        let (offset, mut contents) = (history.borrow().end(), Vec::new());
        for _ in 0..self.rng.usize(1..6) {
            let keys = pick(&mut self.rng, &[4, 60]);
            let (key, len) =
                (self.rng.u8(..keys), (self.rng.u8(..6) > 0).then(|| self.rng.usize(..150)));
            let id = history.borrow_mut().add(key, len, now);
            contents.push(([key], len.map(|len| history::value(id, len)), id.to_be_bytes()));
        }
        let headers: Vec<_> = contents.iter().map(|(.., id)| [Header::new("id", id)]).collect();
        let records = contents.iter().zip(&headers).map(|((key, value, _), headers)| {
            value
                .as_ref()
                .map_or(Record::null(), Record::new)
                .key(key)
                .timestamp(now)
                .headers(headers)
        });
        let level = pick(&mut self.rng, levels);
        let codec = pick(&mut self.rng, &[Compression::None, Compression::Snappy]);
        let codec = if codec.is_built_in() { codec } else { Compression::None };
        let mut producer = partition.producer().ack_level(level).compression(codec);
        let stored =
            async { producer.send_at(offset, &records.collect::<Vec<_>>()).await?.await }.await;
        let history = &mut *history.borrow_mut();
        match &stored {
            Ok(_) if level == AckLevel::Synced => history.durable_end = history.end(),
            Ok(_) | Err(Error::OutcomeUnknown { .. }) => {}
            Err(_) => history.log.truncate(offset as usize),
        }
        stored.map(drop)
    }

    async fn truncate(&self, partition: &Partition, offset: u64) -> Result<()> {
        let history = self.history(partition.index());
        history.borrow_mut().begin_cut(offset);
        let begun = history.borrow_mut().begin_change(offset);
        let outcome = partition.truncate_from(offset).await;
        let history = &mut *history.borrow_mut();
        history.end_change(begun, None);
        match &outcome {
            Ok(()) => history.end_at(offset),
            Err(Error::Fenced { .. } | Error::Closed) => {}
            Err(_) => history.cut_in_doubt = None,
        }
        match outcome {
            Err(Error::OffsetOutOfRange { valid, .. }) if offset < valid.start => Ok(()),
            other => other,
        }
    }

    async fn drop_head(&self, partition: &Partition, offset: u64) -> Result<()> {
        let history = self.history(partition.index());
        let asked = history.borrow().start_asked.max(offset);
        history.borrow_mut().start_asked = asked;
        partition.truncate_before(offset).await?;
        let history = &mut *history.borrow_mut();
        history.start_seen = history.start_seen.max(offset);
        Ok(())
    }

    async fn start_at(&self, partition: &Partition, offset: u64) -> Result<()> {
        let history = self.history(partition.index());
        let end = history.borrow().end();
        history.borrow_mut().skip_to(offset);
        let outcome = partition.start_at(offset).await;
        if let Ok(()) | Err(Error::Io { .. }) = outcome {
            let Ok(offsets) = partition.offsets() else { return outcome };
            let history = &mut *history.borrow_mut();
            if offsets == (offset..offset) {
                history.end_at(offset);
                history.note_start(offset);
            } else {
                assert!(outcome.is_err() && offsets.end == end, "{offsets:?} after {outcome:?}");
                history.log.truncate(end as usize);
            }
        }
        outcome
    }

    /// Reads on until the engine closes. One in another process may see what is then taken back.
    pub async fn follow(mut self, partition: Partition, is_in_process: bool) {
        let (history, skips) = (self.history(partition.index()), self.rng.bool());
        loop {
            let now = self.world.machine().wall_clock();
            let from = pick(&mut self.rng, &[Seek::Earliest, Seek::Timestamp(now - 500)]);
            let read = async {
                let (mut reader, mut last) =
                    (partition.reader(from).await?.skip_deleted(skips), None);
                loop {
                    let position = reader.position();
                    let batch = reader.next_or_wait().await?;
                    for record in batch.records() {
                        let id = history.borrow().identify(&record);
                        let follows =
                            last.replace(id).is_none_or(|last| history.borrow().follows(id, last));
                        assert!(record.offset() >= position && (follows || !is_in_process));
                    }
                    let first = batch.records().next().unwrap().offset();
                    assert!(first == position || skips || self.compacts, "{position} was skipped");
                    if self.rng.u8(..4) == 0 {
                        self.pause().await;
                    }
                }
            };
            let Err::<(), _>(error) = read.await else { return };
            match error {
                Error::Truncated { .. } => {}
                Error::OffsetOutOfRange { offset, valid, .. } => {
                    assert!(!skips && offset < valid.start)
                }
                Error::Closed => return,
                _ => self.excuse(&error),
            }
            if partition.offsets().is_err() {
                return;
            }
            self.pause().await;
        }
    }

    /// Joins the group, reads, commits and leaves, until the engine closes.
    pub async fn consume(mut self, engine: &Engine) {
        for _ in 0..20 {
            match self.visit(engine).await {
                Ok(()) | Err(Error::Truncated { .. } | Error::NotAssigned { .. }) => {}
                Err(Error::Closed) => return,
                Err(error) => self.excuse(&error),
            }
            self.pause().await;
        }
    }

    async fn visit(&mut self, engine: &Engine) -> Result<()> {
        let config = ConsumerConfig::default().group(GROUP).skip_deleted(true);
        let mut consumer = engine.consumer(&[TOPIC], config).await?;
        for _ in 0..self.rng.usize(1..20) {
            let give_up = async {
                self.world.sleep(Duration::from_secs(1)).await;
                None
            };
            let Some(delivery) =
                or(async { Some(consumer.poll_or_wait().await) }, give_up).await.transpose()?
            else {
                break;
            };
            let history = self.history(delivery.partition());
            for record in delivery.records() {
                let id = history.borrow().identify(&record);
                history.borrow_mut().sent[id].is_delivered = true;
            }
            if self.rng.u8(..4) == 0 {
                self.pause().await;
            }
            if self.rng.u8(..3) == 0 {
                let offset = delivery.batch().next_offset();
                let begun = history.borrow_mut().begin_change(offset);
                let committed = delivery.commit().await;
                history.borrow_mut().end_change(begun, committed.is_ok().then_some(offset));
                committed?;
            }
        }
        Ok(())
    }
}
