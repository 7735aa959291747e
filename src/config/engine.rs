//! Settings of a running engine. None of them is stored, and the files depend on none.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::journal::Limits;
use crate::partition::maintenance::{MaintenanceOptions, Scheduler};
use crate::partition::resources::{Mapping, Resources, ShardOptions};
use crate::partition::write_load::BulkThreshold;
use crate::shard::Backend;

const MAX_SHARDS: usize = 1024;
/// An idle engine must stop using the CPU.
const LONGEST_SPIN: Duration = Duration::from_secs(1);
const SMALLEST_BUDGET_PER_SHARD: usize = 1 << 20;
/// A shard's ring, its alarm, and some to spare for the directory lock.
const DESCRIPTORS_PER_SHARD: usize = 4;
/// A quarter of the descriptors go to readers and maintenance.
const FEWEST_FILES_PER_SHARD: usize =
    ((Resources::FEWEST_DESCRIPTORS + DESCRIPTORS_PER_SHARD) * 4 / 3).next_power_of_two();

/// How segments are written. Either way, a synced append is equally safe. An engine that is given
/// neither [uses both](EngineConfig::write_mode).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriteMode {
    /// Past the page cache, with `O_DIRECT`. Where the file system cannot do that, writes are
    /// buffered and [`OpenReport::fallbacks`](crate::OpenReport::fallbacks) says so.
    #[default]
    Direct,
    /// Through the page cache, which leaves what was written cached for readers.
    Buffered,
}

impl fmt::Display for WriteMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Direct => "direct",
            Self::Buffered => "buffered",
        })
    }
}

impl FromStr for WriteMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Direct, Self::Buffered].into_iter();
        all.find(|mode| mode.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::invalid_setting("write.mode", name, "direct or buffered"))
    }
}

/// How an engine uses its host. [`Engine::open`](crate::Engine::open) checks the values.
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineConfig {
    pub(crate) backend: Backend,
    write_mode: Option<WriteMode>,
    shards: Option<usize>,
    cpus: Option<Vec<usize>>,
    pin: bool,
    acknowledged_only: bool,
    pub(crate) spin: Duration,
    pub(crate) memory_budget: usize,
    journal_bytes: u64,
    merge_bytes: usize,
    mapping: Mapping,
    max_open_files: Option<usize>,
    quiet_after: Duration,
    maintenance: MaintenanceOptions,
    // Only the simulation, whose logs are small, changes these two.
    pub(crate) bulk_threshold: BulkThreshold,
    pub(crate) least_overread: u64,
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            write_mode: None,
            shards: None,
            cpus: None,
            pin: true,
            acknowledged_only: false,
            spin: Duration::from_micros(100),
            memory_budget: 64 << 20,
            journal_bytes: 64 << 20,
            merge_bytes: 16 << 10,
            mapping: Mapping::Indexes,
            max_open_files: None,
            quiet_after: Duration::from_secs(30),
            maintenance: MaintenanceOptions {
                runs_in_background: true,
                retention_interval: Duration::from_secs(5 * 60),
                cleaner_backoff: Duration::from_secs(15),
                key_map_bytes: 128 << 20,
                bytes_per_second: 32 << 20,
            },
            bulk_threshold: BulkThreshold { bytes_per_second: 128 << 20, burst: 16 << 20 },
            least_overread: 1 << 20,
        }
    }
}

/// The engine's settings, shared out among its shards.
#[derive(Clone, Copy)]
pub(crate) struct Shares {
    pub each_shard: ShardOptions,
    pub cached_segments: usize,
    pub maintenance: MaintenanceOptions,
}

impl EngineConfig {
    /// How shards reach the disk. The default is [`Backend::Auto`].
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Has segments always written in this way. By default a bulk load that nobody is reading is
    /// [`Direct`](WriteMode::Direct), and all else is [`Buffered`](WriteMode::Buffered).
    pub fn write_mode(self, write_mode: WriteMode) -> Self {
        Self { write_mode: Some(write_mode), ..self }
    }

    /// The number of shard threads. The default is one for each of [`cpus`](Self::cpus) if that
    /// is set, and otherwise half the available CPUs, from 1 to 4, but no more than the memory
    /// budget and the descriptors allow.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards: Some(shards), ..self }
    }

    /// The CPUs that shards are pinned to, in turn. The default is those that the process may
    /// use, highest first. The threads that make blocking calls for shards may use any.
    pub fn cpus(self, cpus: impl IntoIterator<Item = usize>) -> Self {
        Self { cpus: Some(cpus.into_iter().collect()), ..self }
    }

    /// Whether shards are pinned, as they are by default. Turn it off where several engines
    /// share a host, since each would choose the same CPUs.
    pub fn pin(self, pin: bool) -> Self {
        Self { pin, ..self }
    }

    /// How long a shard with nothing in flight may keep looking for work before it sleeps. It
    /// trades CPU time for latency, and only while work has been coming that soon. The default is
    /// 100 microseconds, and the most is a second.
    pub fn spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// The bytes that queued appends, write buffers and write caches may take, in all shards
    /// together. The default is 64 MiB, and the least is 1 MiB for each shard. One batch may take
    /// up to a quarter of the budget.
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: bytes, ..self }
    }

    /// Has an engine that is [opened read-only](crate::Engine::open_read_only) show only the records
    /// that the writer has acknowledged, and be woken for them. The default is false. After the writer
    /// crashes, its last records may be hidden until the directory is next opened for writing.
    pub fn acknowledged_only(self, acknowledged_only: bool) -> Self {
        Self { acknowledged_only, ..self }
    }

    /// The size to which each shard's journal may grow. Through it, small appends to any of the
    /// shard's partitions share one durable write. The default is 64 MiB, and the range is 64 KiB to
    /// 4 GiB. Partitions that have failed can make it take twice that. With zero there is no journal:
    /// every commit syncs its own segment, and atomic appends are refused.
    pub fn journal_bytes(self, bytes: u64) -> Self {
        Self { journal_bytes: bytes, ..self }
    }

    /// The largest batch that single records are merged into while they wait to be written. Zero
    /// gives each its own. The default is 16 KiB.
    pub fn merge_bytes(self, bytes: usize) -> Self {
        Self { merge_bytes: bytes, ..self }
    }

    /// Which files are read through mappings. The default is [`Mapping::Indexes`].
    pub fn mapping(self, mapping: Mapping) -> Self {
        Self { mapping, ..self }
    }

    /// The descriptors that the engine may keep open; at least 32 for each shard. The default is
    /// half the process's limit, up to 4,096. Partitions take turns when there are too few.
    pub fn max_open_files(self, descriptors: usize) -> Self {
        Self { max_open_files: Some(descriptors), ..self }
    }

    /// How long a partition goes without appends before it closes its files and gives back its
    /// memory. The next append then takes a little longer. The default is 30 seconds.
    pub fn quiet_after(self, quiet_after: Duration) -> Self {
        Self { quiet_after, ..self }
    }

    /// Whether retention and compaction run by themselves, as they do by default. If not, they run
    /// only in [`Partition::maintain`](crate::Partition::maintain).
    pub fn background_maintenance(mut self, is_on: bool) -> Self {
        self.maintenance.runs_in_background = is_on;
        self
    }

    /// `log.retention.check.interval.ms`: how often retention runs. The default is 5 minutes, and
    /// the first run is at most 30 seconds after opening.
    pub fn retention_check_interval(mut self, interval: Duration) -> Self {
        self.maintenance.retention_interval = interval;
        self
    }

    /// `log.cleaner.backoff.ms`: how long compaction sleeps when no log is due. The default is 15
    /// seconds.
    pub fn cleaner_backoff(mut self, backoff: Duration) -> Self {
        self.maintenance.cleaner_backoff = backoff;
        self
    }

    /// `log.cleaner.dedupe.buffer.size`: the most memory that compaction's map of keys may take,
    /// outside the memory budget. More keys take more passes. The default is 128 MiB, which holds
    /// 1.8 million.
    pub fn cleaner_buffer_bytes(mut self, bytes: usize) -> Self {
        self.maintenance.key_map_bytes = bytes;
        self
    }

    /// `log.cleaner.io.max.bytes.per.second`: the most that background compaction reads and writes.
    /// The default is 32 MiB a second, where Kafka has no limit.
    pub fn cleaner_bytes_per_second(mut self, bytes: u64) -> Self {
        self.maintenance.bytes_per_second = bytes;
        self
    }

    fn check_maintenance(&self) -> Result<MaintenanceOptions> {
        let maintenance = self.maintenance;
        let values = [
            ("log.retention.check.interval.ms", maintenance.retention_interval.as_millis(), 1),
            ("log.cleaner.backoff.ms", maintenance.cleaner_backoff.as_millis(), 1),
            ("log.cleaner.dedupe.buffer.size", maintenance.key_map_bytes as u128, 1024),
            ("log.cleaner.io.max.bytes.per.second", maintenance.bytes_per_second.into(), 1024),
        ];
        match values.into_iter().find(|(_, value, least)| value < least) {
            Some((name, value, least)) => {
                Err(Error::invalid_setting(name, value, format!("at least {least}")))
            }
            None => Ok(maintenance),
        }
    }

    /// The CPU of each shard, given those `allowed` in rising order.
    pub(crate) fn placement(
        &self,
        allowed: &[usize],
        parallelism: usize,
        descriptor_limit: usize,
    ) -> Result<Vec<Option<usize>>> {
        if let Some(cpus) = &self.cpus
            && (cpus.is_empty() || cpus.iter().any(|cpu| !allowed.contains(cpu)))
        {
            return Err(Error::invalid_setting(
                "cpus",
                format!("{cpus:?}"),
                format!("some of {allowed:?}"),
            ));
        }
        // Settings that suit a small host must not be refused on a large one.
        let affordable = (self.memory_budget / SMALLEST_BUDGET_PER_SHARD)
            .min(self.max_open_files.unwrap_or(descriptor_limit / 2) / FEWEST_FILES_PER_SHARD);
        let count = self
            .shards
            .or(self.cpus.as_ref().map(Vec::len))
            .unwrap_or((parallelism / 2).min(affordable).clamp(1, 4));
        if !(1..=MAX_SHARDS).contains(&count) {
            return Err(Error::invalid_setting("shards", count, format!("1 to {MAX_SHARDS}")));
        }
        // The lowest CPUs tend to take the host's interrupts.
        let cpus = self.cpus.clone().unwrap_or_else(|| allowed.iter().rev().copied().collect());
        let mut cpus = cpus.into_iter().filter(|_| self.pin).cycle();
        Ok((0..count).map(|_| cpus.next()).collect())
    }

    pub(crate) fn shares(&self, shards: usize, descriptor_limit: usize) -> Result<Shares> {
        let least = |name, value: usize, per_shard: usize| match value >= per_shard * shards {
            true => Ok(value),
            false => Err(Error::invalid_setting(
                name,
                value,
                format!("at least {}: {per_shard} for each of {shards} shards", per_shard * shards),
            )),
        };
        if self.spin > LONGEST_SPIN {
            let expected = format!("at most {}", LONGEST_SPIN.as_micros());
            return Err(Error::invalid_setting("spin.us", self.spin.as_micros(), expected));
        }
        if self.journal_bytes > 0 && !Limits::JOURNAL_BYTES.contains(&self.journal_bytes) {
            return Err(Error::invalid_setting(
                "journal.bytes",
                self.journal_bytes,
                "0, or 64 KiB to 4 GiB",
            ));
        }
        let default_files = (descriptor_limit / 2).min(4096).max(FEWEST_FILES_PER_SHARD * shards);
        let files = self.max_open_files.unwrap_or(default_files);
        let files = least("max.open.files", files, FEWEST_FILES_PER_SHARD)?;
        let cached_segments = files / 4;
        let each_shard = ShardOptions {
            is_read_only: false,
            acknowledged_only: self.acknowledged_only,
            direct: self.write_mode != Some(WriteMode::Buffered),
            may_buffer: self.write_mode != Some(WriteMode::Direct),
            bulk_threshold: self.bulk_threshold,
            least_overread: self.least_overread,
            mapping: self.mapping,
            merge_bytes: self.merge_bytes,
            quiet_after: self.quiet_after,
            memory_budget: least("memory.budget", self.memory_budget, SMALLEST_BUDGET_PER_SHARD)?,
            descriptors: (files - cached_segments) / shards - DESCRIPTORS_PER_SHARD,
            journal: Limits::new(self.journal_bytes),
        };
        let cached_segments = cached_segments - Scheduler::DESCRIPTORS;
        Ok(Shares { each_shard, cached_segments, maintenance: self.check_maintenance()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_pinned_only_to_allowed_cpus() {
        let place = |config: EngineConfig| config.placement(&[2, 5], 2, 1024);
        assert_eq!(place(EngineConfig::default()).unwrap(), [Some(5)]);
        assert_eq!(place(EngineConfig::default().shards(3)).unwrap(), [Some(5), Some(2), Some(5)]);
        assert_eq!(place(EngineConfig::default().cpus([2, 5])).unwrap(), [Some(2), Some(5)]);
        assert_eq!(place(EngineConfig::default().shards(2).pin(false)).unwrap(), [None, None]);
        assert!(matches!(
            place(EngineConfig::default().cpus([0])),
            Err(Error::InvalidSetting { name: "cpus", .. })
        ));
    }

    #[test]
    fn a_value_out_of_range_is_refused_under_the_name_that_sets_it() {
        for (name, value) in [
            ("spin.us", "1000001"),
            ("memory.budget", "8"),
            ("max.open.files", "8"),
            ("log.retention.check.interval.ms", "0"),
            ("log.cleaner.backoff.ms", "0"),
            ("log.cleaner.dedupe.buffer.size", "8"),
            ("log.cleaner.io.max.bytes.per.second", "0"),
        ] {
            let error = EngineConfig::default().set(name, value).unwrap().shares(1, 1024).err();
            assert!(
                matches!(error, Some(Error::InvalidSetting { name: given, .. }) if given == name)
            );
        }
    }

    #[test]
    fn a_large_host_gets_a_modest_number_of_shards() {
        let allowed: Vec<_> = (0..128).collect();
        assert_eq!(EngineConfig::default().placement(&allowed, 128, 1024).unwrap().len(), 4);
    }

    #[test]
    fn settings_that_suit_two_cpus_suit_any_number_and_give_the_same_budget() {
        let default = EngineConfig::default;
        for (config, descriptor_limit) in [
            (default(), 1024),
            (default(), 64),
            (default().memory_budget(1 << 20), 1024),
            (default().memory_budget((3 << 20) - 1), 1024),
            (default().max_open_files(32), 1024),
        ] {
            for cpus in [2, 4, 6, 8, 64] {
                let allowed = Vec::from_iter(0..cpus);
                let shards = config.placement(&allowed, cpus, descriptor_limit).unwrap().len();
                let each = config.shares(shards, descriptor_limit).unwrap().each_shard;
                assert_eq!(each.memory_budget, config.memory_budget);
                assert!(each.descriptors * shards <= descriptor_limit / 2);
            }
        }
    }
}
