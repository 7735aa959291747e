//! A child that appends to several partitions until it is killed, and tells what it was promised.
//!
//! A record's bytes follow from its stream, its offset and the run that wrote it. So the parent
//! needs no copy of them, and notices an offset that a later run has taken over.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use uringlog::{Ack, AckLevel, Appended, Engine, Partition, RecoveryEvent, TopicConfig, Wait};

use super::setups::open_exactly;
use crate::support::child::tell_parent;
use crate::support::entry::{EPOCH, Entry, with_records};
use crate::support::site::Site;
use crate::support::waiting::eventually;

/// Of every eight records in a run, the first three are sent singly and the rest as one batch.
const CYCLE: u64 = 8;
const SINGLES: u64 = 3;

/// One partition, and the way it is appended to.
pub struct Stream {
    pub topic: &'static str,
    /// The levels that appends take in turn.
    levels: &'static [AckLevel],
    /// With none, each append is one blocking call.
    in_flight: usize,
    appends_per_flush: Option<usize>,
    largest_value: u64,
    segment_bytes: u64,
}

const BASE: Stream = Stream {
    topic: "",
    levels: &[AckLevel::Synced],
    in_flight: 16,
    appends_per_flush: None,
    largest_value: 1500,
    segment_bytes: 128 << 10,
};

pub static STREAMS: [Stream; 7] = [
    Stream { topic: "one-by-one", in_flight: 1, segment_bytes: 16 << 10, ..BASE },
    Stream { topic: "pipelined", ..BASE },
    Stream { topic: "flushed", levels: &[AckLevel::Written], appends_per_flush: Some(37), ..BASE },
    Stream {
        topic: "mixed",
        levels: &[AckLevel::Written, AckLevel::Written, AckLevel::Synced],
        in_flight: 2,
        ..BASE
    },
    // These two seldom roll, so they stay in the journal.
    Stream { topic: "steady", in_flight: 2, largest_value: 300, segment_bytes: 1 << 20, ..BASE },
    Stream { topic: "blocking", in_flight: 0, largest_value: 300, segment_bytes: 1 << 20, ..BASE },
    // Enough in flight for writes to overlap.
    Stream { topic: "bulk", largest_value: 64 << 10, segment_bytes: 2 << 20, ..BASE },
];

impl Stream {
    pub fn entry(&self, run: u32, offset: u64) -> Entry {
        let pattern = format!("{} {run} {offset};", self.topic).into_bytes();
        let len = pattern.len() + (offset * 7919 % self.largest_value) as usize;
        let (timestamp, key) = (EPOCH + offset as i64, Some(pattern.clone()));
        Entry { timestamp, key, value: Some(pattern), headers: Vec::new() }.sized(len)
    }

    pub fn partition(&self, engine: &Engine) -> Partition {
        engine.topic(self.topic).unwrap().partition(0).unwrap()
    }

    fn append_until_failure(&self, partition: &Partition, run: u32) -> uringlog::Result<()> {
        let start = partition.offsets()?.end;
        self.tell(Event::Opened { run, end: start });
        let mut producers =
            Vec::from_iter(self.levels.iter().map(|&level| partition.producer().ack_level(level)));
        let mut waiting: VecDeque<(Ack, AckLevel, u64)> = VecDeque::new();
        let mut next = start;
        for sent in 1.. {
            let count = if (next - start) % CYCLE < SINGLES { 1 } else { CYCLE - SINGLES };
            let entries = Vec::from_iter((next..next + count).map(|at| self.entry(run, at)));
            if self.in_flight == 0 {
                let appended =
                    with_records(&entries, |records| partition.append_batch(records).wait())?;
                assert_eq!(appended.offset, next);
                next += count;
                self.tell(Event::Synced { end: next });
                continue;
            }
            let turn = sent % producers.len();
            let producer = &mut producers[turn];
            let ack = with_records(&entries, |records| match records {
                [single] => producer.send(*single).wait(),
                batch => producer.send_batch(batch).wait(),
            })?;
            next += count;
            waiting.push_back((ack, self.levels[turn], next));

            if self.appends_per_flush.is_some_and(|period| sent % period == 0) {
                producer.flush().wait()?;
                self.tell(Event::Synced { end: next });
            }
            while waiting.len() >= self.in_flight
                || waiting.front().is_some_and(|(ack, ..)| ack.is_finished())
            {
                let (ack, level, end) = waiting.pop_front().unwrap();
                let Appended { offset, count, .. } = ack.wait()?;
                assert_eq!(offset + u64::from(count), end, "offsets follow the order of sends");
                let is_synced = level == AckLevel::Synced;
                self.tell(if is_synced { Event::Synced { end } } else { Event::Written { end } });
            }
        }
        Ok(())
    }

    fn tell(&self, event: Event) {
        let event = match event {
            Event::Opened { run, end } => format!("opened {run} {end}"),
            Event::Written { end } => format!("written {end}"),
            Event::Synced { end } => format!("synced {end}"),
            Event::Failed { error } => format!("failed {error}"),
        };
        tell_parent(&format!("{} {} {event}", self.topic, now().as_nanos()));
    }
}

/// Whether the first `records` of a run end between two appends.
pub fn is_whole_appends(records: u64) -> bool {
    records % CYCLE <= SINGLES
}

/// A clock that all processes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

pub enum Event {
    Opened { run: u32, end: u64 },
    Written { end: u64 },
    Synced { end: u64 },
    Failed { error: String },
}

pub struct Message {
    /// An index into [`STREAMS`].
    pub stream: usize,
    /// Read from [`now`] just after the event.
    pub time: Duration,
    pub event: Event,
}

impl Message {
    pub fn parse(line: &str) -> Message {
        let words: Vec<_> = line.split(' ').collect();
        let event = match words[2..] {
            ["opened", run, end] => {
                Event::Opened { run: run.parse().unwrap(), end: end.parse().unwrap() }
            }
            ["written", end] => Event::Written { end: end.parse().unwrap() },
            ["synced", end] => Event::Synced { end: end.parse().unwrap() },
            ["failed", ..] => Event::Failed { error: words[3..].join(" ") },
            _ => panic!("the child said {line:?}"),
        };
        let stream = STREAMS.iter().position(|stream| stream.topic == words[0]).unwrap();
        Message { stream, time: Duration::from_nanos(words[1].parse().unwrap()), event }
    }
}

/// Opens a directory that has suffered nothing worse than a crash. Its journal soon reuses its files.
pub fn open_after_crash(site: &Site) -> Engine {
    let leaves_mode_unset = site.write_mode == uringlog::WriteMode::Direct && fastrand::bool();
    let config = if leaves_mode_unset { site.config_without_write_mode() } else { site.config() };
    let engine = open_exactly(site, config.shards(fastrand::usize(1..=3)).journal_bytes(256 << 10));
    for event in &engine.report().recovery {
        use RecoveryEvent::{IndexesRebuilt, TornTailCut};
        assert!(matches!(event, TornTailCut { .. } | IndexesRebuilt { .. }), "{event}");
    }
    engine
}

/// The child's part.
pub fn write_until_killed(site: &Site) {
    let (engine, run) = (open_after_crash(site), fastrand::u32(..));
    let start = |stream: &'static Stream| {
        let config =
            TopicConfig::default().segment_bytes(stream.segment_bytes).index_interval_bytes(1000);
        engine.topic_or_create(stream.topic, config).wait().unwrap();
        (stream, stream.partition(&engine))
    };
    let write = |(stream, partition): (&'static Stream, Partition)| {
        thread::spawn(move || {
            // Expected between a power cut and the kill. The parent knows when that was.
            let error = stream.append_until_failure(&partition, run).unwrap_err().to_string();
            stream.tell(Event::Failed { error });
            loop {
                thread::park();
            }
        })
    };
    let partitions = Vec::from_iter(STREAMS.iter().map(start));
    let writers = Vec::from_iter(partitions.into_iter().map(write));
    eventually("the kill comes", || writers.iter().any(|writer| writer.is_finished()));
    panic!("a writer panicked");
}
