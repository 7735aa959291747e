//! What one measurement found, and the figures that follow from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The timed phase of one job. The Kafka driver prints the same fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// Records or seeks.
    pub operations: u64,
    /// Of values only.
    pub bytes: u64,
    pub seconds: f64,
    /// User and system time of the whole process.
    pub cpu_seconds: f64,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub p999_ns: Option<u64>,
    /// Figures that only some work has.
    #[serde(default)]
    pub extras: BTreeMap<Figure, f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Rate,
    Megabytes,
    Cores,
    CorePercent,
    CpuPerGigabyte,
    MeanMicros,
    P50,
    P99,
    P999,
    AllocationsPerRecord,
    RecordsPerSync,
    Rolls,
    ReadsPerSeek,
    BytesPerSeek,
    OpenMillis,
    HeapKibibytes,
    CachedPercent,
    PeakMebibytes,
    WrittenPerStored,
    StoredMegabytes,
    NeighbourRate,
    NeighbourMegabytes,
    DeliveryP99,
    AddedP99,
    DeviceReads,
}

impl Figure {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "ops/s",
            Self::Megabytes => "MB/s",
            Self::Cores => "cores",
            Self::CorePercent => "% of a core",
            Self::CpuPerGigabyte => "CPU s/GB",
            Self::MeanMicros => "mean µs",
            Self::P50 => "p50 µs",
            Self::P99 => "p99 µs",
            Self::P999 => "p99.9 µs",
            Self::AllocationsPerRecord => "allocations/record",
            Self::RecordsPerSync => "records/sync",
            Self::Rolls => "rolls",
            Self::ReadsPerSeek => "device reads/seek",
            Self::BytesPerSeek => "device bytes/seek",
            Self::OpenMillis => "open ms",
            Self::HeapKibibytes => "heap KiB",
            Self::CachedPercent => "% cached after",
            Self::PeakMebibytes => "peak resident MiB",
            Self::WrittenPerStored => "device bytes/stored",
            Self::StoredMegabytes => "MB of values",
            Self::NeighbourRate => "neighbour's seeks/s",
            Self::NeighbourMegabytes => "neighbour's MB/s",
            Self::DeliveryP99 => "delivery p99 µs",
            Self::AddedP99 => "µs added to p99",
            Self::DeviceReads => "device reads",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(
            self,
            Self::Rate
                | Self::Megabytes
                | Self::RecordsPerSync
                | Self::NeighbourRate
                | Self::NeighbourMegabytes
        )
    }
}

impl Sample {
    pub fn counting(self, operations: u64, value_len: usize) -> Self {
        Self { operations, bytes: operations * value_len as u64, ..self }
    }

    pub fn with(mut self, figure: Figure, value: f64) -> Self {
        self.extras.insert(figure, value);
        self
    }

    pub fn figure(&self, figure: Figure) -> Option<f64> {
        let micros = |nanos: Option<u64>| nanos.map(|nanos| nanos as f64 / 1e3);
        let value = match figure {
            Figure::Rate => self.operations as f64 / self.seconds,
            Figure::Megabytes => self.bytes as f64 / 1e6 / self.seconds,
            Figure::Cores => self.cpu_seconds / self.seconds,
            Figure::CorePercent => 100.0 * self.cpu_seconds / self.seconds,
            Figure::CpuPerGigabyte => self.cpu_seconds / (self.bytes as f64 / 1e9),
            Figure::MeanMicros => 1e6 * self.seconds / self.operations as f64,
            Figure::P50 => micros(self.p50_ns)?,
            Figure::P99 => micros(self.p99_ns)?,
            Figure::P999 => micros(self.p999_ns)?,
            extra => *self.extras.get(&extra)?,
        };
        value.is_finite().then_some(value)
    }
}
