//! The names of files and directories. Ours are chosen so that a Kafka broker ignores them, but for
//! the journal's directory, whose records the broker would miss.

use std::path::{Path, PathBuf};

use crate::units::{FilePosition, Offset};

pub const LOCK_FILE: &str = ".lock";
pub const FORMAT_FILE: &str = "uringlog.format";
pub const RESERVE_FILE: &str = "uringlog.reserve";
pub const MAINTAINED_FILE: &str = "uringlog.maintained";
pub const JOURNAL_DIR: &str = "uringlog.journal";
pub const LOSS_FILE: &str = "uringlog.loss";
pub const ACKNOWLEDGED_FILE: &str = "uringlog.acknowledged";
pub const BACKUP_FILE: &str = "uringlog.backup";
pub const UNFINISHED_FILE: &str = "uringlog.unfinished";
pub const MARK_FILE: &str = "uringlog.mark";
pub const SPARE_FILE: &str = "uringlog.spare";
pub const COMPACTED_FILE: &str = "uringlog.compacted";
pub const SHORTENED_FILE: &str = "uringlog.shortened";
pub const TRUNCATION_FILE: &str = "uringlog.truncation";

/// A broker has the first two in its log directory, and the others in each partition.
pub const KAFKA_META_FILE: &str = "meta.properties";
pub const KAFKA_START_FILE: &str = "log-start-offset-checkpoint";
pub const KAFKA_RECOVERY_POINT_FILE: &str = "recovery-point-offset-checkpoint";
pub const KAFKA_CLEAN_SHUTDOWN_FILE: &str = ".kafka_cleanshutdown";
pub const KAFKA_TOPIC_ID_FILE: &str = "partition.metadata";
pub const KAFKA_EPOCHS_FILE: &str = "leader-epoch-checkpoint";

/// Holds the groups' committed offsets. It is not Kafka's name, which a broker's directory has.
pub const OFFSETS_TOPIC: &str = "__uringlog_offsets";
pub const INTERNAL_PREFIX: &str = "__uringlog_";

/// With the longest topic name, a sixth digit would overflow a 255-byte file name.
pub const MAX_PARTITIONS: u32 = 100_000;
pub const LONGEST_GROUP_NAME: usize = i16::MAX as usize;
const MAX_TOPIC_LEN: usize = 249;
pub const EXPORTED_EXTENSION: &str = "exported";
const JOURNAL_SUFFIX: &str = ".journal";
const TOPIC_SUFFIX: &str = ".topic";
const DELETED_TOPIC_SUFFIX: &str = ".gone";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SegmentFile {
    Log,
    OffsetIndex,
    TimeIndex,
    Summary,
    RecordIndex,
}

impl SegmentFile {
    pub const ALL: [Self; 5] =
        [Self::Log, Self::OffsetIndex, Self::TimeIndex, Self::Summary, Self::RecordIndex];

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::OffsetIndex => "index",
            Self::TimeIndex => "timeindex",
            Self::Summary => "summary",
            Self::RecordIndex => "recordindex",
        }
    }

    pub fn path(self, dir: &Path, base_offset: Offset) -> PathBuf {
        numbered(dir, base_offset, self.extension())
    }

    pub fn parse(name: &str) -> Option<(Offset, Self)> {
        let (base_offset, extension) = parse_numbered(name)?;
        Some((base_offset, Self::ALL.into_iter().find(|kind| kind.extension() == extension)?))
    }
}

/// The base offset and extension of any file that belongs to a segment.
pub fn parse_numbered(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let well_formed = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some((Offset(digits.parse::<i64>().ok().filter(|_| well_formed)? as u64), extension))
}

fn numbered(dir: &Path, base_offset: Offset, extension: &str) -> PathBuf {
    dir.join(format!("{base_offset:020}.{extension}"))
}

/// A segment on its way into a broker's directory.
pub fn exported_file(dir: &Path, base_offset: Offset) -> PathBuf {
    numbered(dir, base_offset, EXPORTED_EXTENSION)
}

/// Kafka's name for a complete segment that is replacing those whose offsets it covers.
pub fn swap_file(dir: &Path, base_offset: Offset) -> PathBuf {
    numbered(dir, base_offset, "log.swap")
}

/// What a segment may have beside its `.log`: our files, any that a crash caught being replaced,
/// and Kafka's transaction index and producer snapshot.
pub fn side_files(dir: &Path, base_offset: Offset) -> Vec<PathBuf> {
    let ours = SegmentFile::ALL.map(|kind| kind.path(dir, base_offset));
    let half_written = ours.iter().map(|path| temporary(path));
    let kafkas = ["txnindex", "snapshot"].map(|extension| numbered(dir, base_offset, extension));
    ours[1..].iter().cloned().chain(half_written).chain(kafkas).collect()
}

/// Where the next contents of `path` are prepared. It is never longer than a topic file's name.
pub fn temporary(path: &Path) -> PathBuf {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    path.with_extension(format!("{extension:.2}~"))
}

/// Where bytes removed from a segment are kept. `copy` tells apart cuts at the same place.
pub fn cut_file(dir: &Path, base_offset: Offset, position: FilePosition, copy: u32) -> PathBuf {
    dir.join(format!("uringlog-{base_offset:020}-{position}-{copy}.cut"))
}

pub fn journal_file(journal_dir: &Path, id: u64) -> PathBuf {
    journal_dir.join(format!("{id:016x}{JOURNAL_SUFFIX}"))
}

pub fn is_journal_file(name: &str) -> bool {
    let is_id = |id: &str| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_suffix(JOURNAL_SUFFIX).is_some_and(is_id)
}

/// Where a copy is kept of a journal file that could not be wholly replayed.
pub fn cut_journal(data_dir: &Path, copy: u32) -> PathBuf {
    data_dir.join(format!("uringlog-{copy}{JOURNAL_SUFFIX}.cut"))
}

/// Where a damaged topic file is kept.
pub fn cut_settings(topic_file: &Path, copy: u32) -> PathBuf {
    topic_file.with_extension(if copy == 0 { "cut".into() } else { format!("cut{copy}") })
}

/// Gives the rule that `name` breaks, if any.
pub fn check_topic(name: &str) -> Result<(), &'static str> {
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        Err("only ASCII letters, digits, '.', '_' and '-' are allowed")
    } else if name.is_empty() || name.len() > MAX_TOPIC_LEN {
        Err("it must have 1 to 249 characters")
    } else if name == "." || name == ".." {
        Err("it must not be \".\" or \"..\"")
    } else {
        Ok(())
    }
}

pub fn topic_file(dir: &Path, topic: &str) -> PathBuf {
    dir.join(format!("{topic}{TOPIC_SUFFIX}"))
}

pub fn parse_topic_file(name: &str) -> Option<&str> {
    name.strip_suffix(TOPIC_SUFFIX).filter(|topic| check_topic(topic).is_ok())
}

/// What a topic's file is named while the topic is being deleted.
pub fn deleted_topic_file(dir: &Path, topic: &str) -> PathBuf {
    dir.join(format!("{topic}{DELETED_TOPIC_SUFFIX}"))
}

pub fn parse_deleted_topic_file(name: &str) -> Option<&str> {
    name.strip_suffix(DELETED_TOPIC_SUFFIX).filter(|topic| check_topic(topic).is_ok())
}

pub fn partition_dir(dir: &Path, topic: &str, partition: u32) -> PathBuf {
    dir.join(format!("{topic}-{partition}"))
}

pub fn parse_partition_dir(name: &str) -> Option<(&str, u32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let partition = u32::try_from(digits.parse::<i32>().ok()?).ok()?;
    (check_topic(topic).is_ok() && partition.to_string() == digits).then_some((topic, partition))
}
