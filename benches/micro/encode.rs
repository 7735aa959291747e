//! Measuring, encoding and checksumming a batch, into a buffer that is reused.

use std::hint::black_box;

use criterion::Criterion;
use uringlog::internals::store_records_in;

use crate::sample::Sample;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("encode");
    for sample in Sample::all() {
        let records = sample.records();
        let mut buffer = sample.encoded();
        group.throughput(sample.throughput()).bench_function(sample.id(), |bencher| {
            bencher.iter(|| {
                let batch = store_records_in(&mut buffer, black_box(&records), 0);
                black_box(batch.expect("the sample's records are valid"));
            });
        });
    }
    group.finish();
}
