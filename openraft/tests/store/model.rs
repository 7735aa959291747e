//! What a store should hold, and the random steps that change it.

use std::collections::VecDeque;

use fastrand::Rng;
use openraft::Vote;
use openraft::storage::{RaftLogReader, RaftLogStorage};
use openraft::type_config::alias::{LogIdOf, VoteOf};

use crate::kit::{Entry, Store, Types, id, read_all, sized};

pub enum Step {
    Append(Entry),
    Vote(VoteOf<Types>),
    TruncateAfter(Option<LogIdOf<Types>>),
    Purge(LogIdOf<Types>),
}

#[derive(Clone, Default, PartialEq)]
pub struct Model {
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: VecDeque<Entry>,
}

impl Model {
    pub async fn of(store: &mut Store) -> Self {
        let state = store.get_log_state().await.unwrap();
        let (vote, entries) = (store.reader().read_vote().await.unwrap(), read_all(store).await);
        let model = Self { vote, purged: state.last_purged_log_id, entries: entries.into() };
        assert_eq!(state.last_log_id, model.last());
        model
    }

    fn last(&self) -> Option<LogIdOf<Types>> {
        self.entries.back().map(|entry| entry.log_id).or(self.purged)
    }

    fn term(&self) -> u64 {
        self.vote.map_or(0, |vote| vote.leader_id.term)
    }

    pub fn outline(&self) -> String {
        format!("vote {:?}, purged {:?}, last {:?}", self.vote, self.purged, self.last())
    }

    /// Takes a random step, and says which.
    pub fn step(&mut self, rng: &mut Rng) -> Step {
        let (next, len) = (self.last().map_or(0, |it| it.index + 1), self.entries.len());
        match rng.u8(..60) {
            0 | 1 => Step::Vote(*self.vote.insert(Vote::new(self.term() + 1, rng.u64(..3)))),
            2 => {
                self.entries.truncate(len.saturating_sub(rng.usize(..9)));
                Step::TruncateAfter(self.last())
            }
            3 if len > 0 => {
                self.purged =
                    self.entries.drain(..rng.usize(1..=len)).next_back().map(|it| it.log_id);
                Step::Purge(self.purged.unwrap())
            }
            4 => {
                self.entries.clear();
                Step::Purge(*self.purged.insert(id(self.term(), next + rng.u64(..50))))
            }
            _ => {
                let len = if rng.u8(..40) == 0 { rng.usize(..200_000) } else { rng.usize(..300) };
                let entry = sized(self.term(), next, len);
                self.entries.push_back(entry.clone());
                Step::Append(entry)
            }
        }
    }
}
