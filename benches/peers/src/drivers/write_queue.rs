//! Group commit for a peer that has none: a writer that finds no commit under way commits for all
//! who have queued.

use std::mem;
use std::sync::{Condvar, Mutex};

use anyhow::{Result, ensure};

pub struct WriteQueue<Item> {
    state: Mutex<State<Item>>,
    /// By the parity of a group's number, so that a commit wakes only one of the next group.
    turns: [Condvar; 2],
}

struct State<Item> {
    queued: Vec<Item>,
    /// How many groups have started, and ended. At most one is under way.
    started: usize,
    ended: usize,
    /// Those that have yet to return. Alone, a writer makes no call to wake anyone.
    writers: usize,
    has_failed: bool,
}

impl<Item> WriteQueue<Item> {
    pub fn new() -> Self {
        let state =
            State { queued: Vec::new(), started: 0, ended: 0, writers: 0, has_failed: false };
        Self { state: state.into(), turns: Default::default() }
    }

    /// Returns once some writer's `commit` has covered `items`.
    pub fn submit(
        &self,
        items: impl IntoIterator<Item = Item>,
        commit: impl FnOnce(&[Item]) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        state.queued.extend(items);
        state.writers += 1;
        let group = state.started;
        let must_wait =
            |state: &mut State<Item>| state.ended <= group && state.ended < state.started;
        state = self.turns[group % 2].wait_while(state, must_wait).unwrap();
        if state.ended > group {
            state.writers -= 1;
            ensure!(!state.has_failed, "another writer's commit failed");
            return Ok(());
        }
        state.started += 1;
        let items = mem::take(&mut state.queued);
        drop(state);

        let committed = commit(&items);
        let mut state = self.state.lock().unwrap();
        state.ended += 1;
        state.writers -= 1;
        state.has_failed |= committed.is_err();
        if state.writers > 0 {
            drop(state);
            self.turns[group % 2].notify_all();
            self.turns[(group + 1) % 2].notify_one();
        }
        committed
    }
}

#[cfg(test)]
mod tests {
    use std::thread::sleep;
    use std::time::Duration;

    use super::*;
    use crate::measure::on_threads;

    #[test]
    fn writers_share_commits_and_none_returns_before_its_own() {
        let (queue, groups) = (WriteQueue::new(), Mutex::new(Vec::new()));
        on_threads(&mut Vec::from_iter(0..16), |&mut writer| {
            (0..50).try_for_each(|index| {
                queue.submit([(writer, index)], |items| {
                    sleep(Duration::from_micros(200));
                    groups.lock().unwrap().push(items.to_vec());
                    Ok(())
                })?;
                assert!(groups.lock().unwrap().iter().flatten().any(|&it| it == (writer, index)));
                Ok(())
            })
        })
        .unwrap();
        let groups = groups.into_inner().unwrap();
        assert_eq!(groups.iter().flatten().count(), 16 * 50);
        assert!(groups.len() < 16 * 50);
    }
}
