//! What recovery found.

use std::sync::Arc;

use crate::error::Error;
use crate::format::extent::LogPoint;
use crate::format::mark::Mark;
use crate::partition::edit::trim::Trim;
use crate::partition::store::Segment;
use crate::units::{FilePosition, Offset};

pub(crate) struct Recovered {
    pub segments: Vec<Arc<Segment>>,
    /// The stored mark, or else the mark to start from.
    pub mark: Mark,
    pub mark_is_stored: bool,
    /// Whether the log is new, or has records and no file of ours. Either way no commit refers to it.
    pub needs_new_id: bool,
    /// The end of the log. Unless the access was read-only, everything before it is durable.
    pub end: LogPoint,
    /// When the last segment was created.
    pub segment_created: i64,
    /// How far the last segment's index files cover it.
    pub indexed_to: Option<FilePosition>,
    /// What must be taken off the files before anything is appended.
    pub trim: Trim,
    /// Sealed segments whose index files may need writing.
    pub unindexed: Vec<Offset>,
    /// Segments that are known only by their summaries.
    pub vanished: Vec<Offset>,
    /// Segments below the start of the log whose files have yet to be removed.
    pub expired: Vec<Offset>,
    /// Whether `end` is where another process is truncating the log. Only read-only access sees that.
    pub is_truncating: bool,
    /// Set if the end of the log is lost, so that there is nowhere to append.
    pub damage: Option<Error>,
}

impl Recovered {
    /// Whether the trim removes bytes that may have been acknowledged records, whose offsets the next
    /// appends will take.
    pub fn has_torn_tail(&self) -> bool {
        self.trim.shorten.iter().chain(&self.trim.remove).any(|excess| !excess.torn.is_empty())
    }

    /// For a partition that could not be recovered.
    pub fn nothing() -> Self {
        Self { segments: Vec::new(), needs_new_id: false, ..Self::new_partition(0) }
    }

    /// For a partition that has just been given its empty first segment.
    pub fn new_partition(segment_created: i64) -> Self {
        let end = LogPoint::start_of(Offset::ZERO);
        Self {
            segments: vec![Segment::stored(end.segment..end.offset, Some(end.position))],
            mark: Mark::first(end, segment_created),
            mark_is_stored: false,
            needs_new_id: true,
            end,
            segment_created,
            indexed_to: None,
            trim: Trim::default(),
            unindexed: Vec::new(),
            vanished: Vec::new(),
            expired: Vec::new(),
            is_truncating: false,
            damage: None,
        }
    }
}
