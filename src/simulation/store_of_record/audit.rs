//! What has been promised, and whether a directory keeps it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::{COPIES, GROUP, TOPICS, partitions_of};
use crate::{Engine, Partition, Seek};

/// A partition's index among those of `TOPICS`, and an offset there.
pub type Place = (usize, u64);

#[derive(Default)]
pub struct Promises {
    pub last_id: u64,
    /// The id of the group that each place is known to hold for good.
    pub stored: BTreeMap<Place, u64>,
    pub refused: BTreeSet<u64>,
    /// How many of the projectors' copies are stored for good, and with them their commits.
    pub copies: u64,
    /// What was stored when the last backup that succeeded began.
    pub backed_up: Option<BTreeMap<Place, u64>>,
    pub has_crashed_since_backup: bool,
    pub is_closing: bool,
}

/// A group's records all have its id, and a bit for each of its partitions. A plain record has id 0.
pub fn value(id: u64, partitions: u8, padding: usize) -> Vec<u8> {
    [&id.to_be_bytes()[..], &[partitions], &vec![7; padding]].concat()
}

pub fn parse(value: &[u8]) -> (u64, u8) {
    (u64::from_be_bytes(*value.first_chunk().unwrap()), value[8])
}

async fn values(partition: &Partition) -> Vec<Vec<u8>> {
    let (mut reader, mut values) = (partition.reader(Seek::Earliest).await.unwrap(), Vec::new());
    while let Some(batch) = reader.next().await.unwrap() {
        values.extend(batch.records().map(|record| record.value().unwrap().to_vec()));
    }
    values
}

/// Checks that every group is whole, and that the copies are exactly the records below the commits. Gives
/// the groups' places.
async fn check_whole(engine: &Engine) -> BTreeMap<Place, u64> {
    let (mut places, mut groups) = (BTreeMap::new(), BTreeMap::<u64, (u8, u8)>::new());
    for (index, partition) in partitions_of(engine).iter().enumerate() {
        for (offset, (id, wanted)) in (0..).zip(values(partition).await.iter().map(|it| parse(it)))
        {
            if id > 0 {
                let (found, _) = groups.entry(id).or_insert((0, wanted));
                assert_eq!(*found & 1 << index, 0, "group {id} is stored twice");
                *found |= 1 << index;
                places.insert((index, offset), id);
            }
        }
    }
    groups.retain(|_, (found, wanted)| found != wanted);
    assert!(groups.is_empty(), "only some of these groups is stored: {groups:?}");

    let mut copied = [0, 0];
    for copy in values(&engine.topic(COPIES).unwrap().partition(0).unwrap()).await {
        let (offset, partition) = parse(&copy);
        assert_eq!(offset, copied[partition as usize], "a record is not copied exactly once");
        copied[partition as usize] += 1;
    }
    let mut committed = [0, 0];
    for commit in engine.group(GROUP).unwrap().committed().await.unwrap() {
        assert_eq!(commit.topic, TOPICS[0]);
        committed[commit.partition as usize] = commit.offset;
    }
    assert_eq!(copied, committed);
    places
}

fn check_has(found: &BTreeMap<Place, u64>, promised: &BTreeMap<Place, u64>) {
    for (place, id) in promised {
        assert_eq!(found.get(place), Some(id), "at {place:?}");
    }
}

pub async fn check_source(engine: &Engine, promises: &RefCell<Promises>) {
    let (found, mut promises) = (check_whole(engine).await, promises.borrow_mut());
    check_has(&found, &promises.stored);
    assert!(found.values().all(|id| !promises.refused.contains(id)), "a refused group is stored");
    promises.stored = found;
    let copies = engine.topic(COPIES).unwrap().partition(0).unwrap().offsets().unwrap().end;
    assert!(copies >= promises.copies, "acknowledged copies are lost, with their commits");
    promises.copies = copies;
}

pub async fn check_backup(engine: &Engine, covers: &BTreeMap<Place, u64>) {
    check_has(&check_whole(engine).await, covers);
}
