//! The internals that the targets in `fuzz/` and `benches/` use. Any release may change them.

pub use crate::format::batch::{BatchHeader, HEADER_LEN, set_checksum};
pub use crate::format::codec::{compress, plain_form};
pub use crate::format::extent::{Extent, IndexRule};
pub use crate::format::identity::{Stamp, TopicId};
pub use crate::format::index::Indexes;
pub use crate::format::index_set::IndexSet;
pub use crate::format::journal::{FIRST_FRAME, FRAME_HEADER_LEN, FileHeader, Frame};
pub use crate::format::loss::Loss;
pub use crate::format::mark::Mark;
pub use crate::format::names::{
    MARK_FILE, SegmentFile, parse_partition_dir, parse_topic_file, partition_dir, topic_file,
};
pub use crate::format::record_index::{IndexHeader, Span, SpanBuilder};
pub use crate::format::rewrite::retain;
pub use crate::format::summary::Summary;
pub use crate::format::text_file::{decode as decode_text_file, encode as encode_text_file};
pub use crate::format::truncation::Truncation;
pub use crate::format::version::FormatVersion;
pub use crate::units::{FilePosition, Offset};

use std::sync::LazyLock;

use crate::error::Result;
use crate::format::record::Record;
use crate::io::os::OsHost;
use crate::partition::queue::Append;

/// The batch that appending `records` would store.
pub fn store_records(records: &[Record<'_>], base_offset: u64) -> Result<Vec<u8>> {
    Ok(store(&Append::records(records, &OsHost::new())?, base_offset))
}

/// Like `store_records`, into the start of `buffer`, which must have room.
pub fn store_records_in<'a>(
    buffer: &'a mut [u8],
    records: &[Record<'_>],
    base_offset: u64,
) -> Result<&'a [u8]> {
    static HOST: LazyLock<OsHost> = LazyLock::new(OsHost::new);
    let append = Append::records(records, &*HOST)?;
    let batch = &mut buffer[..append.len];
    append.encode(batch, Offset(base_offset));
    set_checksum(batch);
    Ok(batch)
}

/// The batch that appending a producer's `batch` would store.
pub fn store_encoded(batch: &[u8], base_offset: u64) -> Result<Vec<u8>> {
    Ok(store(&Append::encoded(batch, 1 << 20)?, base_offset))
}

fn store(append: &Append<'_>, base_offset: u64) -> Vec<u8> {
    let mut batch = vec![0; append.len];
    append.encode(&mut batch, Offset(base_offset));
    set_checksum(&mut batch);
    batch
}
