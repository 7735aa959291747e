//! What the bare disk does under the same directory, with plain system calls and no log.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use memmap2::{Advice, MmapMut};
use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_setfl};
use rustix::io::{ReadWriteFlags, pwritev2};
use rustix::process::{Resource, getrlimit};

use crate::data::{LogFiles, noise};
use crate::harness::{Latencies, Sample, Work, interrupted, nanos};
use crate::host;

const BLOCK: usize = 4096;
/// As the engine writes under bulk load: a huge page at a time, several at once.
const BULK_WRITE: usize = 2 << 20;
const BULK_WRITERS: u32 = 4;
const MOST_BULK_BYTES: u64 = 512 << 20;
const MOST_BULK_BYTES_IN_MEMORY: u64 = 16 << 20;
const MOST_READERS: u32 = 64;
const MOST_FILES_READ: usize = 64;

/// How long each probe after a run of this length may take.
pub fn time_for(run_seconds: f64) -> Duration {
    Duration::from_secs_f64((run_seconds / 4.0).clamp(0.01, 1.0))
}

pub struct Writes {
    /// Of large direct writes, and one sync.
    pub bytes_per_second: f64,
    /// Of one block, overwritten durably.
    pub durable: Latencies,
}

/// The file has no name, so that not even a kill leaves it behind.
pub fn writes(dir: &Path, time: Duration) -> io::Result<Writes> {
    let file = tempfile::tempfile_in(dir)?;
    fcntl_setfl(&file, OFlags::DIRECT)?;
    let room = room_for(&file, dir)?;
    let _only_for_speed = fallocate(&file, FallocateFlags::empty(), 0, room);
    let mut memory = MmapMut::map_anon(2 * BULK_WRITE)?;
    let _only_for_speed = memory.advise(Advice::HugePage);
    let start = memory.as_ptr().align_offset(BULK_WRITE);
    let buffer = &mut memory[start..][..BULK_WRITE];
    noise::fill(noise::hash(0), buffer);

    let (began, next) = (Instant::now(), AtomicU64::new(0));
    let writes = on_threads(BULK_WRITERS, time, |_| {
        let position = next.fetch_add(BULK_WRITE as u64, Relaxed);
        let has_room = position + BULK_WRITE as u64 <= room;
        if has_room { file.write_all_at(buffer, position).map(|()| true) } else { Ok(false) }
    })?;
    file.sync_data()?;
    let bytes_per_second = (writes * BULK_WRITE as u64) as f64 / began.elapsed().as_secs_f64();

    let (began, mut sample) = (Instant::now(), Sample::default());
    for position in (0..BULK_WRITE as u64).step_by(BLOCK).cycle() {
        let before = began.elapsed();
        pwritev2(&file, &[io::IoSlice::new(&buffer[..BLOCK])], position, ReadWriteFlags::DSYNC)?;
        sample.record(nanos(before), nanos(began.elapsed()), Work::call(0, 0));
        if before >= time || interrupted() {
            break;
        }
    }
    Ok(Writes { bytes_per_second, durable: sample.latencies })
}

/// Leaves the file system's other users their space, and keeps below the size that raises SIGXFSZ.
fn room_for(file: &File, dir: &Path) -> io::Result<u64> {
    let space = rustix::fs::fstatvfs(file)?;
    let most = if host::is_in_memory(dir) { MOST_BULK_BYTES_IN_MEMORY } else { MOST_BULK_BYTES };
    let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let room = most.min(limit).min(space.f_bavail.saturating_mul(space.f_frsize) / 4);
    if room < BULK_WRITE as u64 {
        Err(io::Error::other("there is too little room"))
    } else {
        Ok(room)
    }
}

/// Direct reads a second, of one block each, from the log's own files. `None` if those are too small.
pub fn random_reads(log: &LogFiles, at_once: u32, time: Duration) -> io::Result<Option<f64>> {
    let mut files = Vec::new();
    for (path, len) in log.iter().filter(|&(_, len)| len >= BLOCK as u64).take(MOST_FILES_READ) {
        let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
        files.push((file, len / BLOCK as u64));
    }
    if files.is_empty() {
        return Ok(None);
    }
    #[repr(align(4096))]
    struct Block([u8; BLOCK]);
    let began = Instant::now();
    let reads = on_threads(at_once.min(MOST_READERS), time, |random| {
        let (file, blocks) = &files[random.usize(..files.len())];
        let position = random.u64(..blocks) * BLOCK as u64;
        file.read_exact_at(&mut Block([0; BLOCK]).0, position).map(|()| true)
    })?;
    Ok(Some(reads as f64 / began.elapsed().as_secs_f64()))
}

/// Has each thread call `step` at least once, and until `time` is up or `step` says that it did nothing.
/// Gives the number of steps done.
fn on_threads(
    threads: u32,
    time: Duration,
    step: impl Fn(&mut Rng) -> io::Result<bool> + Sync,
) -> io::Result<u64> {
    let began = Instant::now();
    let work = || {
        let (mut random, mut done) = (Rng::new(), 0);
        while (done == 0 || began.elapsed() < time && !interrupted()) && step(&mut random)? {
            done += 1;
        }
        io::Result::Ok(done)
    };
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work);
        let threads = (0..threads).map(spawn).collect::<io::Result<Vec<_>>>()?;
        threads
            .into_iter()
            .map(|it| it.join().map_err(|_| io::Error::other("a probe panicked"))?)
            .sum()
    })
}
