//! Numbers with different meanings, as types that cannot be mistaken for one another.
//!
//! The public API and system calls take plain integers, and convert at the edge.

use std::fmt;
use std::ops::{Add, AddAssign, Range, Sub};

/// Defines a point on a scale. The distance between two points is a plain `u64`.
macro_rules! point_on_scale {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);

            #[inline]
            pub fn get(self) -> u64 {
                self.0
            }

            #[inline]
            pub fn saturating_add(self, distance: u64) -> Self {
                Self(self.0.saturating_add(distance))
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, distance: u64) -> Self {
                Self(self.0 + distance)
            }
        }

        impl AddAssign<u64> for $name {
            #[inline]
            fn add_assign(&mut self, distance: u64) {
                self.0 += distance;
            }
        }

        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: Self) -> u64 {
                self.0 - earlier.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

point_on_scale! {
    /// A record's number within its partition.
    Offset
}

point_on_scale! {
    /// A count of bytes from the start of a file.
    FilePosition
}

impl Offset {
    pub const MAX: Self = Self(u64::MAX);
    /// The highest end that a log can have, since Kafka stores offsets as signed numbers.
    pub const LIMIT: Self = Self(i64::MAX as u64);

    /// How far this offset is above `earlier`, or `None` if it is below.
    #[inline]
    pub fn checked_since(self, earlier: Self) -> Option<u64> {
        self.0.checked_sub(earlier.0)
    }

    /// The offset before this one, unless this is zero.
    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    /// A range as the public API gives it.
    pub fn plain(range: Range<Self>) -> Range<u64> {
        range.start.0..range.end.0
    }
}

impl FilePosition {
    /// The index of this position in a slice that holds the file from its start.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    #[inline]
    pub fn saturating_sub(self, distance: u64) -> Self {
        Self(self.0.saturating_sub(distance))
    }

    #[inline]
    pub fn round_down(self, alignment: usize) -> Self {
        Self(self.0 - self.0 % alignment as u64)
    }

    #[inline]
    pub fn round_up(self, alignment: usize) -> Self {
        Self(self.0.next_multiple_of(alignment as u64))
    }
}

/// Counts the changes to a partition's segment list that removed or moved records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ListVersion(pub u64);
