//! Owned records, to append and to compare with what is read back.

use std::ops::Range;
use std::slice;

use uringlog::{Ack, Appended, Batch, Header, Partition, Producer, Reader, Record, Seek, Wait};

/// The timestamp of the first [`Entry::numbered`]. It is so old that default retention deletes it.
pub const EPOCH: i64 = 1_700_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

/// Copies a `RecordRef` or a `FetchedRecord`, which share their methods but no trait.
macro_rules! copy_of {
    ($record:expr) => {
        Entry {
            timestamp: $record.timestamp(),
            key: $record.key().map(Vec::from),
            value: $record.value().map(Vec::from),
            headers: $record
                .headers()
                .map(|header| (header.name().to_owned(), header.value().map(Vec::from)))
                .collect(),
        }
    };
}

impl Entry {
    /// Alone in a batch, every numbered entry takes this many bytes.
    pub const BATCH_BYTES: u64 = 100;

    /// A record that differs from every other number's, stamped one millisecond after the last.
    pub fn numbered(number: u64) -> Entry {
        Entry {
            timestamp: EPOCH + number as i64,
            key: None,
            value: Some(format!("{number:032}").into_bytes()),
            headers: Vec::new(),
        }
    }

    pub fn at(self, timestamp: i64) -> Entry {
        Entry { timestamp, ..self }
    }

    /// Repeats or cuts the value to this length.
    pub fn sized(self, bytes: usize) -> Entry {
        let pattern = self.value.unwrap();
        let mut value = pattern.repeat(bytes.div_ceil(pattern.len()));
        value.truncate(bytes);
        Entry { value: Some(value), ..self }
    }

    pub fn with_record<T>(&self, then: impl FnOnce(Record<'_>) -> T) -> T {
        with_records(slice::from_ref(self), |records| then(records[0]))
    }

    fn borrowed_headers(&self) -> Vec<Header<'_>> {
        let headers = self.headers.iter().map(|(name, value)| match value {
            Some(value) => Header::new(name, value),
            None => Header::null(name),
        });
        headers.collect()
    }

    fn record<'a>(&'a self, headers: &'a [Header<'a>]) -> Record<'a> {
        let record = self.value.as_ref().map_or_else(Record::null, Record::new);
        let record = self.key.as_ref().map_or(record, |key| record.key(key));
        record.timestamp(self.timestamp).headers(headers)
    }
}

pub fn numbered(numbers: Range<u64>) -> Vec<Entry> {
    numbers.map(Entry::numbered).collect()
}

pub fn with_records<T>(entries: &[Entry], then: impl FnOnce(&[Record<'_>]) -> T) -> T {
    let headers: Vec<_> = entries.iter().map(Entry::borrowed_headers).collect();
    let pairs = entries.iter().zip(&headers);
    let records: Vec<_> = pairs.map(|(entry, list)| entry.record(list)).collect();
    then(&records)
}

#[track_caller]
pub fn append(partition: &Partition, entry: &Entry) -> Appended {
    let appended = entry.with_record(|record| partition.append(record).wait());
    appended.unwrap()
}

#[track_caller]
pub fn send(producer: &mut Producer, entry: &Entry) -> Ack {
    let ack = entry.with_record(|record| producer.send(record).wait());
    ack.unwrap()
}

#[track_caller]
pub fn send_batch(producer: &mut Producer, entries: &[Entry]) -> Ack {
    with_records(entries, |records| producer.send_batch(records).wait()).unwrap()
}

/// Stores each slice as one batch, so that the bytes on disk do not depend on timing.
pub fn append_batches<'a>(partition: &Partition, batches: impl IntoIterator<Item = &'a [Entry]>) {
    let mut producer = partition.producer();
    let send = |entries| send_batch(&mut producer, entries);
    let acks: Vec<Ack> = batches.into_iter().map(send).collect();
    for ack in acks {
        ack.wait().unwrap();
    }
}

/// Stores each entry as a batch of its own.
pub fn append_each(partition: &Partition, entries: &[Entry]) {
    append_batches(partition, entries.chunks(1));
}

#[track_caller]
pub fn reader(partition: &Partition, seek: Seek) -> Reader {
    partition.reader(seek).wait().unwrap()
}

pub fn contents(batch: &Batch) -> Vec<(u64, Entry)> {
    let copies = batch.records().map(|it| (it.offset(), copy_of!(it)));
    copies.collect()
}

/// Reads up to the present end.
#[track_caller]
pub fn drain(reader: &mut Reader) -> Vec<(u64, Entry)> {
    let mut read = Vec::new();
    while let Some(batch) = reader.next().wait().unwrap() {
        read.extend(contents(&batch));
    }
    read
}

/// Everything in a partition whose offsets run from 0 without a gap, which this checks.
#[track_caller]
pub fn replay(partition: &Partition) -> Vec<Entry> {
    let (offsets, entries): (Vec<u64>, _) =
        drain(&mut reader(partition, Seek::Earliest)).into_iter().unzip();
    assert_eq!(offsets, Vec::from_iter(0..partition.offsets().unwrap().end));
    entries
}

/// The offset of the first record that a reader started at `seek` is given.
#[track_caller]
pub fn first_offset(partition: &Partition, seek: Seek) -> Option<u64> {
    let batch = reader(partition, seek).next().wait().unwrap()?;
    Some(contents(&batch)[0].0)
}

#[track_caller]
pub fn fetch(partition: &Partition, offset: u64) -> Option<Entry> {
    let record = partition.fetch(offset).wait().unwrap()?;
    assert_eq!(record.offset(), offset);
    Some(copy_of!(record))
}
