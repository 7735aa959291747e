//! Properties of the byte formats.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::batch::{self, BatchBuilder, BatchHeader, CHECKSUMMED_FROM, HEADER_LEN, Measured};
use super::extent::{Extent, IndexRule, LogPoint};
use super::identity::{Epochs, Identity, Stamp, TopicId};
use super::index::{Indexes, OffsetEntry, ScanRange};
use super::index_set::IndexSet;
use super::mark::Mark;
use super::record::{Header, Record};
use super::record_index::{IndexHeader, Span, SpanBuilder};
use super::summary::Summary;
use super::version::{FormatVersion, Unreadable};
use super::{names, rewrite, text_file, varint};
use crate::units::{FilePosition, Offset};

type Nullable = Option<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
struct Sample {
    timestamp: i64,
    key: Nullable,
    value: Nullable,
    headers: Vec<(String, Nullable)>,
}

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let bytes =
        || proptest::option::of(prop_oneof![vec(any::<u8>(), 0..3), vec(any::<u8>(), 60..70)]);
    let timestamp = prop_oneof![Just(-1), Just(i64::MAX), 0..100i64, 0..i64::MAX];
    let sample = (timestamp, bytes(), bytes(), vec((".{0,3}", bytes()), 0..3));
    vec(
        sample.prop_map(|(timestamp, key, value, headers)| Sample {
            timestamp,
            key,
            value,
            headers,
        }),
        1..70,
    )
}

fn encode(samples: &[Sample], base_offset: u64) -> Vec<u8> {
    let (mut bytes, mut builder) = (Vec::new(), BatchBuilder::EMPTY);
    for sample in samples {
        let headers = sample.headers.iter();
        let headers: Vec<_> = headers
            .map(|(name, value)| {
                value.as_ref().map_or(Header::null(name), |value| Header::new(name, value))
            })
            .collect();
        let record = Record {
            key: sample.key.as_deref(),
            value: sample.value.as_deref(),
            timestamp: None,
            headers: super::record::Headers::Given(&headers),
        };
        let record = Measured::new(&record, sample.timestamp);
        // Pooled buffers are dirty, and exactly the measured size must do.
        bytes.resize(builder.with(&record).len(), 0xaa);
        builder.push(&mut bytes, &record);
    }
    builder.finish(&mut bytes, Offset(base_offset));
    batch::set_checksum(&mut bytes);
    bytes
}

fn checked(bytes: &[u8]) -> Option<BatchHeader> {
    let header = BatchHeader::parse(bytes).ok()?;
    header.verify(bytes).and_then(|()| header.check_records(bytes)).ok().map(|()| header)
}

/// One single-record batch for each timestamp, and their indexes.
fn index(timestamps: &[i64], rule: IndexRule) -> (Extent, Vec<u8>, Vec<u8>) {
    let (mut extent, mut offsets, mut times) = (Extent::empty(Offset(0)), Vec::new(), Vec::new());
    for (offset, &timestamp) in (0..).zip(timestamps) {
        let bytes = encode(
            &[Sample { timestamp, key: None, value: Some(vec![0; 32]), headers: vec![] }],
            offset,
        );
        assert_eq!(bytes.len(), 100);
        if let Some(entries) = extent.add(&checked(&bytes).unwrap(), rule) {
            offsets.extend(entries.offset.encode(Offset(0)));
            times.extend(entries.time.into_iter().flat_map(|entry| entry.encode(Offset(0))));
        }
    }
    (extent, offsets, times)
}

/// The worked example in docs/format.md.
#[test]
fn a_read_of_offset_5_starts_its_scan_at_the_entry_for_3() {
    let (_, offsets, times) = index(&[0; 10], IndexRule { interval_bytes: 250, interval_ms: 0 });
    let entries = [(3u32, 300u32), (6, 600), (9, 900)];
    assert_eq!(
        offsets,
        entries
            .map(|(offset, position)| [offset.to_be_bytes(), position.to_be_bytes()])
            .as_flattened()
            .concat()
    );

    let indexes = Indexes::new(Offset(0), IndexSet { offsets: &offsets, times: &times });
    let three = Some(OffsetEntry { offset: Offset(3), position: FilePosition(300) });
    let six = Some(OffsetEntry { offset: Offset(6), position: FilePosition(600) });
    assert_eq!(
        indexes.scan_range(Offset(5)),
        ScanRange { from: three, above: six, until: Some(FilePosition(900)) }
    );
    assert_eq!(
        indexes.scan_range(Offset(3)),
        ScanRange { from: three, above: six, until: Some(FilePosition(600)) }
    );
    assert_eq!(
        indexes.scan_range(Offset(2)),
        ScanRange { from: None, above: three, until: Some(FilePosition(600)) }
    );
}

#[test]
fn the_index_search_finds_the_entry_below_however_unevenly_offsets_rise() {
    let mut rng = fastrand::Rng::with_seed(0);
    for len in 0..200 {
        let mut offset = 0;
        let mut next = |position| {
            let scale = rng.u32(1..20);
            offset += rng.u64(1..1 << scale);
            OffsetEntry { offset: Offset(offset), position: FilePosition(position) }
        };
        let entries: Vec<_> = (0..len).map(&mut next).collect();
        let bytes: Vec<_> = entries.iter().flat_map(|entry| entry.encode(Offset(0))).collect();
        let near = entries.iter().flat_map(|entry| entry.offset.get() - 1..=entry.offset.get() + 1);
        for wanted in near.chain([0, u64::MAX]).map(Offset) {
            let below = entries.iter().rfind(|entry| entry.offset <= wanted).copied();
            assert_eq!(
                Indexes::new(Offset(0), IndexSet { offsets: &bytes, times: &[] })
                    .scan_range(wanted)
                    .from,
                below
            );
        }
    }
}

#[test]
fn varints_have_kafkas_encoding() {
    for (value, expected) in
        [(0, &[0][..]), (-1, &[1]), (63, &[0x7e]), (64, &[0x80, 1]), (-65, &[0x81, 1])]
    {
        let mut out = [0; 10];
        let len = varint::put(&mut out, 0, value);
        assert_eq!((&out[..len], varint::len(value)), (expected, len));
    }
    assert_eq!(varint::take_i32(&mut &[0x80, 0x80, 0x80, 0x80, 0x80, 0][..]), None);
}

fn mark(sequence: u64) -> Mark {
    let durable = LogPoint {
        segment: Offset(10),
        position: FilePosition(100 * sequence),
        offset: Offset(10 + sequence),
    };
    let rest = Mark::first(durable, 5);
    Mark {
        sequence,
        start_offset: Offset(3),
        gapless_from: Offset(4),
        clean_below: Offset(6),
        identity: Identity { topic_id: None, epochs: Epochs::new(7, Offset(8)) },
        rewritten_below: Offset(9),
        created: 1,
        ..rest
    }
}

#[test]
fn a_mark_torn_at_any_byte_falls_back_on_the_one_before() {
    let (old, new) = (mark(1), mark(2));
    let slot = new.encode_slot();
    for torn_at in 0..=slot.len() {
        let mut file = old.encode_file();
        file[new.slot_position().index()..][..torn_at].copy_from_slice(&slot[..torn_at]);
        assert_eq!(Mark::decode_file(&file), Ok(if torn_at == slot.len() { new } else { old }));
    }
}

#[test]
fn a_marks_slots_agree_only_if_both_are_intact_and_the_newer_merely_advances() {
    let old = Mark::first(LogPoint::start_of(Offset(50)), 1);
    let file_after = |change: fn(&mut Mark)| {
        let (mut file, mut new) = (old.encode_file(), Mark { sequence: 1, ..old });
        change(&mut new);
        let slot = new.encode_slot();
        file[new.slot_position().index()..][..slot.len()].copy_from_slice(&slot);
        file
    };
    let mut advanced =
        file_after(|it| (it.durable, it.segment_created) = (LogPoint::start_of(Offset(60)), 2));
    assert!(Mark::slots_agree(&advanced));
    advanced[10] ^= 1;
    assert!(!Mark::slots_agree(&advanced));
    assert!(!Mark::slots_agree(&file_after(|it| it.start_offset = Offset(1))));
    assert!(!Mark::slots_agree(&file_after(|it| it.rewritten_below = Offset(1))));
    assert!(!Mark::slots_agree(&file_after(|it| it.identity.epochs.begin(Offset(50)))));
    assert!(!Mark::slots_agree(&file_after(|it| it.identity.topic_id = Some(TopicId([1, 2])))));
}

#[test]
fn no_epoch_from_a_journal_takes_a_marks_past_its_limit() {
    let mut mark = Mark::first(LogPoint::start_of(Offset(50)), 1);
    mark.identity.topic_id = Some(TopicId([1, 2]));
    mark.identity.epochs.begin_above(u64::MAX, Offset(50));
    assert_eq!(mark.identity.epochs.current, i64::MAX as u64);
    assert_eq!(Mark::decode_file(&mark.encode_file()), Ok(mark));
}

#[test]
fn a_marks_identity_outlasts_a_truncation_by_release_1() {
    let mut mark = Mark::first(LogPoint::start_of(Offset(50)), 1);
    mark.identity.topic_id = Some(TopicId([1, 2]));
    [9, 30].into_iter().for_each(|start| mark.identity.epochs.begin(Offset(start)));
    let mut file = mark.encode_file();
    assert_eq!(Mark::decode_file(&file), Ok(mark));

    for (start, reused_since_1) in [(20, 20), (40, 0)] {
        mark.sequence += 2;
        mark.identity.epochs.begin(Offset(start));
        let slot =
            Mark { identity: Identity { topic_id: None, ..mark.identity }, ..mark }.encode_slot();
        file[..slot.len()].copy_from_slice(&slot);
        let read = Mark::decode_file(&file).unwrap().identity;
        assert_eq!(read.stamp(), mark.identity.stamp());
        assert_eq!(read.epochs.reused_since(1), Some(Offset(reused_since_1)));
    }
}

#[test]
fn any_flipped_bit_in_our_own_files_is_noticed() {
    let (extent, ..) = index(&[5, 9, 7], IndexRule { interval_bytes: 0, interval_ms: 0 });
    let summary =
        Summary { extent, offset_index_crc: 1, time_index_crc: 2, gapless_from: Offset(3) };
    assert_eq!(Summary::decode(&summary.encode()), Ok(summary));
    let settings = text_file::encode(FormatVersion::V1, [("segment.ms", "10".to_owned())]);
    assert_eq!(text_file::decode(&settings), Ok(vec![("segment.ms", "10")]));

    let flips = |bytes: Vec<u8>| {
        (0..bytes.len() * 8).map(move |bit| {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            flipped
        })
    };
    assert!(
        flips(summary.encode()).all(|bytes| Summary::decode(&bytes) == Err(Unreadable::Damaged))
    );
    assert!(
        flips(mark(1).encode_slot())
            .all(|bytes| Mark::decode_file(&bytes) == Err(Unreadable::Damaged))
    );
    assert!(flips(settings).all(|bytes| text_file::decode(&bytes) == Err(Unreadable::Damaged)));
}

#[test]
fn only_canonical_names_are_taken_for_partitions_and_segments() {
    assert_eq!(names::parse_partition_dir("my_topic.v2-x-12"), Some(("my_topic.v2-x", 12)));
    for name in ["t-01", "t-+1", "t-2147483648", "-1", "t-0.0123-delete", "lost+found"] {
        assert_eq!(names::parse_partition_dir(name), None, "{name}");
    }
    for name in [
        "1.log",
        "00000000000000000000.log.deleted",
        "99999999999999999999.log",
        "+0000000000000000001.log",
    ] {
        assert_eq!(names::SegmentFile::parse(name), None, "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn varints_round_trip(value: i64, shift in 0..64u32) {
        let (value, mut out) = (value >> shift, [0; 10]);
        let len = varint::put(&mut out, 0, value);
        prop_assert_eq!((varint::len(value), varint::take_i64(&mut &out[..len])), (len, Some(value)));
    }

    #[test]
    fn a_span_gives_each_record_as_its_batch_does_and_fails_its_check_if_any_bit_changes(
        batches in vec((samples(), any::<u64>(), 0..3u64, 0..4u8), 1..5),
        flipped: prop::sample::Index,
    ) {
        let base = Offset(1 << 40);
        let stamp = Stamp { topic_id: TopicId([1, 2]), epoch: 3, epoch_start: Offset(4) };
        let mut builder = SpanBuilder::new(IndexHeader::empty(stamp, base));
        let (mut log, mut entries, mut end) = (Vec::new(), Vec::new(), base);
        for (samples, kept, gap, treatment) in &batches {
            let mut bytes = encode(samples, end.get() + gap);
            match treatment {
                0 => batch::set_log_append_time(&mut bytes, 77),
                1 => {
                    let kept = Vec::from_iter((0..samples.len()).map(|n| (kept >> (n % 64)) & 1 == 1));
                    bytes = rewrite::retain(&BatchHeader::parse(&bytes).unwrap(), &bytes, &kept, None);
                }
                2 => entries.extend(builder.take().0),
                _ => {}
            }
            batch::set_checksum(&mut bytes);
            let header = checked(&bytes).unwrap();
            builder.add(&header, &bytes);
            end = header.next_offset();
            log.extend(bytes);
        }
        let (last_entries, header) = builder.take();
        entries.extend(last_entries);
        prop_assert_eq!(IndexHeader::decode(&header.encode()), Ok(header));
        prop_assert_eq!(header.entries_crc, crc32c::crc32c(&entries));

        let read = |log: &[u8], entries: &[u8], offset| {
            let span = Span::find(base, entries, offset)?;
            let bytes = log.get(span.bytes.start.index()..span.bytes.end.index())?;
            span.is_intact(bytes).then(|| span.record(bytes, offset).map(|it| format!("{it:?}")))
        };
        let (mut expected, mut rest) = (vec![None; (end - base) as usize], &log[..]);
        while let Some(batch) = checked(rest) {
            batch.records(rest).for_each(|it| expected[(it.offset - base) as usize] = Some(format!("{it:?}")));
            rest = &rest[batch.len..];
        }
        let mut damaged = [&log[..], &entries].concat();
        let bit = flipped.index(8 * damaged.len());
        damaged[bit / 8] ^= 1 << (bit % 8);
        let (damaged_log, damaged_entries) = damaged.split_at(log.len());
        let mut refused = 0;
        for (offset, expected) in (base.get()..).map(Offset).zip(expected) {
            prop_assert_eq!(read(&log, &entries, offset), Some(expected.clone()));
            match read(damaged_log, damaged_entries, offset) {
                Some(found) => prop_assert_eq!(found, expected),
                None => refused += 1,
            }
        }
        prop_assert!(refused > 0);
    }

    #[test]
    fn batches_round_trip(samples in samples(), base_offset in 0..1u64 << 62) {
        let bytes = encode(&samples, base_offset);
        let header = checked(&bytes).unwrap();
        prop_assert_eq!((header.len, header.base_offset), (bytes.len(), Offset(base_offset)));
        prop_assert_eq!(Some(header.max_timestamp), samples.iter().map(|sample| sample.timestamp).max());
        prop_assert!(header.records(&bytes).map(|record| record.offset()).eq(base_offset..header.next_offset().get()));
        let decoded = header.records(&bytes).map(|record| Sample {
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record.headers().map(|header| (header.name().into(), header.value().map(Vec::from))).collect(),
        });
        prop_assert_eq!(decoded.collect::<Vec<_>>(), samples);
    }

    #[test]
    fn a_changed_or_shortened_batch_is_refused(samples in samples(), at: prop::sample::Index, flip in 1..=255u8) {
        let mut bytes = encode(&samples, 0);
        prop_assert!(checked(&bytes[..at.index(bytes.len())]).is_none());
        let covered = &mut bytes[CHECKSUMMED_FROM..];
        covered[at.index(covered.len())] ^= flip;
        prop_assert!(checked(&bytes).is_none());
    }

    #[test]
    fn records_that_pass_the_check_are_as_many_as_claimed(samples in samples(), at: prop::sample::Index, byte: u8) {
        let mut bytes = encode(&samples, 0);
        let records = &mut bytes[HEADER_LEN..];
        records[at.index(records.len())] = byte;
        batch::set_checksum(&mut bytes);
        if let Some(header) = checked(&bytes) {
            prop_assert_eq!(header.records(&bytes).count(), samples.len());
        }
    }

    #[test]
    fn a_time_scan_starts_at_most_one_interval_before_its_answer(
        timestamps in vec(-1..40i64, 0..60),
        interval_bytes in 0..500u64,
        interval_ms in 0..8u64,
        target in 0..42i64,
    ) {
        let (_, offsets, times) = index(&timestamps, IndexRule { interval_bytes, interval_ms });
        let start = Indexes::new(Offset(0), IndexSet { offsets: &offsets, times: &times }).first_candidate(target).get();
        let answer = timestamps.iter().position(|&timestamp| timestamp >= target).unwrap_or(timestamps.len()) as u64;
        prop_assert!(start <= answer && answer - start <= interval_bytes / 100 + 1, "{start} for {answer}");
    }
}
