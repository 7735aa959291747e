//! Callers that do random work on one partition, and tell its model all that they see.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::or;

use super::model::{self, Model, RecordId, Sent};
use super::world::World;
use crate::sync::as_blocking_caller;
use crate::{Ack, AckLevel, Batch, Error, Partition, Producer, Record, Result, Seek};

/// A model, and the acknowledgements that it has yet to hear of.
#[derive(Default)]
pub struct Ledger {
    pub model: Model,
    pub unresolved: Vec<(usize, Ack)>,
}

impl Ledger {
    /// Hears of every append whose outcome is settled.
    pub fn collect(&mut self, cx: &mut Context<'_>) {
        self.unresolved.retain_mut(|(append, ack)| {
            let outcome = ack.is_finished().then(|| Pin::new(ack).poll(cx));
            outcome
                .map(|outcome| outcome.map(|outcome| self.model.resolved(*append, &outcome)))
                .is_none()
        });
    }

    pub fn collect_now(&mut self) {
        self.collect(&mut Context::from_waker(Waker::noop()));
    }
}

pub struct Client<'a> {
    pub world: &'a World,
    pub partition: Partition,
    pub ledger: &'a RefCell<Ledger>,
    pub rng: Rng,
    /// The most that one append's values add up to.
    pub largest_append: usize,
    /// Whether the disk may have failed anything since the engine was opened.
    pub expects_errors: bool,
}

impl Client<'_> {
    fn excuse(&self, error: &Error) {
        let is_excusable = match error {
            Error::Closed => return,
            Error::Io { .. }
            | Error::Fenced { .. }
            | Error::OutcomeUnknown { .. }
            | Error::EarlierAppendFailed { .. } => self.expects_errors,
            _ => false,
        };
        assert!(is_excusable, "{error}");
    }

    /// Sometimes long enough for marks, timed rolls and quiet partitions.
    async fn pause(&mut self) {
        let longest = [100, 100, 2_000, 50_000, 1_500_000][self.rng.usize(..5)];
        self.world.sleep(Duration::from_micros(self.rng.u64(..longest))).await;
    }

    fn timestamp(&mut self) -> i64 {
        self.world.machine().now.as_millis() as i64 + self.rng.i64(0..50)
    }

    /// Sends `bursts` runs of appends. After a failure it goes on with a new producer.
    pub async fn write(mut self, bursts: usize) {
        let level = if self.rng.u8(..3) == 0 { AckLevel::Written } else { AckLevel::Synced };
        let (mut producer, mut last) = (self.partition.producer().ack_level(level), None);
        for _ in 0..bursts {
            if let Err(error) = self.burst(&mut producer, level, &mut last).await {
                self.excuse(&error);
                if self.rng.u8(..4) > 0 {
                    (producer, last) = (self.partition.producer().ack_level(level), None);
                }
            }
        }
    }

    /// Makes small synced appends one after another, as an async or a blocking caller.
    pub async fn append_steadily(mut self, appends: usize) {
        let is_blocking = self.rng.bool();
        for _ in 0..appends {
            let (len, timestamp) = (self.rng.usize(..=self.largest_append), self.timestamp());
            let append = self.ledger.borrow().model.appends.len();
            let (level, records) = (AckLevel::Synced, vec![(len, timestamp)]);
            let sent = Sent { level, records, follows: None, is_gone: false };
            self.ledger.borrow_mut().model.appends.push(sent);
            let (key, value) = (model::key((append, 0)), model::value((append, 0), len));
            let partition = self.partition.clone();
            let appending =
                pin!(partition.append(Record::new(&value).key(&key).timestamp(timestamp)));
            let outcome =
                if is_blocking { as_blocking_caller(appending).await } else { appending.await };
            self.ledger.borrow_mut().model.resolved(append, &outcome);
            outcome.err().iter().for_each(|error| self.excuse(error));
            if self.rng.u8(..12) == 0 {
                self.pause().await;
            }
        }
    }

    async fn burst(
        &mut self,
        producer: &mut Producer,
        level: AckLevel,
        last: &mut Option<usize>,
    ) -> Result<()> {
        for _ in 0..[1, 1, 3, 12][self.rng.usize(..4)] {
            self.send(producer, level, last).await?;
        }
        match self.rng.u8(..8) {
            0 => {
                let end = self.partition.offsets().unwrap().end;
                self.partition.flush().await?;
                self.ledger.borrow_mut().model.promise_durable(end);
            }
            1 => {
                producer.flush().await?;
                if let Some(at) = self.wait_for(*last).await.transpose()? {
                    self.ledger.borrow_mut().model.promise_durable(at);
                }
            }
            2..5 => drop(self.wait_for(*last).await.transpose()?),
            _ => self.pause().await,
        }
        Ok(())
    }

    /// Gives the offset after the append, unless the ledger has heard of it already.
    async fn wait_for(&self, append: Option<usize>) -> Option<Result<u64>> {
        poll_fn(|cx| {
            let Ledger { model, unresolved } = &mut *self.ledger.borrow_mut();
            let Some(at) = unresolved.iter().position(|(sent, _)| Some(*sent) == append) else {
                return Poll::Ready(None);
            };
            Pin::new(&mut unresolved[at].1).poll(cx).map(|outcome| {
                model.resolved(unresolved.remove(at).0, &outcome);
                Some(outcome.map(|at| at.offset + u64::from(at.count)))
            })
        })
        .await
    }

    async fn send(
        &mut self,
        producer: &mut Producer,
        level: AckLevel,
        last: &mut Option<usize>,
    ) -> Result<()> {
        let count = if self.rng.bool() { 1 } else { self.rng.usize(1..5) };
        let longest =
            if self.rng.bool() { self.largest_append } else { self.largest_append.min(200) };
        let shape: Vec<_> =
            (0..count).map(|_| (self.rng.usize(..=longest / count), self.timestamp())).collect();
        let append = self.ledger.borrow().model.appends.len();
        let sent = Sent { level, records: shape.clone(), follows: *last, is_gone: true };
        self.ledger.borrow_mut().model.appends.push(sent);

        let contents: Vec<_> = shape
            .iter()
            .enumerate()
            .map(|(n, &(len, timestamp))| {
                (model::key((append, n)), model::value((append, n), len), timestamp)
            })
            .collect();
        let records: Vec<_> = contents
            .iter()
            .map(|(key, value, timestamp)| Record::new(value).key(key).timestamp(*timestamp))
            .collect();
        let admitted = match (&records[..], self.rng.u8(..8)) {
            ([record], 0) => producer.try_send(*record),
            ([record], _) => producer.send(*record).await,
            (_, 0) => producer.try_send_batch(&records),
            (_, 1) => {
                let give_up = async {
                    self.world.sleep(Duration::from_micros(100)).await;
                    Err(Error::BudgetFull)
                };
                or(producer.send_batch(&records), give_up).await
            }
            _ => producer.send_batch(&records).await,
        };
        let ack = match admitted {
            Err(Error::BudgetFull) => return Ok(()),
            other => other?,
        };
        let mut ledger = self.ledger.borrow_mut();
        ledger.model.appends[append].is_gone = false;
        ledger.unresolved.push((append, ack));
        *last = Some(append);
        Ok(())
    }

    /// Checks a batch that should start at `offset`.
    fn check(&self, batch: &Batch, offset: u64) -> Vec<RecordId> {
        assert!(batch.records().map(|record| record.offset()).eq(offset..batch.next_offset()));
        batch.records().map(|record| self.ledger.borrow_mut().model.read(&record)).collect()
    }

    /// Follows the end of the log until the engine closes.
    pub async fn follow(mut self) {
        let from = if self.rng.bool() { Seek::Earliest } else { Seek::Latest };
        let mut reader = match self.partition.reader(from).await {
            Ok(reader) => reader,
            Err(error) => return self.excuse(&error),
        };
        loop {
            let offset = reader.position();
            match reader.next_or_wait().await {
                Ok(batch) => drop(self.check(&batch, offset)),
                Err(Error::Closed) => return,
                Err(error) => self.excuse(&error),
            }
        }
    }

    pub async fn seek_around(mut self, seeks: usize) {
        for _ in 0..seeks {
            if let Err(error) = self.seek().await {
                self.excuse(&error);
            }
            self.pause().await;
        }
    }

    pub async fn seek(&mut self) -> Result<()> {
        let (end, latest) = (self.partition.offsets().unwrap().end, self.timestamp());
        let seek = if self.rng.bool() {
            Seek::Offset(self.rng.u64(..=end))
        } else {
            Seek::Timestamp(self.rng.i64(0..=latest))
        };
        let mut reader = self.partition.reader(seek).await?;
        let position = reader.position();
        let batch = reader.next().await?;
        assert!(batch.is_some() || position >= end, "{seek:?} found nothing at {position}");
        batch.iter().for_each(|batch| drop(self.check(batch, position)));
        match seek {
            Seek::Timestamp(timestamp) => {
                self.ledger.borrow().model.check_time_seek(timestamp, position);
                let found = batch
                    .filter(|_| position < end)
                    .and_then(|batch| batch.records().next().map(|record| record.timestamp()));
                assert!(found.is_none_or(|found| found >= timestamp), "{seek:?} found {found:?}");
            }
            _ => assert_eq!(seek, Seek::Offset(position)),
        }
        for _ in 0..end.min(4) {
            let offset = self.rng.u64(..end);
            let record = self.partition.fetch(offset).await?.expect("the log has no gaps");
            assert_eq!(record.offset(), offset);
            self.ledger.borrow_mut().model.read(&record.borrowed());
        }
        Ok(())
    }

    /// Reads a quiet partition from end to end.
    pub async fn audit(mut self) -> Result<()> {
        let (mut reader, mut log) = (self.partition.reader(Seek::Earliest).await?, Vec::new());
        while let Some(batch) = reader.next().await? {
            log.extend(self.check(&batch, log.len() as u64));
        }
        assert_eq!(self.partition.offsets().unwrap(), 0..log.len() as u64);
        self.ledger.borrow_mut().model.check_whole_log(&log);
        for _ in 0..4 {
            self.seek().await?;
        }
        Ok(())
    }
}
