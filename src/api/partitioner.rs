//! Which partition a record goes to when it is appended to a topic.

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::partition::queue::Append;
use crate::topics::{Layout, STICKY_BYTES, Sticky};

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
/// so all its records that choose a partition must choose the same.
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
    /// The partition that one record chooses, if it chooses any.
    #[inline(always)]
    pub fn partition_for(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        partition_count: u32,
    ) -> Option<u32> {
        match self {
            Self::KeyHash => key.map(|key| by_key(key, partition_count)),
            Self::KeyRanges(boundaries) => {
                key.map(|key| boundaries.partition_point(|boundary| &boundary[..] <= key) as u32)
            }
            Self::Custom(choose) => Some(choose(Routing { key, value, partition_count })),
            Self::RoundRobin | Self::Sticky => None,
        }
    }

    /// The slot that the records agree on, or the sticky slot if no record decides.
    #[inline]
    pub fn choose(&self, layout: &Layout, sticky: &Sticky, append: &Append<'_>) -> Result<usize> {
        let (count, mut chosen) = (layout.config.partitions, None);
        append.each_record(|key, value| {
            let Some(partition) = self.partition_for(key, value, count) else { return Ok(()) };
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
