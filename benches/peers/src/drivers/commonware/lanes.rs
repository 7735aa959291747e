//! A journal for each of several lanes, which one task fills without waiting for the disk.

use std::iter::repeat;
use std::ops::Range;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::Runtime;
use super::journal::{Journal, new_cache};
use crate::job::Job;
use crate::payload::Payloads;

pub struct Lanes<R: Runtime>(pub Vec<(usize, Journal<R>)>);

impl<R: Runtime> Lanes<R> {
    pub async fn open(runtime: &R, job: &Job, lanes: impl Iterator<Item = usize>) -> Result<Self> {
        let (cache, mut journals) = (new_cache(), Vec::new());
        for lane in lanes {
            journals.push((lane, Journal::open(runtime, lane, &cache, Payloads::new(job)).await?));
        }
        Ok(Self(journals))
    }

    pub async fn append_to_each(&mut self, indexes: Range<u64>) -> Result<()> {
        for (lane, journal) in &mut self.0 {
            journal.append(repeat(*lane).zip(indexes.clone())).await?;
        }
        Ok(())
    }

    /// All at once, as the other logs sync theirs.
    pub async fn commit(&mut self) -> Result<()> {
        let mut commits = Vec::new();
        for (_, journal) in &mut self.0 {
            commits.push(journal.commit());
        }
        try_join_all(commits).await.map(drop)
    }

    pub async fn fill(&mut self, calls: Vec<Range<u64>>) -> Result<()> {
        for indexes in calls {
            self.append_to_each(indexes).await?;
        }
        self.commit().await
    }

    pub fn records(&self) -> u64 {
        self.0.iter().map(|(_, journal)| journal.records()).sum()
    }
}
