//! A producer: pipelined appends, flat out or on a schedule, then a final sync.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::task::yield_now;
use uringlog::{Error, Producer};

use super::call_buffer::CallBuffer;
use super::plan::Share;
use super::window::Window;
use super::{Lane, ProducePlan};
use crate::harness::{Context, Metric, Work};

/// Flat out, a call waits for milliseconds in a full queue, so noticing its end this many times later
/// than usual changes no figure, and spares most of the switches between tasks.
const FLAT_OUT_TURNS: u64 = 10;

/// Reading the clock costs as much as making a small record, so an unpaced producer shares a reading
/// among a few small calls. That can only add to their latency, by microseconds.
fn calls_per_clock_reading(plan: &ProducePlan) -> usize {
    let most = if plan.is_flat_out() { 32 } else { 8 };
    match plan.schedule {
        Some(_) => 1,
        None => (128 * most / (plan.largest_value * plan.records_per_call)).clamp(1, most),
    }
}

/// Runs producer number `index`, which chooses among `lanes`.
pub async fn produce(
    context: Rc<Context>,
    plan: ProducePlan,
    index: u64,
    lanes: Arc<[Arc<Lane>]>,
) -> Result<()> {
    let open = |lane: &Arc<Lane>| lane.partition.producer().ack_level(plan.ack_level);
    let mut producers: Vec<Producer> = lanes.iter().map(open).collect();
    let mut window = Window::new(&context, lanes.len(), plan.is_flat_out());
    // Single records for one partition are made many at a time, which is cheaper, and are
    // then sent one by one.
    let makes_ahead =
        plan.is_flat_out() && plan.records_per_call == 1 && lanes.len() == 1 && !plan.races;
    let (calls_per_reading, records_at_once) = match makes_ahead {
        true => (1, calls_per_clock_reading(&plan)),
        false => (calls_per_clock_reading(&plan), plan.records_per_call),
    };
    let mut buffer = CallBuffer::new(&plan, records_at_once, context.clock.now())?;
    let mut share = Share::new(&plan, index, lanes.len(), records_at_once);

    let turns = if plan.is_flat_out() && plan.has_no_readers { FLAT_OUT_TURNS } else { 1 };
    let turn_nanos = turns * context.turn_nanos;
    let most_in_flight = plan.in_flight.unwrap_or(usize::MAX);
    let mut turn = None;
    let mut yield_at = context.clock.now() + turn_nanos;
    // When the engine last stopped holding this producer up. Lateness before then is the engine's.
    let mut unblocked = 0;

    let (mut now, mut reading_uses) = (0, 0);

    while share.records_left > 0 {
        if reading_uses == 0 {
            if context.stopped() {
                break;
            }
            (now, reading_uses) = (context.clock.now(), calls_per_reading);
        }
        reading_uses -= 1;
        if window.in_flight() >= most_in_flight {
            turn = None;
            window.shrink_to(most_in_flight - 1).await?;
            now = context.clock.now();
            (unblocked, yield_at) = (now, now + turn_nanos);
        } else if now >= yield_at {
            turn = None;
            window.watch_during(yield_now()).await?;
            now = context.clock.now();
            yield_at = now + turn_nanos;
        }

        let due = share.next_due(now);
        if plan.deadline.excludes(due, now) {
            break;
        }
        if due > now {
            turn = None;
            (now, _) = window.watch_during(context.wait_until(due, || false)).await?;
            yield_at = now + turn_nanos;
            if context.stopped() {
                break;
            }
        }
        if plan.schedule.is_some() {
            context.record(Metric::AppendLateness, due.max(unblocked), now, Work::call(0, 0));
        }

        let slot = share.chooser.choose();
        let lane = &lanes[slot];
        let mut blocked = false;
        // Kept from call to call: handing a fair lock over each time would cost a task switch.
        if plan.takes_turns && turn.is_none() {
            let guard;
            (guard, blocked) = window.watch_during(lane.turn.lock()).await?;
            turn = Some(guard);
        }
        let count = share.take_records(due >= context.measure_from);
        buffer.begin_call();
        let number = buffer.add(lane, count, due, now);
        let producer = &mut producers[slot];
        let (calls, records_per_call) = if makes_ahead { (count, 1) } else { (1, count) };
        let mut waited = false;
        for call in 0..calls {
            let ack = match buffer.try_send(call as usize, producer) {
                Err(Error::BudgetFull) => {
                    waited = true;
                    window.watch_during(buffer.send(call as usize, producer)).await?.0?
                }
                sent => sent?,
            };
            lane.advance(number + call, ack.offset(), records_per_call, plan.races)?;
            if call + 1 == calls {
                window.push(slot, (ack, records_per_call), due, Work { calls, ..buffer.work })?;
            }
        }
        if blocked || waited {
            now = context.clock.now();
            (unblocked, yield_at) = (now, now + turn_nanos);
        }
        if waited {
            // The others have waited at least as long.
            turn = None;
        }
    }
    drop(turn);

    let final_sync = try_join_all(producers.iter_mut().map(Producer::flush));
    window.watch_during(final_sync).await?.0?;
    window.shrink_to(0).await?;
    if share.records_left > 0 {
        context.wait_out(plan.deadline).await;
    }
    context.extend(Metric::Append, 0);
    Ok(())
}
