//! Groups whose last member has left. Kafka knows such a group for some minutes even if it has no commits,
//! so it can be listed, described and deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::protocol::StrBytes;

/// How often Kafka looks for groups to forget.
const KEPT_FOR: Duration = Duration::from_secs(600);
const MOST_BYTES: usize = 4 << 20;
const BYTES_PER_ENTRY: usize = 256;

#[derive(Clone)]
pub(super) struct EmptyGroup {
    /// The kind of the members that it had.
    pub kind: StrBytes,
    pub generation: i32,
}

#[derive(Default)]
pub(super) struct Emptied {
    /// Each with when its last member left.
    groups: BTreeMap<StrBytes, (EmptyGroup, Instant)>,
    by_age: BTreeSet<(Instant, StrBytes)>,
    bytes: usize,
}

impl Emptied {
    pub fn add(&mut self, name: StrBytes, group: EmptyGroup, now: Instant) {
        self.remove(&name);
        self.bytes += BYTES_PER_ENTRY + name.len() + group.kind.len();
        self.by_age.insert((now, name.clone()));
        self.groups.insert(name, (group, now));
        self.expire(now);
    }

    pub fn remove(&mut self, name: &str) {
        if let Some((name, (group, left))) = self.groups.remove_entry(name.as_bytes()) {
            self.bytes -= BYTES_PER_ENTRY + name.len() + group.kind.len();
            self.by_age.remove(&(left, name));
        }
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some((left, name)) = self.by_age.first().cloned()
            && (now >= left + KEPT_FOR || self.bytes > MOST_BYTES)
        {
            self.remove(&name);
        }
    }

    pub fn get(&self, name: &str) -> Option<EmptyGroup> {
        self.groups.get(name.as_bytes()).map(|(group, _)| group.clone())
    }

    pub fn list(&self) -> Vec<(StrBytes, StrBytes)> {
        self.groups.iter().map(|(name, (group, _))| (name.clone(), group.kind.clone())).collect()
    }
}

#[test]
fn a_group_is_forgotten_with_time_or_when_there_are_too_many() {
    let (mut emptied, now) = (Emptied::default(), Instant::now());
    for number in 0..100_000 {
        emptied.add(
            number.to_string().into(),
            EmptyGroup { kind: "consumer".into(), generation: 1 },
            now + Duration::from_micros(number),
        );
    }
    assert!(emptied.get("0").is_none() && emptied.get("99999").is_some());
    assert!(emptied.list().len() <= MOST_BYTES / BYTES_PER_ENTRY);
    emptied.expire(now + 2 * KEPT_FOR);
    assert_eq!((emptied.list().len(), emptied.bytes), (0, 0));
}
