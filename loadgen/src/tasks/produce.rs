//! A producer: pipelined appends, flat out or on a schedule, then a final sync.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::task::yield_now;
use uringlog::{AckLevel, Error, Producer};

use super::Lane;
use super::call_buffer::CallBuffer;
use super::window::Window;
use crate::harness::{Context, Deadline, Metric, Schedule};

/// What all producers have in common.
#[derive(Clone, Copy)]
pub struct ProducePlan {
    pub producers: u64,
    /// Whether some partition has more than one producer.
    pub lanes_are_shared: bool,
    pub record_size: usize,
    pub batch_records: usize,
    pub in_flight: usize,
    pub ack_level: AckLevel,
    pub timestamp_step_ms: Option<i64>,
    /// Of all producers' calls, which they take in rotation.
    pub schedule: Option<Schedule>,
    /// To send in all after the warm-up.
    pub records: Option<u64>,
    pub deadline: Deadline,
}

impl ProducePlan {
    /// Reading the clock costs as much as making a small record, so a flat-out producer shares a
    /// reading among a few small calls. That can only add to their latency, by microseconds.
    fn calls_per_clock_reading(&self) -> usize {
        match self.schedule {
            Some(_) => 1,
            None => (1024 / (self.record_size * self.batch_records)).clamp(1, 8),
        }
    }

    /// Calls are dealt out in rotation, and the last may be short.
    fn records_of(&self, producer: u64) -> u64 {
        let Some(records) = self.records else {
            return u64::MAX;
        };
        let batch = self.batch_records as u64;
        let rotation = batch * self.producers;
        records / rotation * batch
            + (records % rotation).saturating_sub(producer * batch).min(batch)
    }
}

/// Runs producer number `index`, which takes its `lanes` in rotation.
pub async fn produce(
    context: Rc<Context>,
    plan: ProducePlan,
    index: u64,
    lanes: Vec<Arc<Lane>>,
) -> Result<()> {
    let open = |lane: &Arc<Lane>| lane.partition.producer().ack_level(plan.ack_level);
    let mut producers: Vec<Producer> = lanes.iter().map(open).collect();
    let mut window = Window::new(&context, lanes.len());
    let mut buffer = CallBuffer::new(&plan, context.clock.now())?;

    let mut records_left = plan.records_of(index);
    let mut call = index;
    let mut slot = 0;
    let mut turn = None;
    let mut yield_at = context.clock.now() + context.turn_nanos;
    // When the engine last stopped holding this producer up. Lateness before then is the engine's.
    let mut unblocked = 0;

    let calls_per_reading = plan.calls_per_clock_reading();
    let (mut now, mut reading_uses) = (0, 0);

    while records_left > 0 && !context.stopped() {
        if reading_uses == 0 {
            (now, reading_uses) = (context.clock.now(), calls_per_reading);
        }
        reading_uses -= 1;
        if window.in_flight() >= plan.in_flight {
            turn = None;
            window.shrink_to(plan.in_flight - 1).await?;
            now = context.clock.now();
            (unblocked, yield_at) = (now, now + context.turn_nanos);
        } else if now >= yield_at {
            turn = None;
            window.watch_during(yield_now()).await?;
            now = context.clock.now();
            yield_at = now + context.turn_nanos;
        }

        let due = plan.schedule.map_or(now, |schedule| schedule.due(call));
        if plan.deadline.excludes(due, now) {
            break;
        }
        if due > now {
            turn = None;
            (now, _) = window.watch_during(context.wait_until(due, || false)).await?;
            yield_at = now + context.turn_nanos;
            if context.stopped() {
                break;
            }
        }
        if plan.schedule.is_some() {
            context.record(Metric::AppendLateness, due.max(unblocked), now, 0);
        }

        let lane = &lanes[slot];
        let mut blocked = false;
        // Kept from call to call: handing a fair lock over each time would cost a task switch.
        if plan.lanes_are_shared && turn.is_none() {
            let guard;
            (guard, blocked) = window.watch_during(lane.turn.lock()).await?;
            turn = Some(guard);
        }
        let mut count = plan.batch_records as u64;
        if due >= context.measure_from {
            count = count.min(records_left);
            records_left -= count;
        }
        let offset = lane.end_offset();
        let last_timestamp = buffer.fill(lane, count as usize, due, now);
        let producer = &mut producers[slot];
        let (ack, waited) = match buffer.try_send(producer) {
            Err(Error::BudgetFull) => window.watch_during(buffer.send(producer)).await?,
            sent => (sent, false),
        };
        window.push(slot, ack?, due, offset);
        lane.advance(offset + count, last_timestamp);
        if blocked || waited {
            now = context.clock.now();
            (unblocked, yield_at) = (now, now + context.turn_nanos);
        }
        if waited {
            // The others have waited at least as long.
            turn = None;
        }
        call += plan.producers;
        slot = if slot + 1 == lanes.len() { 0 } else { slot + 1 };
    }
    drop(turn);

    let final_sync = try_join_all(producers.iter_mut().map(Producer::flush));
    window.watch_during(final_sync).await?.0?;
    window.shrink_to(0).await?;
    context.extend(Metric::Append);
    Ok(())
}
