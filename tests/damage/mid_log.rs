//! Damage below the durable mark, which must never be taken for a torn tail.

use std::ops::Range;

use uringlog::{Seek, Wait};

use crate::observe::{Loss, assert_intact, assert_no_offset_is_reused, cuts, log_files, losses};
use crate::stage::{
    BATCH, END, INDEX_FILES, batches, five_segments, log_file, noise, on_one_setup, place_of,
    remove_files, small_segments, write_at, zero,
};
use crate::support::disk::damage;
use crate::support::encode::{at, encode_batch};
use crate::support::entry::{Entry, append, fetch, first_offset};
use crate::support::site::{Site, close, on_every_setup};

/// The first, a middle and the last batch of a sealed segment and of the active one.
const VICTIMS: [u64; 6] = [10, 14, 19, 40, 43, END - 1];

fn expect_loss(site: &Site, offsets: Range<u64>, case: &str) {
    let before = log_files(site);
    let (engine, partition) = site.reopen_log();
    let expected = Loss::at(place_of(site, offsets.start), offsets);
    assert_eq!(losses(&partition, END, case), [expected], "{case}");
    assert_eq!(cuts(&engine), [], "{case}");
    drop((engine, partition));
    assert_eq!(log_files(site), before, "{case}");
}

fn damage_every_byte(site: &Site, victims: &[u64], lose_indexes: bool) {
    let intact = five_segments(site);
    // Nothing can check the leader epoch, and no record depends on it.
    let bytes = (0..BATCH).filter(|&it| !(at::LEADER_EPOCH..at::MAGIC).contains(&(it as usize)));
    for (&offset, byte) in victims.iter().flat_map(|it| bytes.clone().map(move |at| (it, at))) {
        intact.restore();
        let (path, position) = place_of(site, offset);
        damage(&path, position + byte..position + byte + 1);
        if lose_indexes {
            remove_files(site, offset - offset % 10, &INDEX_FILES);
        }
        expect_loss(site, offset..offset + 1, &format!("offset {offset}, byte {byte}"));
    }
}

#[test]
fn any_wrong_byte_is_named_by_file_position_and_offset_and_costs_only_its_batch() {
    on_one_setup(|site| damage_every_byte(site, &VICTIMS, false));
}

#[test]
fn any_wrong_byte_is_named_just_the_same_when_the_indexes_must_be_rebuilt_over_it() {
    on_one_setup(|site| damage_every_byte(site, &[14, 19, END - 1], true));
}

#[test]
fn a_run_of_zeros_or_noise_is_named_with_all_the_offsets_it_took() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for offsets in [12..16, 17..20, 10..20, 41..44, 45..END, 40..END] {
            let len = offsets.clone().count() * BATCH as usize;
            for (kind, bytes) in [("zeros", vec![0; len]), ("noise", noise(len))] {
                intact.restore();
                let (path, position) = place_of(site, offsets.start);
                write_at(&path, position, &bytes);
                expect_loss(site, offsets.clone(), &format!("{kind} over {offsets:?}"));
            }
        }
    });
}

#[test]
fn only_the_damaged_record_fails_to_be_fetched_and_a_time_seek_never_skips_it() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for (victim, byte) in VICTIMS.into_iter().flat_map(|it| [(it, 11), (it, 26), (it, 80)]) {
            intact.restore();
            let (path, position) = place_of(site, victim);
            damage(&path, position + byte..position + byte + 1);
            let (_engine, partition) = site.reopen_log();
            let case = format!("offset {victim}, byte {byte}");
            for offset in (0..END).filter(|&offset| offset != victim) {
                let fetched = partition.fetch(offset).wait();
                assert!(matches!(fetched, Ok(Some(_))), "{case}: {offset} gave {fetched:?}");
            }
            let by_time = Seek::Timestamp(Entry::numbered(victim).timestamp);
            let errors =
                [partition.fetch(victim).wait().err(), partition.reader(by_time).wait().err()];
            let expected = Some(Loss::at((path, position), victim..victim + 1));
            assert_eq!(errors.map(|it| it.map(Loss::of)), [expected.clone(), expected], "{case}");
        }
    });
}

#[test]
fn recovery_cuts_a_torn_tail_and_leaves_the_damage_below_it() {
    on_every_setup(|site| {
        five_segments(site);
        damage(&log_file(site, 10), 480..481);
        damage(&log_file(site, 40), 380..381);
        write_at(&log_file(site, 40), 7 * BATCH, &batches(END..END + 2)[..150]);
        let (engine, partition) = site.reopen_log();
        let expected = [14, 43].map(|offset| Loss::at(place_of(site, offset), offset..offset + 1));
        assert_eq!(losses(&partition, END + 1, "both"), expected);
        assert_eq!(Vec::from_iter(cuts(&engine).iter().map(|cut| cut.1)), [8 * BATCH]);
        assert_no_offset_is_reused(&partition, END + 1, "both");
    });
}

#[test]
fn a_zeroed_last_batch_does_not_give_its_offset_away() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for lost in [&[][..], &INDEX_FILES] {
            intact.restore();
            zero(&log_file(site, 40), 6 * BATCH..7 * BATCH);
            remove_files(site, 40, lost);
            assert_no_offset_is_reused(&site.reopen_log().1, END, &format!("without {lost:?}"));
        }
    });
}

#[test]
fn a_damaged_sealed_segment_holds_up_no_append_and_a_good_copy_heals_it() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        let path = log_file(site, 10);
        damage(&path, 480..481);
        remove_files(site, 10, &INDEX_FILES);
        let (engine, partition) = site.reopen_log();
        assert_eq!(append(&partition, &Entry::numbered(END)).offset, END);
        assert_eq!(losses(&partition, END + 1, "damaged").len(), 1);
        close(&engine);

        write_at(&path, 0, intact.file(&path));
        let (_engine, partition) = site.reopen_log();
        assert_intact(&partition, END + 1, "restored");
        let by_time = Seek::Timestamp(Entry::numbered(25).timestamp);
        assert_eq!(first_offset(&partition, by_time), Some(25));
    });
}

#[test]
fn damage_in_a_sealed_kafka_segment_is_not_cut() {
    on_every_setup(|site| {
        site.vacant_log_dir(small_segments());
        for base_offset in (0..END).step_by(10) {
            let offsets = base_offset..END.min(base_offset + 10);
            write_at(&log_file(site, base_offset), 0, &batches(offsets));
        }
        damage(&log_file(site, 10), 480..481);
        expect_loss(site, 14..15, "adopted");
    });
}

#[test]
fn a_batch_stored_inside_a_damaged_ones_value_is_not_taken_for_a_record() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small_segments());
        let inner = encode_batch(1, &[Entry::numbered(999)]);
        append(&partition, &Entry { value: Some(inner), ..Entry::numbered(0) });
        append(&partition, &Entry::numbered(1));
        close(&engine);
        damage(&log_file(site, 0), at::CRC as u64..at::CRC as u64 + 1);
        remove_files(site, 0, &INDEX_FILES);
        assert_eq!(fetch(&site.reopen_log().1, 1), Some(Entry::numbered(1)));
    });
}
