//! Which partition a record goes to when it is appended to a topic.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::catalog::Layout;
use crate::error::{Error, Result};
use crate::partition::Append;

/// Kafka's `batch.size`.
const STICKY_BYTES: usize = 16 * 1024;

type Choose = dyn Fn(Routing<'_>) -> u32 + Send + Sync;

/// What a [custom](Partitioner::custom) partitioner goes by.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Routing<'a> {
    /// The record's key, or `None` if it is null.
    pub key: Option<&'a [u8]>,
    /// Its value, or `None` if it is null.
    pub value: Option<&'a [u8]>,
    /// How many partitions the topic has.
    pub partition_count: u32,
}

/// How a topic's [`Producer`](crate::Producer) chooses partitions. A batch goes to one partition,
/// so all its records that have a say must agree.
#[derive(Clone, Default)]
pub struct Partitioner(pub(super) Rule);

#[derive(Clone, Default)]
pub(super) enum Rule {
    #[default]
    KeyHash,
    KeyRanges(Arc<[Vec<u8>]>),
    RoundRobin,
    Sticky,
    Custom(Arc<Choose>),
}

impl Partitioner {
    /// The default. A key goes where Kafka's Java producer would send it, by its murmur2 hash.
    /// Keyless records are [`sticky`](Self::sticky).
    pub fn key_hash() -> Self {
        Self(Rule::KeyHash)
    }

    /// Each boundary is the lowest key of a partition, from partition 1 on. Keys compare as bytes,
    /// and the boundaries may come in any order. Keyless records are [`sticky`](Self::sticky).
    pub fn key_ranges(boundaries: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut boundaries: Vec<_> =
            boundaries.into_iter().map(|key| key.as_ref().to_vec()).collect();
        boundaries.sort_unstable();
        Self(Rule::KeyRanges(boundaries.into()))
    }

    /// Each append goes to the next partition, whatever its keys.
    pub fn round_robin() -> Self {
        Self(Rule::RoundRobin)
    }

    /// Appends stay on one partition for about 16 KiB and then move to the next, whatever their
    /// keys.
    pub fn sticky() -> Self {
        Self(Rule::Sticky)
    }

    /// `choose` is asked once for each record, on the sender's thread, and gives a partition's
    /// number.
    pub fn custom(choose: impl Fn(Routing<'_>) -> u32 + Send + Sync + 'static) -> Self {
        Self(Rule::Custom(Arc::new(choose)))
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Rule::KeyHash => "KeyHash",
            Rule::KeyRanges(_) => "KeyRanges",
            Rule::RoundRobin => "RoundRobin",
            Rule::Sticky => "Sticky",
            Rule::Custom(_) => "Custom",
        })
    }
}

impl Rule {
    /// The slot that the records agree on, or the sticky one if none has a say.
    #[inline]
    pub fn choose(&self, layout: &Layout, sticky: &Sticky, append: &Append<'_>) -> Result<usize> {
        let (count, mut chosen) = (layout.config.partitions, None);
        append.each_record(|key, value| {
            let partition = match (self, key) {
                (Self::KeyHash, Some(key)) => by_key(key, count),
                (Self::KeyRanges(boundaries), Some(key)) => {
                    boundaries.partition_point(|boundary| &boundary[..] <= key) as u32
                }
                (Self::Custom(choose), _) => choose(Routing { key, value, partition_count: count }),
                _ => return Ok(()),
            };
            if *chosen.get_or_insert(partition) != partition {
                let reason = "a batch goes to one partition, and its keys belong to several; use a partition's producer";
                return Err(Error::invalid_record(reason));
            }
            Ok(())
        })?;
        let len = if matches!(self, Self::RoundRobin) { STICKY_BYTES } else { append.len };
        chosen
            .map_or_else(|| Ok(sticky.next(len, layout.partitions.len())), |it| layout.slot_of(it))
    }
}

/// The partition that Kafka's Java producer chooses for this key.
#[inline]
pub(super) fn by_key(key: &[u8], partitions: u32) -> u32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % partitions
}

/// Keeps keyless records on one partition until they would fill a batch, then takes the next.
#[derive(Default)]
pub(super) struct Sticky {
    bytes_sent: AtomicUsize,
}

impl Sticky {
    /// The slot, out of `slots`, for an append of `len` bytes.
    #[inline]
    pub fn next(&self, len: usize, slots: usize) -> usize {
        // Capped, so that large appends of one size cannot keep striding over the same partitions.
        self.bytes_sent.fetch_add(len.min(STICKY_BYTES), Ordering::Relaxed) / STICKY_BYTES % slots
    }

    /// What `next` would give.
    #[inline]
    pub fn current(&mut self, slots: usize) -> usize {
        *self.bytes_sent.get_mut() / STICKY_BYTES % slots
    }

    /// Counts an append that went to the `current` slot.
    #[inline]
    pub fn count(&mut self, len: usize) {
        let sent = self.bytes_sent.get_mut();
        *sent = sent.wrapping_add(len.min(STICKY_BYTES));
    }

    /// One for a new producer, which starts on the next partition and shares no cache line.
    pub fn fork(&self) -> Self {
        Self { bytes_sent: self.bytes_sent.fetch_add(STICKY_BYTES, Ordering::Relaxed).into() }
    }
}
