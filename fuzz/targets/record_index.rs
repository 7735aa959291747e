//! Record indexes. Any entries can be searched, and those made from batches give their records back.
#![no_main]

use libfuzzer_sys::fuzz_target;
use uringlog::internals::{
    BatchHeader, IndexHeader, Offset, Span, SpanBuilder, Stamp, TopicId, set_checksum,
};

fuzz_target!(|input: (u64, u64, &[u8])| {
    // The base offset is halved because no file name has the top bit set.
    let (base_offset, offset, bytes) = (Offset(input.0 / 2), Offset(input.1), input.2);
    if let Ok(header) = IndexHeader::decode(bytes) {
        assert_eq!(IndexHeader::decode(&header.encode()), Ok(header));
    }
    for offset in [offset, base_offset + offset.get() % 256] {
        if let Some(span) = Span::find(base_offset, bytes, offset) {
            assert!(span.record(bytes, offset).is_none_or(|it| it.offset() == offset.get()));
        }
    }
    index_and_read(bytes.to_vec());
});

/// The batches are given the checksums that mutation would seldom find.
fn index_and_read(mut log: Vec<u8>) -> Option<()> {
    let stamp = Stamp { topic_id: TopicId([0, 0]), epoch: 0, epoch_start: Offset::ZERO };
    let empty = IndexHeader::empty(stamp, BatchHeader::parse(&log).ok()?.base_offset);
    let (mut builder, mut end, mut batches) = (SpanBuilder::new(empty), empty.end, Vec::new());
    while let rest = &mut log[end.position.index()..]
        && let Ok(batch) = BatchHeader::parse(rest)
        && batch.len <= rest.len()
        && batch.base_offset >= end.offset
        && end.can_index(&batch)
    {
        set_checksum(&mut rest[..batch.len]);
        builder.add(&batch, &rest[..batch.len]);
        batches.push((batch, end.position.index()));
        end = end.after(&batch);
    }
    let (entries, _) = builder.take();
    for (batch, start) in batches {
        let (bytes, is_special) =
            (&log[start..], batch.is_compressed() || batch.is_transactional());
        if is_special || batch.check_records(bytes).is_err() {
            assert!(Span::find(end.segment, &entries, batch.last_offset).is_none());
            continue;
        }
        for record in batch.records(bytes) {
            let offset = Offset(record.offset());
            let span = Span::find(end.segment, &entries, offset).unwrap();
            let bytes = &log[span.bytes.start.index()..span.bytes.end.index()];
            assert!(span.is_intact(bytes));
            assert_eq!(format!("{:?}", span.record(bytes, offset).unwrap()), format!("{record:?}"));
        }
    }
    Some(())
}
