//! How entries, votes and log ids become the values of records.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Turns a `T` into a record's value, and back.
///
/// A [`LogStore`](crate::LogStore) needs a codec for three of its Raft group's types: the entry, the
/// vote and the log id. The codec must go on decoding whatever it has ever encoded.
pub trait Codec<T>: Send + Sync + 'static {
    /// Adds `value` to the end of `out`, which may hold other values.
    ///
    /// # Errors
    /// Any error stops the Raft node.
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> io::Result<()>;

    /// Takes exactly the bytes that one call of [`encode`](Self::encode) added.
    ///
    /// # Errors
    /// Any error stops the Raft node.
    fn decode(&self, bytes: &[u8]) -> io::Result<T>;
}

/// JSON, by serde, so that `uringlog consume` prints entries that a person can read.
///
/// It suits text. A `Vec<u8>` grows about fourfold, and a number that is not finite cannot be read back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> io::Result<()> {
        Ok(serde_json::to_writer(out, value)?)
    }

    fn decode(&self, bytes: &[u8]) -> io::Result<T> {
        Ok(serde_json::from_slice(bytes)?)
    }
}
