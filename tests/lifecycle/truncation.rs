//! Advancing a log's start offset, truncating it, and appending at an expected offset.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::thread;

use uringlog::{Error, Mapping, Record, Seek, Wait};

use crate::assert_fails;
use crate::kit::{assert_sound, offsets_read, small};
use crate::support::entry::{
    Entry, append, append_batches, append_each, contents, drain, first_offset, numbered, reader,
    replay, send,
};
use crate::support::site::{close, on_every_setup};
use crate::support::waiting::{Bell, eventually};

#[test]
fn the_head_is_dropped_at_any_offset_and_stays_dropped() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_batches(&partition, numbered(0..60).chunks(3));
        assert_fails!(partition.truncate_before(61).wait(), Error::OffsetOutOfRange { .. });
        for offset in [25, 3] {
            partition.truncate_before(offset).wait().unwrap();
        }
        close(&engine);
        assert_eq!(site.base_offsets(), [15, 30, 45]);

        let (_engine, partition) = site.reopen_log();
        assert_eq!(offsets_read(&partition), Vec::from_iter(25..60));
        assert_eq!(first_offset(&partition, Seek::Timestamp(0)), Some(25));
        assert_fails!(partition.fetch(24).wait(), Error::OffsetOutOfRange { valid, .. } if *valid == (25..60));
        assert_fails!(partition.truncate_from(24).wait(), Error::OffsetOutOfRange { .. });
        partition.truncate_before(60).wait().unwrap();
        assert_eq!(append(&partition, &Entry::numbered(60)).offset, 60);
        assert_eq!(offsets_read(&partition), [60]);
    });
}

#[test]
fn a_truncated_log_has_the_files_of_one_that_never_had_the_tail() {
    on_every_setup(|site| {
        let entries =
            Vec::from_iter((0..40).map(|n| Entry::numbered(n).at((n * 7 % 11 + n) as i64)));
        for cut in [0, 1, 9, 13, 14, 15, 19, 29, 39, 40] {
            let (truncated, direct) =
                (site.beside(&format!("cut-{cut}")), site.beside(&format!("direct-{cut}")));
            let (engine, partition) = truncated.open_log(small());
            append_batches(&partition, entries.chunks(3));
            partition.truncate_from(cut as u64).wait().unwrap();
            assert_eq!(replay(&partition), entries[..cut]);
            let (other, twin) = direct.open_log(small());
            append_batches(&twin, entries[..cut].chunks(3));
            for (engine, partition) in [(engine, partition), (other, twin)] {
                append_batches(&partition, [&entries[20..28]; 2]);
                close(&engine);
            }
            assert!(truncated.segments() == direct.segments(), "at {cut}");
        }
    });
}

#[test]
fn readers_past_the_cut_get_a_typed_error_and_a_held_mapping_survives() {
    on_every_setup(|site| {
        let (_engine, partition) =
            site.open_log_with(site.config().mapping(Mapping::All), small().segment_bytes(30_000));
        append_each(&partition, &numbered(0..400));
        let [mut before, mut at, mut past, mut waiting] =
            [2, 5, 290, 400].map(|it| reader(&partition, Seek::Offset(it)));
        before.next().wait().unwrap();
        let (held, bell) = (past.next().wait().unwrap().unwrap(), Arc::new(Bell::default()));
        let mut wait = pin!(waiting.next_or_wait());
        assert!(bell.poll(wait.as_mut()).is_pending());

        partition.truncate_from(5).wait().unwrap();
        eventually("the waiting reader is woken", || bell.rang());
        assert!(matches!(bell.poll(wait), Poll::Ready(Err(Error::Truncated { offset: 5, .. }))));
        // However far the log grows again.
        append_each(&partition, &numbered(1005..1400));
        assert_fails!(past.next().wait(), Error::Truncated { offset: 5, .. });
        assert_eq!(contents(&held), [(290, Entry::numbered(290))]);
        assert_eq!(drain(&mut before)[1..3], [(4, Entry::numbered(4)), (5, Entry::numbered(1005))]);
        assert_eq!(drain(&mut at)[0], (5, Entry::numbered(1005)));
        assert_sound(site);
    });
}

#[test]
fn appends_that_race_with_truncations_are_stored_where_they_say_or_refused() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small().segment_bytes(5000));
        let early = send(&mut partition.producer(), &Entry::numbered(0));
        partition.truncate_from(0).wait().unwrap();
        assert_eq!((early.wait().unwrap().offset, partition.offsets().unwrap()), (0, 0..0));
        let stored = thread::scope(|scope| {
            let store = |n| match Entry::numbered(n).with_record(|it| partition.append(it).wait()) {
                Err(Error::Truncated { .. }) => None,
                other => Some((other.unwrap().offset, Entry::numbered(n))),
            };
            let writer = scope.spawn(move || Vec::from_iter((0..300).filter_map(store)));
            for _ in 0..20 {
                partition
                    .truncate_from(partition.offsets().unwrap().end.saturating_sub(2))
                    .wait()
                    .unwrap();
            }
            writer.join().unwrap()
        });
        close(&engine);
        for (offset, entry) in (0..).zip(replay(&site.reopen_log().1)) {
            assert_eq!(stored.iter().rfind(|(at, _)| *at == offset).unwrap().1, entry);
        }
    });
}

#[test]
fn of_those_who_expect_an_offset_exactly_one_gets_it() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(small());
        let records = [Record::new("a"), Record::new("b")];
        for offset in (0..20).step_by(2) {
            let outcomes = thread::scope(|scope| {
                [(); 4]
                    .map(|()| scope.spawn(|| partition.append_at(offset, &records).wait()))
                    .map(|it| it.join().unwrap())
            });
            let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
            assert_eq!((won.len(), won[0].as_ref().unwrap().offset), (1, offset));
            for outcome in lost {
                assert_fails!(outcome, Error::UnexpectedOffset { expected, next, .. } if (*expected, *next) == (offset, offset + 2));
            }
        }
        let mut producer = partition.producer();
        let [_, _, last] =
            [20, 22, 24].map(|offset| producer.send_at(offset, &records).wait().unwrap());
        assert_fails!(
            producer.send_at(27, &records).wait(),
            Error::UnexpectedOffset { next: 26, .. }
        );
        assert_eq!(last.wait().unwrap().offset, 24);
        let unplaced = partition.topic().producer().send_at(26, &records).wait();
        assert_fails!(unplaced, Error::InvalidRecord { .. });
    });
}
