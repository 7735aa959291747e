//! A journal file: two copies of a header, and then frames of entries.
//!
//! A file is used again and again, each time under a new salt. A frame's checksum covers the salt and
//! the frame's position, so neither a stale frame nor a record that looks like a frame can pass.

use super::extent::MAX_RELATIVE;
use super::identity::TopicId;
use super::version::{FormatVersion, Unreadable};
use super::{checksum, field, fields, names};
use crate::units::{FilePosition, Offset};

/// Frames start on multiples of this, so a torn write spares every earlier frame.
pub const SECTOR_LEN: usize = 512;
/// Each copy of the header has a block to itself.
const HEADER_BLOCK_LEN: usize = 4096;
pub const FIRST_FRAME: FilePosition = FilePosition(2 * HEADER_BLOCK_LEN as u64);
pub const FRAME_HEADER_LEN: usize = 16;
pub const LARGEST_FRAME: usize = 256 << 10;
pub const LARGEST_FILE: u64 = 1 << 30;
const ENTRY_FIELDS_LEN: usize = 40;
pub const LARGEST_ENTRY_HEADER: usize = 1 + u8::MAX as usize + ENTRY_FIELDS_LEN;

/// Describes one use of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    pub salt: u64,
    /// The salt of the file that the journal used before this one.
    pub previous_salt: u64,
    pub end: FilePosition,
}

impl FileHeader {
    const TAG: &[u8; 4] = b"ULJN";

    /// Fills the bytes before the first frame.
    pub fn encode(&self, out: &mut [u8]) {
        let fields = [self.salt, self.previous_salt, self.end.get()];
        let copy = fields::encode(Self::TAG, FormatVersion::V2, &fields);
        out[..FIRST_FRAME.index()].fill(0);
        for start in [0, HEADER_BLOCK_LEN] {
            out[start..][..copy.len()].copy_from_slice(&copy);
        }
    }

    /// The first intact copy. The copies differ only before any frame has the newer salt.
    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let copy = |start: usize| {
            let [salt, previous_salt, len] =
                fields::decode(Self::TAG, bytes.get(start..).unwrap_or_default())?;
            let header = Self { salt, previous_salt, end: FilePosition(len) };
            (len <= LARGEST_FILE).then_some(header).ok_or(Unreadable::Damaged)
        };
        match copy(0) {
            Err(Unreadable::Damaged) => copy(HEADER_BLOCK_LEN),
            first => first,
        }
    }
}

/// The entries of one durable write.
pub struct Frame<'a> {
    /// Where the frames of the previous file ended.
    pub previous_end: FilePosition,
    entries: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoFrame {
    /// More bytes are needed to tell.
    Incomplete,
    Invalid,
}

fn header_checksum(salt: u64, position: FilePosition, fields: &[u8]) -> [u8; 4] {
    let place = [salt.to_be_bytes(), position.get().to_be_bytes()];
    crc32c::crc32c_append(crc32c::crc32c(place.as_flattened()), fields).to_be_bytes()
}

impl<'a> Frame<'a> {
    /// Writes the header of `frame`, whose entries are in place.
    pub fn seal(frame: &mut [u8], salt: u64, position: FilePosition, previous_end: FilePosition) {
        let (header, entries) = frame.split_at_mut(FRAME_HEADER_LEN);
        let fields = [entries.len() as u32, previous_end.get() as u32, checksum::of(entries)];
        let (front, checksum) = header.split_at_mut(FRAME_HEADER_LEN - 4);
        front.copy_from_slice(fields.map(u32::to_be_bytes).as_flattened());
        checksum.copy_from_slice(&header_checksum(salt, position, front));
    }

    /// `bytes` are those of the file from `position` on.
    pub fn parse(bytes: &'a [u8], salt: u64, position: FilePosition) -> Result<Self, NoFrame> {
        let (header, rest) = bytes.split_at_checked(FRAME_HEADER_LEN).ok_or(NoFrame::Incomplete)?;
        let (front, checksum) = header.split_at(FRAME_HEADER_LEN - 4);
        let [len, previous_end, crc] = [0, 4, 8].map(|at| u32::from_be_bytes(field(front, at)));
        if !(1..=LARGEST_FRAME - FRAME_HEADER_LEN).contains(&(len as usize))
            || checksum != header_checksum(salt, position, front)
        {
            return Err(NoFrame::Invalid);
        }
        let entries = rest.get(..len as usize).ok_or(NoFrame::Incomplete)?;
        let frame = Self { previous_end: FilePosition(previous_end.into()), entries };
        let is_whole = checksum::of(entries) == crc
            && frame.entries().map(|entry| entry.len()).sum::<usize>() == entries.len();
        is_whole.then_some(frame).ok_or(NoFrame::Invalid)
    }

    /// The distance to the next frame.
    pub fn padded_len(&self) -> usize {
        (FRAME_HEADER_LEN + self.entries.len()).next_multiple_of(SECTOR_LEN)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let mut rest = self.entries;
        std::iter::from_fn(move || Entry::parse(rest).inspect(|it| rest = &rest[it.len()..]))
    }
}

/// One segment of one log, in one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub topic_id: TopicId,
    pub epoch: u64,
    pub segment: Offset,
}

/// Whole batches, and where in a segment they belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The name of the partition's directory.
    pub partition: &'a str,
    pub destination: Destination,
    pub position: FilePosition,
    pub batches: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The size of an entry for `partition`, less its batches.
    pub fn header_len(partition: &str) -> usize {
        1 + partition.len() + ENTRY_FIELDS_LEN
    }

    pub(crate) fn len(&self) -> usize {
        Self::header_len(self.partition) + self.batches.len()
    }

    /// Writes the entry at the start of `out`, and gives its size.
    pub fn encode(&self, out: &mut [u8]) -> usize {
        let Destination { topic_id: TopicId([high, low]), epoch, segment } = self.destination;
        let wide = [high, low, epoch, segment.get()].map(u64::to_be_bytes);
        let narrow = [self.position.get() as u32, self.batches.len() as u32].map(u32::to_be_bytes);
        let name = self.partition.as_bytes();
        [&[name.len() as u8], name, wide.as_flattened(), narrow.as_flattened(), self.batches]
            .into_iter()
            .fold(0, |at, part| {
                out[at..at + part.len()].copy_from_slice(part);
                at + part.len()
            })
    }

    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&name_len, rest) = bytes.split_first()?;
        let (name, rest) = rest.split_at_checked(name_len.into())?;
        let (fields, rest) = rest.split_at_checked(ENTRY_FIELDS_LEN)?;
        // The name becomes a path.
        let partition = str::from_utf8(name).ok()?;
        names::parse_partition_dir(partition)?;
        let [high, low, epoch, segment] =
            [0, 8, 16, 24].map(|at| u64::from_be_bytes(field(fields, at)));
        let [position, len] = [32, 36].map(|at| u32::from_be_bytes(field(fields, at)));
        let (topic_id, segment) = (TopicId([high, low]), Offset(segment));
        if segment > Offset::LIMIT || u64::from(position) + u64::from(len) > MAX_RELATIVE {
            return None;
        }
        Some(Self {
            partition,
            destination: Destination { topic_id, epoch, segment },
            position: FilePosition(position.into()),
            batches: rest.get(..len as usize)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: Entry<'static> = Entry {
        partition: "orders-3",
        destination: Destination { topic_id: TopicId([1, 2]), epoch: 3, segment: Offset(4) },
        position: FilePosition(5),
        batches: b"batches",
    };

    fn frame_of(entries: &[Entry<'_>]) -> Vec<u8> {
        let mut bytes = vec![0; SECTOR_LEN];
        let len = entries.iter().fold(FRAME_HEADER_LEN, |at, it| at + it.encode(&mut bytes[at..]));
        bytes.truncate(len);
        Frame::seal(&mut bytes, 7, FIRST_FRAME, FilePosition(9));
        bytes
    }

    #[test]
    fn a_frame_passes_only_whole_in_its_place_and_under_its_salt() {
        let bytes = frame_of(&[ENTRY, ENTRY]);
        let frame = Frame::parse(&bytes, 7, FIRST_FRAME).unwrap();
        assert_eq!(Vec::from_iter(frame.entries()), [ENTRY, ENTRY]);
        assert_eq!((frame.previous_end, frame.padded_len()), (FilePosition(9), SECTOR_LEN));

        let flaw = |bytes: &[u8], salt, position| Frame::parse(bytes, salt, position).err();
        assert_eq!(flaw(&bytes, 8, FIRST_FRAME), Some(NoFrame::Invalid));
        assert_eq!(flaw(&bytes, 7, FIRST_FRAME + 512), Some(NoFrame::Invalid));
        for at in 0..bytes.len() {
            assert_eq!(flaw(&bytes[..at], 7, FIRST_FRAME), Some(NoFrame::Incomplete));
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert_eq!(flaw(&flipped, 7, FIRST_FRAME), Some(NoFrame::Invalid));
        }
    }

    #[test]
    fn an_entry_cannot_name_a_path_outside_the_directory() {
        let bytes = frame_of(&[Entry { partition: "../orders-3", ..ENTRY }]);
        assert_eq!(Frame::parse(&bytes, 7, FIRST_FRAME).err(), Some(NoFrame::Invalid));
    }

    #[test]
    fn either_copy_of_the_header_is_enough() {
        let header = FileHeader { salt: 1, previous_salt: 2, end: FilePosition(1 << 20) };
        for (lost, expected) in [(0..1, Ok(header)), (4096..4097, Ok(header)), (0..4097, Err(()))] {
            let mut bytes = vec![0; FIRST_FRAME.index()];
            header.encode(&mut bytes);
            bytes[lost].fill(0xff);
            assert_eq!(FileHeader::decode(&bytes).map_err(drop), expected);
        }
    }
}
