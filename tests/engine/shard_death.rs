//! A shard's thread dies, here because a caller's waker panics on it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use uringlog::{Error, Record, Seek, TopicConfig, Wait};

use crate::support::entry::{Entry, append_each, numbered, reader, replay, send};
use crate::support::site::{append_into_journal, on_every_setup};
use crate::support::waiting::{Bell, eventually};

struct Bomb;

impl Wake for Bomb {
    fn wake(self: Arc<Self>) {
        panic!("a waker that panics, on purpose");
    }
}

#[test]
fn when_a_shard_dies_nobody_hangs_and_reopening_finds_what_was_acknowledged() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        append_each(&partition, &numbered(0..5));
        let [mut first, mut second] = [(); 2].map(|()| reader(&partition, Seek::Latest));
        let (mut bombed, mut innocent) = (pin!(first.next_or_wait()), pin!(second.next_or_wait()));
        let (bomb, bell) = (Waker::from(Arc::new(Bomb)), Arc::new(Bell::default()));
        assert!(bombed.as_mut().poll(&mut Context::from_waker(&bomb)).is_pending());
        assert!(bell.poll(innocent.as_mut()).is_pending());

        send(&mut partition.producer(), &Entry::numbered(5)).wait().unwrap();
        eventually("the waiter behind the panic is woken", || bell.rang());
        let error = partition.append(Record::new("late")).wait().unwrap_err();
        assert!(error.to_string().ends_with("a shard has failed; reopen the engine"), "{error}");
        assert!(matches!(partition.fetch(0).wait(), Err(Error::ShardFailed { .. })));
        assert!(matches!(engine.close().wait(), Err(Error::ShardFailed { .. })));

        assert_eq!(replay(&site.reopen_log().1), numbered(0..6));
    });
}

/// The caller or the shard may make the commit, and so be the one to call the waker.
#[test]
fn a_waker_that_panics_in_a_blocking_callers_commit_ends_the_shard_too() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        let end = append_into_journal(&partition, 5, Entry::numbered);
        let mut waiting = reader(&partition, Seek::Latest);
        let (mut bombed, bomb) = (pin!(waiting.next_or_wait()), Waker::from(Arc::new(Bomb)));
        assert!(bombed.as_mut().poll(&mut Context::from_waker(&bomb)).is_pending());

        let append = || Entry::numbered(end).with_record(|it| partition.append(it).wait());
        let _may_panic = catch_unwind(AssertUnwindSafe(append));
        assert!(partition.append(Record::new("late")).wait().is_err());
        assert!(matches!(engine.close().wait(), Err(Error::ShardFailed { .. })));
        assert_eq!(replay(&site.reopen_log().1), numbered(0..end + 1));
    });
}
