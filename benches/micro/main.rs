//! Micro-benchmarks of the file format: `cargo bench --features unstable-internals --bench micro`.

mod decode;
mod encode;
mod index_search;
mod sample;

fn main() {
    let mut criterion = criterion::Criterion::default().configure_from_args();
    encode::bench(&mut criterion);
    decode::bench(&mut criterion);
    index_search::bench(&mut criterion);
    criterion.final_summary();
}
