//! The batches that are encoded and decoded.

use criterion::{BenchmarkId, Throughput};
use uringlog::Record;
use uringlog::internals::store_records;

pub const FIRST_TIMESTAMP: i64 = 1_700_000_000_000;

/// The keys and values of one batch.
pub struct Sample {
    keys: Vec<[u8; 8]>,
    values: Vec<u8>,
    value_len: usize,
}

impl Sample {
    /// One record shows the cost of a batch, and a hundred the cost of a record.
    pub fn all() -> [Self; 4] {
        [(100, 1), (100, 100), (1024, 1), (1024, 100)].map(|(len, count)| Self::new(len, count))
    }

    pub fn new(value_len: usize, record_count: usize) -> Self {
        let mut values = vec![0; value_len * record_count];
        fastrand::Rng::with_seed(0).fill(&mut values);
        Self { keys: (0..record_count as u64).map(u64::to_be_bytes).collect(), values, value_len }
    }

    pub fn id(&self) -> BenchmarkId {
        BenchmarkId::new(format!("{}B", self.value_len), self.keys.len())
    }

    pub fn throughput(&self) -> Throughput {
        Throughput::Bytes(self.values.len() as u64)
    }

    pub fn records(&self) -> Vec<Record<'_>> {
        let fields = self.keys.iter().zip(self.values.chunks(self.value_len));
        fields
            .zip(FIRST_TIMESTAMP..)
            .map(|((key, value), timestamp)| Record::new(value).key(key).timestamp(timestamp))
            .collect()
    }

    pub fn encoded(&self) -> Vec<u8> {
        store_records(&self.records(), 0).expect("the sample's records are valid")
    }
}
