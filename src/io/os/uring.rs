//! The io_uring driver.
//!
//! Reads, writes, syncs and preallocation go through the ring. Work on names goes to worker
//! threads: the kernel would hand it to a thread anyway, and some of it has no ring operation. So
//! does an operation that the ring keeps putting off.
//!
//! Whatever a submitted entry points at stays in `in_flight`, untouched, until its completion.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, Probe, cqueue, opcode, squeue};
use slab::Slab;

use super::alarm::Alarm;
use super::cpus::libc_cpu_set;
use super::descriptor;
use super::lock::DirectoryLock;
use super::retry::{RETRIES, is_only_sync, is_passing};
use super::root::Root;
use super::workers::Workers;
use crate::io::{Advice, Completion, Driver, File, Op, Reply};
use crate::sync::Doorbell;

/// Also the most that is in flight, so neither of the ring's queues can overflow.
const ENTRIES: u32 = 256;
const MAX_KERNEL_WORKERS: u32 = 64;
const MAX_NAME_WORKERS: usize = 4;
/// Under the kernel's limit for one transfer.
const MAX_TRANSFER: usize = 1 << 30;
/// Longer waits are cut short, to keep clear of overflow in the kernel's time arithmetic.
const MAX_WAIT: Duration = Duration::from_secs(24 * 60 * 60);
/// How long the ring is left alone once it has failed to make a thread. Each failure takes tens of
/// milliseconds.
const REST: Duration = Duration::from_secs(10);
const ALARM: u64 = u64::MAX;

struct Request {
    token: usize,
    op: Op,
    retries: u8,
}

pub(crate) struct UringDriver {
    ring: IoUring,
    in_flight: Slab<Request>,
    backlog: VecDeque<Request>,
    rests_until: Option<Instant>,
    /// Operations that finished without reaching the kernel.
    settled: Vec<Completion>,
    workers: Workers,
    alarm: Arc<Alarm>,
    alarm_is_watched: bool,
    doorbell: Arc<Doorbell>,
    // Dropped last, so that it outlives every operation.
    lock: Option<File>,
}

impl UringDriver {
    /// For use on the calling thread. The kernel's workers run on `cpus`, and so do ours if
    /// `may_pin`.
    pub fn new(root: Arc<Root>, cpus: &[usize], may_pin: bool) -> io::Result<Self> {
        let ring = Self::set_up_ring()?;
        // Both need Linux 5.15. A failure is ignored, since they affect only speed.
        let _ = ring.submitter().register_iowq_aff(&libc_cpu_set(cpus));
        let _ = ring.submitter().register_iowq_max_workers(&mut [MAX_KERNEL_WORKERS; 2]);
        let alarm = Alarm::new()?;
        let doorbell = Arc::new(Doorbell::new(Waker::from(Arc::clone(&alarm))));
        Ok(Self {
            ring,
            in_flight: Slab::with_capacity(ENTRIES as usize),
            backlog: VecDeque::new(),
            rests_until: None,
            settled: Vec::new(),
            workers: Workers::new(
                MAX_NAME_WORKERS,
                root,
                may_pin.then_some(cpus),
                Arc::clone(&doorbell),
            ),
            alarm,
            alarm_is_watched: false,
            doorbell,
            lock: None,
        })
    }

    fn set_up_ring() -> io::Result<IoUring> {
        let mut modern = IoUring::builder();
        modern.dontfork().setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
        let ring = match modern.build(ENTRIES) {
            // Those flags need Linux 6.1.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                IoUring::builder().dontfork().build(ENTRIES)
            }
            other => other,
        }?;
        if !ring.params().is_feature_ext_arg() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "the kernel is older than 5.11",
            ));
        }
        // A sandbox may allow setting a ring up and still forbid using it.
        ring.submit()?;
        // Without `io_uring_register`, the ring could not hold the lock.
        ring.submitter().register_probe(&mut Probe::new())?;
        Ok(ring)
    }

    /// Registers the lock file with the ring, so that the lock outlives the ring's last operation even
    /// if the process is killed.
    fn hold(&mut self, lock: &File) -> io::Result<Reply> {
        self.lock = Some(lock.clone());
        let descriptor = lock.handle::<DirectoryLock>()?.writes_descriptor();
        self.ring.submitter().register_files(&[descriptor]).map(|()| Reply::Done)
    }

    fn fill_submission_queue(&mut self) {
        let has_multishot_poll = self.ring.params().is_feature_resource_tagging();
        let mut queue = self.ring.submission();
        if !self.alarm_is_watched {
            let watch = opcode::PollAdd::new(Fd(self.alarm.descriptor()), libc::POLLIN as u32);
            // Multishot poll saves a system call at each wake-up. It has no feature flag, so we test
            // for resource tagging, which also came in Linux 5.13.
            let watch = watch.multi(has_multishot_poll);
            // SAFETY: the entry points at no memory, and `self.alarm` outlives the ring's use.
            self.alarm_is_watched = unsafe { queue.push(&watch.build().user_data(ALARM)) }.is_ok();
        }
        while self.in_flight.len() + 1 < ENTRIES as usize
            && let Some(mut request) = self.backlog.pop_front()
        {
            let entry = match entry_for(&mut request.op) {
                Ok(entry) => entry.user_data(self.in_flight.vacant_key() as u64),
                Err(error) => {
                    let Request { token, op, .. } = request;
                    self.settled.push(Completion { token, op, result: Err(error) });
                    continue;
                }
            };
            // SAFETY: the entry points at `op`'s descriptor and at its buffer's heap or mapped
            // bytes, which moving `op` does not move. `op` is kept until the entry completes.
            if unsafe { queue.push(&entry) }.is_err() {
                return self.backlog.push_front(request);
            }
            self.in_flight.insert(request);
        }
    }

    fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let queue = self.ring.submission();
        let kernel_has_work = !queue.is_empty() || queue.taskrun();
        drop(queue);
        let entered = match timeout {
            Some(Duration::ZERO) if !kernel_has_work => return Ok(()),
            Some(Duration::ZERO) => self.ring.submit(),
            Some(timeout) => {
                let timeout = Timespec::from(timeout.min(MAX_WAIT));
                self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&timeout))
            }
            None => self.ring.submit_and_wait(1),
        };
        match entered.as_ref().map_err(io::Error::raw_os_error) {
            // Whatever was not submitted stays queued for the next turn.
            Err(Some(libc::ETIME | libc::EINTR | libc::EAGAIN | libc::EBUSY)) => Ok(()),
            _ => entered.map(drop),
        }
    }

    fn reap(&mut self, done: &mut Vec<Completion>) {
        for entry in self.ring.completion() {
            if entry.user_data() == ALARM {
                if !cqueue::more(entry.flags()) {
                    self.alarm.reset();
                    self.alarm_is_watched = false;
                }
                continue;
            }
            let Request { token, mut op, retries } =
                self.in_flight.remove(entry.user_data() as usize);
            let result = match (usize::try_from(entry.result()), &mut op) {
                (Ok(count), Op::Read { buffer, .. }) => {
                    // SAFETY: the kernel has filled `count` bytes of the spare capacity that
                    // `entry_for` reserved and pointed it at.
                    unsafe { buffer.set_len(buffer.len() + count) };
                    Ok(Reply::Count(count))
                }
                (Ok(count), Op::Write { .. }) => Ok(Reply::Count(count)),
                (Ok(_), _) => Ok(Reply::Done),
                (Err(_), _) if entry.result() == -libc::EINTR => {
                    self.backlog.push_back(Request { token, op, retries });
                    continue;
                }
                (Err(_), _) => Err(io::Error::from_raw_os_error(-entry.result())),
            };
            match &result {
                Err(error) if !is_passing(is_only_sync(&op), error, true) => {}
                Err(_) if retries < RETRIES => {
                    self.backlog.push_back(Request { token, op, retries: retries + 1 });
                    continue;
                }
                Err(error) => {
                    tracing::debug!(%error, "a worker thread stands in for the ring");
                    if entry.result() == -libc::ECANCELED {
                        self.rests_until = Some(Instant::now() + REST);
                    }
                    self.workers.submit(token, op);
                    continue;
                }
                Ok(_) => {}
            }
            done.push(Completion { token, op, result });
        }
    }
}

fn entry_for(op: &mut Op) -> io::Result<squeue::Entry> {
    let fd = |file: &File| descriptor(file).map(|fd| Fd(fd.as_raw_fd()));
    let transfer = |len: usize| len.min(MAX_TRANSFER) as u32;
    Ok(match op {
        Op::Read { file, position, len, buffer } => {
            buffer.reserve_exact(*len);
            let target = buffer.spare_capacity_mut().as_mut_ptr().cast();
            opcode::Read::new(fd(file)?, target, transfer(*len)).offset(*position).build()
        }
        Op::Write { file, position, buffer, range, durable } => {
            let bytes = &buffer[range.clone()];
            opcode::Write::new(fd(file)?, bytes.as_ptr(), transfer(bytes.len()))
                .offset(*position)
                .rw_flags(if *durable { libc::RWF_DSYNC } else { 0 })
                .build()
        }
        Op::SyncData { file } => opcode::Fsync::new(fd(file)?).flags(FsyncFlags::DATASYNC).build(),
        Op::SyncDir { dir } => opcode::Fsync::new(fd(dir)?).build(),
        Op::Allocate { file, range } => {
            opcode::Fallocate::new(fd(file)?, range.end - range.start).offset(range.start).build()
        }
        Op::Advise { file, advice: Advice::Prefetch(range) } => {
            let len = (range.end - range.start) as libc::off_t;
            opcode::Fadvise::new(fd(file)?, len, libc::POSIX_FADV_WILLNEED)
                .offset(range.start.get())
                .build()
        }
        Op::Advise { file, advice: Advice::WriteBack(range) } => {
            opcode::SyncFileRange::new(fd(file)?, transfer((range.end - range.start) as usize))
                .offset(range.start.get())
                .flags(libc::SYNC_FILE_RANGE_WRITE)
                .build()
        }
        _ => return Err(io::ErrorKind::Unsupported.into()),
    })
}

impl Driver for UringDriver {
    fn submit(&mut self, token: usize, op: Op) {
        self.rests_until.take_if(|until| *until <= Instant::now());
        match &op {
            Op::Read { .. }
            | Op::Write { .. }
            | Op::SyncData { .. }
            | Op::SyncDir { .. }
            | Op::Allocate { .. }
            | Op::Advise { advice: Advice::Prefetch(_) | Advice::WriteBack(_), .. }
                if self.rests_until.is_none() =>
            {
                self.backlog.push_back(Request { token, op, retries: 0 })
            }
            Op::Hold { lock } => {
                let result = self.hold(lock);
                self.settled.push(Completion { token, op, result });
            }
            _ => self.workers.submit(token, op),
        }
    }

    fn turn(&mut self, timeout: Option<Duration>, done: &mut Vec<Completion>) -> io::Result<()> {
        self.fill_submission_queue();
        done.append(&mut self.settled);
        self.workers.collect(done);
        let timeout = if done.is_empty() { timeout } else { Some(Duration::ZERO) };
        if self.in_flight.is_empty() && self.backlog.is_empty() && timeout != Some(Duration::ZERO) {
            self.alarm.park(timeout);
            self.workers.collect(done);
            return Ok(());
        }
        self.enter(timeout)?;
        self.reap(done);
        Ok(())
    }

    fn doorbell(&self) -> &Arc<Doorbell> {
        &self.doorbell
    }
}

impl Drop for UringDriver {
    fn drop(&mut self) {
        while !self.in_flight.is_empty() {
            if self.enter(None).is_err() {
                // The kernel may still use these buffers, and may still write to the directory.
                std::mem::forget((std::mem::take(&mut self.in_flight), self.lock.take()));
                return;
            }
            self.reap(&mut Vec::new());
        }
        if self.lock.is_some() {
            // The kernel tears a ring down in the background, and the lock file would keep its file
            // system busy until then. A failure costs no more than that.
            let _ = self.ring.submitter().unregister_files();
        }
    }
}
