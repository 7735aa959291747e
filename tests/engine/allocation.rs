//! Heap allocations are counted per batch at most, never per record.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};

use uringlog::{Header, Record, Seek, TopicConfig, Wait};

use crate::support::child::on_every_setup_in_own_process;
use crate::support::entry::reader;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every request goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's guarantees about `layout` are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this pointer from `System` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Counts the allocations of every thread, the shards' included.
fn allocations_during(work: impl Future<Output = ()>) -> u64 {
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    work.wait();
    ALLOCATIONS.load(Ordering::Relaxed) - before
}

#[test]
fn neither_appending_nor_reading_allocates_per_record() {
    const RECORDS: u64 = 50_000;
    on_every_setup_in_own_process(|site| {
        assert!(allocations_during(async { drop(std::hint::black_box(vec![1])) }) > 0);
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let headers = [Header::new("trace", "1")];
        let record = Record::new("value").key("key").headers(&headers);

        let mut producer = partition.producer();
        let appending = allocations_during(async {
            for _ in 0..RECORDS {
                producer.send(record).await.unwrap();
            }
            producer.flush().await.unwrap();
        });
        assert!(appending < RECORDS / 4, "{appending} while appending");

        let mut reader = reader(&partition, Seek::Earliest);
        let mut headers_read = 0;
        let reading = allocations_during(async {
            while let Some(batch) = reader.next().await.unwrap() {
                headers_read += batch.records().flat_map(|it| it.headers()).count() as u64;
            }
        });
        assert_eq!(headers_read, RECORDS);
        assert!(reading < RECORDS / 4, "{reading} while reading");
    });
}
