//! Where each record of a durable writer goes.
//!
//! A *lane* is one writer's series of records, indexed from 0. It belongs to the partition
//! `lane % partitions`. Writers that outnumber the partitions have a lane each and share
//! partitions; otherwise each takes its share of the partitions in turn.

/// A lane, and an index in it.
pub type Place = (usize, u64);

/// What an atomic writer stores in place of one record: one in each of `width` lanes of its own.
pub fn widen((lane, index): Place, width: usize) -> impl Iterator<Item = Place> {
    (lane * width..(lane + 1) * width).map(move |lane| (lane, index))
}

pub struct Writer {
    first_lane: usize,
    writers: usize,
    lanes: u64,
    pub sent: u64,
}

impl Writer {
    pub fn all(writers: usize, partitions: usize) -> Vec<Self> {
        let writer = |first_lane| {
            let lanes = (first_lane..partitions.max(writers)).step_by(writers).len() as u64;
            Self { first_lane, writers, lanes, sent: 0 }
        };
        (0..writers).map(writer).collect()
    }

    pub fn total(writers: &[Self]) -> u64 {
        writers.iter().map(|writer| writer.sent).sum()
    }

    /// Passes over records that each of its lanes already holds.
    pub fn skip_in_each_lane(&mut self, records: u64) {
        self.sent += records * self.lanes;
    }

    #[inline]
    pub fn next_place(&mut self) -> Place {
        let (turn, index) = (self.sent % self.lanes, self.sent / self.lanes);
        self.sent += 1;
        (self.first_lane + turn as usize * self.writers, index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(writers: usize, partitions: usize, each: usize) -> Vec<Vec<Place>> {
        let places = |mut writer: Writer| (0..each).map(|_| writer.next_place()).collect();
        Writer::all(writers, partitions).into_iter().map(places).collect()
    }

    #[test]
    fn few_writers_cover_every_partition_and_share_none() {
        let first = [(0, 0), (2, 0), (4, 0), (0, 1)];
        assert_eq!(places(2, 5, 4), [first, [(1, 0), (3, 0), (1, 1), (3, 1)]]);
    }

    #[test]
    fn many_writers_keep_to_a_lane_each() {
        assert_eq!(places(3, 2, 2), [[(0, 0), (0, 1)], [(1, 0), (1, 1)], [(2, 0), (2, 1)]]);
    }

    #[test]
    fn a_writer_goes_on_after_earlier_records() {
        let mut writer = Writer::all(2, 4).remove(1);
        writer.skip_in_each_lane(100);
        assert_eq!([writer.next_place(), writer.next_place()], [(1, 100), (3, 100)]);
    }
}
