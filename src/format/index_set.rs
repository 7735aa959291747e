//! A segment's indexes as a set, so that code which treats them alike is written once.

use super::names::SegmentFile;

/// One value for each index of a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexSet<T> {
    pub offsets: T,
    pub times: T,
}

pub const INDEX_FILES: IndexSet<SegmentFile> =
    IndexSet { offsets: SegmentFile::OffsetIndex, times: SegmentFile::TimeIndex };

impl<T> IndexSet<T> {
    #[inline]
    pub fn as_ref(&self) -> IndexSet<&T> {
        IndexSet { offsets: &self.offsets, times: &self.times }
    }

    #[inline]
    pub fn as_mut(&mut self) -> IndexSet<&mut T> {
        IndexSet { offsets: &mut self.offsets, times: &mut self.times }
    }

    #[inline]
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> IndexSet<U> {
        IndexSet { offsets: change(self.offsets), times: change(self.times) }
    }

    pub fn try_map<U, E>(
        self,
        mut change: impl FnMut(T) -> Result<U, E>,
    ) -> Result<IndexSet<U>, E> {
        Ok(IndexSet { offsets: change(self.offsets)?, times: change(self.times)? })
    }

    #[inline]
    pub fn zip<U>(self, other: IndexSet<U>) -> IndexSet<(T, U)> {
        IndexSet { offsets: (self.offsets, other.offsets), times: (self.times, other.times) }
    }
}

impl<T> IntoIterator for IndexSet<T> {
    type Item = T;
    type IntoIter = std::array::IntoIter<T, 2>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        [self.offsets, self.times].into_iter()
    }
}
