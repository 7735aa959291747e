//! Random histories of appends and reopens, compared with a plain list per partition.
//!
//! The seed is fixed. `PROPTEST_RNG_SEED` picks another and `PROPTEST_CASES` runs more.

use std::{env, fs, thread, time::Duration};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use proptest::{option, prop_oneof};
use uringlog::{
    Ack, AckLevel, Engine, EngineConfig, Mapping, Partition, Reader, Seek, TopicConfig, Wait,
};

use crate::support::disk::{self, Segment};
use crate::support::encode::encode_batch;
use crate::support::entry::{self, EPOCH, Entry, drain, fetch, first_offset, reader, replay};
use crate::support::site::{BACKENDS, Site, WRITE_MODES, close, on_every_setup, topic};

const PARTITIONS: usize = 3;
const SEED: u64 = 20_260_101;
const CASES_PER_SETUP: u32 = 6;
const SOON: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
enum Message {
    Single(Entry),
    Batch(Vec<Entry>),
    Encoded(Vec<Entry>),
}

#[derive(Clone, Debug)]
enum Step {
    Append(Entry),
    AppendBatch(Vec<Entry>),
    Pipeline(AckLevel, Vec<Message>),
    Flush,
    /// Gives quiet partitions the time to release their buffers.
    Pause,
    /// A reader that has been open since the engine was reads on to the end.
    CatchUp,
    LookUp,
    Reopen(EngineConfig),
}

fn any_entry() -> impl Strategy<Value = Entry> {
    let bytes = |most: usize| {
        let run = |(length, first): (usize, u8)| (0..length).map(|n| first ^ n as u8).collect();
        option::weighted(0.8, (0..most, any::<u8>()).prop_map(run))
    };
    // A narrow range makes duplicates common. 0 looks like padding in a time index.
    let timestamp = prop_oneof![2 => Just(-1), 1 => 0..2i64, 10 => EPOCH..EPOCH + 200];
    let header = (select(&["", "trace", "clé"][..]).prop_map(String::from), bytes(12));
    (timestamp, bytes(12), bytes(200), vec(header, 0..3))
        .prop_map(|(timestamp, key, value, headers)| Entry { timestamp, key, value, headers })
}

fn any_topic() -> impl Strategy<Value = TopicConfig> {
    let sizes = (
        // The lower bound fits the largest batch of `any_step`.
        prop_oneof![1_200..3_000u64, 3_000..20_000u64],
        select(&[48, 200, 1 << 20][..]),
        select(&[0, 150, 700, 4096][..]),
    );
    (sizes, select(&[0, 20][..]), any::<bool>()).prop_map(
        |((segment, index, interval), interval_ms, preallocate)| {
            TopicConfig::default()
                .partitions(PARTITIONS as u32)
                .segment_bytes(segment)
                .segment_index_bytes(index)
                .index_interval_bytes(interval)
                .index_interval(Duration::from_millis(interval_ms))
                .preallocate(preallocate)
        },
    )
}

fn any_engine() -> impl Strategy<Value = EngineConfig> {
    let io = (select(&BACKENDS[..]), select(&WRITE_MODES[..]));
    let mapping = select(&[Mapping::Off, Mapping::Indexes, Mapping::All][..]);
    let merge_bytes = select(&[0, 500, 16 << 10][..]);
    let quiet_after = select(vec![SOON, Duration::from_secs(60)]);
    let open_files = select(&[32, 200][..]);
    (io, 1..=3usize, mapping, merge_bytes, quiet_after, open_files).prop_map(
        |((backend, write_mode), shards, mapping, merge_bytes, quiet_after, open_files)| {
            EngineConfig::default()
                .backend(backend)
                .write_mode(write_mode)
                .shards(shards)
                .pin(false)
                .background_maintenance(false)
                .mapping(mapping)
                .merge_bytes(merge_bytes)
                .quiet_after(quiet_after)
                .max_open_files(shards * open_files)
        },
    )
}

fn any_step() -> impl Strategy<Value = Step> {
    let batch = || vec(any_entry(), 1..=4);
    let message = prop_oneof![
        4 => any_entry().prop_map(Message::Single),
        1 => batch().prop_map(Message::Batch),
        1 => batch().prop_map(Message::Encoded),
    ];
    let level = select(&[AckLevel::Synced, AckLevel::Written][..]);
    let pipeline = (level, vec(message, 1..25));
    prop_oneof![
        3 => any_entry().prop_map(Step::Append),
        3 => batch().prop_map(Step::AppendBatch),
        6 => pipeline.prop_map(|(level, messages)| Step::Pipeline(level, messages)),
        1 => Just(Step::Flush),
        1 => Just(Step::Pause),
        2 => Just(Step::CatchUp),
        2 => Just(Step::LookUp),
        2 => any_engine().prop_map(Step::Reopen),
    ]
}

/// An open partition beside what it should hold.
struct Modelled {
    partition: Partition,
    expected: Vec<Entry>,
    follower: Reader,
    followed: usize,
}

impl Modelled {
    fn new(partition: Partition, expected: Vec<Entry>) -> Modelled {
        assert_eq!(partition.offsets().unwrap(), 0..expected.len() as u64);
        Modelled {
            follower: reader(&partition, Seek::Latest),
            followed: expected.len(),
            partition,
            expected,
        }
    }

    /// Adds the entries to the model and returns the offset and count that they should be given.
    fn expect(&mut self, entries: Vec<Entry>) -> (u64, u32) {
        let place = (self.expected.len() as u64, entries.len() as u32);
        self.expected.extend(entries);
        place
    }

    fn append(&mut self, entry: Entry) {
        let at = entry::append(&self.partition, &entry);
        assert_eq!((at.offset, at.count), self.expect(vec![entry]));
    }

    fn append_batch(&mut self, entries: Vec<Entry>) {
        let at = entry::with_records(&entries, |it| self.partition.append_batch(it).wait());
        let at = at.unwrap();
        assert_eq!((at.offset, at.count), self.expect(entries));
    }

    fn pipeline(&mut self, level: AckLevel, messages: Vec<Message>) {
        let mut producer = self.partition.producer().ack_level(level);
        let send = |message| match message {
            Message::Single(entry) => (entry::send(&mut producer, &entry), vec![entry]),
            Message::Batch(entries) => (entry::send_batch(&mut producer, &entries), entries),
            Message::Encoded(entries) => {
                let ack = producer.send_encoded(&encode_batch(0, &entries)).wait();
                (ack.unwrap(), entries)
            }
        };
        let in_flight: Vec<(Ack, Vec<Entry>)> = messages.into_iter().map(send).collect();
        for (ack, entries) in in_flight {
            let at = ack.wait().unwrap();
            assert_eq!((at.offset, at.count), self.expect(entries));
        }
    }

    fn catch_up(&mut self) {
        let unread = (0..).zip(self.expected.clone()).skip(self.followed);
        assert_eq!(drain(&mut self.follower), Vec::from_iter(unread));
        self.followed = self.expected.len();
    }

    fn look_up(&self) {
        assert_eq!(replay(&self.partition), self.expected);
        for (offset, entry) in (0..).zip(&self.expected) {
            assert_eq!(fetch(&self.partition, offset).as_ref(), Some(entry));
            let found = first_offset(&self.partition, Seek::Offset(offset));
            assert_eq!(found, Some(offset));
        }

        // The answer to a search by time changes only just past a new maximum.
        let mut times = vec![0];
        for entry in &self.expected {
            if entry.timestamp >= *times.last().unwrap() {
                times.extend([entry.timestamp, entry.timestamp + 1]);
            }
        }
        for time in times {
            let expected = self.expected.iter().position(|it| it.timestamp >= time);
            let found = first_offset(&self.partition, Seek::Timestamp(time));
            assert_eq!(found, expected.map(|it| it as u64), "at time {time}");
        }
    }

    /// Closed files hold every offset once, and their indexes point at real batches.
    fn check_files(&self) {
        let mut next_offset = 0;
        for segment in disk::segments(self.partition.path()) {
            assert_eq!(segment.base_offset, next_offset);
            for batch in segment.batches() {
                assert_eq!(batch.offsets.start, next_offset);
                next_offset = batch.offsets.end;
            }
            check_indexes(&segment);
        }
        assert_eq!(next_offset, self.expected.len() as u64);
    }
}

fn check_indexes(segment: &Segment) {
    let batches = segment.batches();
    let starts = Vec::from_iter(batches.iter().map(|it| (it.offsets.end - 1, it.position)));
    for entry in segment.index_entries() {
        assert!(starts.contains(&entry), "stray index entry {entry:?}");
    }
    let largest = batches.iter().map(|batch| batch.max_timestamp).max();
    let closing = segment.time_entries().last().map(|entry| entry.0);
    assert_eq!(closing, largest.filter(|&timestamp| timestamp >= 0));
}

fn attach(engine: &Engine, config: &TopicConfig, expected: Vec<Vec<Entry>>) -> Vec<Modelled> {
    let partitions = topic(engine, config.clone()).partitions().into_iter();
    let logs = partitions.zip(expected).map(|(it, held)| Modelled::new(it, held));
    logs.collect()
}

fn run_history(site: &Site, config: TopicConfig, steps: Vec<(usize, Step)>) {
    if site.dir.exists() {
        fs::remove_dir_all(&site.dir).unwrap();
    }
    let mut engine = site.open();
    let mut logs = attach(&engine, &config, vec![Vec::new(); PARTITIONS]);
    for (partition, step) in steps {
        let log = &mut logs[partition];
        match step {
            Step::Append(entry) => log.append(entry),
            Step::AppendBatch(entries) => log.append_batch(entries),
            Step::Pipeline(level, messages) => log.pipeline(level, messages),
            Step::Flush => log.partition.flush().wait().unwrap(),
            Step::Pause => thread::sleep(5 * SOON),
            Step::CatchUp => log.catch_up(),
            Step::LookUp => log.look_up(),
            Step::Reopen(engine_config) => {
                close(&engine);
                engine = site.open_with(engine_config);
                let expected = logs.into_iter().map(|log| log.expected).collect();
                logs = attach(&engine, &config, expected);
            }
        }
    }
    logs.iter().for_each(Modelled::look_up);
    close(&engine);
    logs.iter().for_each(Modelled::check_files);
}

#[test]
fn every_way_of_reading_agrees_with_a_model_across_rolls_and_reopens() {
    on_every_setup(|site| {
        let mut config =
            Config { failure_persistence: None, max_shrink_time: 20_000, ..Config::default() };
        if env::var_os("PROPTEST_CASES").is_none() {
            config.cases = CASES_PER_SETUP;
        }
        let seed = match config.rng_seed {
            RngSeed::Fixed(seed) => seed,
            _ => SEED,
        };
        // Each set-up explores histories of its own.
        let setup = crc32c::crc32c(format!("{}{}", site.backend, site.write_mode).as_bytes());
        config.rng_seed = RngSeed::Fixed(seed ^ u64::from(setup));

        let histories = (any_topic(), vec((0..PARTITIONS, any_step()), 1..50));
        let outcome = TestRunner::new(config).run(&histories, |(topic, steps)| {
            run_history(site, topic, steps);
            Ok(())
        });
        if let Err(failure) = outcome {
            panic!("with PROPTEST_RNG_SEED={seed}: {failure}");
        }
    });
}
