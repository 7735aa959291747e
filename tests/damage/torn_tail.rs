//! Bytes above the durable mark that a power cut left incomplete. Writing them behind a cleanly
//! closed log stages that: the mark and the indexes know nothing of them.

use std::fs;

use uringlog::{RecoveryEvent, TopicConfig};

use crate::observe::{assert_intact, cut_of, cuts};
use crate::stage::{
    BATCH, END, batches, closed_log, five_segments, log_file, on_one_setup, small_segments,
    write_at,
};
use crate::support::encode::{at, encode_batch};
use crate::support::entry::{Entry, append, append_each, numbered, replay};
use crate::support::site::{Site, close, on_every_setup};

const SYNCED: u64 = 100;

fn unsynced() -> Vec<u8> {
    batches(SYNCED..SYNCED + 3)
}

/// Recovers with `tail` behind the synced records, and expects the first `whole` batches of it.
fn expect_recovery(site: &Site, tail: &[u8], whole: u64, case: &str) {
    let (path, end) = (log_file(site, 0), SYNCED + whole);
    write_at(&path, SYNCED * BATCH, tail);
    let (engine, partition) = site.reopen_log();
    assert_intact(&partition, end, case);
    assert_eq!(fs::metadata(&path).unwrap().len(), end * BATCH, "{case}");
    let excess = &tail[(whole * BATCH) as usize..];
    assert_eq!(cuts(&engine), cut_of(path, end * BATCH, excess), "{case}");
}

fn whole_batches(tail: &[u8]) -> u64 {
    let written = unsynced();
    let pairs = tail.chunks(BATCH as usize).zip(written.chunks(BATCH as usize));
    pairs.take_while(|(found, written)| found == written).count() as u64
}

#[test]
fn a_file_that_ends_at_any_byte_keeps_its_whole_batches_and_sets_the_rest_aside() {
    on_one_setup(|site| {
        let synced = closed_log(site, TopicConfig::default(), SYNCED);
        let written = unsynced();
        for len in 0..=written.len() {
            synced.restore();
            expect_recovery(site, &written[..len], len as u64 / BATCH, &format!("{len} bytes"));
        }
    });
}

#[test]
fn a_write_that_stops_at_any_byte_of_reserved_space_keeps_its_whole_batches() {
    on_one_setup(|site| {
        let synced = closed_log(site, TopicConfig::default(), SYNCED);
        for len in 0..=unsynced().len() {
            synced.restore();
            let mut tail = unsynced()[..len].to_vec();
            tail.resize(4096, 0);
            expect_recovery(site, &tail, whole_batches(&tail), &format!("{len} bytes"));
        }
    });
}

#[test]
fn any_wrong_byte_in_an_unsynced_batch_ends_the_log_before_that_batch() {
    on_one_setup(|site| {
        let synced = closed_log(site, TopicConfig::default(), SYNCED);
        // Nothing can check the leader epoch, and no record depends on it.
        for byte in (0..BATCH as usize).filter(|it| !(at::LEADER_EPOCH..at::MAGIC).contains(it)) {
            synced.restore();
            let mut tail = unsynced();
            tail[BATCH as usize + byte] ^= 0xff;
            expect_recovery(site, &tail, 1, &format!("byte {byte}"));
        }
    });
}

#[test]
fn a_batch_that_reached_the_disk_before_an_earlier_one_never_returns() {
    on_every_setup(|site| {
        let synced = closed_log(site, TopicConfig::default(), SYNCED);
        for lost in 1..8 {
            synced.restore();
            let mut tail = unsynced();
            for (number, batch) in tail.chunks_mut(BATCH as usize).enumerate() {
                if lost >> number & 1 == 1 {
                    batch.fill(0);
                }
            }
            let (case, whole) = (format!("lost {lost:03b}"), whole_batches(&tail));
            expect_recovery(site, &tail, whole, &case);

            // It fills the hole exactly, so a batch left behind it would now line up.
            synced.restore();
            write_at(&log_file(site, 0), SYNCED * BATCH, &tail);
            let (engine, partition) = site.reopen_log();
            assert_eq!(append(&partition, &Entry::numbered(999)).offset, SYNCED + whole);
            let at_second_crash = fs::read(log_file(site, 0)).unwrap();
            close(&engine);
            synced.restore();
            fs::write(log_file(site, 0), at_second_crash).unwrap();
            let expected = [numbered(0..SYNCED + whole), numbered(999..1000)].concat();
            assert_eq!(replay(&site.reopen_log().1), expected, "{case}");
        }
    });
}

#[test]
fn a_torn_batch_loses_all_of_its_records_or_none() {
    on_every_setup(|site| {
        closed_log(site, TopicConfig::default(), SYNCED);
        let mut tail = encode_batch(SYNCED, &numbered(SYNCED..SYNCED + 50));
        tail[1024..1536].fill(0);
        expect_recovery(site, &tail, 0, "a lost sector");
    });
}

#[test]
fn segments_behind_a_hole_are_set_aside_and_their_offsets_start_afresh() {
    on_every_setup(|site| {
        five_segments(site);
        let torn = &batches([END + 1])[..70];
        write_at(&log_file(site, 40), 7 * BATCH, &[&batches([END]), torn].concat());
        write_at(&log_file(site, 50), 0, &batches(50..60));
        write_at(&log_file(site, 60), 0, &batches(60..62));

        let (engine, partition) = site.reopen_log();
        let expected = [
            cut_of(log_file(site, 40), 8 * BATCH, torn),
            cut_of(log_file(site, 50), 0, &batches(50..60)),
            cut_of(log_file(site, 60), 0, &batches(60..62)),
        ];
        assert_eq!(cuts(&engine), expected.concat());
        assert_eq!(site.base_offsets(), [0, 10, 20, 30, 40]);
        append_each(&partition, &numbered(END + 1..50));
        close(&engine);
        assert_intact(&site.reopen_log().1, 50, "after filling the hole");
    });
}

#[test]
fn whole_segments_above_the_mark_are_kept() {
    on_every_setup(|site| {
        closed_log(site, small_segments(), 5);
        write_at(&log_file(site, 0), 5 * BATCH, &batches(5..10));
        write_at(&log_file(site, 10), 0, &batches(10..20));
        write_at(&log_file(site, 20), 0, &batches(20..23));
        let (engine, partition) = site.reopen_log();
        assert_eq!(cuts(&engine), []);
        assert_intact(&partition, 23, "after recovery");
    });
}

#[test]
fn a_cut_is_reported_once_and_a_second_at_the_same_place_keeps_both() {
    on_every_setup(|site| {
        closed_log(site, TopicConfig::default(), SYNCED);
        let tails = [&b"first"[..], b"second"];
        let kept = tails.map(|tail| {
            write_at(&log_file(site, 0), SYNCED * BATCH, tail);
            match &site.open().report().recovery[..] {
                [RecoveryEvent::TornTailCut { kept_in, .. }] => kept_in.clone(),
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(site.open().report().recovery.len(), 0);
        assert_eq!(kept.map(|path| fs::read(path).unwrap()), tails);
    });
}

#[test]
fn the_torn_tail_of_a_kafka_log_is_cut() {
    on_every_setup(|site| {
        site.vacant_log_dir(small_segments());
        write_at(&log_file(site, 0), 0, &batches(0..10));
        write_at(&log_file(site, 10), 0, &batches(10..14)[..350]);
        let (engine, partition) = site.reopen_log();
        assert_eq!(cuts(&engine), cut_of(log_file(site, 10), 300, &batches([13])[..50]));
        assert_eq!(append(&partition, &Entry::numbered(13)).offset, 13);
        assert_intact(&partition, 14, "after the append");
    });
}
