//! Lengths and counts that the bytes do not bear out. None may size an allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, hint};

use uringlog::{Error, Seek, TopicConfig, Wait};

use crate::observe::{Loss, assert_intact, losses};
use crate::stage::{BATCH, batches, closed_log, log_file, set_len, small_segments, write_at};
use crate::support::child::on_every_setup_in_own_process;
use crate::support::disk::segment_file;
use crate::support::encode::{at, overwrite, seal};
use crate::support::entry::{Entry, append_each};
use crate::support::site::close;

const LIMIT: usize = 3 << 20;
/// Well over the limit, and yet within the files that the tests make.
const PLAUSIBLE: i32 = 4 << 20;

static LARGEST: AtomicUsize = AtomicUsize::new(0);

struct Measuring;

#[global_allocator]
static ALLOCATOR: Measuring = Measuring;

#[allow(unsafe_code)]
// SAFETY: every request goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.fetch_max(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's guarantees about `layout` are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this pointer from `System` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// It watches every thread, so it needs a process to itself.
fn in_little_memory(case: &str, work: impl FnOnce()) {
    drop(hint::black_box(Vec::<u8>::with_capacity(LIMIT)));
    assert!(LARGEST.swap(0, Ordering::Relaxed) >= LIMIT, "allocations are not being measured");
    work();
    let largest = LARGEST.load(Ordering::Relaxed);
    assert!(largest < LIMIT, "{case}: allocated {largest} bytes at once");
}

fn small_indexes() -> TopicConfig {
    TopicConfig::default().segment_index_bytes(4096)
}

#[test]
fn a_huge_length_in_a_torn_tail_is_cut_without_being_allocated() {
    on_every_setup_in_own_process(|site| {
        let synced = closed_log(site, small_indexes(), 10);
        for length in [i32::MAX, -1, i32::MIN, PLAUSIBLE] {
            synced.restore();
            let mut tail = batches([10]);
            overwrite(&mut tail, at::LENGTH, &length.to_be_bytes());
            write_at(&log_file(site, 0), 10 * BATCH, &tail);
            set_len(&log_file(site, 0), PLAUSIBLE as u64 + 4096);
            let case = format!("length {length}");
            in_little_memory(&case, || assert_intact(&site.reopen_log().1, 10, &case));
        }
    });
}

#[test]
fn a_huge_length_below_the_mark_is_reported_without_being_allocated() {
    on_every_setup_in_own_process(|site| {
        let (engine, partition) = site.open_log(small_indexes());
        let large = (0..10).map(|number| Entry::numbered(number).sized(500_000));
        append_each(&partition, &large.collect::<Vec<_>>());
        close(&engine);
        for length in [i32::MAX, -1, PLAUSIBLE] {
            write_at(&log_file(site, 0), at::LENGTH as u64, &length.to_be_bytes());
            in_little_memory(&format!("length {length}"), || {
                let loss = site.reopen_log().1.fetch(0).wait().map_err(Loss::of).err();
                assert_eq!(loss, Some(Loss::at((log_file(site, 0), 0), 0..1)));
            });
        }
    });
}

/// Batches of the usual size at offset 1 that pass their checksum, each with one false number.
fn liars() -> Vec<(&'static str, Vec<u8>)> {
    const HUGE_VARINT: &[u8] = &[0xfe, 0xff, 0xff, 0xff, 0x0f];
    // A null key, an empty value and then the header count.
    let headers = |rest: &[u8]| [&[1, 0], rest].concat();
    let key = at::RECORDS + 4;
    let lies = [
        ("record count", at::COUNT, i32::MAX.to_be_bytes().to_vec()),
        ("record length", at::RECORDS, HUGE_VARINT.to_vec()),
        ("key length", key, HUGE_VARINT.to_vec()),
        ("value length", key + 1, HUGE_VARINT.to_vec()),
        ("header count", key, headers(HUGE_VARINT)),
        ("header name length", key, headers(&[&[2], HUGE_VARINT].concat())),
        ("header value length", key, headers(&[&[2, 0], HUGE_VARINT].concat())),
    ];
    let forge = |(name, position, bytes): (_, _, Vec<u8>)| {
        let mut batch = batches([1]);
        overwrite(&mut batch, position, &bytes);
        seal(&mut batch);
        (name, batch)
    };
    lies.map(forge).into()
}

#[test]
fn a_false_count_is_refused_by_an_append() {
    on_every_setup_in_own_process(|site| {
        let (_engine, partition) = site.open_log(small_indexes());
        let mut producer = partition.producer();
        for (case, batch) in liars() {
            in_little_memory(case, || {
                let error = producer.send_encoded(&batch).wait().err();
                assert!(matches!(error, Some(Error::InvalidRecord { .. })), "{case}: {error:?}");
            });
        }
        assert_eq!(producer.send_encoded(&batches([1])).wait().unwrap().wait().unwrap().offset, 0);
    });
}

#[test]
fn a_false_count_on_disk_is_damage_to_a_read_and_to_a_time_seek() {
    on_every_setup_in_own_process(|site| {
        closed_log(site, small_indexes(), 3);
        for (case, batch) in liars() {
            write_at(&log_file(site, 0), BATCH, &batch);
            in_little_memory(case, || {
                let (_engine, partition) = site.reopen_log();
                let expected = Loss::at((log_file(site, 0), BATCH), 1..2);
                assert_eq!(losses(&partition, 3, case), std::slice::from_ref(&expected));
                let sought = partition.reader(Seek::Timestamp(Entry::numbered(1).timestamp));
                assert_eq!(sought.wait().map_err(Loss::of).err(), Some(expected), "{case}");
            });
        }
    });
}

#[test]
fn a_summary_that_claims_a_huge_index_is_not_allocated_for() {
    on_every_setup_in_own_process(|site| {
        closed_log(site, small_segments().segment_index_bytes(4096), 15);
        let path = segment_file(&site.log_dir(), 0, "summary");
        let mut summary = fs::read(&path).unwrap();
        // The segment's length and its number of index entries, under a fresh checksum.
        overwrite(&mut summary, 16, &(1u64 << 30).to_be_bytes());
        overwrite(&mut summary, 56, &(1u64 << 26).to_be_bytes());
        let (body, checksum) = summary.split_last_chunk_mut().unwrap();
        *checksum = crc32c::crc32c(body).to_be_bytes();
        fs::write(path, summary).unwrap();
        in_little_memory("summary", || {
            let record = site.reopen_log().1.fetch(5).wait().unwrap();
            assert_eq!(record.map(|record| record.offset()), Some(5));
        });
    });
}
