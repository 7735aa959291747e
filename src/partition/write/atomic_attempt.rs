//! One try at putting an atomic append in a frame, as a member of the journal.
//!
//! Only the thread that makes a commit locks several partitions, so those locks need no order.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_channel::oneshot;

use super::atomic::{AtomicGroup, Placed};
use super::tail::{Refusal, State as TailState, Tail};
use crate::error::{Error, Result};
use crate::format::batch;
use crate::journal::{CheckpointTurn, Committed, FrameBuilder, Member};
use crate::partition::log::Log;
use crate::sync::unpoisoned;
use crate::units::Offset;

/// How many frames an attempt sits out because other appends got in ahead of it.
const MOST_RETRIES: u32 = 2;

pub(super) enum Outcome {
    /// Where the parts are, and when they were acknowledged.
    Stored(Vec<Placed>, Duration),
    /// Some partition is not ready. It may name a part, and a segment that has no room for that.
    Unprepared(Option<(usize, Offset)>),
}

/// Why an attempt stays out of this frame.
enum Obstacle {
    Failed(Error),
    Unprepared(Option<(usize, Offset)>),
    /// Other appends are queued ahead of it.
    Overtaken,
    /// It has been left with a tail, which makes it ready again.
    Stalled,
}

pub(super) struct Attempt {
    group: Arc<AtomicGroup>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    reply: Option<oneshot::Sender<Result<Outcome>>>,
    /// The tails that it may have put in the frame in flight.
    tails: Vec<Arc<Tail>>,
    /// Present once the parts are in a frame.
    placed: Option<Vec<Placed>>,
    retries: u32,
}

/// The partition's tail, if that is in the journal which takes atomic appends.
pub(super) fn tail_of(log: &Log) -> Option<Arc<Tail>> {
    (log.queue.atomic_member()? as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl Attempt {
    pub async fn make(group: &Arc<AtomicGroup>, will_block: bool) -> Result<Outcome> {
        let (reply, outcome) = oneshot::channel();
        let state = Mutex::new(State { reply: Some(reply), ..State::default() });
        let attempt = Arc::new(Self { group: Arc::clone(group), state });
        group.route.journal.admitted(Some(attempt), will_block);
        outcome.await.unwrap_or_else(|_| Err(group.route.shard.why_gone()))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// It wakes the caller, so no lock may be held.
    fn reply(&self, outcome: Result<Outcome>) {
        let reply = self.state().reply.take();
        drop(reply.map(|reply| reply.send(outcome)));
    }

    pub fn fail(&self, error: Error) {
        self.reply(Err(error));
    }

    pub fn give_up(&self, full: Option<(usize, Offset)>) {
        self.reply(Ok(Outcome::Unprepared(full)));
    }

    /// Puts in the frame what the partitions have queued, and then every part or none.
    fn stage(
        self: &Arc<Self>,
        tails: &[Arc<Tail>],
        frame: &mut FrameBuilder<'_>,
        now: Duration,
    ) -> Result<Vec<Placed>, Obstacle> {
        let AtomicGroup { parts, route, .. } = &*self.group;
        let mut states = Vec::from_iter(tails.iter().map(|tail| tail.state()));
        for (tail, state) in tails.iter().zip(&mut states) {
            if tail.take_queued(state, frame, (self.group.len, now)) {
                route.journal.make_ready(Arc::clone(tail) as _);
            }
        }
        if states.iter().any(|state| state.is_ending) {
            return Err(Obstacle::Unprepared(None));
        }
        self.wait_if_stalled(&mut states)?;

        let reservations = parts.iter().map(|part| {
            let place = part.log.queue.reserve(part.expected_offset, part.bytes.len(), part.count);
            place.map_err(Obstacle::Failed)?.ok_or(Obstacle::Overtaken)
        });
        let reservations = reservations.collect::<Result<Vec<_>, _>>()?;
        self.group.condition.iter().try_for_each(|holds| holds()).map_err(Obstacle::Failed)?;

        let (mut buffer, mut extents) = (unpoisoned(self.group.buffer.lock()), Vec::new());
        for (index, reservation) in reservations.iter().enumerate() {
            let (batch, state) = (&mut buffer[parts[index].bytes.clone()], &mut states[index]);
            batch::set_base_offset(batch, reservation.offset());
            reservation.append_time.inspect(|&time| batch::set_log_append_time(batch, time));
            batch::set_checksum(batch);
            match tails[index].prepare(state, batch) {
                Ok(extent) => extents.push((extent, false)),
                Err(Refusal::NoMemory(extent)) => extents.push((extent, true)),
                Err(Refusal::Stall(stall)) => state.set_stall(stall),
                Err(Refusal::Failed(error)) => return Err(Obstacle::Failed(error)),
                Err(Refusal::NeedsRoll) => {
                    return Err(Obstacle::Unprepared(Some((index, state.staged.end.segment))));
                }
            }
        }
        self.wait_if_stalled(&mut states)?;

        let prepared = reservations.into_iter().zip(extents).enumerate();
        let placed = prepared.map(|(index, (reservation, (extent, is_overdrawn)))| {
            let (part, state) = (&parts[index], &mut states[index]);
            let batch = (&buffer[part.bytes.clone()], extent);
            tails[index].stage_part(state, frame, batch, (self.group.admitted, is_overdrawn));
            let timestamp = reservation.append_time.unwrap_or(part.timestamp);
            let placed = Placed { offset: reservation.offset(), timestamp };
            reservation.take();
            placed
        });
        Ok(placed.collect())
    }

    fn wait_if_stalled(
        self: &Arc<Self>,
        states: &mut [MutexGuard<'_, TailState>],
    ) -> Result<(), Obstacle> {
        let Some(state) = states.iter_mut().find(|it| it.stall.is_some()) else { return Ok(()) };
        state.stalled.push(Arc::clone(self));
        Err(Obstacle::Stalled)
    }
}

impl Member for Attempt {
    fn contribute(self: Arc<Self>, frame: &mut FrameBuilder<'_>, now: Duration) {
        let (parts, room) = (&self.group.parts, frame.room());
        let tails = parts.iter().map(|part| {
            part.log.health().check_writable().map_err(Obstacle::Failed)?;
            tail_of(&part.log).ok_or(Obstacle::Unprepared(None))
        });
        let staged = tails.collect::<Result<Vec<_>, _>>().and_then(|tails| {
            let staged = self.stage(&tails, frame, now);
            if frame.room() < room {
                self.state().tails = tails;
            }
            staged
        });
        match staged {
            Ok(placed) => self.state().placed = Some(placed),
            Err(Obstacle::Failed(error)) => self.fail(error),
            Err(Obstacle::Unprepared(full)) => self.give_up(full),
            Err(Obstacle::Overtaken) if self.state().retries == MOST_RETRIES => self.give_up(None),
            Err(Obstacle::Overtaken) => {
                self.state().retries += 1;
                self.group.route.journal.make_ready(Arc::clone(&self) as _);
            }
            Err(Obstacle::Stalled) => {}
        }
    }

    fn settle(self: Arc<Self>, mut outcome: Result<Committed<'_>, &Error>) {
        let tails = std::mem::take(&mut self.state().tails);
        for tail in tails {
            let has_entries = !tail.state().is_settled();
            tail.settle(outcome);
            // The write is counted once.
            outcome = outcome.map(|it| Committed { took: it.took.filter(|_| !has_entries), ..it });
        }
        let Some(placed) = self.state().placed.take() else { return };
        self.reply(outcome.map(|commit| Outcome::Stored(placed, commit.now)).map_err(|cause| {
            let fenced = self.group.parts[0].log.health().fence(cause.clone());
            Error::OutcomeUnknown { cause: fenced.into() }
        }));
    }

    fn request_checkpoint(&self, _turn: CheckpointTurn) -> bool {
        false
    }

    fn evict(&self, cause: &Error) {
        self.fail(cause.clone());
    }
}

impl Drop for Attempt {
    /// With its parts in a frame, an attempt is dropped unanswered only if the journal's shard has died.
    fn drop(&mut self) {
        if self.state().placed.is_some() {
            self.fail(Error::OutcomeUnknown { cause: Error::ShardFailed.into() });
        }
    }
}
