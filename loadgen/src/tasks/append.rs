//! A caller that waits for each append before its next: a blocking thread, or an atomic append's task.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use uringlog::{AckLevel, Appended, AtomicAppend, Engine};

use super::call_buffer::CallBuffer;
use super::plan::Share;
use super::{Lane, ProducePlan};
use crate::harness::{Context, Metric, Work};

/// Runs caller number `index`, which chooses among `lanes`.
pub async fn append_one_by_one(
    context: Rc<Context>,
    plan: ProducePlan,
    index: u64,
    lanes: Arc<[Arc<Lane>]>,
    engine: Engine,
) -> Result<()> {
    let mut buffer = CallBuffer::new(&plan, plan.records_per_call, context.clock.now())?;
    let mut share = Share::new(&plan, index, lanes.len(), plan.records_per_call);
    // The lanes of the current call, each with the number of its first record there.
    let mut parts: Vec<(&Lane, u64)> = Vec::new();
    let mut last_ended = 0;

    while share.records_left > 0 {
        let now = context.clock.now();
        let due = share.next_due(now);
        if plan.deadline.excludes(due, now) {
            break;
        }
        let now = if due > now { context.wait_until(due, || false).await } else { now };
        if context.stopped() {
            break;
        }
        if plan.schedule.is_some() {
            context.record(Metric::AppendLateness, due.max(last_ended), now, Work::call(0, 0));
        }

        let (first, records) =
            (share.chooser.choose(), share.take_records(due >= context.measure_from));
        let (partitions, count) = if plan.is_atomic { (records as usize, 1) } else { (1, records) };
        buffer.begin_call();
        parts.clear();
        for slot in first..first + partitions {
            let lane = &*lanes[slot % lanes.len()];
            parts.push((lane, buffer.add(lane, count, due, now)));
        }
        let stored = call(&plan, &engine, &parts, &buffer).await?;
        last_ended = context.clock.now();

        let places = stored.iter().map(|at| (at.partition, u64::from(at.count)));
        ensure!(
            places.eq(parts.iter().map(|(lane, _)| (lane.partition.index(), count))),
            "mismatch: a call was acknowledged for other records than its own, {stored:?}"
        );
        for (&(lane, number), at) in parts.iter().zip(&stored) {
            lane.advance(number, at.offset, count, plan.races)?;
        }
        context.record(Metric::Append, due, last_ended, buffer.work);
    }

    if plan.ack_level != AckLevel::Synced {
        try_join_all(lanes.iter().map(|lane| lane.partition.flush())).await?;
    }
    if share.records_left > 0 {
        context.wait_out(plan.deadline).await;
    }
    context.extend(Metric::Append, 0);
    Ok(())
}

async fn call(
    plan: &ProducePlan,
    engine: &Engine,
    parts: &[(&Lane, u64)],
    buffer: &CallBuffer,
) -> uringlog::Result<Vec<Appended>> {
    let (labels, partition) = (buffer.labels(), &parts[0].0.partition);
    if plan.is_atomic {
        let mut group = AtomicAppend::new();
        for (position, (lane, _)) in parts.iter().enumerate() {
            group.append(&lane.partition, buffer.record(position, &labels[position]));
        }
        return engine.append_atomic(&group).await;
    }
    let stored = if plan.ack_level != AckLevel::Synced {
        buffer.send(0, &mut partition.producer().ack_level(plan.ack_level)).await?.await
    } else if buffer.is_batch {
        partition.append_batch(&buffer.batch(&labels)).await
    } else {
        partition.append(buffer.record(0, &labels[0])).await
    };
    Ok(vec![stored?])
}
