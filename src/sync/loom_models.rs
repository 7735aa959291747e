//! The interleavings of the hand-overs between threads. Loom reports a lost wake-up as a deadlock.

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::future::block_on;
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use loom::sync::{Condvar, Mutex};
use loom::thread;

use super::{Closed, Doorbell, Semaphore, Watcher, Watermark};

/// Stands in for the event descriptor that a sleeping shard waits on.
#[derive(Default)]
struct Alarm(Mutex<bool>, Condvar);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

impl Alarm {
    fn sleep(&self) {
        let mut set = self.0.lock().unwrap();
        while !std::mem::take(&mut *set) {
            set = self.1.wait(set).unwrap();
        }
    }
}

#[test]
fn a_shard_never_sleeps_on_published_work() {
    // Three threads and a loop have too many interleavings to try them all.
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(|| {
        let alarm = Arc::new(Alarm::default());
        let doorbell = Arc::new(Doorbell::new(Waker::from(alarm.clone())));
        let work = Arc::new(AtomicUsize::new(0));
        let callers = [(); 2].map(|()| {
            let (doorbell, work) = (doorbell.clone(), work.clone());
            thread::spawn(move || {
                work.fetch_add(1, Relaxed);
                doorbell.ring();
            })
        });
        loop {
            doorbell.answer();
            if work.load(Relaxed) == callers.len() {
                break;
            }
            if doorbell.fall_asleep() {
                alarm.sleep();
            }
            doorbell.wake_quietly();
        }
        callers.into_iter().for_each(|caller| caller.join().unwrap());
    });
}

#[test]
fn a_waiter_sees_what_preceded_the_advance_and_only_unreached_targets_fail() {
    loom::model(|| {
        let watermark = Arc::new(Watermark::<u64>::new(0));
        let data = Arc::new(AtomicUsize::new(0));
        let shard = thread::spawn({
            let (watermark, data) = (watermark.clone(), data.clone());
            move || {
                data.store(7, Relaxed);
                watermark.advance(1);
                watermark.close();
            }
        });
        assert_eq!(block_on(watermark.reach(1)), Ok(()));
        assert_eq!(data.load(Relaxed), 7);
        assert_eq!(block_on(watermark.reach(2)), Err(Closed));
        shard.join().unwrap();
    });
}

#[test]
fn an_advance_alone_wakes_its_waiter() {
    loom::model(|| {
        let watermark = Arc::new(Watermark::<u64>::new(0));
        let shard = thread::spawn({
            let watermark = watermark.clone();
            move || watermark.advance(1)
        });
        assert_eq!(block_on(watermark.reach(1)), Ok(()));
        shard.join().unwrap();
    });
}

#[test]
fn released_units_reach_a_waiter() {
    loom::model(|| {
        let semaphore = Semaphore::new(2);
        let held = semaphore.try_acquire(1);
        let holder = thread::spawn(move || drop(held));
        drop(block_on(semaphore.acquire(2)));
        holder.join().unwrap();
        assert_eq!(semaphore.in_use(), 0);
    });
}

#[test]
fn whoever_sees_an_advance_finds_that_the_watch_has_fired() {
    loom::model(|| {
        let (watermark, watcher) = (Arc::new(Watermark::<u64>::new(0)), Arc::<Watcher>::default());
        let advancing = Arc::clone(&watermark);
        let advancing = thread::spawn(move || advancing.advance(1));
        if let Some(_watching) = watermark.watch(0, watcher.watch(7))
            && watermark.get() == 1
        {
            let mut fired = Vec::new();
            watcher.collect(&mut fired);
            assert_eq!(fired, [7]);
        }
        advancing.join().unwrap();
    });
}
