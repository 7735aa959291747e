//! Turns fuzzer input into a partition's files: a plausible log first, then faults on top.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use arbitrary::Arbitrary;
use uringlog::Record;
use uringlog::internals::{
    BatchHeader, Extent, IndexRule, MARK_FILE, Mark, Offset, SegmentFile, Summary, store_records,
};

pub const INDEX_RULE: IndexRule = IndexRule { interval_bytes: 100, interval_ms: 0 };

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A partition before its faults.
pub struct Intact {
    pub files: Files,
    /// Offsets and timestamps.
    pub records: Vec<(u64, i64)>,
    /// The offsets that the mark shows to be durable and free of gaps.
    pub vouched_for: Range<u64>,
}

#[derive(Arbitrary, Debug)]
pub struct Layout {
    first_offset: u8,
    /// Which of the boundaries between batches the mark is at. Kafka's directories have no mark.
    mark: Option<u8>,
    faults: [Option<(u8, Fault)>; 3],
    steps: [Step; 16],
}

#[derive(Arbitrary, Debug)]
enum Step {
    Batch { timestamps: (u8, Option<u8>), value_len: u8 },
    Gap(u8),
    Index,
    Roll,
}

#[derive(Arbitrary, Debug)]
enum Fault {
    Remove,
    Resize(u16),
    Flip { at: u16, bits: u8 },
    Write { at: u16, bytes: Vec<u8> },
    Copy { from: u16, to: u16, len: u8 },
    Forge { field: u8, value: u64, shift: u8 },
}

impl Layout {
    /// Whether a mark or a summary may pass its checksum and yet be untrue.
    pub fn is_forged(&self) -> bool {
        self.faults.iter().flatten().any(|(_, fault)| matches!(fault, Fault::Forge { .. }))
    }

    pub fn copies_bytes(&self) -> bool {
        self.faults.iter().flatten().any(|(_, fault)| matches!(fault, Fault::Copy { .. }))
    }

    pub fn damage(&self, mut files: Files) -> Files {
        for (choice, fault) in self.faults.iter().flatten() {
            let mut targets = files.keys().filter(|path| fault.suits(path, *choice)).cycle();
            let Some(path) = targets.nth(usize::from(choice / 2)).cloned() else { continue };
            let bytes = files.remove(&path).unwrap();
            files.extend(fault.apply(bytes).map(|bytes| (path, bytes)));
        }
        files
    }

    pub fn intact(&self, dir: &Path) -> Intact {
        let start_offset = Offset(self.first_offset.into());
        let mut extent = Extent::empty(start_offset);
        let mut files = Files::from([(SegmentFile::Log.path(dir, start_offset), Vec::new())]);
        let (mut offsets, mut times) = (Vec::new(), Vec::new());
        let (mut boundaries, mut stored) = (vec![extent.end], Vec::new());
        let (mut next_offset, mut gapless_from) = (start_offset, start_offset);
        // Only Kafka leaves gaps, so they all come before anything that the engine indexed.
        let mut is_adopted = false;
        for step in &self.steps {
            let base = extent.end.segment;
            match *step {
                Step::Batch { timestamps: (first, second), value_len } => {
                    let value = vec![b'v'; value_len.into()];
                    let stamps = [first].into_iter().chain(second).map(|it| i64::from(it) - 1);
                    stored.extend((next_offset.get()..).zip(stamps.clone()));
                    let records: Vec<_> =
                        stamps.map(|it| Record::new(&value).timestamp(it)).collect();
                    let batch = store_records(&records, next_offset.get()).unwrap();
                    if next_offset > extent.end.offset {
                        (gapless_from, boundaries) = (next_offset, Vec::new());
                    }
                    if let Some(new) = extent.add(&BatchHeader::parse(&batch).unwrap(), INDEX_RULE)
                    {
                        offsets.extend(new.offset.encode(base));
                        times.extend(new.time.iter().flat_map(|entry| entry.encode(base)));
                    }
                    files.entry(SegmentFile::Log.path(dir, base)).or_default().extend(batch);
                    next_offset = extent.end.offset;
                    boundaries.push(extent.end);
                }
                Step::Gap(len) if !is_adopted => next_offset += u64::from(len),
                Step::Index if next_offset == extent.end.offset => {
                    is_adopted = true;
                    let (offset_index_crc, time_index_crc) =
                        (crc32c::crc32c(&offsets), crc32c::crc32c(&times));
                    let summary =
                        Summary { extent, offset_index_crc, time_index_crc, gapless_from };
                    let mut times = times.clone();
                    times.extend(extent.closing_entry().iter().flat_map(|it| it.encode(base)));
                    files.insert(SegmentFile::OffsetIndex.path(dir, base), offsets.clone());
                    files.insert(SegmentFile::TimeIndex.path(dir, base), times);
                    files.insert(SegmentFile::Summary.path(dir, base), summary.encode());
                }
                Step::Roll if !extent.is_empty() => {
                    extent = Extent::empty(extent.end.offset);
                    (offsets, times) = Default::default();
                    files.insert(SegmentFile::Log.path(dir, extent.end.segment), Vec::new());
                    boundaries.push(extent.end);
                }
                Step::Gap(_) | Step::Index | Step::Roll => {}
            }
        }
        let mut vouched_for = 0..0;
        if let Some(choice) = self.mark {
            let durable = boundaries[usize::from(choice) % boundaries.len()];
            let mark = Mark { sequence: 1, start_offset, gapless_from, ..Mark::first(durable, 0) };
            files.insert(dir.join(MARK_FILE), mark.encode_slot());
            vouched_for = Offset::plain(gapless_from..durable.offset);
        }
        Intact { files, records: stored, vouched_for }
    }
}

impl Fault {
    /// Most files are indexes, so half of the choices are kept for the logs.
    fn suits(&self, path: &Path, choice: u8) -> bool {
        let is = |extension| path.extension().is_some_and(|found| found == extension);
        match self {
            Self::Forge { .. } => is("mark") || is("summary"),
            _ => is("log") || choice % 2 == 1,
        }
    }

    fn apply(&self, mut file: Vec<u8>) -> Option<Vec<u8>> {
        let len = file.len();
        let within = |at: u16| usize::from(at) % (len + 1);
        match *self {
            Self::Remove => return None,
            Self::Resize(to) => file.resize(usize::from(to) % (2 * len + 1), 0),
            Self::Flip { at, bits } => {
                if let Some(byte) = file.get_mut(within(at)) {
                    *byte ^= bits;
                }
            }
            Self::Write { at, ref bytes } => write(&mut file, within(at), bytes),
            Self::Copy { from, to, len } => {
                let bytes: Vec<_> = file[within(from)..].iter().copied().take(len.into()).collect();
                write(&mut file, within(to), &bytes);
            }
            // Marks and summaries are a tag, a version, 64-bit fields and a checksum.
            Self::Forge { field, value, shift } if len >= 20 => {
                let at = 8 + 8 * (usize::from(field) % ((len - 12) / 8));
                write(&mut file, at, &(value >> (shift % 64)).to_be_bytes());
                let crc = crc32c::crc32c(&file[..len - 4]);
                write(&mut file, len - 4, &crc.to_be_bytes());
            }
            Self::Forge { .. } => {}
        }
        Some(file)
    }
}

fn write(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    file.resize(file.len().max(at + bytes.len()), 0);
    file[at..at + bytes.len()].copy_from_slice(bytes);
}
