//! Searches of a full segment's indexes. Every target is new, so that neither the branch
//! predictor nor the cache can learn a path.

use criterion::Criterion;
use uringlog::internals::{BatchHeader, Extent, IndexRule, IndexSet, Indexes, Offset};

use crate::sample::{FIRST_TIMESTAMP, Sample};

const SEGMENT_LEN: u64 = 1 << 30;
/// Kafka's default spacing.
const RULE: IndexRule = IndexRule { interval_bytes: 4096, interval_ms: 0 };

pub fn bench(criterion: &mut Criterion) {
    let segment = IndexedSegment::full();
    let indexes = Indexes::new(
        Offset::ZERO,
        IndexSet { offsets: &segment.offset_index, times: &segment.time_index },
    );
    let mut random = fastrand::Rng::with_seed(0);
    let mut group = criterion.benchmark_group("index_search");
    group.bench_function("scan_range", |bencher| {
        bencher.iter(|| indexes.scan_range(Offset(random.u64(..segment.extent.end.offset.get()))));
    });
    group.bench_function("first_candidate", |bencher| {
        let timestamps = FIRST_TIMESTAMP..=segment.extent.largest.timestamp;
        bencher.iter(|| indexes.first_candidate(random.i64(timestamps.clone())));
    });
    group.finish();
}

struct IndexedSegment {
    extent: Extent,
    offset_index: Vec<u8>,
    time_index: Vec<u8>,
}

impl IndexedSegment {
    /// Indexes a segment of one-record batches, a millisecond apart.
    fn full() -> Self {
        let mut batch =
            BatchHeader::parse(&Sample::new(100, 1).encoded()).expect("the header is valid");
        let mut segment = Self {
            extent: Extent::empty(Offset::ZERO),
            offset_index: Vec::new(),
            time_index: Vec::new(),
        };
        while segment.extent.log_bytes() + batch.len as u64 <= SEGMENT_LEN {
            if let Some(entries) = segment.extent.add(&batch, RULE) {
                segment.offset_index.extend(entries.offset.encode(Offset::ZERO));
                segment
                    .time_index
                    .extend(entries.time.iter().flat_map(|entry| entry.encode(Offset::ZERO)));
            }
            batch.base_offset += 1;
            batch.last_offset += 1;
            batch.max_timestamp += 1;
        }
        segment
    }
}
