//! A child that is forked from a process with an open engine, and does not `exec`.
#![allow(unsafe_code, reason = "forking has no safe wrapper")]

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, WaitOptions, waitpid};
use uringlog::{ConsumerConfig, Error, Record, Result, Seek, TopicConfig, Wait};

use crate::support::child::on_every_setup_in_own_process;
use crate::support::entry::{append_each, numbered, reader, replay, send};
use crate::support::site::{TOPIC, close};
use crate::support::waiting::HANG;

/// Runs `child` in a forked process, which must end well. The parent gets `state` back.
fn in_forked_child<State>(state: State, child: impl FnOnce(State)) -> State {
    // SAFETY: the child takes no lock but the allocator's, which the C library makes safe, and those
    // that are under test. It leaves by `_exit`, or by the alarm if it hangs.
    let pid = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::alarm(HANG.as_secs() as u32 / 2);
            libc::_exit(catch_unwind(AssertUnwindSafe(|| child(state))).is_err().into());
        }
        pid
    };
    let (_, status) =
        waitpid(Some(Pid::from_raw(pid).unwrap()), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "{status:?}");
    state
}

#[track_caller]
fn assert_refused<T>(result: Result<T>) {
    let error = result.err();
    assert!(matches!(error, Some(Error::Forked { .. })), "{error:?}");
}

#[test]
fn every_call_in_the_child_is_refused_and_the_parent_goes_on() {
    on_every_setup_in_own_process(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        append_each(&partition, &numbered(0..3));
        let config = ConsumerConfig::default().group("readers");
        let consumer = engine.consumer(&[TOPIC], config).wait().unwrap();
        let (tail, mut producer) = (reader(&partition, Seek::Latest), partition.producer());
        let ack = send(&mut producer, &numbered(3..4)[0]);

        let state = (engine, partition, producer, ack, tail, consumer);
        let (engine, partition, _, ack, ..) = in_forked_child(state, |state| {
            let (engine, partition, mut producer, ack, mut tail, mut consumer) = state;
            assert_refused(ack.wait());
            assert_refused(partition.append(Record::new(b"child")).wait());
            assert_refused(producer.try_send(Record::new(b"child")));
            assert_refused(producer.flush().wait());
            assert_refused(tail.next().wait());
            assert_refused(consumer.poll_or_wait().wait());
            assert_refused(partition.reader(Seek::Earliest).wait());
            assert_refused(partition.truncate_from(1).wait());
            assert_refused(partition.maintain().wait());
            assert_refused(engine.create_topic("other", TopicConfig::default()).wait());
            assert_refused(engine.delete_topic(TOPIC).wait());
            assert_refused(engine.close().wait());
        });
        ack.wait().unwrap();
        append_each(&partition, &numbered(4..6));
        close(&engine);
        assert_eq!(replay(&site.reopen_log().1), numbered(0..6));
    });
}

#[test]
fn the_child_can_drop_the_engine_and_open_one_of_its_own() {
    on_every_setup_in_own_process(|site| {
        let log = site.open_log(TopicConfig::default());
        append_each(&log.1, &numbered(0..3));
        let _log = in_forked_child(log, |log| {
            drop(log);
            let (engine, partition) = site.beside("child").open_log(TopicConfig::default());
            append_each(&partition, &numbered(0..3));
            close(&engine);
        });
        let second = uringlog::Engine::open(&site.dir, site.config());
        assert!(matches!(second, Err(Error::Locked { .. })), "the child released the lock");
    });
}
