//! The clients of one process.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;

use super::audit::{Promises, parse, value};
use super::{BACKUP_DIR, COPIES, GROUP, TOPICS, partitions_of};
use crate::format::names::BACKUP_FILE;
use crate::format::text_file;
use crate::simulation::seeds::pick;
use crate::simulation::world::World;
use crate::sync::as_blocking_caller;
use crate::units::Offset;
use crate::{
    AckLevel, AtomicAppend, BackupConfig, ConsumerConfig, Engine, EngineConfig, Error, Record,
    Result, Seek,
};

pub struct Actor<'a> {
    pub world: &'a World,
    pub engine: &'a Engine,
    pub promises: &'a RefCell<Promises>,
    pub rng: Rng,
    pub expects_errors: bool,
}

impl Actor<'_> {
    async fn pause(&mut self) {
        let micros = pick(&mut self.rng, &[0, 0, 0, 300, 5_000, 50_000]);
        self.world.sleep(Duration::from_micros(micros)).await
    }

    fn allow<T>(&self, result: Result<T>) -> Option<T> {
        let is_allowed = self.expects_errors || self.promises.borrow().is_closing;
        result.inspect_err(|error| assert!(is_allowed, "{error}")).ok()
    }

    pub async fn append_groups(mut self) {
        let partitions = partitions_of(self.engine);
        for _ in 0..self.rng.usize(5..25) {
            self.promises.borrow_mut().last_id += 1;
            let (id, chosen) = (self.promises.borrow().last_id, self.rng.u8(1..16));
            let value = value(id, chosen, pick(&mut self.rng, &[0, 100, 800]));
            let indexes = Vec::from_iter((0..4).filter(|index| chosen & 1 << index != 0));
            let mut group = AtomicAppend::new();
            for &index in &indexes {
                group.append(&partitions[index], Record::new(&value));
            }
            let last = &partitions[*indexes.last().unwrap()];
            let expected = last.offsets().ok().filter(|_| self.rng.u8(..5) == 0).map(|it| it.end);
            expected.inspect(|&offset| _ = group.expect_offset(last, offset));

            let storing = pin!(self.engine.append_atomic(&group));
            match if self.rng.bool() { as_blocking_caller(storing).await } else { storing.await } {
                Ok(stored) => {
                    assert!(expected.is_none_or(|it| it == stored.last().unwrap().offset));
                    for (index, at) in indexes.into_iter().zip(stored) {
                        assert!(
                            partitions[index].offsets().ok().is_none_or(|it| it.end > at.offset)
                        );
                        let other =
                            self.promises.borrow_mut().stored.insert((index, at.offset), id);
                        assert!(other.is_none_or(|other| other == id), "an offset is given twice");
                    }
                }
                Err(error) => {
                    self.promises
                        .borrow_mut()
                        .refused
                        .extend((!error.is_outcome_unknown()).then_some(id));
                    if !matches!(error, Error::UnexpectedOffset { .. }) {
                        self.allow::<()>(Err(error));
                    }
                }
            }
            self.pause().await;
        }
    }

    /// Takes the partitions out of the journal, and gets in ahead of the groups.
    pub async fn append_plainly(mut self) {
        let partitions = partitions_of(self.engine);
        for _ in 0..self.rng.usize(2..8) {
            let level = pick(&mut self.rng, &[AckLevel::Synced, AckLevel::Written]);
            let mut producer = partitions[self.rng.usize(..4)].producer().ack_level(level);
            let value = value(0, 0, pick(&mut self.rng, &[10, 10, 9_000]));
            for _ in 0..pick(&mut self.rng, &[1, 1, 6]) {
                self.allow(producer.send(Record::new(&value)).await);
            }
            self.pause().await;
        }
    }

    /// Joins and leaves, so that a partition changes hands while its last holder's append is in flight.
    pub async fn project(mut self) {
        let copies = self.engine.topic(COPIES).unwrap().partition(0).unwrap();
        for _ in 0..3 {
            let joining =
                self.engine.consumer(&TOPICS[..1], ConsumerConfig::default().group(GROUP));
            let Some(mut consumer) = self.allow(joining.await) else { return };
            for _ in 0..self.rng.usize(1..8) {
                self.pause().await;
                let Some(deliveries) = self.allow(consumer.poll_many(10).await) else { break };
                let sources = deliveries.iter().flat_map(|delivery| {
                    delivery.records().map(|it| value(it.offset(), delivery.partition() as u8, 0))
                });
                let (values, mut work) = (Vec::from_iter(sources), AtomicAppend::new());
                values.iter().for_each(|value| _ = work.append(&copies, Record::new(value)));
                deliveries.iter().for_each(|delivery| _ = work.commit_delivery(delivery));
                match self.engine.append_atomic(&work).await {
                    Ok(stored) => {
                        let end = stored.last().map_or(0, |it| it.offset + u64::from(it.count));
                        let promises = &mut *self.promises.borrow_mut();
                        promises.copies = promises.copies.max(end);
                    }
                    Err(Error::NotAssigned { .. }) => break,
                    failed => {
                        self.allow(failed);
                        break;
                    }
                }
            }
        }
    }

    /// In the writer's process, or in another.
    pub async fn back_up(mut self) {
        for _ in 0..2 {
            self.pause().await;
            let (covers, mut engine) = (self.promises.borrow().stored.clone(), self.engine.clone());
            let is_outside = self.rng.bool();
            if is_outside {
                let opening = self.world.launch(&EngineConfig::default(), 1).open_read_only();
                let Some(outside) = self.allow(opening.await) else { return };
                engine = outside;
            }
            let logs = engine.catalog().logs_offsets_first().into_iter();
            let ends = BTreeMap::from_iter(
                logs.map(|log| (Path::new(BACKUP_DIR).join(log.name()), log.offsets().end)),
            );
            let has_crashed = self.promises.borrow().has_crashed_since_backup;
            match engine.backup(BACKUP_DIR, BackupConfig::default(), |_| ()).await {
                Ok(_) => {
                    let promises = &mut *self.promises.borrow_mut();
                    (promises.backed_up, promises.has_crashed_since_backup) = (Some(covers), false);
                }
                // The last backup took records that were not synced. The audit checks those that were.
                Err(Error::Backup { path, .. }) if has_crashed && self.is_ahead(&path, &ends) => {}
                // The topic that holds the commits has been created meanwhile.
                Err(Error::Backup { needs_reopening: true, .. }) if is_outside => {}
                failed => drop(self.allow(failed)),
            }
            if is_outside {
                drop(engine.close().await);
            }
        }
    }

    /// Whether the last backup copied more of a partition, to `dir`, than the partition had. The audit
    /// opens the backup, which can add commits, so the copy's own mark does not say.
    fn is_ahead(&self, dir: &Path, ends: &BTreeMap<PathBuf, Offset>) -> bool {
        let list = self.world.machine().contents(&dir.with_file_name(BACKUP_FILE));
        let mut lines = list.iter().flat_map(|list| text_file::decode(list).unwrap());
        let line = lines.find(|(name, _)| dir.ends_with(name));
        let copied = line.map(|(_, it)| Offset(it.split_once(' ').unwrap().1.parse().unwrap()));
        copied.zip(ends.get(dir)).is_some_and(|(copied, &end)| copied > end)
    }

    /// Whatever a sidecar is shown of a group is there for good, and it is shown all that is acknowledged.
    pub async fn follow(mut self) {
        let config = EngineConfig::default().acknowledged_only(true);
        let Some(engine) = self.allow(self.world.launch(&config, 1).open_read_only().await) else {
            return;
        };
        let (index, mut pauses) = (self.rng.usize(..4), self.rng.usize(1..10));
        let read = async {
            let mut reader = partitions_of(&engine)[index].reader(Seek::Earliest).await?;
            while pauses > 0 {
                pauses -= 1;
                self.pause().await;
                let stored = self
                    .promises
                    .borrow()
                    .stored
                    .range((index, 0)..(index + 1, 0))
                    .next_back()
                    .map(|it| it.0.1);
                let mut next = reader.next().await?;
                loop {
                    for record in next.iter().flat_map(|batch| batch.records()) {
                        if let (id @ 1.., _) = parse(record.value().unwrap()) {
                            let place = (index, record.offset());
                            let other = self.promises.borrow_mut().stored.insert(place, id);
                            assert!(other.is_none_or(|other| other == id));
                        }
                    }
                    if self.expects_errors || Some(reader.position()) > stored {
                        break;
                    }
                    next = Some(reader.next_or_wait().await?);
                }
            }
            Ok(())
        };
        let outcome = read.await;
        self.allow(outcome);
        drop(engine.close().await);
    }
}
