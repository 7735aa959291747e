//! The bytes on disk. Nothing here does I/O or reads a clock, and no bytes can make a parser
//! panic. What changes a batch takes one that has been parsed.

pub(crate) mod batch;
pub(crate) mod checkpoint;
pub(crate) mod codec;
pub(crate) mod commit;
pub(crate) mod extent;
pub(crate) mod index;
pub(crate) mod index_audit;
pub(crate) mod kafka_checkpoint;
pub(crate) mod legacy;
pub(crate) mod names;
pub(crate) mod record;
pub(crate) mod rewrite;
pub(crate) mod topic_file;
mod varint;

#[cfg(test)]
mod tests;

/// The version of our own files. Kafka's files carry theirs in each batch.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// The timestamp of a record that has none.
pub(crate) const NO_TIMESTAMP: i64 = -1;

/// Copies `N` bytes from a position that the caller knows to be in bounds.
#[inline]
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}
