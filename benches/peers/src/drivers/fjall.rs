//! `fjall`: an LSM tree whose keyspaces share one journal. A key is the lane and then the index.
//!
//! It syncs while it holds the journal's lock, so each writer would have a sync of its own. This
//! adds group commit, in which a group is one write batch.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use fjall::config::FilterPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode};

use super::blocking::BlockingLog;
use super::write_queue::WriteQueue;
use super::writer::Place;
use crate::job::{Job, Work};
use crate::measure::page_cache::Files;
use crate::payload::{KEY_LEN, Payloads, key};

const LANE_LEN: usize = 2;

pub struct Fjall {
    database: Database,
    keyspaces: Vec<Keyspace>,
    queue: WriteQueue<Place>,
    /// Whether each call goes straight into tables, as its authors advise for a bulk load.
    ingests: bool,
    payloads: Payloads,
}

fn full_key((lane, index): Place) -> [u8; LANE_LEN + KEY_LEN] {
    let mut full = [0; LANE_LEN + KEY_LEN];
    full[..LANE_LEN].copy_from_slice(&(lane as u16).to_be_bytes());
    full[LANE_LEN..].copy_from_slice(&key(index));
    full
}

impl Fjall {
    fn keyspace(&self, lane: usize) -> &Keyspace {
        &self.keyspaces[lane % self.keyspaces.len()]
    }

    fn commit(
        &self,
        places: impl Iterator<Item = Place>,
        durability: Option<PersistMode>,
    ) -> Result<()> {
        let mut batch = OwnedWriteBatch::with_capacity(self.database.clone(), places.size_hint().0);
        for (lane, index) in places {
            let value = self.payloads.of(lane).value(index);
            batch.insert(self.keyspace(lane), full_key((lane, index)), value);
        }
        Ok(batch.durability(durability).commit()?)
    }

    fn ingest(&self, lane: usize, indexes: Range<u64>) -> Result<()> {
        let (mut ingestion, payload) =
            (self.keyspace(lane).start_ingestion()?, self.payloads.of(lane));
        for index in indexes {
            ingestion.write(full_key((lane, index)), payload.value(index))?;
        }
        Ok(ingestion.finish()?)
    }
}

impl BlockingLog for Fjall {
    type Scratch = ();

    fn open(job: &Job) -> Result<Self> {
        let database = Database::builder(&job.dir).manual_journal_persist(true).open()?;
        // With one for each partition, keys only rise and compaction rewrites nothing. Small
        // durable writes flush too little to gain from that, so they share one.
        let keyspaces = match job.work {
            Work::Durable { .. } | Work::Atomic { .. } | Work::Paced { .. } => 1,
            _ => job.all_partitions(),
        };
        // Every read finds its key, so filters would only cost time.
        let options = || KeyspaceCreateOptions::default().filter_policy(FilterPolicy::disabled());
        let keyspace = |number| database.keyspace(&format!("partition-{number}"), options);
        Ok(Self {
            keyspaces: (0..keyspaces).map(keyspace).collect::<Result<_, _>>()?,
            database,
            queue: WriteQueue::new(),
            ingests: job.has_setting("write", "ingestion"),
            payloads: Payloads::new(job),
        })
    }

    fn append(&self, (): &mut (), lane: usize, indexes: Range<u64>, durable: bool) -> Result<()> {
        if self.ingests {
            return self.ingest(lane, indexes);
        }
        let places = indexes.map(|index| (lane, index));
        match durable {
            true => self.queue.submit(places, |group| self.commit_group(&mut (), group)),
            false => self.commit(places, None),
        }
    }

    fn commit_group(&self, (): &mut (), places: &[Place]) -> Result<()> {
        self.commit(places.iter().copied(), Some(PersistMode::SyncData))
    }

    fn commit_atomic(&self, (): &mut (), places: &[Place]) -> Result<()> {
        self.queue.submit(places.iter().copied(), |group| self.commit_group(&mut (), group))
    }

    fn sync(&self, _lane: usize) -> Result<()> {
        Ok(self.database.persist(PersistMode::SyncData)?)
    }

    fn records(&self) -> Result<u64> {
        self.keyspaces.iter().map(|keyspace| Ok(keyspace.len()? as u64)).sum()
    }

    fn fetch(&self, (): &mut (), partition: usize, index: u64) -> Result<()> {
        let value = self.keyspace(partition).get(full_key((partition, index)))?;
        self.payloads.of(partition).check(
            index,
            &key(index),
            &value.context("a record is missing")?,
        )
    }

    fn settle(&self, dir: &Path) -> Result<Files> {
        self.keyspaces.iter().try_for_each(Keyspace::rotate_memtable_and_wait)?;
        let is_table = |path: &Path| path.parent().is_some_and(|dir| dir.ends_with("tables"));
        Ok(Files::under(dir)?.only(is_table))
    }
}
