//! The bytes on disk. Nothing here does I/O or reads a clock, and no bytes can make a parser
//! panic. A function that changes a batch may assume that the batch has been parsed.

pub(crate) mod batch;
pub(crate) mod checksum;
pub(crate) mod codec;
pub(crate) mod commit;
pub(crate) mod extent;
mod fields;
pub(crate) mod identity;
pub(crate) mod index;
pub(crate) mod index_audit;
pub(crate) mod index_set;
pub(crate) mod journal;
pub(crate) mod kafka_checkpoint;
pub(crate) mod legacy;
pub(crate) mod loss;
pub(crate) mod mark;
pub(crate) mod names;
pub(crate) mod publication;
pub(crate) mod record;
pub(crate) mod record_index;
pub(crate) mod rewrite;
pub(crate) mod summary;
pub(crate) mod text_file;
pub(crate) mod truncation;
mod varint;
pub(crate) mod version;

#[cfg(test)]
mod tests;

/// The timestamp of a record that has none.
pub(crate) const NO_TIMESTAMP: i64 = -1;

/// Copies `N` bytes from a position that the caller knows to be in bounds.
#[inline]
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}
