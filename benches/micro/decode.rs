//! What a reader does with a batch: check its checksum and its records, then visit each record.

use std::hint::black_box;

use criterion::Criterion;
use uringlog::internals::BatchHeader;

use crate::sample::Sample;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    for sample in Sample::all() {
        let batch = sample.encoded();
        group.throughput(sample.throughput()).bench_function(sample.id(), |bencher| {
            bencher.iter(|| verify_and_visit(black_box(&batch)));
        });
    }
    group.finish();
}

fn verify_and_visit(batch: &[u8]) {
    let header = BatchHeader::parse(batch).expect("the header is valid");
    header.verify(batch).expect("the checksum matches");
    header.check_records(batch).expect("the records are valid");
    for record in header.records(batch) {
        black_box(record);
    }
}
