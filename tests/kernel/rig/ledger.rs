//! What the workload's partitions must hold, going by all that was promised so far.

use uringlog::{Engine, Partition, Seek, Wait};

use super::workload::{Event, Message, STREAMS, Stream, is_whole_appends};
use crate::support::disk::{self, Segment};
use crate::support::entry::{EPOCH, Entry, append, contents, fetch, first_offset, reader};
use crate::support::site::Site;

/// Records that are looked up through the indexes, in each partition at each check.
const LOOK_UPS: usize = 8;

pub struct Ledger {
    accounts: Vec<Account>,
}

struct Account {
    stream: &'static Stream,
    /// Each run's first offset and number, in order. It holds the offsets up to the next's first.
    runs: Vec<(u64, u32)>,
    /// Everything before it survives a kill.
    written: u64,
    /// Everything before it survives a power cut.
    synced: u64,
}

impl Ledger {
    pub fn new() -> Ledger {
        let open = |stream| Account { stream, runs: Vec::new(), written: 0, synced: 0 };
        Ledger { accounts: STREAMS.iter().map(open).collect() }
    }

    pub fn enter(&mut self, message: Message) {
        let account = &mut self.accounts[message.stream];
        match message.event {
            Event::Opened { run, end } => {
                account.recovered_to(end);
                account.runs.push((end, run));
            }
            Event::Written { end } => account.written = account.written.max(end),
            Event::Synced { end } => account.synced_to(end),
            Event::Failed { error } => panic!("{}: {error}", account.stream.topic),
        }
    }

    /// Releases the promises that a power cut may break.
    pub fn forget_unsynced(&mut self) {
        self.accounts.iter_mut().for_each(|account| account.written = account.synced);
    }

    pub fn records(&self) -> u64 {
        self.accounts.iter().map(|account| account.written).sum()
    }

    /// Reads everything back from an engine that has just been opened.
    pub fn check(&mut self, engine: &Engine) {
        for account in &mut self.accounts {
            let partition = account.stream.partition(engine);
            let offsets = partition.offsets().unwrap();
            assert_eq!(offsets.start, 0);
            account.recovered_to(offsets.end);
            account.check_records(&partition);
        }
    }

    /// Appends a record to each partition, after a [`check`](Self::check).
    pub fn append_to_each(&mut self, engine: &Engine) {
        let run = fastrand::u32(..);
        for account in &mut self.accounts {
            let (stream, end) = (account.stream, account.synced);
            assert_eq!(append(&stream.partition(engine), &stream.entry(run, end)).offset, end);
            account.runs.push((end, run));
            account.synced_to(end + 1);
        }
    }

    /// Checks a closed directory without the library's help, and counts its rolls.
    pub fn check_files(&self, site: &Site) -> usize {
        let check = |account: &Account| {
            let topic = account.stream.topic;
            let segments = disk::segments(&site.dir.join(format!("{topic}-0")));
            let batches = segments.iter().flat_map(Segment::batches);
            assert!(batches.flat_map(|batch| batch.offsets).eq(0..account.synced), "{topic}");
            segments.len() - 1
        };
        self.accounts.iter().map(check).sum()
    }
}

impl Account {
    fn synced_to(&mut self, end: u64) {
        (self.written, self.synced) = (self.written.max(end), self.synced.max(end));
    }

    fn recovered_to(&mut self, end: u64) {
        let (topic, promised) = (self.stream.topic, self.written);
        assert!(end >= promised, "{topic}: {end} of {promised} acknowledged records are left");
        let start = self.runs.last().map_or(0, |&(start, _)| start);
        assert!(is_whole_appends(end - start), "{topic}: part of a batch is left before {end}");
        // Readers can see what recovery kept, so that may never be taken back either.
        self.synced_to(end);
    }

    fn entry(&self, offset: u64) -> Entry {
        let (_, run) = self.runs.iter().rfind(|&&(start, _)| start <= offset).unwrap();
        self.stream.entry(*run, offset)
    }

    fn check_records(&self, partition: &Partition) {
        let topic = self.stream.topic;
        let (mut reader, mut next) = (reader(partition, Seek::Earliest), 0);
        while let Some(batch) = reader.next().wait().unwrap() {
            for (offset, entry) in contents(&batch) {
                assert_eq!(offset, next, "{topic}");
                // Not `assert_eq`, which would print whole values.
                assert!(entry == self.entry(offset), "{topic}: record {offset} has changed");
                next += 1;
            }
        }
        assert_eq!(next, self.synced, "{topic}: the reader stopped short");

        for offset in (0..LOOK_UPS).map(|_| fastrand::u64(..next)) {
            assert!(fetch(partition, offset) == Some(self.entry(offset)), "{topic}: {offset}");
            let by_time = first_offset(partition, Seek::Timestamp(EPOCH + offset as i64));
            assert_eq!(by_time, Some(offset), "{topic}");
        }
    }
}
