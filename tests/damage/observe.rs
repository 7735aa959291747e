//! What a caller can learn from a damaged partition, in forms that can be compared.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use uringlog::{Engine, Error, Partition, Record, RecoveryEvent, Seek, Wait};

use crate::support::disk::fingerprint;
use crate::support::entry::{Entry, contents, reader};
use crate::support::site::Site;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    Corrupt { path: PathBuf, position: u64, offsets: Range<u64> },
    Missing(Range<u64>),
}

impl Loss {
    pub fn at((path, position): (PathBuf, u64), offsets: Range<u64>) -> Loss {
        Loss::Corrupt { path, position, offsets }
    }

    #[track_caller]
    pub fn of(error: Error) -> Loss {
        match error {
            Error::Corrupt { path, position, offsets, .. } => Loss::at((path, position), offsets),
            Error::MissingOffsets { offsets, .. } => Loss::Missing(offsets),
            other => panic!("not a report of damage: {other}"),
        }
    }

    pub fn offsets(&self) -> Range<u64> {
        let (Loss::Corrupt { offsets, .. } | Loss::Missing(offsets)) = self;
        offsets.clone()
    }
}

/// Reads a log of numbered records, seeking past each error as its message advises. Checks that
/// every offset below `end` is either read back unchanged or named in an error.
#[track_caller]
pub fn losses(partition: &Partition, end: u64, case: &str) -> Vec<Loss> {
    assert_eq!(partition.offsets().unwrap(), 0..end, "{case}");
    let mut reader = reader(partition, Seek::Earliest);
    let (mut losses, mut next) = (Vec::new(), 0);
    loop {
        match reader.next().wait() {
            Ok(Some(batch)) => {
                for record in contents(&batch) {
                    assert_eq!(record, (next, Entry::numbered(next)), "{case}");
                    next += 1;
                }
            }
            Ok(None) => break,
            Err(error) => {
                let loss = Loss::of(error);
                assert!(loss.offsets().contains(&next), "{case}: at {next}, {loss:?}");
                let again = reader.next().wait().err().map(Loss::of);
                assert_eq!(again.as_ref(), Some(&loss), "{case}: a second try got past it");
                next = loss.offsets().end;
                reader.seek(Seek::Offset(next)).wait().unwrap();
                losses.push(loss);
            }
        }
    }
    assert_eq!(next, end, "{case}: the reader stopped without an error");
    losses
}

#[track_caller]
pub fn assert_intact(partition: &Partition, end: u64, case: &str) {
    assert_eq!(losses(partition, end, case), [], "{case}");
}

/// A damaged partition may refuse appends, but must not hand out an offset below `end` again.
#[track_caller]
pub fn assert_no_offset_is_reused(partition: &Partition, end: u64, case: &str) {
    match Entry::numbered(end).with_record(|record| partition.append(record).wait()) {
        Ok(appended) => assert_eq!(appended.offset, end, "{case}"),
        Err(error) => assert!(matches!(error, Error::Fenced { .. }), "{case}: {error}"),
    }
}

#[track_caller]
pub fn refusal(partition: &Partition) -> Error {
    partition.append(Record::new("refused")).wait().unwrap_err()
}

/// Each torn tail in the report, in log order: its file, its position and the bytes kept.
pub fn cuts(engine: &Engine) -> Vec<(PathBuf, u64, Vec<u8>)> {
    let mut cuts = Vec::new();
    for event in &engine.report().recovery {
        if let RecoveryEvent::TornTailCut { path, position, bytes, kept_in, .. } = event {
            let kept = fs::read(kept_in).unwrap();
            assert_eq!(kept.len() as u64, *bytes);
            cuts.push((path.clone(), *position, kept));
        }
    }
    cuts.sort();
    cuts
}

/// What [`cuts`] should hold once `excess` has been cut off. Trailing zeros are not kept.
pub fn cut_of(path: PathBuf, position: u64, excess: &[u8]) -> Vec<(PathBuf, u64, Vec<u8>)> {
    let last = excess.iter().rposition(|&byte| byte != 0);
    Vec::from_iter(last.map(|last| (path, position, excess[..=last].to_vec())))
}

/// The directories that the report calls impaired.
pub fn impaired(engine: &Engine) -> Vec<PathBuf> {
    let paths = engine.report().recovery.iter().filter_map(|event| match event {
        RecoveryEvent::PartitionImpaired { path, .. } => Some(path.clone()),
        _ => None,
    });
    paths.collect()
}

/// The length and checksum of every `.log` file.
pub fn log_files(site: &Site) -> BTreeMap<PathBuf, Option<(usize, u32)>> {
    let mut files = fingerprint(&site.dir);
    files.retain(|path, _| path.extension().is_some_and(|extension| extension == "log"));
    files
}
