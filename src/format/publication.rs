//! `uringlog.acknowledged`, in which a writer tells other processes how far each log is acknowledged.
//!
//! The file is a random id and then frames, of which the first has every partition. It means something
//! only while its writer holds a lock on it, so it is never synced, and it needs no format version.

use bytes::{Buf, BufMut, Bytes};

use super::checksum;
use super::identity::{Stamp, TopicId};
use crate::units::Offset;

pub const ID_LEN: usize = 16;
const FRAME_HEADER_LEN: usize = 8;

/// One partition's acknowledged end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublishedEnd {
    /// The name of the partition's directory.
    pub partition: String,
    pub stamp: Stamp,
    pub end: Offset,
    /// The segment that holds `batches`.
    pub segment: Offset,
    /// The batches just below `end`, if they are new and few. They spare a follower all other reads.
    pub batches: Bytes,
}

pub fn encode_frame(ends: &[PublishedEnd]) -> Vec<u8> {
    let mut frame = vec![0; FRAME_HEADER_LEN];
    for PublishedEnd { partition, stamp, end, segment, batches } in ends {
        let Stamp { topic_id: TopicId([high, low]), epoch, epoch_start } = *stamp;
        frame.put_u8(partition.len() as u8);
        frame.put_slice(partition.as_bytes());
        let fields = [high, low, epoch, epoch_start.get(), end.get(), segment.get()];
        fields.into_iter().for_each(|field| frame.put_u64(field));
        frame.put_u32(batches.len() as u32);
        frame.put_slice(batches);
    }
    let (header, body) = frame.split_at_mut(FRAME_HEADER_LEN);
    header.copy_from_slice(
        [body.len() as u32, checksum::of(body)].map(u32::to_be_bytes).as_flattened(),
    );
    frame
}

/// Takes the first frame off `bytes`, if it is whole.
pub fn take_frame(bytes: &mut Bytes) -> Option<Vec<PublishedEnd>> {
    let mut rest = bytes.clone();
    let (len, crc) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
    let mut body = take(&mut rest, len as usize).filter(|it| len > 0 && checksum::of(it) == crc)?;
    let mut ends = Vec::new();
    while !body.is_empty() {
        ends.push(take_end(&mut body)?);
    }
    *bytes = rest;
    Some(ends)
}

fn take(bytes: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len))
}

fn take_end(body: &mut Bytes) -> Option<PublishedEnd> {
    let name_len = body.try_get_u8().ok()?;
    let partition = String::from_utf8(take(body, name_len.into())?.to_vec()).ok()?;
    let mut next = || body.try_get_u64().ok();
    let (topic_id, epoch) = (TopicId([next()?, next()?]), next()?);
    let stamp = Stamp { topic_id, epoch, epoch_start: Offset(next()?) };
    let (end, segment) = (Offset(next()?), Offset(next()?));
    let len = body.try_get_u32().ok()?;
    Some(PublishedEnd { partition, stamp, end, segment, batches: take(body, len as usize)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_passes_only_whole_and_unchanged() {
        let stamp = Stamp { topic_id: TopicId([1, 2]), epoch: 3, epoch_start: Offset(4) };
        let (partition, batches) = ("orders-0".into(), Bytes::from("batches"));
        let end = PublishedEnd { partition, stamp, end: Offset(6), segment: Offset(5), batches };
        let frame = encode_frame(&[end.clone(), end.clone()]);
        let mut two = Bytes::from(frame.repeat(2));
        assert_eq!(take_frame(&mut two), Some(vec![end.clone(), end]));
        assert_eq!(two, frame);
        for at in 0..frame.len() {
            assert_eq!(take_frame(&mut frame[..at].to_vec().into()), None);
            let mut flipped = frame.clone();
            flipped[at] ^= 1;
            assert_eq!(take_frame(&mut flipped.into()), None);
        }
    }
}
