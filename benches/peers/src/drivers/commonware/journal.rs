//! One contiguous journal of variable-length items, set up as in its authors' benchmarks. An item
//! is the lane, the key and the value.

use std::num::NonZero;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use commonware_runtime::BLOB_PAGE_SIZE;
use commonware_runtime::buffer::paged::{CacheRef, page_size};
use commonware_storage::journal::contiguous::variable::{self, Config};
use commonware_storage::journal::contiguous::{Contiguous, Many};

use super::Runtime;
use crate::drivers::writer::Place;
use crate::payload::Payloads;

const BUFFER_BYTES: NonZero<usize> = NonZero::new(1 << 20).unwrap();
const CACHED_PAGES: NonZero<usize> = NonZero::new(10_000).unwrap();
/// Ten times its benchmarks', so that a new file is about as rare as it is for the other logs.
const ITEMS_PER_FILE: NonZero<u64> = NonZero::new(1_000_000).unwrap();
const GONE: &str = "the journal was lost in an earlier failure";

type Item = (u16, u64, Bytes);

pub struct Journal<R: Runtime> {
    /// Its methods take it by value, and return it if they succeed.
    inner: Option<variable::Journal<R, Item>>,
    items: Vec<Item>,
    payloads: Payloads,
}

/// Journals that one task uses share one of these.
pub fn new_cache() -> CacheRef {
    CacheRef::new(page_size(BLOB_PAGE_SIZE), CACHED_PAGES)
}

impl<R: Runtime> Journal<R> {
    pub async fn open(
        runtime: &R,
        number: usize,
        cache: &CacheRef,
        payloads: Payloads,
    ) -> Result<Self> {
        let config = Config {
            partition: format!("journal-{number}"),
            items_per_section: ITEMS_PER_FILE,
            compression: None,
            codec_config: ((), (), (..).into()),
            page_cache: cache.clone(),
            write_buffer: BUFFER_BYTES,
            replay_buffer: BUFFER_BYTES,
        };
        let context = runtime.child("journal").with_attribute("number", number);
        let inner = Some(variable::Journal::init(context, config).await?);
        Ok(Self { inner, items: Vec::new(), payloads })
    }

    pub async fn append(&mut self, places: impl IntoIterator<Item = Place>) -> Result<()> {
        self.items.clear();
        for (lane, index) in places {
            let value = Bytes::from_static(self.payloads.of(lane).value(index));
            self.items.push((lane as u16, index, value));
        }
        let inner = self.inner.take().context(GONE)?;
        self.inner = Some(inner.append_many(Many::Flat(&self.items)).await?.0);
        Ok(())
    }

    /// The cheapest call that is durable. `sync` would also sync the offsets and a checkpoint.
    pub async fn commit(&mut self) -> Result<()> {
        self.inner = Some(self.inner.take().context(GONE)?.commit().await?);
        Ok(())
    }

    pub async fn append_and_commit(&mut self, places: &[Place]) -> Result<()> {
        self.append(places.iter().copied()).await?;
        self.commit().await
    }

    /// Reads and checks one record of a journal that holds one lane.
    pub async fn fetch(&self, index: u64) -> Result<()> {
        let (lane, key, value) = self.inner.as_ref().context(GONE)?.read(index).await?;
        self.payloads.of(lane.into()).check(index, &key.to_be_bytes(), &value)
    }

    pub fn records(&self) -> u64 {
        self.inner.as_ref().map_or(0, variable::Journal::size)
    }
}
