//! Reads one record: its span if the segment has a record index, and otherwise its batch.
//!
//! A cached span is read without writing to anything that other readers use, so that readers on
//! several cores do not slow each other.

use std::sync::Arc;

use bytes::Bytes;

use super::batch::FetchedRecord;
use super::cursor::Cursor;
use super::indexer;
use super::refresh::refresh_end;
use crate::error::Result;
use crate::format::record_index::Span;
use crate::partition::log::Log;
use crate::partition::resources::Mapping;
use crate::partition::store::{SegmentReader, StoredBatch};
use crate::units::{ListVersion, Offset};

/// A read that waits for the disk takes as long as this many bytes of a sequential one.
const COLD_READ_BYTES: u64 = 64 << 10;

/// How far a read through the record index has got without waiting.
enum Attempt {
    Found(FetchedRecord),
    Uncached(Arc<SegmentReader>, Span, ListVersion),
    Unindexed,
}

/// The record at `offset`, or `None` if that offset is a gap.
#[inline]
pub(crate) async fn fetch(log: &Arc<Log>, offset: Offset) -> Result<Option<FetchedRecord>> {
    match attempt(log, offset).unwrap_or(Attempt::Unindexed) {
        Attempt::Found(record) => Ok(Some(record)),
        // Boxed, so that the future which most reads finish in one poll stays small.
        unfinished => Box::pin(finish(log, offset, unfinished)).await,
    }
}

#[inline]
fn attempt(log: &Log, offset: Offset) -> Option<Attempt> {
    let store = &log.store;
    let (version, start) = store.version_and_start();
    if offset < start || log.health().check_readable().is_err() {
        return None;
    }
    let reader = store.segments().holding(offset)?.borrow_reader();
    // Where the log is not cached, the index's mapping may not be, and a fault would block the caller.
    let reader = reader
        .as_ref()
        .filter(|it| it.is_mapped() || store.read_hints.cache_probe.expects_hit())?;
    let span = reader.record_index.find(offset)?;
    match reader.read_if_cached(span.bytes.clone(), store) {
        Some(bytes) => record_in(log, reader, &span, bytes, offset, version).map(Attempt::Found),
        None => Some(Attempt::Uncached(Arc::clone(reader), span, version)),
    }
}

/// `bytes` were read in `version` of the segment list.
#[inline]
fn record_in(
    log: &Log,
    reader: &SegmentReader,
    span: &Span,
    bytes: Bytes,
    offset: Offset,
    version: ListVersion,
) -> Option<FetchedRecord> {
    if log.store.version() != version {
        return None;
    }
    if !span.is_intact(&bytes) {
        reader.record_index.unload();
        return None;
    }
    FetchedRecord::within(bytes, |bytes| span.record(bytes, offset))
}

/// Whatever goes wrong with a span, the batch decides the answer.
async fn finish(log: &Arc<Log>, offset: Offset, attempt: Attempt) -> Result<Option<FetchedRecord>> {
    if let Attempt::Uncached(reader, span, version) = attempt
        && let Ok(bytes) = reader.read_on_shard(span.bytes.clone(), Vec::new(), &log.store).await
        && let Some(record) = record_in(log, &reader, &span, bytes.into(), offset, version)
    {
        return Ok(Some(record));
    }
    refresh_end(log).await?;
    let mut cursor = Cursor::at(log, |_, _| offset)?;
    if offset >= log.end.get() {
        return Err(log.out_of_range(offset));
    }
    let Some(batch) = cursor.next().await? else { return Ok(None) };
    note_overread(log, offset, &batch);
    Ok(FetchedRecord::first_of(batch, offset))
}

/// Has the record index loaded or extended, if reading `batch` for one record makes that worthwhile.
fn note_overread(log: &Arc<Log>, offset: Offset, batch: &StoredBatch) -> Option<()> {
    let (store, options) = (&log.store, &log.store.resources.options);
    if options.mapping == Mapping::Off || batch.compressed.is_some() {
        return None;
    }
    let segments = store.segments();
    let segment = segments.holding(offset)?;
    let other_records =
        batch.header.len - batch.header.len / batch.header.record_count.max(1) as usize;
    let mut overread = other_records as u64 + store.read_hints.index_interval_bytes() / 2;
    let reader = segment.borrow_reader();
    let reader = reader.as_ref()?;
    if !reader.is_mapped() && !store.read_hints.cache_probe.has_just_hit() {
        // Direct writes leave nothing cached, and indexing reads it in. An index would not speed up
        // other cold reads.
        let is_recent = segments.iter().rev().take(2).any(|it| Arc::ptr_eq(it, segment));
        (is_recent && segment.is_fresh()).then_some(())?;
        overread = overread.max(COLD_READ_BYTES);
    }
    let least = options.least_overread;
    let is_due =
        reader.record_index.note_overread(offset, overread, reader.extent().end.position, least);
    is_due.then(|| indexer::start_update(log, segment, reader))
}
