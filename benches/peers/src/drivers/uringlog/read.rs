//! Reads, each checked against the payload.

use anyhow::{Context, Result};
use uringlog::Seek;

use super::Log;
use crate::payload::timestamp;

impl Log<'_> {
    pub async fn fetch(&self, partition: usize, index: u64) -> Result<()> {
        let record =
            self.partitions[partition].fetch(index).await?.context("a record is missing")?;
        self.check(index, record.key(), record.value())
    }

    pub async fn fetch_by_time(&self, partition: usize, index: u64) -> Result<()> {
        let from = Seek::Timestamp(timestamp(index));
        let mut reader = self.partitions[partition].reader(from).await?;
        let batch = reader.next().await?.context("a record is missing")?;
        let record = batch.records().next().context("a batch is empty")?;
        self.check(index, record.key(), record.value())
    }

    pub async fn replay(&self) -> Result<u64> {
        let mut records = 0;
        for partition in &self.partitions {
            let mut reader = partition.reader(Seek::Earliest).await?;
            let mut index = 0;
            while let Some(batch) = reader.next().await? {
                for record in batch.records() {
                    self.check(index, record.key(), record.value())?;
                    index += 1;
                }
            }
            records += index;
        }
        Ok(records)
    }

    #[inline]
    pub fn check(&self, index: u64, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        self.payload.check(index, key.unwrap_or_default(), value.unwrap_or_default())
    }
}
