//! Opens, reads and appends to a damaged partition directory, through the public API.
#![no_main]

mod layout;

use std::fs;
use std::ops::Range;
use std::path::Path;

use arbitrary::{Arbitrary, Unstructured};
use layout::{Files, INDEX_RULE, Intact, Layout};
use libfuzzer_sys::fuzz_target;
use uringlog::internals::{FormatVersion, MARK_FILE, encode_text_file, partition_dir, topic_file};
use uringlog::{
    Backend, Engine, EngineConfig, Error, Partition, Record, RecoveryEvent, Seek, Wait, WriteMode,
};

const TOPIC: &str = "fuzz";

#[derive(Default)]
struct Replay {
    /// Offsets and timestamps.
    records: Vec<(u64, i64)>,
    /// Offsets that an error named.
    lost: Vec<Range<u64>>,
}

/// A layout drawn from seeded noise, with some bytes of the noise replaced.
///
/// Opening an engine is too slow for mutation to grow varied logs from nothing. This way a new seed
/// is a wholly new log, and the replacements explore around it.
#[derive(Debug)]
struct Seeded(Layout);

impl<'a> Arbitrary<'a> for Seeded {
    fn arbitrary(input: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        let mut noise = [0; 256];
        fastrand::Rng::with_seed(input.arbitrary()?).fill(&mut noise);
        while !input.is_empty() {
            let (at, byte): (u8, u8) = input.arbitrary()?;
            noise[usize::from(at)] = byte;
        }
        Unstructured::new(&noise).arbitrary().map(Self)
    }
}

fuzz_target!(|input: Seeded| {
    let Seeded(layout) = input;
    // Syncs are free on a tmpfs, and nothing here depends on them.
    let data = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let dir = partition_dir(data.path(), TOPIC, 0);
    let intact = layout.intact(&dir);
    let files = layout.damage(intact.files.clone());
    create(data.path(), &dir, &files);

    let (engine, partition) = open(data.path());
    assert_no_byte_is_lost(&files, &engine);
    let Ok(offsets) = partition.offsets() else {
        let mut events = engine.report().recovery.iter();
        assert!(events.any(|event| matches!(event, RecoveryEvent::PartitionImpaired { .. })));
        return;
    };
    let found = replay(&partition, &files, &layout);
    if !layout.is_forged() {
        assert_accounted_for(&intact, &files, &dir.join(MARK_FILE), &found);
    }
    for &(offset, timestamp) in &found.records {
        let fetched = partition.fetch(offset).wait().map(|it| it.map(|it| it.timestamp()));
        let sought = partition.reader(Seek::Timestamp(timestamp.max(0))).wait();
        // Only a scan could expose a forged summary, and a summary is there to save that scan.
        if found.lost.is_empty() && !layout.is_forged() {
            assert_eq!(fetched.unwrap(), Some(timestamp));
            let first = found.records.iter().find(|(_, other)| *other >= timestamp.max(0));
            assert_eq!(sought.unwrap().position(), first.map_or(offsets.end, |(at, _)| *at));
        }
    }

    let Ok(appended) = partition.append(Record::new("new").timestamp(0)).wait() else { return };
    assert_eq!(appended.offset, offsets.end);
    drop((engine, partition));
    if !layout.is_forged() {
        let (_engine, partition) = open(data.path());
        assert_eq!(partition.offsets().unwrap().end, offsets.end + 1);
        let record = partition.fetch(appended.offset).wait().unwrap().unwrap();
        assert_eq!(record.value(), Some(&b"new"[..]));
    }
});

fn create(data: &Path, dir: &Path, files: &Files) {
    // The indexes are small so that they stay under the allocation limit, and no timer rolls.
    let settings = [
        ("partitions", 1),
        ("segment.index.bytes", 4096),
        ("segment.ms", i64::MAX as u64),
        ("index.interval.bytes", INDEX_RULE.interval_bytes),
    ];
    let settings = encode_text_file(
        FormatVersion::V1,
        settings.map(|(name, value)| (name, value.to_string())),
    );
    fs::write(topic_file(data, TOPIC), settings).unwrap();
    fs::create_dir(dir).unwrap();
    files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
}

fn open(data: &Path) -> (Engine, Partition) {
    let config = EngineConfig::default().backend(Backend::Syscall).write_mode(WriteMode::Buffered);
    let engine =
        Engine::open(data, config.shards(1).pin(false).background_maintenance(false)).unwrap();
    let partition = engine.topic(TOPIC).unwrap().partition(0).unwrap();
    (engine, partition)
}

fn logs(files: &Files) -> impl Iterator<Item = (&Path, &[u8])> {
    let all = files.iter().map(|(path, bytes)| (path.as_path(), bytes.as_slice()));
    all.filter(|(path, _)| path.extension().is_some_and(|extension| extension == "log"))
}

/// But for trailing zeros, each byte is still in its segment or in a file that the report names.
fn assert_no_byte_is_lost(files: &Files, engine: &Engine) {
    for (log, before) in logs(files) {
        let mut after = fs::read(log).unwrap_or_default();
        for event in &engine.report().recovery {
            if let RecoveryEvent::TornTailCut { path, kept_in, .. } = event
                && path == log
            {
                after.extend(fs::read(kept_in).unwrap());
            }
        }
        let rest = before.strip_prefix(&after[..]).expect("recovery changed a segment");
        assert!(rest.iter().all(|&byte| byte == 0), "recovery dropped part of a segment");
    }
}

/// Whole logs read back whole. Below a whole mark, each record is read or named in an error.
fn assert_accounted_for(intact: &Intact, files: &Files, mark: &Path, found: &Replay) {
    if logs(files).eq(logs(&intact.files)) {
        assert_eq!((&found.records, &found.lost[..]), (&intact.records, &[][..]));
    }
    if files.get(mark) == intact.files.get(mark) {
        for record in intact.records.iter().filter(|it| intact.vouched_for.contains(&it.0)) {
            let is_named = found.lost.iter().any(|offsets| offsets.contains(&record.0));
            assert!(is_named || found.records.contains(record), "{record:?} was skipped");
        }
    }
}

fn assert_seek_finds_batch(partition: &Partition, offset: u64, files: &Files, may_fail: bool) {
    let mut reader = partition.reader(Seek::Offset(offset)).wait().unwrap();
    let bytes = match reader.next_encoded().wait() {
        Err(Error::Corrupt { offsets, .. }) if may_fail && offsets.contains(&offset) => return,
        read => read.unwrap().unwrap(),
    };
    assert_eq!(crc32c::crc32c(&bytes[21..]).to_be_bytes(), bytes[17..21]);
    assert!(logs(files).any(|(_, log)| log.windows(bytes.len()).any(|it| it == &bytes[..])));
}

/// Reads everything, going on from wherever each error says to.
fn replay(partition: &Partition, files: &Files, layout: &Layout) -> Replay {
    let mut found = Replay::default();
    let valid = partition.offsets().unwrap();
    let mut reader = partition.reader(Seek::Earliest).wait().unwrap();
    loop {
        let position = reader.position();
        match reader.next().wait() {
            Ok(Some(batch)) => {
                // Past damage, a scan can find a stray copy of a batch whose indexed place is spoilt.
                let may_be_a_copy = layout.copies_bytes() && !found.lost.is_empty();
                assert_seek_finds_batch(partition, batch.next_offset() - 1, files, may_be_a_copy);
                assert!(batch.records().all(|it| (position..valid.end).contains(&it.offset())));
                assert!(reader.position() > position);
                found.records.extend(batch.records().map(|it| (it.offset(), it.timestamp())));
            }
            Ok(None) => return found,
            Err(Error::Corrupt { offsets, .. } | Error::MissingOffsets { offsets, .. }) => {
                assert!(offsets.end > position, "reading on from {offsets:?} never ends");
                reader.seek(Seek::Offset(offsets.end.min(valid.end))).wait().unwrap();
                found.lost.push(offsets);
                assert!(found.lost.len() < 100, "far more errors than batches: {:?}", found.lost);
            }
            Err(Error::Unsupported { .. }) => {
                found.lost.push(position..valid.end);
                return found;
            }
            Err(other) => panic!("{other}"),
        }
    }
}
