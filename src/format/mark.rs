//! The contents of `uringlog.mark`, a partition's durable mark.

use super::extent::LogPoint;
use super::fields::{self, log_point};
use super::identity::{Epochs, Identity, TopicId};
use super::version::{FormatVersion, Unreadable};
use crate::units::{FilePosition, Offset};

/// What a partition knows about itself that its segments cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// When the first mark was made. It tells this log from an earlier log of the same name.
    pub created: i64,
    /// Rises with each write, and chooses the slot.
    pub sequence: u64,
    /// Everything before this point was synced, and every earlier segment is trimmed.
    pub durable: LogPoint,
    /// When the segment that holds `durable` was created, in milliseconds since 1970.
    pub segment_created: i64,
    pub start_offset: Offset,
    /// From this offset on there are no gaps, so a gap there is damage.
    pub gapless_from: Offset,
    /// Compaction has left one record for each key below this offset.
    pub clean_below: Offset,
    /// Compaction has replaced no segment from this offset on.
    pub rewritten_below: Offset,
    pub identity: Identity,
}

impl Mark {
    const TAG: &[u8; 4] = b"ULMK";
    const FIELDS: usize = 12;
    /// The identity frame follows the mark's own. Release 1 neither reads nor writes it.
    const IDENTITY_TAG: &[u8; 4] = b"ULID";
    const IDENTITY_FIELDS: usize = 3 + Epochs::KEPT;
    /// Writes alternate between two slots in separate blocks, so a torn write spares the other.
    const SLOT_LEN: usize = 4096;
    pub const FILE_LEN: usize = 2 * Self::SLOT_LEN;

    /// For a log that has had no mark.
    pub fn first(durable: LogPoint, segment_created: i64) -> Self {
        Self {
            created: segment_created,
            sequence: 0,
            durable,
            segment_created,
            start_offset: Offset::ZERO,
            gapless_from: Offset::ZERO,
            clean_below: Offset::ZERO,
            rewritten_below: Offset::ZERO,
            identity: Identity::default(),
        }
    }

    /// Lowers the mark to `end`. Doing so again changes nothing.
    pub fn truncate(&mut self, end: LogPoint, segment_created: i64) {
        let is_repeat = self.durable == end && self.identity.epochs.start() == end.offset;
        if !is_repeat {
            self.identity.epochs.begin(end.offset);
        }
        self.durable = end;
        self.segment_created = segment_created;
        for offset in [
            &mut self.start_offset,
            &mut self.gapless_from,
            &mut self.clean_below,
            &mut self.rewritten_below,
        ] {
            *offset = end.offset.min(*offset);
        }
    }

    /// Raises the mark to an empty segment at `offset`, where the log then starts.
    pub fn start_at(&mut self, offset: Offset, segment_created: i64) {
        self.durable = LogPoint::start_of(offset);
        self.start_offset = offset;
        self.segment_created = segment_created;
    }

    /// Segments that end at or below this offset may be removed.
    pub fn kept_from(&self) -> Offset {
        self.start_offset.min(self.durable.segment)
    }

    pub fn slot_position(&self) -> FilePosition {
        FilePosition(self.sequence % 2 * Self::SLOT_LEN as u64)
    }

    pub fn encode_slot(&self) -> Vec<u8> {
        let Identity { topic_id, epochs } = self.identity;
        let fields: [u64; Self::FIELDS] = [
            self.sequence,
            self.durable.segment.get(),
            self.durable.position.get(),
            self.durable.offset.get(),
            self.segment_created as u64,
            self.start_offset.get(),
            self.gapless_from.get(),
            self.clean_below.get(),
            epochs.current,
            epochs.start().get(),
            self.rewritten_below.get(),
            self.created as u64,
        ];
        let mut slot = fields::encode(Self::TAG, FormatVersion::V1, &fields);
        if let Some(TopicId([high, low])) = topic_id {
            let fields =
                [&[high, low, epochs.current], &epochs.starts.map(Offset::get)[..]].concat();
            slot.extend(fields::encode(Self::IDENTITY_TAG, FormatVersion::V1, &fields));
        }
        slot
    }

    /// A whole file with this mark in both slots.
    pub fn encode_file(&self) -> Vec<u8> {
        let mut slot = self.encode_slot();
        slot.resize(Self::SLOT_LEN, 0);
        slot.repeat(2)
    }

    fn decode_slot(bytes: &[u8]) -> Result<Self, Unreadable> {
        let fields: [u64; Self::FIELDS] = fields::decode(Self::TAG, bytes)?;
        let epochs = Epochs::new(fields[8], Offset(fields[9]));
        let mark = Self {
            sequence: fields[0],
            durable: log_point(fields[1], fields[2], fields[3])?,
            segment_created: fields[4] as i64,
            start_offset: Offset(fields[5]),
            gapless_from: Offset(fields[6]),
            clean_below: Offset(fields[7]),
            identity: Self::decode_identity(&bytes[fields::frame_len(Self::FIELDS)..], epochs),
            rewritten_below: Offset(fields[10]),
            created: fields[11] as i64,
        };
        let is_possible = mark.start_offset.max(mark.clean_below) <= mark.durable.offset
            && mark.sequence.max(epochs.current) <= i64::MAX as u64;
        is_possible.then_some(mark).ok_or(Unreadable::Damaged)
    }

    /// `epochs` is what the mark's own frame says, which is newer if release 1 has truncated the log.
    fn decode_identity(bytes: &[u8], epochs: Epochs) -> Identity {
        let Ok([high, low, current, starts @ ..]) =
            fields::decode::<{ Self::IDENTITY_FIELDS }>(Self::IDENTITY_TAG, bytes)
        else {
            return Identity { topic_id: None, epochs };
        };
        let mut history = Epochs { current, starts: starts.map(Offset) };
        if epochs.current.checked_sub(current) == Some(1) {
            history.begin(epochs.start());
        }
        let agrees = (history.current, history.start()) == (epochs.current, epochs.start());
        let epochs = if agrees { history } else { epochs };
        Identity { topic_id: Some(TopicId([high, low])), epochs }
    }

    fn decode_slots(bytes: &[u8]) -> (Result<Self, Unreadable>, Result<Self, Unreadable>) {
        let (first, second) = bytes.split_at(bytes.len().min(Self::SLOT_LEN));
        (Self::decode_slot(first), Self::decode_slot(second))
    }

    /// Whether both slots are intact, keep the same segments, and differ in no more than how far the log is
    /// durable. The second slot gets a change only once the first is synced, so all that they share is durable.
    pub fn slots_agree(bytes: &[u8]) -> bool {
        let (Ok(a), Ok(b)) = Self::decode_slots(bytes) else { return false };
        let Self { sequence, durable, segment_created, .. } = a;
        a == Self { sequence, durable, segment_created, ..b } && a.kept_from() == b.kept_from()
    }

    /// The newer of the file's intact slots.
    pub fn decode_file(bytes: &[u8]) -> Result<Self, Unreadable> {
        match Self::decode_slots(bytes) {
            (Ok(a), Ok(b)) => Ok(std::cmp::max_by_key(a, b, |mark| mark.sequence)),
            (Err(Unreadable::Damaged), other) | (other, Err(Unreadable::Damaged)) => other,
            (Err(newer), _) | (_, Err(newer)) => Err(newer),
        }
    }
}
