//! The way of a read, on the caller's thread while the bytes are cached.
//!
//! A [`Cursor`] is a position that stays good while the log changes. It reads through a
//! [`BatchScan`], which steps through a `window` of bytes from one segment. A `point_read` tries the
//! segment's record index first, which the `indexer` makes.

mod batch;
mod cursor;
mod fill;
mod indexer;
mod last;
mod point_read;
mod prefetch;
mod refresh;
mod scan;
mod transactions;
mod window;

pub use batch::{Batch, FetchedRecord};
pub use cursor::Seek;
pub(crate) use cursor::{Bookmark, Cursor, ReadOptions};
pub(crate) use point_read::fetch;
pub(crate) use refresh::{refresh_end, reload};
pub(crate) use scan::BatchScan;
pub use transactions::Isolation;
pub(crate) use transactions::Transactions;
