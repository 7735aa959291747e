//! Indexes any run of batches and compares the searches with a scan. Also searches noise.
#![no_main]

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use uringlog::internals::{
    BatchHeader, Extent, HEADER_LEN, IndexRule, IndexSet, Indexes, Offset, Summary,
};

const MAX_BATCHES: usize = 64;

#[derive(Arbitrary, Debug)]
enum Input<'a> {
    Batches { base_offset: u64, interval_bytes: Number, interval_ms: Number, shapes: Vec<Shape> },
    Noise { base_offset: u64, offset: u64, timestamp: i64, offsets: &'a [u8], times: &'a [u8] },
}

/// Small numbers collide with each other, and large ones overflow.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Number {
    Small(u8),
    Large(u32),
}

impl Number {
    fn get(self) -> u32 {
        match self {
            Self::Small(number) => number.into(),
            Self::Large(number) => number,
        }
    }
}

#[derive(Arbitrary, Debug)]
struct Shape {
    gap: Number,
    last_offset_delta: Number,
    body_len: Number,
    max_timestamp: Result<i8, i64>,
}

impl Shape {
    fn header_after(&self, offset: Offset) -> Option<BatchHeader> {
        let length = self.body_len.get().saturating_add(HEADER_LEN as u32 - 12);
        let max_timestamp = self.max_timestamp.map_or_else(|large| large, i64::from);
        let mut bytes = [0; HEADER_LEN];
        bytes[..8].copy_from_slice(&(offset + u64::from(self.gap.get())).get().to_be_bytes());
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[16] = 2;
        bytes[23..27].copy_from_slice(&self.last_offset_delta.get().to_be_bytes());
        bytes[35..43].copy_from_slice(&max_timestamp.to_be_bytes());
        BatchHeader::parse(&bytes).ok()
    }
}

// Base offsets are halved because no file name has the top bit set.
fuzz_target!(|input: Input<'_>| match input {
    Input::Batches { base_offset, interval_bytes, interval_ms, shapes } => {
        let (interval_bytes, interval_ms) = (interval_bytes.get().into(), interval_ms.get().into());
        index_and_search(
            Offset(base_offset / 2),
            IndexRule { interval_bytes, interval_ms },
            &shapes,
        );
    }
    Input::Noise { base_offset, offset, timestamp, offsets, times } => {
        let (base_offset, offset) = (Offset(base_offset / 2), Offset(offset));
        let indexes = Indexes::new(base_offset, IndexSet { offsets, times });
        assert!(indexes.scan_range(offset).from.is_none_or(|entry| entry.offset <= offset));
        assert!(indexes.first_candidate(timestamp) >= base_offset);
    }
});

fn index_and_search(base_offset: Offset, rule: IndexRule, shapes: &[Shape]) {
    let mut extent = Extent::empty(base_offset);
    let (mut batches, mut offsets, mut times) = (Vec::new(), Vec::new(), Vec::new());
    for shape in shapes.iter().take(MAX_BATCHES) {
        let batch = shape.header_after(extent.end.offset);
        let Some(batch) = batch.filter(|batch| extent.end.can_index(batch)) else { continue };
        batches.push((extent.end.position, batch));
        if let Some(entries) = extent.add(&batch, rule) {
            offsets.extend(entries.offset.encode(base_offset));
            times.extend(entries.time.iter().flat_map(|entry| entry.encode(base_offset)));
        }
    }
    assert_eq!(IndexSet { offsets: offsets.len(), times: times.len() }, extent.index_lens());
    let summary =
        Summary { extent, offset_index_crc: 1, time_index_crc: 2, gapless_from: Offset(3) };
    assert_eq!(Summary::decode(&summary.encode()), Ok(summary));

    let indexes = Indexes::new(base_offset, IndexSet { offsets: &offsets, times: &times });
    for &(position, batch) in &batches {
        for offset in [batch.base_offset, batch.last_offset] {
            let range = indexes.scan_range(offset);
            assert!(range.until.is_none_or(|until| until >= position + batch.len as u64));
            if let Some(from) = range.from {
                assert!(from.position <= position);
                let named = batches.iter().find(|(position, _)| *position == from.position);
                assert_eq!(named.map(|(_, batch)| batch.last_offset), Some(from.offset));
            }
        }
        for step in -1..=1 {
            let timestamp = batch.max_timestamp.saturating_add(step).max(0);
            if let Some((_, first)) = batches.iter().find(|(_, it)| it.max_timestamp >= timestamp) {
                assert!(indexes.first_candidate(timestamp) <= first.base_offset);
                assert!(extent.largest.timestamp >= timestamp);
            }
        }
    }
}
